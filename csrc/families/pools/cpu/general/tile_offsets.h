// Lists the vectors of a tile's results, so that one loop serves every shape of tile.
#pragma once

#include "families/pools/cpu/general/tiling.h"

namespace poolgrad::cpu {
namespace {

// One vector of results: where its windows start in the packed tile, where it goes, counted from
// the tile's first result, and how many results there are room for.
struct VectorOffsets {
  int32_t from, count;
  Index to;
};

class TileOffsets {
 public:
  explicit TileOffsets(const Tiling& tiling) : t_(tiling) {}

  // In whole groups. Some results come twice.
  const std::vector<VectorOffsets>& of(const Tile& tile) {
    std::vector<VectorOffsets>& vectors = offsets_[tile.shape];
    if (!vectors.empty()) return vectors;
    const Geometry& g = t_.g;
    const bool adjacent = t_.unit == g.inner && t_.phases == g.w.stride;
    const Index runs = adjacent ? 1 : tile.box.w.size();
    const Index length = (adjacent ? tile.box.w.size() : 1) * tile.channels.size();
    const int32_t count = static_cast<int32_t>(lesser<Index>(length, kLanes));
    for (Index d = 0; d < tile.box.d.size(); ++d) {
      for (Index h = 0; h < tile.box.h.size(); ++h) {
        for (Index w = 0; w < runs; ++w) {
          const Index from = t_.start({d, h, w}), to = g.output_cell({d, h, w}) * g.inner;
          for (Index i = 0; i < length; i += kLanes) {
            const Index lane = lesser(i, length - count);
            vectors.push_back({static_cast<int32_t>(from + lane), count, to + lane});
          }
        }
      }
    }
    while (vectors.size() % kGroup != 0) vectors.push_back(vectors.back());
    return vectors;
  }

 private:
  const Tiling& t_;
  std::vector<VectorOffsets> offsets_[Tiling::kShapes];
};

}  // namespace
}  // namespace poolgrad::cpu
