#include "families/regions/cuda/list_sizes.h"
#include "families/regions/deform.h"

namespace poolgrad::cuda::regions {
namespace {

// The lists have room for a box as large as the map. With few channels, as in crops of a
// photograph, that could be far more memory than the tensors take.
template <ListSizes (*kSizes)(const Regions&)>
bool has_small_lists(const RegionsCall& call, int) {
  const Regions& r = call.settings;
  const double elements = r.channels * (double(r.images) * r.cells() + r.boxes * r.bin_count());
  return double(r.boxes) * kSizes(r).per_box() <= greater(elements, 0x1p21);
}

constexpr Row kRows[] = {
    kRoiAlign.row<has_small_lists<lists_of_bins>>("roi_align.lists"),
    kRoiAlign.row("roi_align.bins"),
    kRoiAlignTransposed.row<has_small_lists<lists_of_cells>>("roi_align_transposed.lists"),
    kRoiAlignTransposed.row("roi_align_transposed.cells"),
    kRoiPool.row("roi_pool.bins"),
    kRoiScatter.row("roi_scatter.cells"),
    kRoiGather.row("roi_gather.bins"),
    kDeformSample.row("deform_sample.packs"),
    kDeformSpread.row("deform_spread.packs"),
    kDeformDots.row("deform_dots.packs"),
    kDeformShares.row("deform_shares.any"),
    kDeformSharesBackward.row("deform_shares_backward.any"),
};
[[maybe_unused]] const bool offered = offer(kRows);

}  // namespace
}  // namespace poolgrad::cuda::regions
