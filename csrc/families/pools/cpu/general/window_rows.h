// Channels-last, the taps of a row of windows, for the kernels that go through all of them.
#pragma once

#include "families/pools/cpu/general/channel_offsets.h"

namespace poolgrad::cpu {
namespace {

// The taps of a window along W that lie inside the input.
struct TapRun {
  int32_t first, count;

  bool operator==(const TapRun& other) const {
    return first == other.first && count == other.count;
  }
};

// A row of the input that a row of outputs reads, and its share of the code.
struct TapRow {
  Index offset;
  int32_t code;
};

inline std::vector<OffsetGroup<TapRun>> tabulate_windows(const Geometry& g, Range columns) {
  return tabulate_columns<TapRun>(columns, g.inner, [&](Index w) {
    const Range taps = g.w.taps(w);
    const TapRun run{static_cast<int32_t>(taps.begin), static_cast<int32_t>(taps.size())};
    return Reading<TapRun>{run, g.w.position(w, taps.begin) * g.inner};
  });
}

inline void list_tap_rows(const Geometry& g, Index d, Index h, std::vector<TapRow>& rows) {
  const Range ds = g.d.taps(d), hs = g.h.taps(h);
  rows.resize(ds.size() * hs.size());
  TapRow* row = rows.data();
  for (Index i = ds.begin; i < ds.end; ++i) {
    for (Index j = hs.begin; j < hs.end; ++j, ++row) {
      row->offset = g.input_cell({g.d.position(d, i), g.h.position(h, j), 0}) * g.inner;
      row->code = static_cast<int32_t>(g.code_of({i, j, 0}));
    }
  }
}

// Some outputs of one row. Its table count from `slice` in the input, and from `at` in the
// output.
struct WindowRow {
  const std::vector<OffsetGroup<TapRun>>& table;
  const TapRow *rows, *end;
  Index inner, step;  // between cells, and between taps along W
  Index slice, at;
  Index d, h;
  Range columns;
  Trickle ahead;  // the rows that the next outputs add, with a step for each group

  // Calls f(cell, code) for each tap of a group, in the order of the codes.
  template <typename T, typename F>
  POOLGRAD_INLINE void for_each_tap(const T* x, TapRun run, const F& f) const {
    const Ints first = splat(run.first);
    for (const TapRow* row = rows; row != end; ++row) {
      const T* cell = x + slice + row->offset;
      Ints code = splat(row->code) + first;
      for (int32_t left = run.count;; cell += step, code += 1) {
        f(cell, code);
        if (--left == 0) break;
      }
    }
  }
};

// Calls f(WindowRow) for all outputs, in parallel. No window may be empty.
template <typename T, typename F>
void parallel_window_rows(const Call& call, const T* x, const F& f) {
  const Geometry& g = call.geometry;
  const Index rows = g.outer * g.d.output * g.h.output;
  const Index width = tabulated_columns(call, rows, g.w.output);
  parallel_segments(call, rows, g.w.output, width, [&](Range share, Range columns) {
    const std::vector<OffsetGroup<TapRun>> table = tabulate_windows(g, columns);
    std::vector<TapRow> taps;
    // The processor follows a long row by itself.
    const Index row_bytes = g.w.input * g.inner * sizeof(T);
    const bool short_rows = row_bytes <= 8192 && g.h.stride <= g.h.kernel && g.h.kernel <= 4;
    Trickle ahead(short_rows ? g.h.stride * row_bytes : 0,
                  ceil_div<Index>(g.w.output * g.inner, kGroup * kLanes));
    for_each_row(g.output_size(), share, [&](Index row, Index outer, Index d, Index h) {
      list_tap_rows(g, d, h, taps);
      const Index slice = outer * g.input_cells() * g.inner;
      ahead.start(x + slice + taps.back().offset);
      f(WindowRow{table, taps.data(), taps.data() + taps.size(), g.inner, g.w.dilation * g.inner,
                  slice, row * g.w.output * g.inner, d, h, columns, ahead});
    });
  });
}

}  // namespace
}  // namespace poolgrad::cpu
