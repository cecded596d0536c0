// An op's `padding_mode` argument.
#pragma once

#include <algorithm>

#include "core/border.h"
#include "torch/checks.h"

namespace poolgrad {

// Refuses padding that would reflect or wrap more than once. Without padding, all modes are one.
inline Border parse_border(const std::string& mode, const Geometry& g) {
  static constexpr const char* kNames[] = {"", "zeros", "reflect", "replicate", "circular"};
  const auto name = std::find(kNames, std::end(kNames), mode);
  if (name == std::end(kNames)) {
    refuse("padding_mode must be '', 'zeros', 'reflect', 'replicate' or 'circular'; got '", mode,
           "'");
  }
  const auto border = static_cast<Border>(name - kNames);
  bool padded = false;
  for (const Axis* axis : {&g.d, &g.h, &g.w}) {
    const Index padding = greater(axis->low, axis->high);
    const Index most = axis->input - (border == Border::kReflect);
    if ((border == Border::kReflect || border == Border::kCircular) && padding > most) {
      refuse("'", mode, "' padding must be at most ", most, " on an axis of ", axis->input,
             "; got ", padding);
    }
    padded |= padding > 0;
  }
  return padded ? border : Border::kNone;
}

}  // namespace poolgrad
