// These thresholds come from counts of instructions; none has been timed on a GPU.
#include "core/ranks.h"

#include "core/table.h"

namespace poolgrad::cuda {
namespace {

// Sorting a cell costs about as much as bisection does for each tap or two of a window.
bool shares_a_sort(const Call& call, double least) {
  return sharing(call.geometry) >= least && call.geometry.output_cells() >= 64;
}

// Along one axis alone, a window's edge is one tap, and sliding is cheaper.
bool shares_both_ways(const Call& call, int /*lanes*/) {
  const Geometry& g = call.geometry;
  const int shared = BlockAxis(g.d).shares() + BlockAxis(g.h).shares() + BlockAxis(g.w).shares();
  return shared > 1 && shares_a_sort(call, 2);
}

bool shares_enough_to_slide(const Call& call, int /*lanes*/) { return shares_a_sort(call, 12); }

// A window must keep most of a block's threads busy.
bool has_large_windows(const Call& call, int /*lanes*/) { return call.geometry.taps() >= 192; }

const Rows kRows({
    {"quantile.fixed"},
    {"quantile.masks", shares_both_ways},
    {"quantile.sliding", shares_enough_to_slide},
    {"quantile.reduction", has_large_windows},
    {"quantile.any"},
});

}  // namespace
}  // namespace poolgrad::cuda
