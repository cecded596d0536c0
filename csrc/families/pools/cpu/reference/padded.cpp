#include "families/pools/padded.h"

#include <cstring>

#include "cpu/runtime/parallel.h"

namespace poolgrad::cpu {
namespace {

// A piece may be far smaller than the input, and its size decides how many threads pay.
template <typename F>
void parallel_rows(const Call& call, Point size, const F& f) {
  Geometry g{call.geometry.outer, call.geometry.inner, {size.d}, {size.h}, {size.w}};
  parallel(call.with(g), g.outer * size.d * size.h,
           [&](Range rows) { for_each_row(size, rows, f); });
}

Range within(Range range, Index begin, Index end) {
  const Index first = clamped(begin, range.begin, range.end);
  return {first, clamped(end, first, range.end)};
}

template <typename T>
void pad_rows(const PieceCall& call, const T* input, T* result) {
  const Geometry g = call.geometry;
  const Piece p = call.settings;
  const Range inside = within(p.w, 0, g.w.input);
  parallel_rows(call, p.size(), [&](Index row, Index outer, Index d, Index h) {
    T* const to = result + row * p.w.size() * g.inner;
    const Index first = p.source(g, Point{d, h, -p.w.begin});
    if (first < 0) return void(std::memset(to, 0, p.w.size() * g.inner * sizeof(T)));
    const T* const from = input + (outer * g.input_cells() + first) * g.inner;
    if (!inside.empty()) {
      std::memcpy(to + (inside.begin - p.w.begin) * g.inner, from + inside.begin * g.inner,
                  inside.size() * g.inner * sizeof(T));
    }
    for (const Range margin : {Range{p.w.begin, inside.begin}, Range{inside.end, p.w.end}}) {
      for (Index w = margin.begin; w < margin.end; ++w) {
        const Index i = source_of(p.border, w, g.w.input);
        T* const cell = to + (w - p.w.begin) * g.inner;
        if (g.inner == 1) {
          *cell = i < 0 ? 0 : from[i];
        } else if (i < 0) {
          std::memset(cell, 0, g.inner * sizeof(T));
        } else {
          std::memcpy(cell, from + i * g.inner, g.inner * sizeof(T));
        }
      }
    }
  });
}

bool pad(const PieceCall& call, const Buffers& b) {
  with_element(call.dtype, [&](auto element) {
    using T = Bits<decltype(element)>;
    pad_rows(call, static_cast<const T*>(b.source), static_cast<T*>(b.result));
  });
  return true;
}

// The inputs of a row that no padding repeats.
Range unrepeated(Border border, const Axis& w, Range columns) {
  if (border == Border::kReflect) return within(columns, w.low + 1, w.input - 1 - w.high);
  if (border == Border::kReplicate) return within(columns, 1, w.input - 1);
  return border == Border::kCircular ? within(columns, w.high, w.input - w.low) : columns;
}

// As Piece::folded, for some channels at a time.
template <typename T>
void fold_cell(const Geometry& g, const Piece& p, const T* slice, Point i, T* to) {
  if (g.inner == 1) return void(*to = p.folded(g, slice, i, p.adds ? widen(*to) : Wide<T>{}));
  constexpr Index kChannels = 256;
  for (Index first = 0; first < g.inner; first += kChannels) {
    const Index count = lesser(kChannels, g.inner - first);
    Wide<T> sums[kChannels];
    for (Index c = 0; c < count; ++c) sums[c] = p.adds ? widen(to[first + c]) : Wide<T>{};
    p.for_each_cell_of(g, i, [&](Index cell) {
      const T* const terms = slice + cell * g.inner + first;
      for (Index c = 0; c < count; ++c) sums[c] = add(sums[c], widen(terms[c]));
    });
    for (Index c = 0; c < count; ++c) to[first + c] = narrow<T>(sums[c]);
  }
}

// Most inputs have one term, and are copied.
template <typename T>
void fold_rows(const PieceCall& call, const T* source, T* result) {
  const Geometry g = call.geometry;
  const Piece p = call.settings;
  parallel_rows(call, p.written(), [&](Index, Index outer, Index d, Index h) {
    const Point i{p.to_d.begin + d, p.to_h.begin + h, 0};
    const T* const slice = source + outer * p.cells() * g.inner;
    T* const to = result + (outer * g.input_cells() + g.input_cell(i)) * g.inner;
    Index count = 0, rows[2] = {};
    p.for_each_row_of(g, i.d, i.h, [&](Index row) { rows[count++ > 0] = row; });
    const bool simple = !p.adds && count <= 2;
    const Range middle = simple ? unrepeated(p.border, g.w, p.to_w) : within(p.to_w, 0, 0);
    if (!middle.empty()) {
      const auto start = [&](Index row) {
        return slice + (row * p.w.size() + middle.begin - p.w.begin) * g.inner;
      };
      const T *a = start(rows[0]), *b = start(rows[1]);
      T* const sums = to + middle.begin * g.inner;
      const Index length = middle.size() * g.inner;
      if (count == 1) std::memcpy(sums, a, length * sizeof(T));
      for (Index n = 0; count == 2 && n < length; ++n) {
        sums[n] = narrow<T>(add(widen(a[n]), widen(b[n])));
      }
    }
    for (const Range rest : {Range{p.to_w.begin, middle.begin}, Range{middle.end, p.to_w.end}}) {
      for (Index w = rest.begin; w < rest.end; ++w)
        fold_cell(g, p, slice, {i.d, i.h, w}, to + w * g.inner);
    }
  });
}

bool fold(const PieceCall& call, const Buffers& b) {
  return with_elements(call, b, [&](auto* source, auto* result) {
    fold_rows(call, source, result);
    return true;
  });
}

bool unpad(const PieceCall& call, const Buffers& b) {
  const Geometry& g = call.geometry;
  Index* const indices = static_cast<Index*>(b.result);
  parallel(call, g.outer * g.output_cells() * g.inner, [&](Range share) {
    const Piece p = call.settings;
    for (Index n = share.begin; n < share.end; ++n) indices[n] = p.source(g, indices[n]);
  });
  return true;
}

constexpr Kernel kKernels[] = {
    kPad.kernel<always, pad>("pad.reference"),
    kFold.kernel<always, fold>("fold.reference"),
    kUnpad.kernel<always, unpad>("unpad.reference"),
};
[[maybe_unused]] const bool offered = offer(kKernels, "");

}  // namespace
}  // namespace poolgrad::cpu
