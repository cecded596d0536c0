#include "core/regions.h"

#include "core/table.h"

namespace poolgrad {
namespace {

// With fewer, such as the one channel of a mask, the copies cost more than the lanes gain.
bool fills_lanes(const Call& call, int) { return call.settings<Regions>().channels >= 3; }

// A thread's copy of a block of planes takes up to 64 bytes a cell.
bool has_modest_planes(const Call& call, int lanes) {
  const Regions& r = call.settings<Regions>();
  return fills_lanes(call, lanes) && (r.cells() <= 1 << 18 || r.channels >= 2 * lanes);
}

const Rows kRows({
    {"roi_align.planes", has_modest_planes},
    {"roi_align.reference"},
    {"roi_align_transposed.strips", fills_lanes},
    {"roi_align_transposed.reference"},
    {"roi_pool.planes", has_modest_planes},
    {"roi_pool.reference"},
    {"roi_scatter.strips", fills_lanes},
    {"roi_scatter.reference"},
    {"roi_gather.reference"},
});

}  // namespace
}  // namespace poolgrad
