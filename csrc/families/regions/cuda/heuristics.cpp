#include "families/regions/regions.h"

namespace poolgrad::cuda {
namespace {

constexpr Row kRows[] = {
    kRoiAlign.row("roi_align.bins"),   kRoiAlignTransposed.row("roi_align_transposed.cells"),
    kRoiPool.row("roi_pool.bins"),     kRoiScatter.row("roi_scatter.cells"),
    kRoiGather.row("roi_gather.bins"),
};
[[maybe_unused]] const bool offered = offer(kRows);

}  // namespace
}  // namespace poolgrad::cuda
