// The vector kernels copy what they touch into blocks of 16 channels. That pays where the blocks
// are full, or where each cell serves several bins. Crops of a colour image are neither: there, the
// reference is up to ten times quicker.
#include "families/regions/deform.h"
#include "families/regions/regions.h"

namespace poolgrad {
namespace {

bool is_crowded(const Regions& r) { return 8.0 * r.boxes * r.bin_count() >= r.images * r.cells(); }

// A thread's copy takes 64 bytes a cell. A large one is fresh memory, and must serve a few blocks.
bool is_worth_a_copy(const RegionsCall& call, int) {
  const Regions& r = call.settings;
  if (r.cells() > 1 << 16) return r.channels >= 32;
  return r.channels >= (is_crowded(r) && r.cells() <= 1 << 14 ? 3 : 16);
}

// With few boxes, the work is writing the result, which the reference does well in float32.
bool is_worth_spreading(const RegionsCall& call, int) {
  const Regions& r = call.settings;
  if (is_crowded(r)) return r.channels >= 4;
  return r.channels >= 8 && (!r.channels_last || call.dtype != Dtype::kFloat32);
}

bool is_worth_scattering(const RegionsCall& call, int) {
  const Regions& r = call.settings;
  return r.channels >= 8 && (is_crowded(r) || call.dtype != Dtype::kFloat32);
}

constexpr Row kRows[] = {
    kRoiAlign.row<is_worth_a_copy>("roi_align.planes"),
    kRoiAlign.row("roi_align.reference"),
    kRoiAlignTransposed.row<is_worth_spreading>("roi_align_transposed.strips"),
    kRoiAlignTransposed.row("roi_align_transposed.reference"),
    kRoiPool.row<is_worth_a_copy>("roi_pool.planes"),
    kRoiPool.row("roi_pool.reference"),
    kRoiScatter.row<is_worth_scattering>("roi_scatter.strips"),
    kRoiScatter.row("roi_scatter.reference"),
    kRoiGather.row("roi_gather.reference"),
    kDeformSample.row("deform_sample.reference"),
    kDeformSpread.row("deform_spread.reference"),
    kDeformDots.row("deform_dots.reference"),
    kDeformShares.row("deform_shares.reference"),
    kDeformSharesBackward.row("deform_shares_backward.reference"),
};
[[maybe_unused]] const bool offered = offer(kRows);

}  // namespace
}  // namespace poolgrad
