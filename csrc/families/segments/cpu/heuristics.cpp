#include "families/segments/segments.h"

#include "core/table.h"
#include "cpu/runtime/parallel.h"

namespace poolgrad::cpu {
namespace {

// Reading in order pays for short rows that are not cached: 1.6 times on segment-max. Each thread's
// table must be small beside its rows, and stay in the cache.
bool has_few_groups(const Call& call, int /*lanes*/) {
  constexpr Index kMostChannels = 128, kLeastElements = 1 << 21;
  constexpr Index kLeastRowsPerGroup = 8, kMostStates = 1 << 19;
  const Segments& s = call.settings<Segments>();
  const Index parts = ceil_div<Index>(threads_for(call), s.samples);
  return s.channels <= kMostChannels && s.rows * s.channels >= kLeastElements &&
         s.rows >= kLeastRowsPerGroup * parts * s.size && s.size * s.channels <= kMostStates;
}

// After a sort, each element of a narrow row or of a plane is a read from anywhere. That takes so
// much longer that it only pays where most threads would otherwise have no plane.
bool has_narrow_rows(const Call& call, int /*lanes*/) {
  constexpr Index kMostChannels = 4, kThreadsPerPlane = 6;
  const Segments& s = call.settings<Segments>();
  return (!s.channels_last || s.channels <= kMostChannels) &&
         threads_for(call) <= kThreadsPerPlane * s.samples * s.channels;
}

const Rows kRows({
    {"segment_mask.reference"},
    {"segment_select.stream", has_few_groups},
    {"segment_select.direct", has_narrow_rows},
    {"segment_select.channels"},
    {"segment_select.reference"},
    {"segment_sum.direct", has_narrow_rows},
    {"segment_sum.channels"},
    {"segment_sum.reference"},
    {"segment_spread.reference"},
    {"segment_scatter.reference"},
    {"segment_gather.reference"},
    {"linear_gather.rows"},
    {"linear_gather.reference"},
    {"linear_gather_grad_input.rows"},
    {"linear_gather_grad_input.reference"},
    {"linear_gather_grad_weight.rows"},
    {"linear_gather_grad_weight.reference"},
});

}  // namespace
}  // namespace poolgrad::cpu
