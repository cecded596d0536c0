// Sums with symmetric weights, such as a Gaussian's. The general pass is bound by its one load for
// each tap. Here the width is a constant, so neighbouring windows share their loads, and two taps
// share a product.
#pragma once

#include "families/weighted/cpu/passes.h"

namespace poolgrad::cpu {
namespace {

constexpr int kWidestSymmetric = 31;

// Results one below another, from both ends of their windows to the middle.
template <int kKernel, int kResults>
__attribute__((noinline)) void sum_down(const float* weights, const Pass<float>& pass,
                                        Index first) {
  const Index *const slots = pass.slots + first, lanes = pass.lanes, step = pass.to_step;
  const float* from = pass.from;
  float* to = pass.to + first * step;
  for (Index lane = 0; lane < lanes; lane += kLanes, from += kLanes, to += kLanes) {
    Floats taps[kKernel + kResults - 1], sums[kResults];
#pragma GCC unroll 16
    for (int t = 0; t <= kKernel / 2; ++t) {
#pragma GCC unroll 4
      for (int r = 0; r < kResults; ++r) {
        const int low = r + t, high = r + kKernel - 1 - t;
        if (t == 0 || r == kResults - 1) taps[low] = load(from + slots[low]);
        if (t == 0 || r == 0) taps[high] = load(from + slots[high]);
        const Floats both = low == high ? taps[low] : taps[low] + taps[high];
        sums[r] = t == 0 ? weights[t] * both : sums[r] + weights[t] * both;
      }
    }
#pragma GCC unroll 4
    for (int r = 0; r < kResults; ++r) store(to + r * step, sums[r]);
  }
}

// Each four lanes move on by kShift, into the same four of `next`.
template <int kShift, int... kLane>
POOLGRAD_INLINE Floats shifted(Floats v, Floats next, std::integer_sequence<int, kLane...>) {
  return shuffle<(kLane % 4 + kShift < 4 ? kLane + kShift : kLanes + kLane + kShift - 4)...>(v,
                                                                                             next);
}

// Half of all loads at odd offsets would span two cache lines, so every other tap is a shuffle.
template <int kTap>
POOLGRAD_INLINE Floats tap_at(const float* row) {
  if constexpr (kTap % 2 == 0) return load(row + kTap);
  return shifted<kTap % 4>(load(row + kTap / 4 * 4), load(row + kTap / 4 * 4 + 4), EachLane{});
}

template <int... kTap>
void sum_along(const float* weights, const Pass<float>& pass, std::integer_sequence<int, kTap...>) {
  constexpr int kHalf = sizeof...(kTap);
  const Floats w[] = {splat(weights[kTap])..., splat(weights[kHalf])};
  const Index lanes = pass.lanes;
  const float* from = pass.from;
  float* const to = pass.to;
  for (Index lane = 0; lane < lanes; lane += kLanes, from += kLanes) {
    Floats sum = w[kHalf] * tap_at<kHalf>(from);
    ((sum += w[kTap] * (tap_at<kTap>(from) + tap_at<2 * kHalf - kTap>(from))), ...);
    store(to + lane, sum);
  }
}

template <int kKernel>
void sum_symmetric(const float* weights, const Pass<float>& pass) {
  if (pass.is_row) return sum_along(weights, pass, std::make_integer_sequence<int, kKernel / 2>{});
  Index first = 0;
  for (; first + 4 <= pass.results; first += 4) sum_down<kKernel, 4>(weights, pass, first);
  for (; first < pass.results; ++first) sum_down<kKernel, 1>(weights, pass, first);
}

template <int... kHalf>
void sum_taps(const Window<float>& window, const Pass<float>& pass,
              std::integer_sequence<int, kHalf...>) {
  static constexpr void (*kSums[])(const float*,
                                   const Pass<float>&) = {sum_symmetric<2 * kHalf + 3>...};
  const Index k = window.kernel();
  const bool dense = window.step == 1 && window.dilation == 1;
  if (!dense || !window.symmetric || k % 2 == 0 || k < 3 || k > kWidestSymmetric) {
    return correlate<Sum<Floats>>(window, pass);
  }
  kSums[k / 2 - 1](window.weights.data(), pass);
}

inline void sum_taps(const Window<float>& window, const Pass<float>& pass) {
  sum_taps(window, pass, std::make_integer_sequence<int, kWidestSymmetric / 2>{});
}

// Plain weighted sums of some signals.
template <typename W>
Method<W> sums_of(Index signals) {
  Method<W> method = Method<W>::template of<Sum<Vector<W>>>(signals);
  if constexpr (std::is_same_v<W, float>) {
    method.first[0] = method.later[0] = sum_taps;
    method.least_box = 16;
  }
  return method;
}

}  // namespace
}  // namespace poolgrad::cpu
