// `morph` for any type and size, with a thread for each output. The tables lie in global memory,
// and give a run's winner as a byte. A launch makes each.
//
// A warp's lanes make the same lookup at neighbouring elements, in both layouts.
#include "families/morphology/cuda/lookups.h"

namespace poolgrad::cuda {

// The rows of the input with their padding along W, and the tables, which lie like those.
template <typename T, typename I>
struct PaddedRows {
  GeometryOf<I> g;
  Border border;
  bool minimum;
  const T* input;
  uint8_t* tables;
  Index table_size;

  struct Row {
    const T* input;  // null in the zero padding
    uint8_t* tables;
  };

  POOLGRAD_DEVICE I width() const { return g.w.input + g.w.reach(); }

  POOLGRAD_DEVICE Row row(const Item<I>& item, I d, I h) const {
    const Index number = (item.slice * g.d.input + d) * g.h.input + h;
    return {input + number * g.w.input * g.inner + item.channel,
            tables + number * width() * g.inner + item.channel};
  }

  POOLGRAD_DEVICE uint8_t& entry(const Row& row, int level, I column) const {
    return row.tables[(level - 1) * table_size + Index{column} * g.inner];
  }

  // Calls f(value, offset) for the winner of the run from a column of the padded row, if it has
  // one.
  template <typename F>
  POOLGRAD_DEVICE void look_up(const Row& row, int level, I column, const F& f) const {
    const int offset = level > 0 && row.input ? entry(row, level, column) : 0;
    const I w = row.input ? source_of<I>(border, column + offset - g.w.low, g.w.input) : -1;
    if (w >= 0 || border != Border::kNone) f(w < 0 ? 0 : widen(row.input[w * g.inner]), offset);
  }
};

template <typename T, typename I>
struct TabulateRuns {
  PaddedRows<T, I> rows;
  int level;

  POOLGRAD_DEVICE void operator()(Item<I> item) const {
    const auto row = rows.row(item, item.at.d, item.at.h);
    Leader<T> leader{rows.minimum};
    POOLGRAD_UNROLL
    for (int i = 0; i < kRunRadix; ++i) {
      const int start = i * run_length(level - 1);
      rows.look_up(row, level - 1, item.at.w + start,
                   [&](Wide<T> value, int offset) { leader.update(value, start + offset); });
    }
    // A run with no winner is all padding, and so its first tap does not count either.
    rows.entry(row, level, item.at.w) = static_cast<uint8_t>(greater(leader.code, 0));
  }
};

template <typename T, typename I>
struct JoinChords {
  PaddedRows<T, I> rows;
  Morphology m;
  const int32_t* counts;
  const RunLookup* lookups;
  const Wide<T>* weight;
  T* result;
  void* code;
  CodeType code_type;

  POOLGRAD_DEVICE void operator()(Item<I> item) const {
    const GeometryOf<I>& g = rows.g;
    Leader<T> leader{rows.minimum};
    for (I d = 0; d < g.d.kernel; ++d) {
      const I id = source_of<I>(rows.border, item.at.d + d - g.d.low, g.d.input);
      for (I h = 0; h < g.h.kernel; ++h) {
        const I ih = source_of<I>(rows.border, item.at.h + h - g.h.low, g.h.input);
        const bool inside = id >= 0 && ih >= 0;
        if (!inside && rows.border == Border::kNone) continue;
        const auto row = inside ? rows.row(item, id, ih) : typename PaddedRows<T, I>::Row{};
        const int32_t first = static_cast<int32_t>(g.code_of({d, h, 0}));
        const Index entry = m.entry({d, h, 0});
        const int32_t count = read(counts + d * g.h.kernel + h);
        POOLGRAD_NO_UNROLL
        for (int32_t i = 0; i < count; ++i) {
          const RunLookup lookup = read(lookups + first + i);
          rows.look_up(row, lookup.level, item.at.w + lookup.tap, [&](Wide<T> value, int offset) {
            if (weight) value = value + weight[entry + lookup.tap] + 0;
            leader.update(value, first + lookup.tap + offset);
          });
        }
      }
    }
    const Index at =
        (item.slice * g.input_cells() + g.input_cell(item.at)) * g.inner + item.channel;
    result[at] = narrow<T>(leader.value);
    if (code) store_code(code, code_type, at, leader.code);
  }
};

namespace {

template <typename I, typename T>
void morph_as(const MorphologyCall& call, const MorphBuffers& b, const T* x, T* y) {
  const Geometry& g = call.geometry;
  const Morphology& m = call.settings;
  const StructuringElement& footprint = b.footprint;
  const Machine machine(call.services);
  const int levels = levels_for(call, 4);
  const ListLookups list = list_lookups(machine, call, b, levels);

  const Index width = g.w.input + g.w.reach();
  const Index table_size = levels ? g.outer * g.d.input * g.h.input * width * g.inner : 0;
  uint8_t* const tables = allocate<uint8_t>(call, greater<Index>(levels * table_size, 1));
  const PaddedRows<T, I> rows{geometry_in<I>(g), m.border, call.minimum, x, tables, table_size};
  for (int level = 1; level <= levels; ++level) {
    const Grid<I> starts({g.d.input, g.h.input, width - run_length(level) + 1}, g.inner);
    launch(machine, g.outer, starts, TabulateRuns<T, I>{rows, level});
  }
  launch(machine, g.outer, Grid<I>(g.output_size(), g.inner),
         JoinChords<T, I>{rows, m, list.counts, list.lookups,
                          static_cast<const Wide<T>*>(footprint.weight), y, b.result_code,
                          call.code_type});
}

bool morph(const MorphologyCall& call, const MorphBuffers& b) {
  Geometry padded = call.geometry;
  padded.w.input += padded.w.reach();
  return with_elements(call, b, [&](auto* x, auto* y) {
    using T = std::remove_pointer_t<decltype(y)>;
    // The rarer types are not worth a second build.
    if constexpr (kInFloats<T> || std::is_same_v<T, uint8_t>) {
      with_index(padded, [&](auto index) { morph_as<decltype(index)>(call, b, x, y); });
    } else {
      morph_as<Index>(call, b, x, y);
    }
    return true;
  });
}

constexpr Kernel kKernels[] = {kMorph.kernel<always, morph>("morph.chords")};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda
