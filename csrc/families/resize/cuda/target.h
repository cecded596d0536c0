#pragma once

#include "cuda/runtime/machine.h"
#include "families/resize/resize.h"

namespace poolgrad::cuda::resize {

// Negative for a cell that does not count. A label that is out of range is reported.
POOLGRAD_DEVICE Index checked_class(const Resize& settings, Index label) {
  if (label == settings.ignore_index) return kIgnored;
  if (uint64_t(label) < uint64_t(settings.classes)) return label;
  POOLGRAD_REFUSE("target must be a class, or ignore_index", label);
  return kOutOfRange;
}

}  // namespace poolgrad::cuda::resize
