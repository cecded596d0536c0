// These thresholds come from counts of instructions; none has been timed on a GPU.
#include "core/ranks.h"

#include "core/table.h"

namespace poolgrad::cuda {
namespace {

// Sorting a cell costs about as much as passing over fifty taps, and bisection passes eight times.
bool shares_a_sort(const Call& call, int /*lanes*/) {
  return sharing(call.geometry) >= 12 && call.geometry.output_cells() >= 64;
}

// A window must keep most of a block's threads busy.
bool has_large_windows(const Call& call, int /*lanes*/) { return call.geometry.taps() >= 192; }

const Rows kRows({
    {"quantile.fixed"},
    {"quantile.sliding", shares_a_sort},
    {"quantile.reduction", has_large_windows},
    {"quantile.any"},
});

}  // namespace
}  // namespace poolgrad::cuda
