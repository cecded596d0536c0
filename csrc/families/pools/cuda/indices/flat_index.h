#pragma once

#include "cuda/runtime/launch.h"

namespace poolgrad::cuda {

// Whether a flat index names a cell. One that is out of range is reported, and touches no memory.
POOLGRAD_DEVICE bool names_a_cell(int64_t index, Index cells) {
  if (index < -1 || index >= cells) {
    POOLGRAD_REFUSE("indices must be from 0 to the size of a plane - 1, or -1 for none", index);
  }
  return index >= 0 && index < cells;
}

}  // namespace poolgrad::cuda
