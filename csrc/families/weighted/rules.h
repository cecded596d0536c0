// The arithmetic of weighted windows, for a V that is one number or a vector of them.
//
// E[x²] - E[x]² loses a variance beside a large mean, and no one shift suits both air at -1000 and
// bone at 1000. So every window is measured from a *pivot*, the input under its heaviest tap. A
// pass along one axis merges partial windows by the law of total variance, and a mean is kept as a
// pivot and a small offset. Only differences of neighbours are ever multiplied, so a flat window
// has a variance of exactly 0 at any level. The backward is centred on the same pivots.
//
// A rule says how a pass adds up cells, which are a few fields each:
//   pivot(cell)                  what sums near this cell are measured from
//   add(sums, cell, pivot, w)    one tap
//   moved(sums, from, to)        sums that are measured from another pivot
//   finish(sums, pivot, own)     the cell of a window, whose heaviest tap is the cell `own`
#pragma once

#include "families/weighted/weighted.h"

#ifdef __CUDA_ARCH__
#define POOLGRAD_TAP_LOOP _Pragma("unroll 1")
#else
#define POOLGRAD_TAP_LOOP
#endif

namespace poolgrad {

template <typename V, int kCount>
struct Fields {
  V values[kCount];

  POOLGRAD_SHARED V& operator[](int i) { return values[i]; }
  POOLGRAD_SHARED const V& operator[](int i) const { return values[i]; }
};

// Both keep a NaN.
template <typename V>
POOLGRAD_SHARED V at_least(const V& v, const V& least) {
  return v < least ? least : v;
}

template <typename V>
POOLGRAD_SHARED V at_most(const V& v, const V& most) {
  return v > most ? most : v;
}

// A cell has kPivots pivots and then kSums more fields. A pass reads the first kRead of them.
template <typename V, int kPivotCount, int kSumCount, int kReadCount>
struct Rule {
  static constexpr int kPivots = kPivotCount, kSums = kSumCount, kRead = kReadCount;
  static constexpr int kFields = kPivots + kSums;
  static constexpr bool kAdjoint = false, kClips = false;
  using Value = V;
  using Tap = Fields<V, kRead>;
  using Cell = Fields<V, kFields>;
  using Sums = Fields<V, kSums>;
  using Pivot = Fields<V, greater(kPivots, 1)>;
};

template <typename V>
struct Sum : Rule<V, 0, 1, 1> {
  using One = Fields<V, 1>;

  POOLGRAD_SHARED static One pivot(const One&) { return {}; }

  template <typename W>
  POOLGRAD_SHARED static void add(One& sum, const One& tap, const One&, W weight) {
    sum[0] += weight * tap[0];
  }

  POOLGRAD_SHARED static One finish(const One& sum, const One&, const One&) { return sum; }
};

// Of N inputs: their pivots, their offsets, their variances and, of two, the covariance. The first
// pass reads *raw* cells, which are the inputs alone. The weights must add up to 1.
template <typename V, int N, bool kRaw>
struct Moments : Rule<V, N, 3 * N - 1, kRaw ? N : 4 * N - 1> {
  static constexpr bool kClips = true;  // whether a pass may leave out the taps outside the input
  using Tap = typename Moments::Rule::Tap;
  using Cell = typename Moments::Rule::Cell;
  using Sums = typename Moments::Rule::Sums;
  using Pivot = typename Moments::Rule::Pivot;

  // The rounded mean, where the pivot itself may be a lone spike.
  POOLGRAD_SHARED static Pivot pivot(const Tap& tap) {
    Pivot p;
    for (int i = 0; i < N; ++i) {
      p[i] = tap[i];
      if constexpr (!kRaw) p[i] += tap[N + i];
    }
    return p;
  }

  template <typename W>
  POOLGRAD_SHARED static void add(Sums& sums, const Tap& tap, const Pivot& pivot, W weight) {
    V d[N];
    for (int i = 0; i < N; ++i) d[i] = tap[i] - pivot[i];
    if constexpr (kRaw) {
      for (int i = 0; i < N; ++i) {
        const V weighted = weight * d[i];
        sums[i] += weighted, sums[N + i] += weighted * d[i];
        if constexpr (N == 2) {
          if (i == 0) sums[4] += weighted * d[1];
        }
      }
    } else {
      for (int i = 0; i < N; ++i) {
        d[i] += tap[N + i];
        sums[i] += weight * d[i], sums[N + i] += weight * (d[i] * d[i] + tap[2 * N + i]);
      }
      if constexpr (N == 2) sums[4] += weight * (d[0] * d[1] + tap[6]);
    }
  }

