#include "cpu/runtime/parallel.h"
#include "families/segments/segments.h"

namespace poolgrad::cpu {
namespace {

// Reading in order pays for short rows that are not cached: 1.6 times on segment-max. Each thread's
// table must be small beside its rows, and stay in the cache.
bool has_few_groups(const SegmentsCall& call, int /*lanes*/) {
  constexpr Index kMostChannels = 128, kLeastElements = 1 << 21;
  constexpr Index kLeastRowsPerGroup = 8, kMostStates = 1 << 19;
  const Segments& s = call.settings;
  const Index parts = ceil_div<Index>(threads_for(call), s.samples);
  return s.channels <= kMostChannels && s.rows * s.channels >= kLeastElements &&
         s.rows >= kLeastRowsPerGroup * parts * s.size && s.size * s.channels <= kMostStates;
}

// After a sort, each element of a narrow row or of a plane is a read from anywhere. That takes so
// much longer that it only pays where most threads would otherwise have no plane.
bool has_narrow_rows(const SegmentsCall& call, int /*lanes*/) {
  constexpr Index kMostChannels = 4, kThreadsPerPlane = 6;
  const Segments& s = call.settings;
  return (!s.channels_last || s.channels <= kMostChannels) &&
         threads_for(call) <= kThreadsPerPlane * s.samples * s.channels;
}

constexpr Row kRows[] = {
    kSegmentMask.row("segment_mask.reference"),
    kSegmentSelect.row<has_few_groups>("segment_select.stream"),
    kSegmentSelect.row<has_narrow_rows>("segment_select.direct"),
    kSegmentSelect.row("segment_select.channels"),
    kSegmentSelect.row("segment_select.reference"),
    kSegmentSum.row<has_narrow_rows>("segment_sum.direct"),
    kSegmentSum.row("segment_sum.channels"),
    kSegmentSum.row("segment_sum.reference"),
    kSegmentSpread.row("segment_spread.reference"),
    kSegmentScatter.row("segment_scatter.reference"),
    kSegmentGather.row("segment_gather.reference"),
    kLinearGather.row("linear_gather.rows"),
    kLinearGather.row("linear_gather.reference"),
    kLinearGatherGradInput.row("linear_gather_grad_input.rows"),
    kLinearGatherGradInput.row("linear_gather_grad_input.reference"),
    kLinearGatherGradWeight.row("linear_gather_grad_weight.rows"),
    kLinearGatherGradWeight.row("linear_gather_grad_weight.reference"),
};
[[maybe_unused]] const bool offered = offer(kRows);

}  // namespace
}  // namespace poolgrad::cpu
