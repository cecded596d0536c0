// What the selection networks do before and after: elements become keys, in lanes of their own
// size, and a window's value becomes its winner.
#pragma once

#include "cpu/simd/simd.h"
#include "families/ranks/ranks.h"

namespace poolgrad::cpu {
namespace {

// Unlike Order's, these keys keep every bit. So -0 is below +0, and NaNs lie beyond the infinities:
// where there are any of those, `settled` puts the value right.
template <typename Key>
class KeyLanes {
 public:
  typedef Key Keys __attribute__((vector_size(4 * kLanes)));
  typedef Bits<Key> Counts __attribute__((vector_size(4 * kLanes)));
  static constexpr int kCount = sizeof(Keys) / sizeof(Key);
  static constexpr Key kLowest = Order<Key>::kLowest, kHighest = Order<Key>::kHighest;

  explicit KeyLanes(Order<Key> order)
      : flip_(order.flip), infinity_(order.infinity), magnitude_(order.floating() ? kHighest : 0) {}

  Key zero() const { return flip_; }

  // From bits to keys, and back.
  POOLGRAD_INLINE Keys ordered(Keys v) const {
    if constexpr (sizeof(Key) > 1) v ^= signs(v) & magnitude_;
    return v ^ flip_;
  }

  // Turns bits into keys, and notes whether any is a NaN or -0.
  class Packer {
   public:
    explicit Packer(const KeyLanes& lanes) : lanes_(lanes) {}

    POOLGRAD_INLINE Keys operator()(Keys bits) {
      if constexpr (sizeof(Key) > 1) {
        const Keys magnitudes = bits & kHighest;
        largest_ = magnitudes > largest_ ? magnitudes : largest_;
        least_ = bits < least_ ? bits : least_;
      }
      return lanes_.ordered(bits);
    }

    POOLGRAD_INLINE bool unsettled() const {
      return lanes_.magnitude_ &&
             any(Ints((largest_ > lanes_.infinity_) | (least_ == kLowest)) != 0);
    }

   private:
    const KeyLanes lanes_;
    Keys largest_{}, least_{};
  };

  // Of each lane's window: the first NaN, or the first zero if the value is one, or else the value.
  // tap(t) gives a tap's keys, and counts(t) all the bits of the lanes in which it counts.
  template <typename Tap, typename Mask>
  POOLGRAD_INLINE Keys settled(Keys value, int taps, const Tap& tap, const Mask& counts) const {
    Keys nan{}, zero{};
#pragma GCC unroll 1
    for (int t = taps - 1; t >= 0; --t) {
      const Keys keys = tap(t), magnitudes = keys ^ signs(keys);
      nan = (counts(t) & (magnitudes > infinity_)) ? keys : nan;
      zero = (counts(t) & (magnitudes == 0)) ? keys : zero;
    }
    return nan ? nan : (value ^ signs(value)) ? value : zero;
  }

  // The first tap that holds the value, or `taps`.
  template <typename Tap, typename Mask>
  POOLGRAD_INLINE static Counts first_holding(Keys value, int taps, const Tap& tap,
                                              const Mask& counts) {
    Counts first{};
#pragma GCC unroll 25
    for (int t = taps - 1; t >= 0; --t) {
      first = ((tap(t) ^ value) | ~counts(t)) != 0 ? first + 1 : Counts{};
    }
    return first;
  }

  struct AllCount {
    POOLGRAD_INLINE Keys operator()(int) const { return ~Keys{}; }
  };

 private:
  POOLGRAD_INLINE static Keys signs(Keys v) { return v >> (8 * sizeof(Key) - 1); }

  Key flip_, infinity_, magnitude_;
};

}  // namespace
}  // namespace poolgrad::cpu
