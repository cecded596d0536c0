#include "core/table.h"

namespace poolgrad {
namespace {

// A block takes a strip of a plane, and leaves most threads idle if that is tiny or narrow. Pools
// put up to eight channels or planes side by side.
template <Index kLeastWidth, Index kLeastCells>
bool fills_tiles(const Call& call, int) {
  const Geometry& g = call.geometry;
  const Index width = g.w.input / g.w.dilation;
  return width >= kLeastWidth && width * (g.h.input / g.h.dilation) >= kLeastCells;
}

const Rows kRows({
    {"weighted_pool.tiles", fills_tiles<2, 16>},
    {"weighted_pool.any"},
    {"weighted_lags.any"},
    {"weighted_scales.any"},
    {"local_moments.tiles", fills_tiles<8, 64>},
    {"local_moments.any"},
    {"local_gradient.tiles", fills_tiles<8, 64>},
    {"local_gradient.any"},
});

}  // namespace
}  // namespace poolgrad
