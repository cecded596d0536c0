#include "families/weighted/weighted.h"

namespace poolgrad {
namespace {

// A block takes a strip of a plane, and leaves most threads idle if that is tiny or narrow. Pools
// put up to eight channels or planes side by side.
template <Index kLeastWidth, Index kLeastCells>
bool fills_tiles(const WeightedCall& call, int) {
  const Geometry& g = call.geometry;
  const Index width = g.w.input / g.w.dilation;
  return width >= kLeastWidth && width * (g.h.input / g.h.dilation) >= kLeastCells;
}

constexpr Row kRows[] = {
    kWeightedPool.row<fills_tiles<2, 16>>("weighted_pool.tiles"),
    kWeightedPool.row("weighted_pool.any"),
    kWeightedLags.row("weighted_lags.any"),
    kWeightedScales.row("weighted_scales.any"),
    kLocalMoments.row<fills_tiles<8, 64>>("local_moments.tiles"),
    kLocalMoments.row("local_moments.any"),
    kLocalGradient.row<fills_tiles<8, 64>>("local_gradient.tiles"),
    kLocalGradient.row("local_gradient.any"),
};
[[maybe_unused]] const bool offered = offer(kRows);

}  // namespace
}  // namespace poolgrad
