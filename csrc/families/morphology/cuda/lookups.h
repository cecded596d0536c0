// The footprint stays on the device, so a first launch turns each of its rows into lookups. A
// lookup is one tap, or a run of 4, 16, 64 or 256 whose winner a table gives; each table is made
// from the one before. A chord then takes a few lookups however long it is, and a disk costs its
// width.
#pragma once

#include "cuda/runtime/launch.h"
#include "families/morphology/morphology.h"

namespace poolgrad::cuda {

constexpr int kRunRadix = 4;

POOLGRAD_SHARED int run_length(int level) { return 1 << 2 * level; }

struct alignas(8) RunLookup {
  int32_t tap, level;  // along W; level 0 is the input itself
};

// For each row of the footprint, `counts` has its lookups, and `lookups` has room for one per tap.
struct ListLookups {
  Geometry g;
  Morphology m;
  const uint8_t* footprint;
  int levels;
  int32_t* counts;
  RunLookup* lookups;

  POOLGRAD_DEVICE void operator()(Item<Index> item) const {
    const uint8_t* const on = footprint + m.entry(item.at);
    const Index row = item.at.d * g.h.kernel + item.at.h;
    int32_t count = 0;
    for (Index begin = 0, end = 0; begin < g.w.kernel; begin = ++end) {
      while (end < g.w.kernel && on[end]) ++end;
      int level = 0;
      while (level < levels && run_length(level + 1) <= end - begin) ++level;
      // The last two runs may overlap: meeting a tap twice changes no winner.
      for (Index w = begin; w < end; w += run_length(level)) {
        lookups[row * g.w.kernel + count++] = {int32_t(lesser(w, end - run_length(level))), level};
      }
    }
    counts[row] = count;
  }
};

// A run must be short of the footprint, or too few chords would use its table.
inline int levels_for(const MorphologyCall& call, int most) {
  if (call.settings.weighted) return 0;
  int levels = 0;
  while (levels < most && run_length(levels + 1) + 2 <= call.geometry.w.kernel) ++levels;
  return levels;
}

inline ListLookups list_lookups(const Machine& machine, const MorphologyCall& call,
                                const MorphBuffers& b, int levels) {
  const Geometry& g = call.geometry;
  const ListLookups list{g,
                         call.settings,
                         b.footprint.on,
                         levels,
                         allocate<int32_t>(call, g.d.kernel * g.h.kernel),
                         allocate<RunLookup>(call, g.taps())};
  launch(machine, 1, Grid<Index>({g.d.kernel, g.h.kernel, 1}, 1), list);
  return list;
}

}  // namespace poolgrad::cuda
