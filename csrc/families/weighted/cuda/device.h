// The stages of families/weighted/stages.h as launches, with a thread for each cell.
#pragma once

#include "cuda/runtime/launch.h"
#include "families/weighted/stages.h"

namespace poolgrad::cuda {

template <typename Body>
struct AtPlace {
  Body body;

  POOLGRAD_DEVICE void operator()(Item<Index> item) const {
    body({item.slice, item.at.d, item.at.h, item.at.w, item.channel});
  }
};

struct Launches {
  // Enough to fill a GPU. Larger calls take their planes a few at a time.
  static constexpr Index kStagedCells = 1 << 22;

  const WeightedCall& call;

  template <typename Body>
  void each(Index slices, Point size, Index inner, const Body& body) const {
    launch(Machine(call.services), slices, Grid<Index>(size, inner), AtPlace<Body>{body});
  }
};

}  // namespace poolgrad::cuda
