// Elements as integers that have their order. A selection does no arithmetic, so halves and bytes
// can then stay in 16-bit lanes, and padding is a key below that of -inf.
#pragma once

#include "cpu/simd/simd.h"

namespace poolgrad::cpu {
namespace {

template <typename T>
using KeyOf = std::conditional_t<sizeof(T) == 4, int32_t, int16_t>;

template <typename Key>
struct KeyLanes {
  using Keys = std::conditional_t<sizeof(Key) == 4, Ints, Shorts>;
  using Codes = std::conditional_t<sizeof(Key) == 4, Words, HalfWords>;
  using Code = std::make_unsigned_t<Key>;

  static constexpr int kCount = sizeof(Keys) / sizeof(Key);
  static constexpr Key kPadding = std::numeric_limits<Key>::min();

  // Stores the lanes that a row has room for, which without masks must be all.
  template <typename T>
  POOLGRAD_INLINE static void store(T* p, Keys v, [[maybe_unused]] Index room) {
    T lanes[kCount];
    if constexpr (sizeof(T) > sizeof(Key)) {
      uint16_t narrow[kCount];
      write(narrow, v);
      for (const int i : {0, kLanes}) store_in_row(p + i, load_high(narrow + i) >> 16, room - i);
    } else {
      if constexpr (sizeof(T) == sizeof(Key)) write(kMasks ? lanes : p, v);
      if constexpr (sizeof(T) < sizeof(Key)) cpu::store(kMasks ? lanes : p, v);
      if constexpr (kMasks) write_first(p, lanes, room);
    }
  }
};

// Turns elements into keys and back, and notes the two things that keys get wrong: a NaN, and a tie
// between zeros of both signs.
template <typename T>
class Keyer {
 public:
  using Key = KeyOf<T>;
  using Lanes = KeyLanes<Key>;
  using Keys = typename Lanes::Keys;

  // A minimum is the maximum of the keys' complements. `infinity` is the bits of the type's.
  Keyer(bool minimum, uint32_t infinity)
      : flip_(Keys{} - Key{minimum}),
        infinity_(Codes{} + static_cast<typename Lanes::Code>(2 * infinity)) {}

  POOLGRAD_INLINE Keys load(const T* p, [[maybe_unused]] Index room) {
    [[maybe_unused]] T lanes[Lanes::kCount];
    if constexpr (kMasks) read_first(lanes, p, room), p = lanes;
    if constexpr (std::is_integral_v<T>) {
      return load_shorts(p) ^ flip_;
    } else {
      const Keys bits = read<Keys>(p);
      const Codes doubled = Codes(bits) + Codes(bits);
      largest_ = doubled > largest_ ? doubled : largest_;
      least_bits_ = bits < least_bits_ ? bits : least_bits_;
      return ordered(bits) ^ flip_;
    }
  }

  POOLGRAD_INLINE void store(T* p, Keys best, Index room) {
    if constexpr (std::is_integral_v<T>) return Lanes::store(p, best ^ flip_, room);
    nearest_zero_ = Codes(best) < nearest_zero_ ? Codes(best) : nearest_zero_;
    Lanes::store(p, ordered(best ^ flip_), room);
  }

  // Whether all that was stored is right.
  bool exact() const {
    const auto some = [](auto mask) { return any(Ints(mask) != 0); };
    if (some(largest_ > infinity_)) return false;
    // Of the zeros, the one that would win a tie has the key 0.
    return !(some(least_bits_ == Lanes::kPadding) && some(nearest_zero_ == 0));
  }

 private:
  using Codes = typename Lanes::Codes;

  // Its own inverse.
  POOLGRAD_INLINE static Keys ordered(Keys bits) {
    return bits ^ (bits >> (8 * sizeof(Key) - 1) & std::numeric_limits<Key>::max());
  }

  Keys flip_;
  Codes infinity_, largest_{};  // magnitudes, doubled
  Keys least_bits_{};           // those of -0 are the least
  Codes nearest_zero_ = ~Codes{};
};

}  // namespace
}  // namespace poolgrad::cpu
