// The kernels of this family. `benchmarks/ranks_growth.py` shows where one overtakes another.
#include "families/ranks/mode.h"
#include "families/ranks/ranks.h"

namespace poolgrad::cpu {
namespace {

// With less overlap, sorting every cell costs more than selecting from each window.
bool shares_a_sort(const QuantileCall& call, int /*lanes*/) { return sharing(call.geometry) >= 3; }

// The share of the windows in which every tap counts.
double whole_windows(const Geometry& g, Border border) {
  const auto share = [](const Axis& a) { return double(a.interior().size()) / double(a.output); };
  return border == Border::kNone ? share(g.d) * share(g.h) * share(g.w) : 1;
}

// A network's cost grows with the bytes of a window. It is higher where the taps must be searched
// for the winner, and about threefold where some do not count.
bool network_quantile(const QuantileCall& call, int lanes) {
  const Quantile& rule = call.settings;
  const Geometry& g = call.geometry;
  // Fewer windows do not pay for building a network, should its size change from call to call.
  if (g.outer * g.inner * g.output_cells() < rule.taps) return false;
  const double bytes = double(rule.taps * rule.encoding.bytes);
  const double cost = bytes * (3 - 2 * whole_windows(g, rule.border)) / lanes;
  return cost <= (call.coded ? 144 : 176) || sharing(g) < 8;
}

constexpr Row kRows[] = {
    kQuantile.row("quantile.fixed"),
    kQuantile.row<network_quantile>("quantile.network"),
    kQuantile.row<shares_a_sort>("quantile.sliding"),
    kQuantile.row("quantile.reference"),
    kMode.row("mode.pairs"),
    kMode.row("mode.reference"),
};
[[maybe_unused]] const bool offered = offer(kRows);

}  // namespace
}  // namespace poolgrad::cpu
