// The weighted family cell by cell, and the gradient by the weights.
#include "families/weighted/cpu/reference.h"
#include "cpu/runtime/interrupts.h"
#include "families/weighted/stages.h"

namespace poolgrad::cpu {
namespace {

struct Threads {
  static constexpr Index kStagedCells = 1 << 18;

  const WeightedCall& call;

  template <typename Body>
  void each(Index slices, Point size, Index inner, const Body& body) const {
    const Geometry& g = call.geometry;
    const Index taps = greater(g.d.kernel, greater(g.h.kernel, g.w.kernel));
    parallel(call, slices * size.d * size.h * size.w, [&](Range cells) {
      Index work = 0;
      for_each_box(size, cells, [&](Index outer, const Box& box) {
        for (Place at{outer, box.d.begin, box.h.begin, 0, 0}; at.h < box.h.end; ++at.h) {
          for (at.w = box.w.begin; at.w < box.w.end; ++at.w) {
            if ((work += inner * taps) > 1 << 16) work = 0, heed_interrupts();
            for (at.inner = 0; at.inner < inner; ++at.inner) body(at);
          }
        }
      });
    });
  }
};

// The compiler vectorises the lanes.
template <typename W>
double dot(const W* a, const W* b, Index count) {
  constexpr Index kWays = 16;
  double total = 0;
  Index i = 0;
  if (count >= kWays) {
    W lanes[kWays] = {};
    for (; i + kWays <= count; i += kWays) {
      for (Index j = 0; j < kWays; ++j) lanes[j] += a[i + j] * b[i + j];
    }
    for (Index ways = kWays / 2; ways > 0; ways /= 2) {
      for (Index j = 0; j < ways; ++j) lanes[j] += lanes[ways + j];
    }
    total = lanes[0];
  }
  for (; i < count; ++i) total += a[i] * b[i];
  return total;
}

// The geometry is [outer, W, inner], with the gradient as the other input, and both dense.
template <typename W>
void add_up_lags(const WeightedCall& call, const WeightedBuffers& b) {
  constexpr Index kPiece = 2048;  // A piece stays in L1 for all the taps.
  const Geometry& g = call.geometry;
  const Sweep sweep = sweeps_of(g, call.settings).w;
  const Axis& a = g.w;
  const Index width = greater<Index>(kPiece / g.inner, 1), across = ceil_div(a.output, width);
  const Index down = ceil_div(g.inner, kPiece), pieces = g.outer * across * down;

  const auto add_piece = [&](Index piece, double* to) {
    const Index outer = piece / down / across, first = piece % down * kPiece;
    const Index begin = piece / down % across * width, end = lesser(begin + width, a.output);
    const Index depth = lesser(kPiece, g.inner - first);
    const W* x = static_cast<const W*>(b.input.data) + outer * a.input * g.inner + first;
    const W* grad = static_cast<const W*>(b.other.data) + outer * a.output * g.inner + first;
    for (Index t = 0; t < a.kernel; ++t) {
      if (t % 1024 == 0) heed_interrupts();
      for (Index o = begin, run; o < end; o += run) {
        const Index position = a.position(o, t), i = sweep.input_at(position);
        run = i == position && i >= 0 && a.stride == 1 ? lesser(end - o, a.input - i) : 1;
        if (i >= 0) to[t] += dot(grad + o * g.inner, x + i * g.inner, run * depth);
      }
    }
  };
  add_up_shares<W>(call, b.results[0], pieces, [&](Range some, double* lags) {
    for (Index piece = some.begin; piece < some.end; ++piece) add_piece(piece, lags);
  });
}

bool lags(const WeightedCall& call, const WeightedBuffers& b) {
  (call.dtype == Dtype::kFloat64 ? add_up_lags<double> : add_up_lags<float>)(call, b);
  return true;
}

constexpr Kernel kKernels[] = {
    kWeightedPool.kernel<always, Stages<Threads>::pool>("weighted_pool.reference"),
    kWeightedLags.kernel<always, lags>("weighted_lags.reference"),
    kWeightedScales.kernel<always, Stages<Threads>::scales>("weighted_scales.reference"),
    kLocalMoments.kernel<always, Stages<Threads>::moments>("local_moments.reference"),
    kLocalGradient.kernel<always, Stages<Threads>::gradient>("local_gradient.reference"),
};
[[maybe_unused]] const bool offered = offer(kKernels, "");

}  // namespace
}  // namespace poolgrad::cpu
