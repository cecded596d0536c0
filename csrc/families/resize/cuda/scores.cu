#include "families/resize/cuda/scores.h"

namespace poolgrad::cuda::resize {

// An item is an output or the end, and its slice the axis.
struct TabulateIntervals {
  struct Table {
    Bands<float> bands;
    Intervals intervals;
  };

  Table tables[3];

  POOLGRAD_DEVICE void operator()(Item<Index> item) const {
    const Bands<float>& bands = tables[item.slice].bands;
    const Intervals& table = tables[item.slice].intervals;
    const auto taps_of = [&](Index o) {
      if (!bands.uniform()) return linear_taps(bands, o);
      const Tap<float> half{bands.reads(o).first, 0.5f};
      return TwoTaps<float>{half, half};
    };
    const Index o = item.channel;
    if (o > table.outputs) return;
    Index last = table.size;
    if (o < table.outputs) {
      const auto [first, second] = taps_of(o);
      table.blends[o] = {first.weight, second.weight};
      table.inputs[o] = {int32_t(first.input), int32_t(second.input)};
      last = first.input;
    }
    for (Index i = o ? taps_of(o - 1).first.input + 1 : 0; i <= last; ++i) {
      table.starts[i] = int32_t(o);
    }
  }
};

bool Scores::supports(const ResizeCall& call) {
  const Geometry& g = call.geometry;
  const Resize& r = call.settings;
  for (const Filter filter : r.filter) {
    if (filter == Filter::kCubic || filter == Filter::kMean) return false;
  }
  return has_tuned_types(call) &&
         greater(g.outer * g.inner, g.input_cells()) < Machine::max_offset();
}

Scores::Scores(const ResizeCall& call, const Buffers& b) : data(b.source), dtype(call.dtype) {
  const Geometry& g = call.geometry;
  const Resize& r = call.settings;
  element_bytes = int32_t(size_of(dtype)), has_depth = r.filter[0] == Filter::kLinear;
  classes = int32_t(r.classes), samples = int32_t(g.outer * g.inner / r.classes);
  class_step = int32_t(g.inner == 1 ? g.input_cells() : 1), sample_step = classes * g.input_cells();
  step = {int32_t(g.h.input * g.w.input * g.inner), int32_t(g.w.input * g.inner), int32_t(g.inner)};

  const Index outputs = g.d.output + g.h.output + g.w.output;
  const Index starts = g.d.input + g.h.input + g.w.input + 3;
  Intervals free{};
  free.blends = allocate<Blend>(call, 2 * outputs + ceil_div<Index>(starts, 2));
  free.inputs = reinterpret_cast<Inputs*>(free.blends + outputs);
  free.starts = reinterpret_cast<int32_t*>(free.inputs + outputs);
  const auto table = [&](int axis, Intervals& own) {
    const Bands<float> bands = resize_bands<float>(call, axis);
    own = free, own.size = int32_t(bands.axis().input), own.outputs = int32_t(bands.axis().output);
    free.blends += own.outputs, free.inputs += own.outputs, free.starts += own.size + 1;
    return TabulateIntervals::Table{bands, own};
  };
  const Index most = greater(g.d.output, greater(g.h.output, g.w.output));
  launch(Machine(call.services), 3, Grid<Index>({1, 1, 1}, most + 1),
         TabulateIntervals{{table(0, d), table(1, h), table(2, w)}});
}

}  // namespace poolgrad::cuda::resize
