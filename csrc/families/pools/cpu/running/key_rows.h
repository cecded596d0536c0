// Rows of keys in scratch, and the steps along them that join runs of taps.
#pragma once

#include "families/pools/cpu/running/keys.h"

namespace poolgrad::cpu {
namespace {

// The best tap so far, in each lane.
template <typename Key>
struct KeyArgmax {
  typename KeyLanes<Key>::Keys key;
  typename KeyLanes<Key>::Codes code;

  POOLGRAD_INLINE void update(KeyArgmax later) {
    code = later.key > key ? later.code : code;
    key = later.key > key ? later.key : key;
  }
};

// Keys, and with kCodes, a code for each.
template <typename Key, bool kCodes>
struct KeyRow {
  using Lanes = KeyLanes<Key>;
  using Argmax = KeyArgmax<Key>;

  Key* keys;
  Index codes;  // from the keys

  POOLGRAD_INLINE Argmax load(Index at) const {
    Argmax best{read<typename Lanes::Keys>(keys + at), {}};
    if constexpr (kCodes) best.code = read<typename Lanes::Codes>(keys + codes + at);
    return best;
  }

  POOLGRAD_INLINE void store(Index at, Argmax best) const {
    write(keys + at, best.key);
    if constexpr (kCodes) write(keys + codes + at, best.code);
  }

  // The best of some runs of taps, which lie `distance` keys apart, for a group of vectors.
  POOLGRAD_INLINE void join(const Index* start, const Index* end, Index distance,
                            const Index (&at)[kGroup], Argmax (&best)[kGroup]) const {
    for (int i = 0; i < kGroup; ++i) best[i] = load(at[i]);
    while (++start != end) {
      const KeyRow later{keys + *start * distance, codes};
      for (int i = 0; i < kGroup; ++i) {
        const Argmax run = later.load(at[i]);
        best[i].update({run.key, run.code + static_cast<typename Lanes::Code>(*start)});
      }
    }
  }
};

// Taps lie ahead of their position, so `to` may be `from`.
template <typename From, typename To>
__attribute__((noinline)) void sweep_keys(const std::vector<Index>& starts, Index distance,
                                          From from, To to, Index length) {
  constexpr Index kCount = From::Lanes::kCount;
  const Index *const first = starts.data(), *const end = first + starts.size();
  for (Index next = 0; next < length; next += kGroup * kCount) {
    const Index at[] = {next, next + kCount, next + 2 * kCount, next + 3 * kCount};
    typename From::Argmax best[kGroup];
    from.join(first, end, distance, at, best);
    for (int i = 0; i < kGroup; ++i) to.store(at[i], best[i]);
  }
}

}  // namespace
}  // namespace poolgrad::cpu
