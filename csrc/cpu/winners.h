// Reads tap codes one by one, for the kernels that follow each to its input.
#pragma once

#include <stdexcept>
#include <string>
#include <vector>

#include "parallel.h"
#include "spans.h"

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

  template <typename Inner, typename F>
  void visit(const Code* code, const Box& box, Inner inner, const F f) const {
    const Geometry g = g_;
    const Tap* const table = table_.data();
    const size_t taps = table_.size();
    const Range interior = g.w.interior();
    for (Index d = box.d.begin; d < box.d.end; ++d) {
      const Span layer = ds_[d];
      const Range ds = layer.taps;
      for (Index h = box.h.begin; h < box.h.end; ++h) {
        const Index row = g.output_cell({d, h, 0});
        const auto run = [&](Index begin, Index end, const auto& cell_of) {
          for (Index w = begin; w < end; ++w) {
            for (Index c = 0, at = (row + w) * inner; c < inner; ++c, ++at) {
              f(at, cell_of(w, code[at]), c);
            }
          }
        };
        if (taps == 0) {
          run(box.w.begin, box.w.end, [&](Index w, Code tap) { return g_.locate({d, h, w}, tap); });
        } else {
          const Span line = hs_[h];
          const Range hs = line.taps;
          const Index base = g.input_cell({layer.origin, line.origin, 0});
          const auto at_border = [&](Index begin, Index end) {
            for (Index w = begin; w < end; ++w) {
              const Span column = ws_[w];
              const Range ws = column.taps;
              const Index origin = base + column.origin;
              run(w, w + 1, [&](Index, Code number) -> Index {
                if (static_cast<size_t>(number) >= taps) return -1;
                const Tap tap = table[number];
                const bool inside = ds.contains(tap.d) && hs.contains(tap.h) && ws.contains(tap.w);
                return inside ? origin + tap.offset : -1;
              });
            }
          };
          const bool whole = ds.size() == g.d.kernel && hs.size() == g.h.kernel;
          const Index begin = whole ? clamped(interior.begin, box.w.begin, box.w.end) : box.w.end;
          const Index end = clamped(interior.end, begin, box.w.end);
          const Index origin = base - g.w.low, stride = g.w.stride;
          at_border(box.w.begin, begin);
          run(begin, end, [&](Index w, Code number) -> Index {
            if (static_cast<size_t>(number) >= taps) return -1;
            return origin + w * stride + table[number].offset;
          });
          at_border(end, box.w.end);
        }
      }
    }
  }

  const Geometry& g_;
  const Spans ds_, hs_, ws_;
  std::vector<Tap> table_;
};

}  // namespace poolgrad::cpu
