#include "families/segments/segments.h"

namespace poolgrad {
namespace {

// Where threads on neighbouring channels would not fill a sector, and most groups can fill a warp.
bool along_rows(const SegmentsCall& call, int lanes) {
  const Segments& s = call.settings;
  return (!s.channels_last || s.channels < 8) && s.rows >= lanes * s.size;
}

constexpr Row kRows[] = {
    kSegmentMask.row("segment_mask.any"),
    kSegmentSelect.row("segment_select.packs"),
    kSegmentSelect.row<along_rows>("segment_select.warps"),
    kSegmentSelect.row("segment_select.any"),
    kSegmentSum.row("segment_sum.packs"),
    kSegmentSum.row<along_rows>("segment_sum.warps"),
    kSegmentSum.row("segment_sum.any"),
    kSegmentSpread.row("segment_spread.packs"),
    kSegmentSpread.row("segment_spread.any"),
    kSegmentScatter.row("segment_scatter.rows"),
    kSegmentScatter.row("segment_scatter.any"),
    kSegmentGather.row("segment_gather.any"),
    kLinearGather.row("linear_gather.any"),
    kLinearGatherGradInput.row("linear_gather_grad_input.packs"),
    kLinearGatherGradInput.row("linear_gather_grad_input.any"),
    kLinearGatherGradWeight.row("linear_gather_grad_weight.packs"),
    kLinearGatherGradWeight.row("linear_gather_grad_weight.any"),
};
[[maybe_unused]] const bool offered = offer(kRows);

}  // namespace
}  // namespace poolgrad
