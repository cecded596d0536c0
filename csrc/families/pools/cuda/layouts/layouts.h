// Chooses the layout that runs a window kernel's body.
#pragma once

#include "families/pools/cuda/layouts/channels_first.h"
#include "families/pools/cuda/layouts/channels_last.h"

namespace poolgrad::cuda {

// Gives f(layout). A layout's `run` declines what it cannot pack or tile.
template <typename F>
bool with_layout(const Geometry& g, const F& f) {
  return g.inner == 1 ? f(ChannelsFirst{}) : f(ChannelsLast{});
}

// Along an axis of fixed, undilated windows, the inputs of items that have `count` outputs each.
inline Span taps_of(const Axis& a, Index count) {
  return {-a.low, count * a.stride, (count - 1) * a.stride + a.kernel};
}

// Of items that are `rows` outputs in a column, and read their windows.
inline Footprint windows_footprint(const Geometry& g, Index rows) {
  return {{g.d.output, ceil_div(g.h.output, rows), g.w.output},
          {g.input_size(), taps_of(g.d, 1), taps_of(g.h, rows), taps_of(g.w, 1)},
          {g.output_size(), {}, {0, rows, rows}, {}}};
}

// The geometry, with what the planner has checked made plain to the compiler.
POOLGRAD_DEVICE GeometryOf<int32_t> undilated(GeometryOf<int32_t> g) {
  g.d.adaptive = g.h.adaptive = g.w.adaptive = false;
  g.d.dilation = g.h.dilation = g.w.dilation = 1;
  return g;
}

}  // namespace poolgrad::cuda
