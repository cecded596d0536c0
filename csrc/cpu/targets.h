// The kernels are built once per instruction set. This header declares the results, and includes
// all that the builds share. It comes before a target's pragma, so whatever the linker may merge
// between the builds is compiled for the baseline.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <utility>
#include <vector>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "../kernels.h"
#include "band_table.h"
#include "generic.h"
#include "parallel.h"
#include "prefetch.h"
#include "readers.h"
#include "scalar.h"
#include "scratch.h"
#include "spans.h"

namespace poolgrad::cpu {

extern const Kernels kBaseline;
extern const Kernels kAvx2;

}  // namespace poolgrad::cpu
