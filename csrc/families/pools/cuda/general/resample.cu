// `resample` for any bands and any type. A small launch first tabulates the bands on the device, so
// that nothing is copied from the host and the whole can be captured in a graph.

#include <utility>

#include "families/pools/cuda/general/lanes.h"
#include "families/pools/pools.h"

namespace poolgrad::cuda {

template <typename W>
struct BandTable {
  // The sources of a result, which lie `step` apart.
  struct alignas(16) Sources {
    Index first, count;
  };

  Sources* sources;  // of each result
  Index* firsts;     // transposed with weights, the first input of each output; else null
  W* divisors;  // of each output; transposed, their reciprocals, unless they are in the weights
  W* weights;   // `longest` for each output; null if they are all 1
  Index longest, step;
  bool transposed;

  // Of a result's j-th source. A transposed band may have gaps, where the table holds zeros.
  template <typename I>
  POOLGRAD_DEVICE W weight(I result, I j, I source) const {
    if (!weights) return transposed ? divisors[source] : 1;
    if (!transposed) return weights[result * longest + j];
    const Index tap = result - firsts[source];
    return tap >= 0 && tap < longest ? weights[source * longest + tap] : 0;
  }
};

// An item is a position, and its slice the axis.
template <typename W>
struct Tabulate {
  Bands<W> axes[3];
  BandTable<W> tables[3];

  POOLGRAD_DEVICE void operator()(Item<int64_t> item) const {
    const Bands<W>& bands = axes[item.slice];
    const BandTable<W>& table = tables[item.slice];
    const Index i = item.at.w;
    if (table.transposed && i < bands.axis().input) {
      const Band readers = bands.readers(i);
      table.sources[i] = {readers.first, readers.count};
    }
    if (i >= bands.axis().output) return;
    Band reads = bands.reads(i);
    if (table.weights) reads.count = lesser(reads.count, table.longest);
    const W divisor = bands.divisor(i), scale = table.transposed ? 1 / divisor : 1;
    table.divisors[i] = table.transposed ? scale : divisor;
    if (!table.transposed) table.sources[i] = {reads.first, reads.count};
    if (table.firsts) table.firsts[i] = reads.first;
    for (Index j = 0; j < table.longest; ++j) {
      table.weights[i * table.longest + j] =
          j < reads.count ? bands.weight(i, reads.first + j) * scale : 0;
    }
  }
};

// The tables of D, H and W, in one allocation.
template <typename W>
Tabulate<W> tabulate(const Machine& machine, const Call& call, const Resampling& r) {
  const Geometry& g = call.geometry;
  Tabulate<W> body{{r.bands<W>(g, 0), r.bands<W>(g, 1), r.bands<W>(g, 2)}, {}};
  Index most = 1;
  const auto lay_out = [&](char* memory) {
    Index bytes = 0;
    const auto take = [&](auto*& array, Index count) {
      using Pointer = std::remove_reference_t<decltype(array)>;
      array = memory && count ? reinterpret_cast<Pointer>(memory + bytes) : nullptr;
      bytes += round_up(count * sizeof *array, 16);
    };
    for (int i = 0; i < 3; ++i) {
      const Bands<W>& bands = body.axes[i];
      const Axis& a = bands.axis();
      BandTable<W>& table = body.tables[i];
      table.longest = bands.uniform() ? 0 : bands.longest();
      table.step = (r.transposed ? bands.readers(0) : bands.reads(0)).step;
      table.transposed = r.transposed;
      take(table.sources, r.transposed ? a.input : a.output);
      take(table.firsts, r.transposed && table.longest ? a.output : 0);
      take(table.divisors, a.output);
      take(table.weights, a.output * table.longest);
      most = greater(most, r.transposed ? greater(a.input, a.output) : a.output);
    }
    return bytes;
  };
  lay_out(allocate<char>(call, lay_out(nullptr)));
  launch(machine, 3, Grid<int64_t>({1, 1, most}, 1), body);
  return body;
}

template <typename T, typename Lanes, typename I>
struct ResampleAny {
  using W = Weight<T>;
  static constexpr int kCount = Lanes::kCount;

  GeometryOf<I> g;  // its inputs are the sources and its outputs the results, transposed or not
  Lanes lanes;
  BandTable<W> ds, hs, ws;
  const T* x;
  T* y;

  POOLGRAD_DEVICE void operator()(Item<I> item) const {
    const Index sources = g.input_cells() * g.inner, results = g.output_cells() * g.inner;
    const T* const plane = x + lanes.plane(item, sources);
    const PointOf<I> me = item.at;
    const auto d = ds.sources[me.d], h = hs.sources[me.h], w = ws.sources[me.w];
    Wide<T> total[kCount] = {};
    for (I i = 0, at_d = I(d.first); i < I(d.count); ++i, at_d += I(ds.step)) {
      const W weight_d = ds.weight(me.d, i, at_d);
      for (I j = 0, at_h = I(h.first); j < I(h.count); ++j, at_h += I(hs.step)) {
        const T* const row = plane + g.input_cell({at_d, at_h, 0}) * g.inner;
        const W row_weight = weight_d * hs.weight(me.h, j, at_h);
        // Summing a piece of a row at a time keeps the rounding error from growing with the window.
        for (I k = 0, at_w = I(w.first); k < I(w.count);) {
          Wide<T> sums[kCount] = {};
          POOLGRAD_NO_UNROLL
          for (const I end = lesser<I>(k + 256, I(w.count)); k < end; ++k, at_w += I(ws.step)) {
            const Pack<T, kCount> taps = lanes.get(row + at_w * g.inner, item, sources);
            const W weight = ws.weight(me.w, k, at_w);
            POOLGRAD_UNROLL
            for (int c = 0; c < kCount; ++c)
              sums[c] = add(sums[c], weighted(widen(taps.at[c]), weight));
          }
          POOLGRAD_UNROLL
          for (int c = 0; c < kCount; ++c) total[c] = add(total[c], weighted(sums[c], row_weight));
        }
      }
    }
    const W divisor = ws.transposed ? 1 : ds.divisors[me.d] * hs.divisors[me.h] * ws.divisors[me.w];
    Pack<T, kCount> rounded;
    POOLGRAD_UNROLL
    for (int c = 0; c < kCount; ++c) {
      rounded.at[c] = narrow<T>(divisor == 1 ? total[c] : divided(total[c], divisor));
    }
    lanes.put(y + lanes.plane(item, results) + g.output_cell(me) * g.inner, item, results, rounded);
  }
};

template <typename T>
void resample_by_tables(const Machine& machine, const Call& call, const Resampling& r, const T* x,
                        T* y) {
  const Tabulate<Weight<T>> bands = tabulate<Weight<T>>(machine, call, r);
  Geometry g = call.geometry;
  for (Axis* a : {&g.d, &g.h, &g.w}) {
    if (r.transposed) std::swap(a->input, a->output);
  }
  const auto run = [&](auto lanes, auto index) {
    using I = decltype(index);
    launch(machine, lanes.slices(), Grid<I>(g.output_size(), lanes.channels()),
           ResampleAny<T, decltype(lanes), I>{geometry_in<I>(g), lanes, bands.tables[0],
                                              bands.tables[1], bands.tables[2], x, y});
  };
  with_lanes<T>(call.geometry, run, x, y);
}

namespace {

bool run(const ResampleCall& call, const Buffers& b) {
  const Machine machine(call.services);
  return with_elements(call, b, [&](auto* x, auto* y) {
    return resample_by_tables(machine, call, call.settings, x, y), true;
  });
}

constexpr Kernel kKernels[] = {kResample.kernel<always, run>("resample.any")};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda
