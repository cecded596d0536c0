// Arithmetic that is one instruction on a GPU, and plain C++ on the host.
#pragma once

#include "cuda/runtime/machine.h"

namespace poolgrad::cuda {

POOLGRAD_DEVICE int32_t count_bits(uint32_t bits) {
#ifdef __CUDA_ARCH__
  return __popc(bits);
#else
  return __builtin_popcount(bits);
#endif
}

// A NaN if either is one. Of two zeros, either.
template <bool kMinimum, typename W>
POOLGRAD_DEVICE W extreme_of(W a, W b) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<W, float>) {
    if constexpr (kMinimum) asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    if constexpr (!kMinimum) asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  } else
#endif
  {
    return (kMinimum ? b < a : b > a) || b != b ? b : a;
  }
}

}  // namespace poolgrad::cuda
