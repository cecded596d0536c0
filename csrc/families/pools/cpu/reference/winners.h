// Reads tap codes one by one, for the kernels that follow each to its input.
#pragma once

#include <stdexcept>
#include <string>
#include <vector>

#include "cpu/runtime/parallel.h"
#include "families/pools/cpu/spans.h"

namespace poolgrad::cpu {

[[noreturn]] inline void refuse_code(Index code) {
  throw std::runtime_error("poolgrad: code must name a tap of its window inside the input; got " +
                           std::to_string(code));
}

template <typename Code>
class Winners {
 public:
  explicit Winners(const Geometry& g) : g_(g), ds_(g.d), hs_(g.h), ws_(g.w) {
    // A table spares two divisions per code, where there are more codes than taps.
    if (g.taps() > lesser(kMaxTable, g.outer * g.inner * g.output_cells())) return;
    // Its offsets, which also cover the padding, must not overflow.
    if (g.input_cells() > Index{1} << 32) return;
    for (const Axis* axis : {&g.d, &g.h, &g.w}) {
      if (axis->reach() + axis->low + axis->stride * axis->output > 8 * axis->input + 256) return;
    }
    table_.reserve(g.taps());
    for (Index d = 0; d < g.d.kernel; ++d) {
      for (Index h = 0; h < g.h.kernel; ++h) {
        for (Index w = 0; w < g.w.kernel; ++w) {
          const Index offset = g.input_cell({d * g.d.dilation, h * g.h.dilation, w * g.w.dilation});
          table_.push_back({offset, uint16_t(d), uint16_t(h), uint16_t(w)});
        }
      }
    }
  }

  // Calls f(element, cell, channel) for the outputs in a box, in ascending order, with the input
  // cell that each one's code names, or -1. `code` and `element` count from one slice of outer.
  template <typename F>
  void for_each(const Code* code, const Box& box, const F& f) const {
    if (g_.inner == 1) return visit(code, box, std::integral_constant<Index, 1>{}, f);
    visit(code, box, g_.inner, f);
  }

 private:
  static constexpr Index kMaxTable = 1 << 16;

  struct Tap {
    Index offset;
    uint16_t d, h, w;
  };

  // A row of windows.
  struct Row {
    Index d, h;
    Range ds, hs;
    Index origin;
  };

  // For windows at a border, or without a table.
  __attribute__((noinline)) Index cell_of(const Row& row, Index w, const Span& column,
                                          Code number) const {
    if (table_.empty()) return g_.locate({row.d, row.h, w}, number);
    if (static_cast<size_t>(number) >= table_.size()) return -1;
    const Tap tap = table_[number];
    const bool inside =
        row.ds.contains(tap.d) && row.hs.contains(tap.h) && column.taps.contains(tap.w);
    return inside ? row.origin + column.origin + tap.offset : -1;
  }

  template <typename Inner, typename F>
  void visit(const Code* code, const Box& box, Inner inner, const F f) const {
    const Tap* const table = table_.data();
    const size_t taps = table_.size();
    const Range interior = g_.w.interior();
    const Index stride = g_.w.stride;
    for (Index d = box.d.begin; d < box.d.end; ++d) {
      const Span layer = ds_[d];
      for (Index h = box.h.begin; h < box.h.end; ++h) {
        const Span line = hs_[h];
        const Row row{d, h, layer.taps, line.taps,
                      taps ? g_.input_cell({layer.origin, line.origin, 0}) : 0};
        const bool whole = taps && row.ds.size() == g_.d.kernel && row.hs.size() == g_.h.kernel;
        const Range plain =
            whole ? Range{interior.begin, lesser(interior.end, box.w.end)} : Range{0, 0};
        const Index origin = row.origin - g_.w.low;
        Index at = g_.output_cell({d, h, box.w.begin}) * inner;
        for (Index w = box.w.begin; w < box.w.end;) {
          if (!plain.contains(w)) {
            const Span column = ws_[w];
            for (Index c = 0; c < inner; ++c, ++at) f(at, cell_of(row, w, column, code[at]), c);
            ++w;
            continue;
          }
          for (; w < plain.end; ++w) {
            for (Index c = 0; c < inner; ++c, ++at) {
              const size_t number = code[at];
              f(at, number < taps ? origin + w * stride + table[number].offset : -1, c);
            }
          }
        }
      }
    }
  }

  const Geometry& g_;
  const Spans ds_, hs_, ws_;
  std::vector<Tap> table_;
};

}  // namespace poolgrad::cpu
