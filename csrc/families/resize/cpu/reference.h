// What the CPU's kernels and ops of the resize family share.
#pragma once

#include "families/resize/resize.h"

namespace poolgrad::cpu {

// With its tables filled, for float or double.
template <typename W>
Resizer<W> make_resizer(const ResizeCall&);

// Throws unless each label of the target is a class, or is ignored.
void check_target(const ResizeCall&, const void* target);

}  // namespace poolgrad::cpu
