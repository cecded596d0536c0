#include "core/table.h"

namespace poolgrad {
namespace {

// A tile is of one channel, so channels-last it uses little of each sector that it reads. It also
// reads a volume once for each tap along D, and leaves most threads idle on a small plane.
bool suits_tiles(const Call& call, int) {
  const Geometry& g = call.geometry;
  return g.inner <= 4 && g.d.kernel <= 15 && g.h.input * g.w.input >= 128;
}

const Rows kRows({
    {"weighted_pool.tiles", suits_tiles},
    {"weighted_pool.any"},
    {"weighted_lags.any"},
    {"weighted_scales.any"},
    {"local_moments.tiles", suits_tiles},
    {"local_moments.any"},
    {"local_gradient.tiles", suits_tiles},
    {"local_gradient.any"},
});

}  // namespace
}  // namespace poolgrad
