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
// g++ 12 warns of the vectors that its own AVX-512 intrinsics leave undefined.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "../kernels.h"
#include "band_table.h"
#include "cell_lists.h"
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
extern const Kernels kAvx512;

}  // namespace poolgrad::cpu
