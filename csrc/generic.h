// The primitives for one element, for any type and geometry. They define the results that the tuned
// kernels must give, and serve what those decline. Pointers are to a plane's first element.
#pragma once

#include "geometry.h"
#include "policy.h"

namespace poolgrad {

template <typename T>
struct Winner {
  T value;
  int32_t code;
};

template <typename Policy, typename T, typename I>
POOLGRAD_SHARED_CALL Winner<T> select_one(const GeometryOf<I>& g, const T* x, PointOf<I> o) {
  const RangeOf<I> ds = g.d.taps(o.d), hs = g.h.taps(o.h), ws = g.w.taps(o.w);
  if (ds.empty() || hs.empty() || ws.empty()) return {narrow<T>(Policy::template kIdentity<T>), -1};

  const PointOf<I> origin = g.position(o, {0, 0, 0});
  const PointOf<I> first{ds.begin, hs.begin, ws.begin};
  T value = x[g.input_cell(g.position(o, first)) * g.inner];
  Wide<T> best = widen(value);
  I code = g.code_of(first);
  for (I d = ds.begin; d < ds.end; ++d) {
    for (I h = hs.begin; h < hs.end; ++h) {
      const I row = g.input_cell({origin.d + d * g.d.dilation, origin.h + h * g.h.dilation, 0});
      for (I w = ws.begin; w < ws.end; ++w) {
        const T tap = x[(row + origin.w + w * g.w.dilation) * g.inner];
        const bool wins = Policy::wins(widen(tap), best);
        value = wins ? tap : value;
        best = wins ? widen(tap) : best;
        code = wins ? g.code_of({d, h, w}) : code;
      }
    }
  }
  return {value, static_cast<int32_t>(code)};
}

}  // namespace poolgrad
