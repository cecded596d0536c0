// A run of neighbouring results along a line of cells in shared memory. The cells slide through a
// thread's registers, so each is loaded once for the run, however many taps there are.
#pragma once

#include "families/weighted/cuda/axes.h"

namespace poolgrad::cuda::weighted {

// The fields of a cell that are kept. An odd number of words, or of pairs, suits the banks.
template <int kCount>
struct alignas(kCount % 2 ? 4 : 8) Kept {
  float fields[kCount];

  template <typename Field>
  POOLGRAD_DEVICE static Kept of(const Field& field) {
    Kept kept;
    POOLGRAD_UNROLL
    for (int i = 0; i < kCount; ++i) kept.fields[i] = field(i);
    return kept;
  }

  template <typename Tap>
  POOLGRAD_DEVICE Tap as() const {
    const Kept own = *this;
    Tap tap{};
    POOLGRAD_UNROLL
    for (int i = 0; i < kCount; ++i) tap[i] = own.fields[i];
    return tap;
  }
};

template <typename Cell>
struct Row {
  const Cell* first;

  POOLGRAD_DEVICE const Cell& near(int i) const { return first[i]; }
  POOLGRAD_DEVICE Row after(int32_t count) const { return {first + count}; }
};

// A column of a ring of rows, which wraps only between runs.
template <typename Cell>
struct RingColumn {
  const char* top;
  uint32_t first, pitch, size;  // in bytes

  POOLGRAD_DEVICE const Cell& near(int i) const {
    return *reinterpret_cast<const Cell*>(top + (first + i * pitch));
  }

  POOLGRAD_DEVICE RingColumn after(int32_t count) const {
    const uint32_t next = first + count * pitch;
    return {top, lesser(next, next - size), pitch, size};
  }
};

// The weights are [tap, result], or with kEven just [tap].
template <typename R, int kRun, bool kEven, typename Line>
POOLGRAD_DEVICE Fields<typename R::Cell, kRun> slide(Line line, const float* weights, int32_t taps,
                                                     int32_t pivot_tap) {
  using Tap = typename R::Tap;
  Tap held[kRun], own[kRun] = {};
  typename R::Pivot pivots[kRun];
  typename R::Sums sums[kRun] = {};
  POOLGRAD_UNROLL
  for (int i = 0; i < kRun; ++i) {
    if (R::kPivots > 0) own[i] = line.after(pivot_tap + i).near(0).template as<Tap>();
    pivots[i] = R::pivot(own[i]), held[i] = line.near(i).template as<Tap>();
  }
  POOLGRAD_NO_UNROLL
  for (int32_t left = taps;; left -= kRun, weights += kEven ? kRun : kRun * kRun) {
    line = line.after(kRun);
    Pack<float, kEven ? 4 : kRun> weight{};
    POOLGRAD_UNROLL
    for (int t = 0; t < kRun; ++t) {
      if constexpr (!kEven) weight = load<kRun>(weights + t * kRun);
      if constexpr (kEven) weight = t % 4 == 0 ? load<4>(weights + t) : weight;
      POOLGRAD_UNROLL
      for (int i = 0; i < kRun; ++i) {
        R::add(sums[i], held[(t + i) % kRun], pivots[i], weight.at[kEven ? t % 4 : i]);
      }
      if (left == t + 1) break;
      held[t] = line.near(t).template as<Tap>();
    }
    if (left <= kRun) break;
  }
  Fields<typename R::Cell, kRun> cells;
  POOLGRAD_UNROLL
  for (int i = 0; i < kRun; ++i) cells[i] = R::finish(sums[i], pivots[i], own[i]);
  return cells;
}

// One load brings the weights of a short run. A long one takes the plain ones, where it may.
template <int kRun>
constexpr bool kIsLong = kRun > kPerPack<float>;
constexpr int32_t kPlain = -1;

template <typename R, int kRun, typename Line>
POOLGRAD_DEVICE Fields<typename R::Cell, kRun> correlated_run(const Line& line,
                                                              const AxisTable& axis, int32_t kind,
                                                              uint32_t sample_offset,
                                                              int32_t pivot_tap) {
  if constexpr (kIsLong<kRun>) {
    if (kind == kPlain)
      return slide<R, kRun, true>(line, axis.plain + sample_offset, axis.taps, pivot_tap);
  }
  const float* const weights = axis.weights + (sample_offset + kind * axis.taps * kRun);
  return slide<R, kRun, false>(line, weights, axis.taps, pivot_tap);
}

}  // namespace poolgrad::cuda::weighted
