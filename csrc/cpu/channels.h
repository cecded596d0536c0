// `select` and `scatter` for channels-last. Vectors run along the channels, which share one window,
// so any windows will do, adaptive ones too.
#pragma once

#include "contest.h"

namespace poolgrad::cpu {
namespace {

// The windows of a run of outputs in one row, which have the same taps in D and H.
template <typename Policy, typename T, typename Code>
__attribute__((noinline)) void select_row(const Geometry& geometry, const T* slice, Index room,
                                          Point first, Index end, T* y, Code* code) {
  const Geometry g = geometry;  // a copy stays in registers across the stores
  const Range ds = g.d.taps(first.d), hs = g.h.taps(first.h);
  const Index inner = g.inner, step_w = g.w.dilation * inner;
  const Index step_h = g.h.dilation * g.w.input * inner;
  const Index step_d = g.d.dilation * g.h.input * g.w.input * inner;
  const Index row =
      g.input_cell(g.position({first.d, first.h, 0}, {ds.begin, hs.begin, 0})) + g.w.low;
  const Index row_reach = (ds.size() - 1) * step_d + (hs.size() - 1) * step_h;
  for (Index w = first.w, at = 0; w < end; ++w, at += inner) {
    const Range ws = g.w.taps(w);
    const Index start = (row + g.w.position(w, ws.begin)) * inner;
    // With fewer channels than lanes, the last vectors would pass the tensor's end.
    if (ws.empty() || start + row_reach + (ws.size() - 1) * step_w + kLanes > room) {
      for (Index c = 0; c < inner; ++c) {
        const Winner<T> winner = select_one<Policy>(geometry, slice + c, {first.d, first.h, w});
        y[at + c] = winner.value;
        if constexpr (kCoded<Code>) code[at + c] = static_cast<Code>(winner.code);
      }
      continue;
    }
    const int32_t first_code = static_cast<int32_t>(g.code_of({ds.begin, hs.begin, ws.begin}));
    for_each_vector(inner, [&](Index c, auto vectors) POOLGRAD_INLINE_LAMBDA {
      Best best[vectors];
      for (Best& b : best) b = {splat(Policy::template kIdentity<float>), splat(first_code)};
      for (Index d = 0; d < ds.size(); ++d) {
        for (Index h = 0; h < hs.size(); ++h) {
          const T* tap = slice + start + c + d * step_d + h * step_h;
          Ints tap_code = splat(first_code + static_cast<int32_t>(g.code_of({d, h, 0})));
          for (Index left = ws.size();; tap += step_w, tap_code += 1) {
            for (int i = 0; i < vectors; ++i) {
              best[i].template meet<Policy, !std::is_integral_v<T>>(load(tap + i * kLanes),
                                                                    tap_code);
            }
            if (--left == 0) break;
          }
        }
      }
      // A vector that sticks out covers later outputs of this run, which are written afterwards.
      const Index count = vectors > 1 ? kLanes : (end - w) * inner - c;
      for (int i = 0; i < vectors; ++i) {
        store(y + at + c + i * kLanes, Exact{best[i].value}, count);
        if constexpr (kCoded<Code>) store(code + at + c + i * kLanes, best[i].code, count);
      }
    });
  }
}

template <typename Policy, typename T, typename Code>
bool select_channels(const Call& call, const T* x, T* y, Code* code) {
  const Geometry& g = call.geometry;
  if (g.inner == 1 || g.has_empty_window()) return false;
  const Index slice = g.input_cells() * g.inner;
  parallel_boxes(call, [&](Index outer, const Box& box) {
    for (Index h = box.h.begin; h < box.h.end; ++h) {
      const Point first{box.d.begin, h, box.w.begin};
      const Index at = (outer * g.output_cells() + g.output_cell(first)) * g.inner;
      select_row<Policy>(g, x + outer * slice, (g.outer - outer) * slice, first, box.w.end, y + at,
                         kCoded<Code> ? code + at : code);
    }
  });
  return true;
}

// Each input of a run in one row sums the outputs that chose it, and is written once.
template <typename T, typename Code>
__attribute__((noinline)) void scatter_row(const std::vector<Reader>& row_readers,
                                           const Readers& columns, Range ws, Index inner,
                                           const T* values, const Code* code, Index room,
                                           T* result) {
  const Reader *const rows = row_readers.data(), *const end = rows + row_readers.size();
  for (Index w = ws.begin; w < ws.end; ++w, result += inner) {
    const Reader *const first = columns.begin(w), *const last = columns.end(w);
    for_each_vector(inner, [&](Index c, auto vectors) POOLGRAD_INLINE_LAMBDA {
      Floats sums[vectors] = {};
      for (const Reader* row = rows; row != end; ++row) {
        for (const Reader* column = first; column != last; ++column) {
          const Index at = row->offset + column->offset + c;
          const Ints mine = splat(row->code) + splat(column->code);
          const T* value = values + at;
          const Code* chosen = code + at;
          [[maybe_unused]] T spare_values[kLanes];
          [[maybe_unused]] Code spare_codes[kLanes];
          if constexpr (vectors == 1) {
            value = readable(value, values + room, spare_values);
            chosen = readable(chosen, code + room, spare_codes);
          }
          for (int i = 0; i < vectors; ++i) {
            sums[i] += keep(load_ints(chosen + i * kLanes) == mine, load(value + i * kLanes));
          }
        }
      }
      const Index count = vectors > 1 ? kLanes : (ws.end - w) * inner - c;
      prefetch_ahead(result + c, vectors * kLanes * sizeof(T));
      for (int i = 0; i < vectors; ++i) store(result + c + i * kLanes, sums[i], count);
    });
  }
}

template <typename T, typename Code>
bool scatter_channels(const Call& call, const T* values, const Code* code, T* result) {
  const Geometry& g = call.geometry;
  const Index longest = greater(g.w.input, greater(g.h.input, g.d.input));
  if (g.inner < kLanes / 2 || longest > Readers::kMaxLength) return false;
  const RowReaders row_readers(g);
  const Readers ws(g.w, g.inner, 1);
  const Index slice = g.output_cells() * g.inner;
  parallel(call, g.outer * g.input_cells(), [&](Range cells) {
    std::vector<Reader> rows;
    for_each_box(g.input_size(), cells, [&](Index outer, const Box& box) {
      for (Index d = box.d.begin, h = box.h.begin; h < box.h.end; ++h) {
        row_readers.list(d, h, rows);
        const Index at = (outer * g.input_cells() + g.input_cell({d, h, box.w.begin})) * g.inner;
        scatter_row(rows, ws, box.w, g.inner, values + outer * slice, code + outer * slice,
                    (g.outer - outer) * slice, result + at);
      }
    });
  });
  return true;
}

}  // namespace
}  // namespace poolgrad::cpu
