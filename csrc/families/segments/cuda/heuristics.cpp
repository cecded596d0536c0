#include "families/segments/segments.h"

#include "core/table.h"

namespace poolgrad {
namespace {

// Where threads on neighbouring channels would not fill a sector, and most groups can fill a warp.
bool along_rows(const Call& call, int lanes) {
  const Segments& s = call.settings<Segments>();
  return (!s.channels_last || s.channels < 8) && s.rows >= lanes * s.size;
}

const Rows kRows({
    {"segment_mask.any"},
    {"segment_select.packs"},
    {"segment_select.warps", along_rows},
    {"segment_select.any"},
    {"segment_sum.packs"},
    {"segment_sum.warps", along_rows},
    {"segment_sum.any"},
    {"segment_spread.packs"},
    {"segment_spread.any"},
    {"segment_scatter.any"},
    {"segment_gather.any"},
    {"linear_gather.any"},
    {"linear_gather_grad_input.any"},
    {"linear_gather_grad_weight.any"},
});

}  // namespace
}  // namespace poolgrad
