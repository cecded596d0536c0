// The kernels for x86-64 processors with AVX2, FMA and F16C.
#include "targets.h"

#ifdef __x86_64__

#define POOLGRAD_LANES 8
#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma,f16c"))), apply_to = function)
#else
#pragma GCC target("avx2,fma,f16c")
#endif

#include "dispatch.h"

#ifdef __clang__
#pragma clang attribute pop
#endif

const poolgrad::Kernels poolgrad::cpu::kAvx2 = kernels_named("avx2");

#endif
