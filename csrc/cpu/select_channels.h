// `select` for channels-last, straight from the input. Any windows will do, adaptive ones too.
#pragma once

#include "bundles.h"
#include "contest.h"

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

inline std::vector<Bundle<TapRun>> bundle_windows(const Geometry& g, Range columns) {
  return bundle_columns<TapRun>(columns, g.inner, [&](Index w) {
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

template <typename Policy, typename T, typename Code>
struct RowSelector {
  const TapRow *rows, *end;
  Index step;  // between taps along W
  const T* x;
  T* y;
  Code* code;

  // Without kNans, gives false and writes nothing if there may be one.
  template <bool kNans, typename Offsets>
  POOLGRAD_INLINE bool select(TapRun run, const Offsets& from, const Offsets& to) const {
    Best best[kGroup];
    const Ints first = splat(run.first);
    for (Best& b : best) b = {splat(Policy::template kIdentity<float>), splat(rows->code) + first};
    Floats sum{};  // the cheapest sign of a NaN
    for (const TapRow* row = rows; row != end; ++row) {
      const T* cell = x + row->offset;
      Ints tap_code = splat(row->code) + first;
      for (int32_t left = run.count;; cell += step, tap_code += 1) {
        Floats taps[kGroup];
        for (int i = 0; i < kGroup; ++i) {
          taps[i] = load(cell + from[i]);
          best[i].meet<Policy, kNans>(taps[i], tap_code);
        }
        sum += sum_of(taps);
        if (--left == 0) break;
      }
    }
    if (!kNans && !std::is_integral_v<T> && any(sum != sum)) return false;
#pragma GCC unroll 4
    for (int i = 0; i < kGroup; ++i) {
      store(y + to[i], Exact{best[i].value}, to.lanes);
      if constexpr (kCoded<Code>) store(code + to[i], best[i].code, to.lanes);
    }
    return true;
  }

  // Gives false at the first sign of a NaN, with the row unfinished.
  template <bool kNans>
  __attribute__((noinline)) bool select(const std::vector<Bundle<TapRun>>& bundles,
                                        Index inner) const {
    const RowSelector row = *this;
    bool clean = true;
    for_each_group(bundles, inner, [&](TapRun run, auto from, auto to) POOLGRAD_INLINE_LAMBDA {
      clean = clean && row.select<kNans>(run, from, to);
    });
    return clean;
  }
};

template <typename Policy, typename T, typename Code>
bool select_channels(const Call& call, const T* x, T* y, Code* code) {
  const Geometry& g = call.geometry;
  if (g.inner == 1 || g.has_empty_window()) return false;
  const Index slice_size = g.input_cells() * g.inner, rows = g.outer * g.d.output * g.h.output;
  const Index width = bundled_columns(call, rows, g.w.output);
  parallel_segments(call, rows, g.w.output, width, [&](Range share, Range columns) {
    const std::vector<Bundle<TapRun>> bundles = bundle_windows(g, columns);
    const Index last_column = lesser(g.w.origin(columns.end - 1) + g.w.reach(), g.w.input - 1);
    std::vector<TapRow> tap_rows;
    for_each_row(g.output_size(), share, [&](Index row, Index outer, Index d, Index h) {
      const T* const slice = x + outer * slice_size;
      const Index at = row * g.w.output * g.inner;
      list_tap_rows(g, d, h, tap_rows);
      const Index last_cell = tap_rows.back().offset + last_column * g.inner;
      if (last_cell + kLanes <= (g.outer - outer) * slice_size) {
        const RowSelector<Policy, T, Code> selector{
            tap_rows.data(), tap_rows.data() + tap_rows.size(), g.w.dilation * g.inner, slice,
            y + at,          kCoded<Code> ? code + at : code};
        if (!selector.template select<false>(bundles, g.inner)) {
          selector.template select<!std::is_integral_v<T>>(bundles, g.inner);
        }
        return;
      }
      // With fewer channels than lanes, the last vectors would pass the tensor's end.
      for (Index i = columns.begin * g.inner; i < columns.end * g.inner; ++i) {
        const Winner<T> winner = select_one<Policy>(g, slice + i % g.inner, {d, h, i / g.inner});
        y[at + i] = winner.value;
        if constexpr (kCoded<Code>) code[at + i] = static_cast<Code>(winner.code);
      }
    });
  });
  return true;
}

}  // namespace
}  // namespace poolgrad::cpu
