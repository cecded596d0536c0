// Runs a body on channels-first tensors. A block stages a tile in shared memory, so that all its
// traffic is in aligned packs whatever the width. A thread takes two planes at once, which share
// the cost of its coordinates, and as halves also a word.
#pragma once

#include "families/pools/cuda/layouts/tile.h"

namespace poolgrad::cuda {

// The boxes of a tile, one after another in shared memory.
template <typename T, Codes kCodes>
struct TileLayout {
  TileLayout(const Footprint& f, const TileShape& tile)
      : sources(f.sources, f.items, tile, 0),
        results(f.results, f.items, tile, sources.end()),
        codes(kCodes == Codes::kWithSources ? f.sources : f.results, f.items, tile, results.end()) {
  }

  Index bytes() const { return kCodes == Codes::kNone ? results.end() : codes.end(); }

  BoxLayout<T> sources, results;
  BoxLayout<uint8_t> codes;
};

template <typename Body, typename T, typename Code>
struct OnTiles {
  static constexpr int kThreads = 128, kRegisters = Body::registers(2);
  static constexpr bool kCooperates = true;

  Body body;
  Operands<T, Code> tensors;
  TileLayout<T, Body::kCodes> layout;
  Index outer;
  int32_t tile_planes;
  PointOf<int32_t> items;
  Cells<int32_t> tiles, in_tile;

  POOLGRAD_DEVICE void operator()(Thread thread) const {
    constexpr bool kHasCodes = Body::kCodes != Codes::kNone;
    int32_t group = thread.block;
    const PointOf<int32_t> tile = pinned(tiles.pop(group));
    const Index first_plane = Index{group} * tile_planes;
    const int32_t planes = int32_t(lesser<Index>(tile_planes, outer - first_plane));

    const auto x = layout.sources.box(tensors.x, tile, first_plane, planes);
    layout.sources.template fetch<kThreads>(thread.id, x, tensors.x, outer);
    const auto code = layout.codes.box(tensors.code, tile, first_plane, planes);
    if constexpr (kHasCodes && std::is_const_v<Code>) {
      layout.codes.template fetch<kThreads>(thread.id, code, tensors.code, outer);
    }
    const auto y = layout.results.box(tensors.y, tile, first_plane, planes);
    await_copies();
    barrier();

    // After an odd plane comes one of unwritten shared memory, whose results are not flushed.
    POOLGRAD_NO_UNROLL
    for (int32_t number = thread.id;; number += kThreads) {
      int32_t pair = number;
      const PointOf<int32_t> item = in_tile.pop(pair);
      if (2 * pair >= planes) break;
      const PointOf<int32_t> at{tile.d * in_tile.d.radix() + item.d,
                                tile.h * in_tile.h.radix() + item.h,
                                tile.w * in_tile.w.radix() + item.w};
      if (at.d < items.d && at.h < items.h && at.w < items.w) {
        body(pinned(at), layout.sources.view(x, 2 * pair, true),
             layout.results.view(y, 2 * pair, true),
             layout.codes.view(code, 2 * pair, tensors.code != nullptr));
      }
    }

    barrier();
    layout.results.template flush<kThreads>(thread.id, y, tensors.y);
    if constexpr (kHasCodes && !std::is_const_v<Code>) {
      if (tensors.code) layout.codes.template flush<kThreads>(thread.id, code, tensors.code);
    }
  }
};

// The largest tile for which fits(tile) holds, grown from W outwards and then evened out.
template <typename Fits>
TileShape largest_tile(Index outer, Point items, const Fits& fits) {
  Index counts[] = {1, 1, 1, 1};
  const Index totals[] = {items.w, items.h, items.d, ceil_div<Index>(outer, 2)};
  const auto shape = [&] { return TileShape{2 * counts[3], {counts[2], counts[1], counts[0]}}; };
  for (int i = 0; i < 4; ++i) {
    counts[i] = totals[i];
    if (fits(shape())) continue;
    Range open{1, lesser(totals[i], kMaxSharedBytes)};
    while (open.size() > 1) {
      counts[i] = open.begin + open.size() / 2;
      (fits(shape()) ? open.begin : open.end) = counts[i];
    }
    counts[i] = ceil_div(totals[i], ceil_div(totals[i], open.begin));
    break;
  }
  return shape();
}

struct ChannelsFirst {
  static constexpr bool kShared = true;

  // Each thread spends hundreds of instructions on finding its block's boxes, so tiles are large:
  // five fill the shared memory of an H100's multiprocessor. Small tensors take smaller ones, so
  // that each multiprocessor gets some.
  static constexpr Index kLeastTileBytes = 12 << 10, kMostTileBytes = 44 << 10;

  template <typename Body, typename T, typename Code>
  static bool run(const Machine& machine, const Geometry& g, const Body& body, const Footprint& f,
                  Operands<T, Code> tensors) {
    using Layout = TileLayout<T, Body::kCodes>;
    const Index all_bytes = g.outer * (g.input_cells() + g.output_cells()) * Index{sizeof(T)};
    const Index budget =
        clamped(all_bytes / (4 * machine.multiprocessors()), kLeastTileBytes, kMostTileBytes);
    const TileShape tile = largest_tile(g.outer, f.items, [&](const TileShape& shape) {
      return Layout(f, shape).bytes() <= budget;
    });
    const Layout layout(f, tile);
    const Cells<int32_t> tiles({ceil_div(f.items.d, tile.items.d),
                                ceil_div(f.items.h, tile.items.h),
                                ceil_div(f.items.w, tile.items.w)});
    const Index blocks = ceil_div(g.outer, tile.planes) * tiles.count();
    // A tile over the budget is a single item, which would leave a block to one thread.
    if (layout.bytes() > budget || blocks > Machine::max_offset()) return false;
    machine.run(blocks, layout.bytes(),
                OnTiles<Body, T, Code>{body,
                                       tensors,
                                       layout,
                                       g.outer,
                                       int32_t(tile.planes),
                                       {int32_t(f.items.d), int32_t(f.items.h), int32_t(f.items.w)},
                                       tiles,
                                       Cells<int32_t>(tile.items)});
    return true;
  }
};

}  // namespace poolgrad::cuda