  POOLGRAD_SHARED static Cell finish(const Sums& sums, const Pivot& pivot, const Tap& own) {
    Cell cell;
    for (int i = 0; i < N; ++i) {
      cell[i] = own[i];
      cell[N + i] = (pivot[i] - own[i]) + sums[i];
      cell[2 * N + i] = at_least<V>(sums[N + i] - sums[i] * sums[i], V{});
    }
    if constexpr (N == 2) cell[6] = sums[4] - sums[0] * sums[1];
    return cell;
  }
};

// A cell (px, py, a, bx, by) is the function a + bx * (x - px) + by * (y - py) of two inputs.
template <typename V>
struct Slopes : Rule<V, 2, 3, 5> {
  static constexpr bool kAdjoint = true;
  using Cell = Fields<V, 5>;
  using Sums = Fields<V, 3>;
  using Pivot = Fields<V, 2>;

  POOLGRAD_SHARED static Pivot pivot(const Cell& cell) { return {{cell[0], cell[1]}}; }

  POOLGRAD_SHARED static Sums moved(const Sums& s, const Pivot& from, const Pivot& to) {
    return {{s[0] + s[1] * (to[0] - from[0]) + s[2] * (to[1] - from[1]), s[1], s[2]}};
  }

  POOLGRAD_SHARED static Sums at(const Cell& cell, const Pivot& to) {
    return moved({{cell[2], cell[3], cell[4]}}, pivot(cell), to);
  }

  template <typename W>
  POOLGRAD_SHARED static void add(Sums& sums, const Cell& tap, const Pivot& pivot, W weight) {
    const Sums terms = at(tap, pivot);
    for (int i = 0; i < 3; ++i) sums[i] += weight * terms[i];
  }

