// The room that lists.h needs for a call.
#pragma once

#include "families/regions/regions.h"

namespace poolgrad::cuda::regions {

// Each box has a list for every row, and then one for every column.
struct ListSizes {
  Index rows, columns, row_pitch, column_pitch;

  Index per_box() const { return rows * row_pitch + columns * column_pitch; }
};

// For each bin, the cells that it reads.
inline ListSizes lists_of_bins(const Regions& r) {
  const auto pitch = [&](Index cells) {
    return 1 + (r.sampling_ratio ? lesser<Index>(2 * r.sampling_ratio, cells) : cells);
  };
  return {r.bins_down, r.bins_across, pitch(r.height), pitch(r.width)};
}

// For each cell, the bins that read it.
inline ListSizes lists_of_cells(const Regions& r) {
  return {r.height, r.width, 1 + Index{r.bins_down}, 1 + Index{r.bins_across}};
}

}  // namespace poolgrad::cuda::regions
