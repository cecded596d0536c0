// An op's `padding_mode` argument.
#pragma once

#include <algorithm>

#include "core/border.h"
#include "torch/checks.h"

namespace poolgrad {

// Without padding, all modes are one.
inline Border parse_border(const std::string& mode, const Geometry& g) {
  static constexpr const char* kNames[] = {"", "zeros", "reflect", "replicate", "circular"};
  const auto name = std::find(kNames, std::end(kNames), mode);
  if (name == std::end(kNames)) {
    refuse("padding_mode must be '', 'zeros', 'reflect', 'replicate' or 'circular'; got '", mode,
           "'");
  }
  const auto border = static_cast<Border>(name - kNames);
  bool padded = false;
  for (const Axis* axis : {&g.d, &g.h, &g.w}) padded |= axis->low + axis->high > 0;
  return padded ? border : Border::kNone;
}

// The geometry whose taps the codes number, as Shapes::geometry is without a border. Padding that
// holds something keeps its taps.
inline Geometry coded_geometry(const Shapes& shapes, CodeType type, Border border) {
  if (border == Border::kNone) return shapes.geometry(type);
  Geometry g = shapes.geometry();
  if (g.adaptive()) refuse("a padding_mode needs sliding windows; got adaptive ones");
  Index bytes = product(g.inner, 8, "a padded slice's size");
  for (Axis* a : {&g.d, &g.h, &g.w}) {
    const Index padded = a->input + a->low + a->high;
    bytes = product(bytes, padded, "a padded slice's size");
    if ((a->output - 1) * a->stride >= padded) {
      refuse("with a padding_mode, windows must start in the padded input; got ", a->output,
             " with stride ", a->stride, " on an axis of ", padded);
    }
    if (type == CodeType::kInt32) a->kernel = lesser(a->kernel, ceil_div(padded, a->dilation));
  }
  if (type == CodeType::kInt32 &&
      double(g.d.kernel) * double(g.h.kernel) * double(g.w.kernel) > kMaxTaps) {
    refuse("a window may have up to ", kMaxTaps, " taps; got ",
           Sizes{g.d.kernel, g.h.kernel, g.w.kernel});
  }
  return g;
}

}  // namespace poolgrad
