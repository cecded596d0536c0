// The kernels that go element by element, in plain C++. They take every type and geometry, end
// every list of the CPU's table, and are what the tests hold all others to.
#pragma once

#include "core/kernel.h"

namespace poolgrad::cpu {

// Throws unless every tap code is "none" or names an input.
void check_codes(const Call&, const void* code);

}  // namespace poolgrad::cpu
