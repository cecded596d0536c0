#include "cuda/separable/tiles.h"

namespace poolgrad::cuda::separable {

std::optional<Tiling> Tiling::plan(const Machine& machine, const Matrices& matrices,
                                   const Geometry& g, bool adjacent, bool down_first) {
  const Matrix &d = matrices.axes[0], &h = matrices.axes[1], &w = matrices.axes[2];
  const Index slice = greater(g.input_cells(), g.output_cells()) * g.inner;
  if (greater(g.outer, slice) >= Machine::max_offset()) return {};
  const Extent whole{adjacent ? g.outer : ceil_div<Index>(g.outer, 4),
                     ceil_div<Index>(h.results(), kStrip), w.results(),
                     adjacent ? g.inner / 4 : g.inner};
  const auto with = [&](Extent tile) {
    const Index rows = lesser(tile.rows * kStrip, h.results());
    const Extent between{tile.groups, down_first ? rows : h.most_sources(rows),
                         down_first ? w.most_sources(tile.columns) : tile.columns, tile.channels};
    const Extent tiles{ceil_div(whole.groups, tile.groups), ceil_div(whole.rows, tile.rows),
                       ceil_div(whole.columns, tile.columns),
                       ceil_div(whole.channels, tile.channels)};
    return Tiling{whole, tile, between, tiles, d.results()};
  };
  // The items of the pass down the columns, which is most of the work.
  const auto items = [&](const Tiling& t) {
    return t.tile.size() / t.tile.columns * t.between.columns;
  };
  const auto fits = [](const Tiling& t) {
    return t.between.size() * Index{sizeof(Quad)} <= kMaxSharedBytes;
  };
  const Index enough_blocks = 8 * machine.multiprocessors();
  const auto is_good = [&](const Tiling& t) {
    const bool fills_the_gpu = t.tiles.size() * t.depth >= enough_blocks;
    return fits(t) && items(t) <= (fills_the_gpu ? 8 : 1) * kThreads;
  };

  Tiling best = with({1, 1, 1, 1});
  if (!fits(best)) return {};
  // Takes the longest of the even cuts of an axis that is good.
  const auto grow = [&](Index Extent::* axis, Index most, const auto& accepts) {
    Range left{best.tile.*axis + 1, lesser(most, whole.*axis) + 1};
    while (!left.empty()) {
      const Index middle = left.begin + left.size() / 2;
      Extent tile = best.tile;
      tile.*axis = ceil_div(whole.*axis, ceil_div(whole.*axis, middle));
      const Tiling t = with(tile);
      if (accepts(t)) best = t;
      left = accepts(t) ? Range{middle + 1, left.end} : Range{left.begin, middle};
    }
  };
  // First enough for whole lines of memory. Then the rows and columns at a tile's edges, which its
  // neighbours read too, should be few beside the others.
  const Index most = 8 * kThreads;
  grow(&Extent::channels, adjacent ? 8 : 32, fits);
  const double sources_per_column = double(w.sources()) / double(w.results());
  const Index run = adjacent ? 32 : kThreads / best.tile.channels;
  grow(&Extent::columns, Index(double(run) / greater(sources_per_column, 1.0)), is_good);
  if (!down_first) grow(&Extent::rows, most, is_good);
  for (auto axis : {&Extent::columns, &Extent::rows, &Extent::channels, &Extent::groups}) {
    grow(axis, most, is_good);
  }
  if (best.tiles.size() * best.depth > Machine::max_offset()) return {};
  return best;
}

}  // namespace poolgrad::cuda::separable
