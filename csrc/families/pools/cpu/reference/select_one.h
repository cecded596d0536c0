// `select` for one window, of any type and geometry: the plainest statement of what the tuned
// kernels must give, and what serves where they decline. `x` points to a plane's first element.
#pragma once

#include "core/geometry.h"
#include "core/policy.h"

namespace poolgrad::cpu {

template <typename T>
struct Winner {
  T value;
  int32_t code;
};

template <typename Policy, typename T>
Winner<T> select_one(const Geometry& g, const T* x, Point o) {
  const Range ds = g.d.taps(o.d), hs = g.h.taps(o.h), ws = g.w.taps(o.w);
  if (ds.empty() || hs.empty() || ws.empty()) return {narrow<T>(Policy::template kIdentity<T>), -1};

  const Point origin = g.position(o, {0, 0, 0});
  const Point first{ds.begin, hs.begin, ws.begin};
  T value = x[g.input_cell(g.position(o, first)) * g.inner];
  Wide<T> best = widen(value);
  Index code = g.code_of(first);
  for (Index d = ds.begin; d < ds.end; ++d) {
    for (Index h = hs.begin; h < hs.end; ++h) {
      const Index row = g.input_cell({origin.d + d * g.d.dilation, origin.h + h * g.h.dilation, 0});
      for (Index w = ws.begin; w < ws.end; ++w) {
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

}  // namespace poolgrad::cpu
