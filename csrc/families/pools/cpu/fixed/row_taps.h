// Reads one row's taps for a vector of square windows along W, with its padding made harmless.
#pragma once

#include "cpu/simd/argmax.h"
#include "families/pools/cpu/fixed/squares.h"

namespace poolgrad::cpu {
namespace {

#if POOLGRAD_LANES < 16

// A load for each tap. Padding becomes -inf in the first, and NaN in the others.
template <typename S, typename T>
class RowTaps {
 public:
  static bool suits(const Geometry&) { return true; }

  // The order in which lanes hold the outputs, and the way back from it.
  template <typename V>
  POOLGRAD_INLINE static V reordered(V v) {
    return S::kStride == 1 || kSplits ? v : in_order(v);
  }

  // For the outputs from element `to` of a row.
  RowTaps(const Geometry& g, Index to)
      : from(to * S::kStride - g.w.low * g.inner), inner_(g.inner) {
    const Range interior = g.w.interior();
    if (to >= interior.begin * inner_ && to + kLanes <= interior.end * inner_) return;
    const Ints lanes = reordered(kLaneNumbers);
    for (int lane = 0; lane < kLanes; ++lane) {
      const Range taps = g.w.taps((to + lanes[lane]) / inner_);
      first[lane] = static_cast<int32_t>(taps.begin);
      for (int i = 0; i < S::kKernel; ++i) padding_[i][lane] = taps.contains(i) ? 0 : -1;
    }
  }

  template <typename Watch>
  POOLGRAD_INLINE void read(const T* p, Watch& nans, Floats (&taps)[S::kKernel]) const {
    if constexpr (S::kStride == 1) {
      for (int i = 0; i < S::kKernel; ++i) taps[i] = load(p + i * inner_);
    } else {
      static_assert(S::kKernel == 3 && S::kStride == 2);
      const Pair both = load_pairs(p);
      taps[0] = both.first, taps[1] = both.second, taps[2] = load_pairs(p + 1).second;
    }
    nans.see(taps);
    taps[0] = blend(padding_[0], splat(Max::kIdentity<float>), taps[0]);
    for (int i = 1; i < S::kKernel; ++i) taps[i] = Floats(Ints(taps[i]) | padding_[i]);
  }

  Ints first{};  // each lane's first tap inside the input
  Index from;    // where in a row `read` starts

 private:
  static constexpr bool kSplits = std::is_same_v<T, BFloat16>;

  POOLGRAD_INLINE static Pair load_pairs(const T* p) {
    return kSplits ? split_bfloat16(cpu::read<Words>(p)) : unzip_halves(load(p), load(p + kLanes));
  }

  Ints padding_[S::kKernel] = {};
  Index inner_;
};

#else

// Two loads, from which each tap is picked: a load of sixteen lanes nearly always crosses a line,
// and then costs more than a pick. Padding picks the nearest real input.
template <typename S, typename T>
class RowTaps {
 public:
  static bool suits(const Geometry& g) { return (S::kKernel - 1) * g.inner <= kLanes; }

  template <typename V>
  POOLGRAD_INLINE static V reordered(V v) {
    return v;
  }

  RowTaps(const Geometry& g, Index to) {
    const auto place = [&](Index lane, Index tap) {
      const Index cell = g.w.position((to + lane) / g.inner, tap);
      return clamped<Index>(cell, 0, g.w.input - 1) * g.inner + (to + lane) % g.inner;
    };
    from = greater<Index>(to * S::kStride + (kSpilled - g.w.low) * g.inner, 0);
    from = lesser(from, (g.w.input - 1) * g.inner);
    spilled_ = place(0, 0) - from;
    for (int lane = 0; lane < kLanes; ++lane) {
      first[lane] = static_cast<int32_t>(g.w.taps((to + lane) / g.inner).begin);
      for (int i = kSpilled; i < S::kKernel; ++i)
        picks_[i][lane] = static_cast<int32_t>(place(lane, i) - from);
    }
  }

  template <typename Watch>
  POOLGRAD_INLINE void read(const T* p, Watch& nans, Floats (&taps)[S::kKernel]) const {
    const Floats low = load(p), high = load(p + kLanes);
    for (int i = kSpilled; i < S::kKernel; ++i) taps[i] = permute(low, high, picks_[i]);
    if constexpr (kSpilled) taps[0] = shifted_in(load_one(p + spilled_), taps[S::kKernel - 1]);
    nans.see(taps);
  }

  Ints first;
  Index from;

 private:
  // Whether the taps span one input more than two loads. Tap 0 is then the last of the lane before.
  static constexpr int kSpilled = S::kStride == 2 && S::kKernel == 3;

  Ints picks_[S::kKernel];
  Index spilled_;
};

#endif

}  // namespace
}  // namespace poolgrad::cpu
