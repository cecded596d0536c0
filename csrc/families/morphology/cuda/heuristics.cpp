#include "core/table.h"

namespace poolgrad::cuda {
namespace {

// A thread takes eight rows.
bool has_rows_for_strips(const Call& call, int /*lanes*/) {
  const Geometry& g = call.geometry;
  return g.h.input > 1 || (g.d.is_identity() && g.outer * g.d.input > 1);
}

// A block takes 64 by 64 elements of one plane.
bool has_planes_for_tiles(const Call& call, int /*lanes*/) {
  return call.geometry.h.input >= 8 && call.geometry.w.input >= 16;
}

const Rows kRows({
    {"morph.tiles", has_rows_for_strips},
    {"morph.chords"},
    {"morph_tap_sums.bins"},
    {"skeleton.tiles", has_planes_for_tiles},
    {"skeleton.levels"},
    {"skeleton_backward.tiles", has_planes_for_tiles},
    {"skeleton_backward.levels"},
});

}  // namespace
}  // namespace poolgrad::cuda
