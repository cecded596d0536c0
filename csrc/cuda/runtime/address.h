#pragma once

#include "cuda/runtime/machine.h"

namespace poolgrad::cuda {

// The address in global memory that lies `count` steps on, in one instruction. Left to itself, nvcc
// adds all of an address's terms again, in 64 bits, at every access. A step is under 4 GiB.
template <typename T>
POOLGRAD_DEVICE T* advanced(T* p, uint32_t count, uint32_t step = 1) {
#ifdef __CUDA_ARCH__
  asm("mad.wide.u32 %0, %1, %2, %0;" : "+l"(p) : "r"(count), "r"(step * uint32_t{sizeof(T)}));
  __builtin_assume(__isGlobal(p));
  return p;
#else
  return p + uint64_t{count} * (step * uint32_t{sizeof(T)} / sizeof(T));
#endif
}

}  // namespace poolgrad::cuda
