#include "families/morphology/distance.h"
#include "families/morphology/morphology.h"
#include "families/morphology/skeleton.h"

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

// A search may pass over a whole line for each element, but has far more threads.
bool has_short_lines(const Call& call, int /*lanes*/) {
  return greater(call.geometry.d.input, call.geometry.h.input) <= 1024;
}

constexpr Row kRows[] = {
    kMorph.row<has_rows_for_strips>("morph.tiles"),
    kMorph.row("morph.chords"),
    kMorphTapSums.row("morph_tap_sums.bins"),
    kSkeleton.row<has_planes_for_tiles>("skeleton.tiles"),
    kSkeleton.row("skeleton.levels"),
    kSkeletonBackward.row<has_planes_for_tiles>("skeleton_backward.tiles"),
    kSkeletonBackward.row("skeleton_backward.levels"),
    kDistance.row<has_short_lines>("distance.search"),
    kDistance.row("distance.envelopes"),
};
[[maybe_unused]] const bool offered = offer(kRows);

}  // namespace
}  // namespace poolgrad::cuda
