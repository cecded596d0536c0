// `gather` on packed tiles. Their padding is zeros, so a code needs no check against the borders.
#pragma once

#include "packed.h"
#include "spots.h"

namespace poolgrad::cpu {
namespace {

// A code's entry in a table of tap_offsets.
template <typename Code>
POOLGRAD_INLINE Index entry_of(Code code, uint32_t taps) {
  return sizeof(Code) == 1 ? code : lesser<uint32_t>(code, taps);
}

template <typename T>
struct Unchanged {
  POOLGRAD_INLINE Floats operator()(const T* p) const { return load(p); }
};

template <typename T, typename Code>
__attribute__((noinline)) void gather_spots(const Packed& packed, const std::vector<Spot>& spots,
                                            const int32_t* offsets, uint32_t taps, const Code* code,
                                            const Code* code_end, T* y) {
  const float* const tile = packed.data();
  Prefetcher::Steps ahead = packed.prefetch_next(spots.size() / kGroup);
  for (const Spot *next = spots.data(), *end = next + spots.size(); next != end;) {
    ahead.step();
    for (const Spot* group_end = next + kGroup; next != group_end; ++next) {
      const Spot spot = *next;
      Code spare[kLanes];
      const Code* const codes = readable(code + spot.to, code_end, spare);
      const float* const windows = tile + spot.from;
      const Floats picked = from_lanes([&](int lane) POOLGRAD_INLINE_LAMBDA {
        return windows[Index{offsets[entry_of(codes[lane], taps)]} + lane];
      });
      store(y + spot.to, Exact{keep(Words(load_ints(codes)) < taps, picked)}, spot.count);
    }
  }
}

template <typename T, typename Code>
bool gather_tiles(const Call& call, const T* x, const Code* code, T* y) {
  // Packing reads every input, which does not pay where few are wanted.
  if (!Tiling::suits(call.geometry) || call.geometry.inputs_per_output() > 6) return false;
  const Tiling tiling(call.geometry.with_planes_stacked(), threads_for(call), 1);
  if (!tiling.fits()) return false;
  const Geometry& g = tiling.g;
  const std::vector<int32_t> offsets = tiling.tap_offsets(g, 0);
  const Code* const code_end = code + g.outer * g.output_cells() * g.inner;
  parallel(call, tiling.tiles(), [&](Range tiles) {
    Packed packed(tiling, Floats{}, sizeof(T));
    Spots spots(tiling);
    tiling.for_each(tiles, [&](const Tile& tile, const Tile& next) {
      packed.pack(tile, next, x, Unchanged<T>{});
      const Index at = tile.first_element(g.output_size(), g.inner);
      gather_spots(packed, spots.of(tile), offsets.data(), static_cast<uint32_t>(g.taps()),
                   code + at, code_end, y + at);
    });
  });
  return true;
}

}  // namespace
}  // namespace poolgrad::cpu
