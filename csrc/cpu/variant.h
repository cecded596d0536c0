// Compiles one file of kernels, POOLGRAD_SOURCE, with POOLGRAD_LANES floats to a vector, and offers
// its kKernels. The build writes a file that includes this for each instruction set that the source
// names on its "Built for" line; see tools/variants.py.
//
// The shared headers come before the target's pragma, so what the linker merges between variants is
// compiled for the baseline. The kernels are in an unnamed namespace. A family's own headers come
// after it, but for those that its cpu/scalar.h includes. test_binary.py fails if one leaves a
// merged function with AVX in it.
#include "core/bands.h"
#include "core/kernel.h"
#include "core/policy.h"
#include "cpu/runtime/parallel.h"
#include "cpu/runtime/prefetch.h"
#include "cpu/runtime/scratch.h"

#if __has_include(POOLGRAD_SCALAR)
#include POOLGRAD_SCALAR
#endif

#if POOLGRAD_LANES == 4
#elif POOLGRAD_LANES == 8 && defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx2,fma,f16c"))), apply_to = function)
#elif POOLGRAD_LANES == 8
#pragma GCC target("avx2,fma,f16c")
#elif defined(__clang__)
#pragma clang attribute push( \
    __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,fma,f16c"))), apply_to = function)
#else
#pragma GCC target("avx512f,avx512bw,avx512dq,avx512vl,fma,f16c")
// g++ 12 warns of the vectors that its own AVX-512 intrinsics leave undefined.
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

#include POOLGRAD_SOURCE

// This runs on every processor.
#ifndef __clang__
#pragma GCC reset_options
#elif POOLGRAD_LANES > 4
#pragma clang attribute pop
#endif

[[maybe_unused]] static const bool offered =
    poolgrad::offer(poolgrad::cpu::kKernels, POOLGRAD_LANES == 16  ? "avx512"
                                             : POOLGRAD_LANES == 8 ? "avx2"
                                                                   : "baseline");