  POOLGRAD_SHARED static Cell finish(const Sums& sums, const Pivot&, const Cell& own) {
    return {{own[0], own[1], sums[0], sums[1], sums[2]}};
  }
};

// The taps of a window that count, and what their weights are multiplied by.
template <typename I, typename W>
struct Counted {
  RangeOf<I> taps;
  W scale;
};

template <typename R, typename I, typename W = typename R::Value>
POOLGRAD_SHARED Counted<I, W> counted_of(const Sweep& sweep, const void* scales, Index o) {
  if constexpr (!R::kClips) return {{0, I(sweep.axis.kernel)}, 1};
  const Range taps = sweep.counted_taps(o);
  return {{I(taps.begin), I(taps.end)}, sweep.scale<W>(scales, o)};
}

// One window of a line, which gives the tap(slot) and the weight(t).
template <typename R, typename I, typename W, typename Line>
POOLGRAD_SHARED typename R::Cell correlated(const Line& line, I first, const Counted<I, W>& counted,
                                            I dilation, I pivot_tap) {
  const typename R::Tap own = line.tap(first + pivot_tap * dilation);
  const typename R::Pivot pivot = R::pivot(own);
  typename R::Sums sums{};
  POOLGRAD_TAP_LOOP
  for (I t = counted.taps.begin; t < counted.taps.end; ++t)
    R::add(sums, line.tap(first + t * dilation), pivot, line.weight(t));
  for (int i = 0; R::kClips && i < R::kSums; ++i) sums[i] *= counted.scale;
  return R::finish(sums, pivot, own);
}

// Up to `kernel` box windows in a row, for two taps each. As in van Herk's running maximum, a
// window is a suffix of one block of slots and a prefix of the next. Nothing is subtracted, as it
// would be from a running sum, so a huge value or a NaN harms no window but its own. The line must
// also put(r, fields), and give back the sums(r) that were put. For a rule that clips, it also says
// whether a slot counts(slot), and gives each scale(r).
template <typename R, typename Line, typename W>
POOLGRAD_SHARED void box_block(const Line& line, Range results, Index kernel, Index pivot_tap,
                               W weight) {
  using Sums = typename R::Sums;
  // All these windows hold the block's last slot. In the adjoint, the windows of the first block
  // all hold the first result, and those of the next all hold the last.
  const Index last = results.begin + kernel - 1;
  const auto early = R::pivot(line.tap(R::kAdjoint ? results.begin + pivot_tap : last));
  const auto late = R::kAdjoint ? R::pivot(line.tap(results.end - 1 + pivot_tap)) : early;
  Sums suffix{}, prefix{};
  POOLGRAD_TAP_LOOP
  for (Index slot = last; slot >= results.begin; --slot) {
    if (!R::kClips || line.counts(slot)) R::add(suffix, line.tap(slot), early, W(1));
    if (slot < results.end) line.put(slot, suffix);
  }
  POOLGRAD_TAP_LOOP
  for (Index r = results.begin; r < results.end; ++r) {
    if (r > results.begin && (!R::kClips || line.counts(r + kernel - 1)))
      R::add(prefix, line.tap(r + kernel - 1), late, W(1));
    const typename R::Tap own = line.tap(r + pivot_tap);
    Sums sums = line.sums(r), rest = prefix;
    if constexpr (R::kAdjoint) {
      sums = R::moved(sums, early, R::pivot(own)), rest = R::moved(rest, late, R::pivot(own));
    }
    const W share = R::kClips ? weight * line.scale(r) : weight;
    for (int i = 0; i < R::kSums; ++i) sums[i] = (sums[i] + rest[i]) * share;
    line.put(r, R::finish(sums, early, own));
  }
}

template <typename V>
POOLGRAD_SHARED void mix(V& x, V& y) {
  const V sum = x + y;
  y = x - y, x = sum;
}

template <typename V>
using Results = Fields<V, kMostResults>;

template <int N, typename V>
POOLGRAD_SHARED Results<V> moments_of(const Fields<V, 4 * N - 1>& cell) {
  Results<V> r{};
  for (int i = 0; i < N; ++i) r[i] = cell[i] + cell[N + i];
  for (int i = N; i < 3 * N - 1; ++i) r[i] = cell[N + i];
  return r;
}

// The squared correlation. Dividing before multiplying keeps it in range.
template <typename W, typename V>
POOLGRAD_SHARED Results<V> lncc_of(const Fields<V, 7>& cell, V least) {
  const V ix = W(1) / at_least(cell[4], least), iy = W(1) / at_least(cell[5], least);
  const V value = (cell[6] * ix) * (cell[6] * iy), cross = W(2) * (cell[6] * ix) * iy;
  const V bx = cell[4] < least ? V{} : W(-2) * value * ix;
  const V by = cell[5] < least ? V{} : W(-2) * value * iy;
  return {{at_most<V>(value, V{} + W(1)), -bx * cell[2] - cross * cell[3], bx, cross,
           -cross * cell[2] - by * cell[3], cross, by}};
}

// From the moments of s = x + y and t = x - y, each of SSIM's two terms is 1 - 2 T / (S + T + 2 C),
// with squared means or with variances for S and T. So it lies in [-1, 1], and is 1 where x = y.
template <typename V, typename W>
POOLGRAD_SHARED Results<V> ssim_of(const Fields<V, 7>& cell, W c1, W c2, bool with_means) {
  const V spread = cell[4] + 2 * c2, by_spread = W(1) / (spread + cell[5]);
  const V unlike = cell[5] * by_spread, contrast = W(1) - W(2) * unlike;
  V luminance = V{} + W(1), as{}, at{};
  if (with_means) {
    const V ms = cell[0] + cell[2], mt = cell[1] + cell[3];
    const V level = ms * ms + 2 * c1, by_level = W(1) / (level + mt * mt);
    const V apart = mt * mt * by_level, scale = W(4) * contrast * by_level;
    luminance -= W(2) * apart;
    as = scale * ms * apart, at = -scale * mt * (level * by_level);
  }
  const V scale = W(4) * luminance * by_spread;
  const V bs = scale * unlike, bt = -scale * (spread * by_spread);
  as -= bs * cell[2], at -= bt * cell[3];
  return {{luminance * contrast, as + at, bs, bt, as - at, bs, -bt}};
}

// Of a cell of two inputs. LNCC bounds a sum of squares, so its least variance has the window's
// scale.
template <typename V, typename W>
POOLGRAD_SHARED Results<V> measured(Measure measure, const Fields<V, 7>& cell, W first, W second,
                                    V scale) {
  if (measure == Measure::kMoments) return moments_of<2>(cell);
  if (measure == Measure::kOffsets) return {{cell[2], cell[3]}};
  if (measure == Measure::kLncc) return lncc_of<W>(cell, first * scale);
  return ssim_of(cell, first, second, measure == Measure::kSsim);
}

}  // namespace poolgrad
