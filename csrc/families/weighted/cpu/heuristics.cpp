#include "families/weighted/weighted.h"

namespace poolgrad {
namespace {

// Transposed, the tiles multiply the holes that a stride leaves, and the reference skips them.
bool has_few_holes(const WeightedCall& call, int lanes) {
  const Geometry& g = call.geometry;
  for (const Axis* a : {&g.d, &g.h, &g.w}) {
    if (lesser(a->kernel, a->stride) > 32 * lanes) return !call.settings.transposed;
  }
  return true;
}

// Set against the tiles on maps from 512x7x7 to 64x56x56. Those are poor on small planes.
bool has_few_taps(const WeightedCall& call, int) {
  const Geometry& g = call.geometry;
  double taps = 1;  // for each input
  for (const Axis* a : {&g.d, &g.h, &g.w})
    taps *= double(a->kernel) / double(lesser(a->stride, a->kernel));
  const Index longest = greater(g.d.input, greater(g.h.input, g.w.input));
  if (g.outer * g.inner * g.input_cells() / longest < 512) return false;  // lines to a list of taps
  if (g.inner > 1) return taps <= 27;
  return g.input_cells() <= 1024 ? taps <= 49 : g.input_cells() <= 4096 && taps < 3;
}

constexpr Row kRows[] = {
    kWeightedPool.row<has_few_taps>("weighted_pool.direct"),
    kWeightedPool.row<has_few_holes>("weighted_pool.tiles"),
    kWeightedPool.row("weighted_pool.reference"),
    kWeightedLags.row("weighted_lags.direct"),
    kWeightedLags.row("weighted_lags.reference"),
    kWeightedScales.row("weighted_scales.reference"),
    kLocalMoments.row("local_moments.shifted"),
    kLocalMoments.row("local_moments.tiles"),
    kLocalMoments.row("local_moments.reference"),
    kLocalGradient.row("local_gradient.shifted"),
    kLocalGradient.row("local_gradient.tiles"),
    kLocalGradient.row("local_gradient.reference"),
};
[[maybe_unused]] const bool offered = offer(kRows);

}  // namespace
}  // namespace poolgrad
