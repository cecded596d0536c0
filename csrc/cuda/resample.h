// `resample`. Small launches first tabulate each axis's bands on the device, so that nothing is
// copied from the host and the whole can be captured in a graph.
#pragma once

#include "lanes.h"

namespace poolgrad::cuda {

template <typename W>
struct BandTable {
  struct Output {
    Band reads;
    W divisor;
  };

  Output* outputs;
  Band* readers;  // null unless transposed
  W* weights;     // `longest` for each output; null if they are all 1
  Index longest;

  POOLGRAD_SHARED Band band(Index result) const {
    return readers ? readers[result] : outputs[result].reads;
  }

  // Of a result's j-th source. Transposed, the divisor goes into the weight.
  template <typename I>
  POOLGRAD_SHARED W weight(I result, I j, I source) const {
    if (!readers) return weights ? weights[result * longest + j] : 1;
    const Output& output = outputs[source];
    if (!weights) return output.divisor;
    const Index tap = result - output.reads.first;
    return tap >= 0 && tap < output.reads.count ? weights[source * longest + tap] * output.divisor
                                                : 0;
  }
};

template <typename W>
struct Tabulate {
  Bands<W> bands;
  BandTable<W> table;

  POOLGRAD_SHARED void operator()(Item<int64_t> item) const {
    const Index i = item.at.w;
    if (table.readers && i < bands.axis().input) table.readers[i] = bands.readers(i);
    if (i >= bands.axis().output) return;
    Band reads = bands.reads(i);
    if (table.weights) reads.count = lesser(reads.count, table.longest);
    // Transposed, it is the divisor's reciprocal that is kept.
    table.outputs[i] = {reads, table.readers ? 1 / bands.divisor(i) : bands.divisor(i)};
    for (Index j = 0; table.weights && j < reads.count; ++j) {
      table.weights[i * table.longest + j] = bands.weight(i, reads.first + j);
    }
  }
};

template <typename W>
BandTable<W> tabulate(const Machine& machine, const Call& call, const Bands<W>& bands,
                      bool transposed) {
  const Axis& a = bands.axis();
  const Index longest = bands.uniform() ? 0 : bands.longest();
  const BandTable<W> table{allocate<typename BandTable<W>::Output>(call, a.output),
                           transposed ? allocate<Band>(call, a.input) : nullptr,
                           longest ? allocate<W>(call, a.output * longest) : nullptr, longest};
  const Index count = transposed ? greater(a.input, a.output) : a.output;
  launch(machine, 1, Grid<int64_t>({1, 1, count}, 1), Tabulate<W>{bands, table});
  return table;
}

template <typename T>
using Weight = std::conditional_t<std::is_integral_v<T>, double, Wide<T>>;

template <typename T, typename Lanes, typename I>
struct ResampleAny {
  using W = Weight<T>;
  static constexpr int kCount = Lanes::kCount;

  GeometryOf<I> g;  // its inputs are the sources and its outputs the results, transposed or not
  Lanes lanes;
  BandTable<W> ds, hs, ws;
  const T* x;
  T* y;

  POOLGRAD_SHARED void operator()(Item<I> item) const {
    const Index sources = g.input_cells() * g.inner, results = g.output_cells() * g.inner;
    const T* const plane = x + lanes.plane(item, sources);
    const PointOf<I> me = item.at;
    const Band d = ds.band(me.d), h = hs.band(me.h), w = ws.band(me.w);
    Wide<T> total[kCount] = {};
    for (I i = 0, at_d = I(d.first); i < I(d.count); ++i, at_d += I(d.step)) {
      for (I j = 0, at_h = I(h.first); j < I(h.count); ++j, at_h += I(h.step)) {
        // Summing row by row keeps the rounding error from growing with the window's area.
        const T* const row = plane + g.input_cell({at_d, at_h, 0}) * g.inner;
        Wide<T> sums[kCount] = {};
        for (I k = 0, at_w = I(w.first); k < I(w.count); ++k, at_w += I(w.step)) {
          const Pack<T, kCount> taps = lanes.get(row + at_w * g.inner, item, sources);
          const W weight = ws.weight(me.w, k, at_w);
          POOLGRAD_UNROLL
          for (int c = 0; c < kCount; ++c)
            sums[c] = add(sums[c], weighted(widen(taps.at[c]), weight));
        }
        const W weight = ds.weight(me.d, i, at_d) * hs.weight(me.h, j, at_h);
        POOLGRAD_UNROLL
        for (int c = 0; c < kCount; ++c) total[c] = add(total[c], weighted(sums[c], weight));
      }
    }
    const W divisor =
        ws.readers ? 1
                   : ds.outputs[me.d].divisor * hs.outputs[me.h].divisor * ws.outputs[me.w].divisor;
    Pack<T, kCount> rounded;
    POOLGRAD_UNROLL
    for (int c = 0; c < kCount; ++c) {
      rounded.at[c] = narrow<T>(divisor == 1 ? total[c] : divided(total[c], divisor));
    }
    lanes.put(y + lanes.plane(item, results) + g.output_cell(me) * g.inner, item, results, rounded);
  }
};

}  // namespace poolgrad::cuda
