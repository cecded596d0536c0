// Global pooling. A plane has one result, so it is first reduced in parts, which interleave so that
// neighbouring threads read neighbouring cells; a second launch then reduces the parts.
#pragma once

#include "pack.h"

namespace poolgrad::cuda {

template <typename T>
struct SumOfPlane {
  using Part = Wide<T>;

  POOLGRAD_SHARED Part part(T value, int32_t /*cell*/) const { return widen(value); }
  POOLGRAD_SHARED Part merge(Part a, Part b) const { return a + b; }
  POOLGRAD_SHARED void finish(Part sum, Index at) const { y[at] = narrow<T>(sum / divisor); }

  Wide<T> divisor;
  T* y;
};

template <typename T>
struct ExtremeOfPlane {
  struct Part {
    Wide<T> value;
    int32_t cell;
  };

  POOLGRAD_SHARED Part part(T value, int32_t cell) const { return {widen(value), cell}; }

  // Parts interleave, so it is their cells that say which was met first.
  POOLGRAD_SHARED Part merge(Part a, Part b) const {
    const Part early = a.cell < b.cell ? a : b, late = a.cell < b.cell ? b : a;
    const bool wins =
        minimum ? Min::wins(late.value, early.value) : Max::wins(late.value, early.value);
    return wins ? late : early;
  }

  POOLGRAD_SHARED void finish(Part best, Index at) const {
    y[at] = narrow<T>(best.value);
    if (code) store_code(code, code_type, at, best.cell);
  }

  bool minimum;
  CodeType code_type;
  T* y;
  void* code;
};

template <typename T, typename Reduction>
struct ReduceParts {
  Reduction reduction;
  int32_t cells, parts, inner;
  const T* x;
  typename Reduction::Part* partial;

  POOLGRAD_SHARED void operator()(Item<int32_t> item) const {
    const T* const plane = x + item.slice * (cells * inner) + item.channel;
    auto total = reduction.part(plane[item.at.w * inner], item.at.w);
    for (int32_t cell = item.at.w + parts; cell < cells; cell += parts) {
      total = reduction.merge(total, reduction.part(plane[cell * inner], cell));
    }
    partial[(item.slice * parts + item.at.w) * inner + item.channel] = total;
  }
};

template <typename Reduction>
struct MergeParts {
  Reduction reduction;
  int32_t parts, inner;
  const typename Reduction::Part* partial;

  POOLGRAD_SHARED void operator()(Item<int32_t> item) const {
    const auto* const plane = partial + item.slice * (parts * inner) + item.channel;
    auto total = plane[0];
    for (int32_t part = 1; part < parts; ++part)
      total = reduction.merge(total, plane[part * inner]);
    reduction.finish(total, item.slice * inner + item.channel);
  }
};

// Declines windows that are not global, and planes that are small or already many in a row.
template <typename T, typename Reduction>
bool reduce_planes(const Machine& machine, const Call& call, const T* x,
                   const Reduction& reduction) {
  const Geometry& g = call.geometry;
  const Index cells = g.input_cells();
  if (!g.is_global() || !fits_32_bits(g) || cells < (g.inner == 1 ? 16 : 256)) return false;
  Index parts = 8;  // a 32-byte sector of floats
  while (4 * parts * parts <= cells) parts *= 2;
  auto* const partial = allocate<typename Reduction::Part>(call, g.outer * parts * g.inner);
  const int32_t n = static_cast<int32_t>(parts), inner = static_cast<int32_t>(g.inner);
  launch(machine, g.outer, Grid<int32_t>({1, 1, parts}, inner),
         ReduceParts<T, Reduction>{reduction, static_cast<int32_t>(cells), n, inner, x, partial});
  launch(machine, g.outer, Grid<int32_t>({1, 1, 1}, inner),
         MergeParts<Reduction>{reduction, n, inner, partial});
  return true;
}

}  // namespace poolgrad::cuda
