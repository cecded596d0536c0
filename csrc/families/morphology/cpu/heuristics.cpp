#include "families/morphology/distance.h"
#include "families/morphology/morphology.h"
#include "families/morphology/skeleton.h"

namespace poolgrad::cpu {
namespace {

constexpr Row kRows[] = {
    kMorph.row("morph.chords"),
    kMorph.row("morph.reference"),
    kMorphTapSums.row("morph_tap_sums.reference"),
    kSkeleton.row("skeleton.levels"),
    kSkeleton.row("skeleton.reference"),
    kSkeletonBackward.row("skeleton_backward.levels"),
    kSkeletonBackward.row("skeleton_backward.reference"),
    kDistance.row("distance.reference"),
};
[[maybe_unused]] const bool offered = offer(kRows);

}  // namespace
}  // namespace poolgrad::cpu
