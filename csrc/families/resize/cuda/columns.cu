#include "families/resize/cuda/columns.h"

#include "cuda/separable/strips.h"

namespace poolgrad::cuda::resize {

std::optional<ColumnTiling> ColumnTiling::plan(const ResizeCall& call, Index threads) {
  // Leaves room for the blocks that fit beside each other by their registers.
  const Index most_bytes = lesser(threads * 256, kMaxSharedBytes);
  const Geometry& g = call.geometry;
  const Index classes = call.settings.classes, quads = ceil_div<Index>(classes, 4);
  const separable::Matrix across{resize_bands<float>(call, 2), false};
  const Index gaps = greater<Index>(g.h.input - 1, 1);
  const Index rows =
      call.settings.align_corners ? ceil_div(g.h.output, gaps) : ceil_div(g.h.output, g.h.input);
  const Index parts = ceil_div<Index>(rows, kCellsPerThread);
  std::optional<ColumnTiling> best;
  Index least = 0;
  for (Index columns = 8; columns <= threads; columns *= 2) {
    const Index slots = threads / columns;
    const Index intervals = slots % parts == 0 ? slots / parts : ceil_div(slots - 1, parts) + 1;
    ColumnTiling t{columns,
                   parts,
                   lesser(intervals + 1, g.h.input),
                   across.most_sources(columns),
                   1,
                   {g.outer * g.inner / classes * g.d.output, ceil_div(g.h.input * parts, slots),
                    ceil_div(g.w.output, columns)}};
    const Index blocks = t.tiles.d * t.tiles.h * t.tiles.w;
    if (t.shared_bytes() > most_bytes || blocks > Machine::max_offset()) continue;
    // Even batches, of an even number of quads where there is room.
    const Index room = (most_bytes / t.shared_bytes() - 1) | 1;
    const Index batches = ceil_div(quads, quads <= room ? room : greater<Index>(room - 1, 1));
    t.quads = lesser(lesser(round_up(ceil_div(quads, batches), 2), room), quads);
    const Index inputs = t.staged_rows * t.staged_columns;
    t.sharers = clamped<Index>(threads / inputs, g.inner > 1 ? 2 : 1,
                               greater<Index>(ceil_div<Index>(t.quads, 2), 2));
    // Staging an input costs about as much as a cell does, and rows come in whole sectors.
    // A warp on several slots may diverge.
    const Index cells = threads * ceil_div(rows, parts) * (columns < 32 ? 5 : 4) / 4;
    const Index cost = blocks * (cells + t.staged_rows * (t.staged_columns + 7));
    if (!best || cost <= least) best = t, least = cost;
  }
  return best;
}

}  // namespace poolgrad::cuda::resize
