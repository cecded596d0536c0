// These thresholds come from counts of instructions; none has been timed on a GPU.
#include "families/ranks/mode.h"
#include "families/ranks/ranks.h"

namespace poolgrad::cuda {
namespace {

// Sorting a cell costs about as much as bisection does for two taps; or for four along one axis
// alone, where the masks leave room for fewer windows.
bool shares_a_sort(const QuantileCall& call, int /*lanes*/) {
  const Geometry& g = call.geometry;
  const int axes = BlockAxis(g.d).shares() + BlockAxis(g.h).shares() + BlockAxis(g.w).shares();
  return sharing(g) >= (axes > 1 ? 2 : 4) && g.output_cells() >= 64;
}

// A window must keep most of a block's threads busy.
bool has_large_windows(const QuantileCall& call, int /*lanes*/) {
  return call.geometry.taps() >= 192;
}

constexpr Row kRows[] = {
    kQuantile.row("quantile.fixed"),
    kQuantile.row<shares_a_sort>("quantile.masks"),
    kQuantile.row<has_large_windows>("quantile.reduction"),
    kQuantile.row("quantile.any"),
    kMode.row("mode.network"),
    kMode.row("mode.any"),
};
[[maybe_unused]] const bool offered = offer(kRows);

}  // namespace
}  // namespace poolgrad::cuda
