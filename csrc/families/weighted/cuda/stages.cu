// Weighted windows of any size and type, an axis at a time, and the gradient by the weights.
#include "families/weighted/cuda/device.h"

namespace poolgrad::cuda {
namespace {

// The gradient is dense, [outer, W, inner]. For one tap, thread t sums elements t + i * threads.
template <typename W>
struct LagStage {
  Sweep sweep;
  const W *input, *grad;
  Index outer, inner, threads;
  Place stride;  // the count of threads, in digits
  W* terms;

  POOLGRAD_SHARED static Place digits(Index number, Index outputs, Index inner) {
    return {number / inner / outputs, 0, 0, number / inner % outputs, number % inner};
  }

  POOLGRAD_SHARED void operator()(const Place& item) const {
    const Axis& a = sweep.axis;
    W sum = 0;
    Place at = digits(item.w, a.output, inner);
    for (Index n = item.w; at.outer < outer; n += threads) {
      const Index i = sweep.input_at(at.w * a.stride - a.low + item.outer * a.dilation);
      if (i >= 0) sum += grad[n] * input[(at.outer * a.input + i) * inner + at.inner];
      at.outer += stride.outer, at.w += stride.w, at.inner += stride.inner;
      if (at.inner >= inner) at.inner -= inner, ++at.w;
      if (at.w >= a.output) at.w -= a.output, ++at.outer;
    }
    terms[item.outer * threads + item.w] = sum;
  }
};

template <typename W>
bool add_up_lags(const WeightedCall& call, const WeightedBuffers& b) {
  constexpr Index kMostThreads = 1 << 20, kLeastTerms = 16;
  const Geometry& g = call.geometry;
  const Index taps = g.w.kernel, cells = g.outer * g.w.output * g.inner;
  const Index threads =
      lesser(ceil_div(cells, kLeastTerms), round_up(ceil_div(kMostThreads, taps), 32));
  W* const terms = allocate<W>(call, taps * threads);
  const Launches device{call};
  device.each(taps, {1, 1, threads}, 1,
              LagStage<W>{sweeps_of(g, call.settings).w, static_cast<const W*>(b.input.data),
                          static_cast<const W*>(b.other.data), g.outer, g.inner, threads,
                          LagStage<W>::digits(threads, g.w.output, g.inner), terms});
  return add_up(device, terms, taps, threads, 1, 1, b.results[0]), true;
}

bool lags(const WeightedCall& call, const WeightedBuffers& b) {
  return call.dtype == Dtype::kFloat64 ? add_up_lags<double>(call, b) : add_up_lags<float>(call, b);
}

constexpr Kernel kKernels[] = {
    kWeightedPool.kernel<always, Stages<Launches>::pool>("weighted_pool.any"),
    kWeightedLags.kernel<always, lags>("weighted_lags.any"),
    kWeightedScales.kernel<always, Stages<Launches>::scales>("weighted_scales.any"),
    kLocalMoments.kernel<always, Stages<Launches>::moments>("local_moments.any"),
    kLocalGradient.kernel<always, Stages<Launches>::gradient>("local_gradient.any"),
};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda
