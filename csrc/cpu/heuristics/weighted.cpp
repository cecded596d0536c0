#include "core/weighted.h"

#include "core/table.h"

namespace poolgrad {
namespace {

// Transposed, the tiles multiply the holes that a stride leaves, and the reference skips them.
bool has_few_holes(const Call& call, int lanes) {
  const Geometry& g = call.geometry;
  for (const Axis* a : {&g.d, &g.h, &g.w}) {
    if (lesser(a->kernel, a->stride) > 32 * lanes) return !call.settings<Weighted>().transposed;
  }
  return true;
}

const Rows kRows({
    {"weighted_pool.tiles", has_few_holes},
    {"weighted_pool.reference"},
    {"weighted_lags.reference"},
    {"local_moments.shifted"},
    {"local_moments.tiles"},
    {"local_moments.reference"},
    {"local_gradient.shifted"},
    {"local_gradient.tiles"},
    {"local_gradient.reference"},
});

}  // namespace
}  // namespace poolgrad
