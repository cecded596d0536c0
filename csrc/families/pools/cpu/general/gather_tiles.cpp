// `gather` on packed tiles. Their padding is zeros, so a code needs no check against the borders.
//
// Built for: avx2 neon

#include "families/pools/cpu/general/packed.h"
#include "families/pools/cpu/general/tile_offsets.h"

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
__attribute__((noinline)) void gather_vectors(const Packed& packed,
                                              const std::vector<VectorOffsets>& vectors,
                                              const int32_t* offsets, uint32_t taps,
                                              const Code* code, const Code* code_end, T* y) {
  const float* const tile = packed.data();
  Prefetcher::Steps ahead = packed.prefetch_next(vectors.size() / kGroup);
  for (const VectorOffsets *next = vectors.data(), *end = next + vectors.size(); next != end;) {
    ahead.step();
    for (const VectorOffsets* group_end = next + kGroup; next != group_end; ++next) {
      const VectorOffsets vector = *next;
      Code spare[kLanes];
      const Code* const codes = readable(code + vector.to, code_end, spare);
      const float* const windows = tile + vector.from;
      const Floats picked = from_lanes([&](int lane) POOLGRAD_INLINE_LAMBDA {
        return windows[Index{offsets[entry_of(codes[lane], taps)]} + lane];
      });
      store(y + vector.to, Exact{keep(Words(load_ints(codes)) < taps, picked)}, vector.count);
    }
  }
}

template <typename T, typename Code>
bool gather_tiles(const Call& call, const T* x, const Code* code, T* y) {
  const Tiling tiling(call.geometry.with_planes_stacked(), threads_for(call), 1);
  const Geometry& g = tiling.g;
  const std::vector<int32_t> offsets = tiling.tap_offsets(g, 0);
  const Code* const code_end = code + g.outer * g.output_cells() * g.inner;
  parallel(call, tiling.tiles(), [&](Range tiles) {
    Packed packed(tiling, Floats{}, sizeof(T));
    TileOffsets vectors(tiling);
    tiling.for_each(tiles, [&](const Tile& tile, const Tile& next) {
      packed.pack(tile, next, x, Unchanged<T>{});
      const Index at = tile.first_element(g.output_size(), g.inner);
      gather_vectors(packed, vectors.of(tile), offsets.data(), static_cast<uint32_t>(g.taps()),
                     code + at, code_end, y + at);
    });
  });
  return true;
}

bool supports(const Call& call) {
  const Geometry& g = call.geometry;
  return call.has_floats() && call.has_tap_codes() && Tiling::suits(g) &&
         Tiling(g.with_planes_stacked(), threads_for(call), 1).fits();
}

bool run(const Call& call, const Buffers& b) {
  return with_coded_floats<true>(call, b,
                                 [&](auto*... tensors) { return gather_tiles(call, tensors...); });
}

constexpr Kernel kKernels[] = {kGather.kernel<supports, run>("gather.tiles")};

}  // namespace
}  // namespace poolgrad::cpu
