// The three ops that let every kernel serve a padding mode. `pad` copies a piece of the padded
// input, `fold` is its adjoint, and `unpad` turns indices into the padded input into the input's.
#pragma once

#include "core/border.h"
#include "core/kernel.h"

namespace poolgrad {

// A box of an input with its padding. The call's geometry has the padding, and the input's size.
struct Piece {
  Border border;
  Range d, h, w;  // positions, negative in the low padding
  // Of `fold`: the inputs that it writes, and whether it adds to what they hold.
  Range to_d = {}, to_h = {}, to_w = {};
  bool adds = false;

  POOLGRAD_SHARED Point size() const { return {d.size(), h.size(), w.size()}; }
  POOLGRAD_SHARED Index cells() const { return d.size() * h.size() * w.size(); }
  POOLGRAD_SHARED Point written() const { return {to_d.size(), to_h.size(), to_w.size()}; }

  // The input cell that one of the piece's cells repeats, or -1.
  POOLGRAD_SHARED Index source(const Geometry& g, Point at) const {
    const Point i{source_of(border, d.begin + at.d, g.d.input),
                  source_of(border, h.begin + at.h, g.h.input),
                  source_of(border, w.begin + at.w, g.w.input)};
    return i.d < 0 || i.h < 0 || i.w < 0 ? -1 : g.input_cell(i);
  }

  POOLGRAD_SHARED Index source(const Geometry& g, Index cell) const {
    if (cell < 0) return -1;
    return source(g,
                  Point{cell / w.size() / h.size(), cell / w.size() % h.size(), cell % w.size()});
  }

  // Calls f(row) for each of the piece's rows that repeats a row of the input.
  template <typename F>
  POOLGRAD_SHARED void for_each_row_of(const Geometry& g, Index id, Index ih, const F& f) const {
    for_each_copy(border, g.d, id, [&](Index pd) {
      for_each_copy(border, g.h, ih, [&](Index ph) {
        if (d.contains(pd) && h.contains(ph)) f((pd - d.begin) * h.size() + ph - h.begin);
      });
    });
  }

  template <typename F>
  POOLGRAD_SHARED void for_each_cell_of(const Geometry& g, Point i, const F& f) const {
    for_each_row_of(g, i.d, i.h, [&](Index row) {
      for_each_copy(border, g.w, i.w, [&](Index p) {
        if (w.contains(p)) f(row * w.size() + p - w.begin);
      });
    });
  }

  // `sum`, and all that the piece holds for input i. `plane` starts at the channel in question.
  template <typename T>
  POOLGRAD_SHARED T folded(const Geometry& g, const T* plane, Point i, Wide<T> sum) const {
    for_each_cell_of(g, i, [&](Index cell) { sum = add(sum, widen(plane[cell * g.inner])); });
    return narrow<T>(sum);
  }
};

using PieceCall = CallWith<Piece>;
inline constexpr Op<PieceCall> kPad{"pad"};
inline constexpr Op<PieceCall> kFold{"fold"};
inline constexpr Op<PieceCall> kUnpad{"unpad"};

// A scatter that folds the padding as it goes. A device need not have it.
using BorderCall = CallWith<Border>;
inline constexpr Op<BorderCall> kPaddedScatter{"padded_scatter"};

}  // namespace poolgrad
