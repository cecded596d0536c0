// All that the kernels ask of a GPU. The host emulator in tests/ gives the same names in place of
// this file, and so runs every other one here unchanged.
//
// What is launched is a functor of a Thread, with three constants: kThreads in a block, a cap of
// kRegisters per thread, and kCooperates if it uses shared memory, barriers or shuffles.
#pragma once

#ifdef __CUDACC__

#undef NDEBUG
#include <cuda_pipeline_primitives.h>
#include <cuda_runtime.h>

#include <cassert>
#include <stdexcept>
#include <string>

#include "core/kernel.h"

// The one function of torch that this library needs.
extern "C" int32_t aoti_torch_get_current_cuda_stream(int32_t device, void** stream);

#define POOLGRAD_DEVICE __device__ __forceinline__
#define POOLGRAD_UNROLL _Pragma("unroll")
#define POOLGRAD_UNROLL_4 _Pragma("unroll 4")
#define POOLGRAD_NO_UNROLL _Pragma("unroll 1")

namespace poolgrad::cuda {

struct Thread {
  int32_t block, id;
};

template <typename Block>
__global__ void __launch_bounds__(Block::kThreads, 65536 / Block::kThreads / Block::kRegisters)
    run_block(const __grid_constant__ Block block) {
  block(Thread{static_cast<int32_t>(blockIdx.x), static_cast<int32_t>(threadIdx.x)});
}

class Machine {
 public:
  // The most threads in one launch of items, and the largest number that 32-bit arithmetic may
  // meet. Their sum is below 2^31.
  static Index max_threads() { return Index{1} << 29; }
  static Index max_offset() { return Index{1} << 30; }

  // The op has made the device current.
  explicit Machine(const Services& services) : device_(services.device()) {
    if (aoti_torch_get_current_cuda_stream(device_, &stream_) != 0) {
      throw std::runtime_error("poolgrad: could not get the current CUDA stream");
    }
  }

  Index multiprocessors() const {
    int count = 0;
    cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, device_);
    check();
    return count;
  }

  template <typename Block>
  void run(Index blocks, Index shared_bytes, const Block& block) const {
    run_block<<<static_cast<uint32_t>(blocks), Block::kThreads, shared_bytes,
                static_cast<cudaStream_t>(stream_)>>>(block);
    check();
  }

 private:
  static void check() {
    if (const cudaError_t error = cudaGetLastError()) {
      const char* hint = error == cudaErrorNoKernelImageForDevice
                             ? "; build again with this GPU in TORCH_CUDA_ARCH_LIST"
                             : "";
      throw std::runtime_error(std::string("poolgrad: CUDA error: ") + cudaGetErrorString(error) +
                               hint);
    }
  }

  int device_;
  void* stream_ = nullptr;
};

// Global memory, by one instruction of 1 to 16 bytes. What is read, no thread of the launch writes.
template <typename T>
using Raw =
    std::conditional_t<sizeof(T) == 16, uint4, std::conditional_t<sizeof(T) == 8, uint2, Bits<T>>>;

template <typename T>
POOLGRAD_DEVICE T read(const T* p) {
  return bit_cast<T>(__ldg(reinterpret_cast<const Raw<T>*>(p)));
}

template <typename T>
POOLGRAD_DEVICE void write(T* p, T value) {
  const Raw<T> raw = bit_cast<Raw<T>>(value);
  if constexpr (sizeof(T) == 16) {  // Left to itself, nvcc splits some of these into four.
    asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(p)),
                 "r"(raw.x), "r"(raw.y), "r"(raw.z), "r"(raw.w));
  } else {
    *reinterpret_cast<Raw<T>*>(p) = raw;
  }
}

// Aligned to 16 bytes, and as large as the launch asked.
POOLGRAD_DEVICE char* shared_memory() {
  extern __shared__ uint4 memory[];
  return reinterpret_cast<char*>(memory);
}

// Copies 16 bytes from global to shared memory, at the latest when this thread awaits its copies.
POOLGRAD_DEVICE void copy_async(void* to, const void* from) {
  __pipeline_memcpy_async(to, from, 16);
}

POOLGRAD_DEVICE void await_copies() {
  __pipeline_commit();
  __pipeline_wait_prior(0);
}

POOLGRAD_DEVICE void barrier() { __syncthreads(); }

// A barrier that also says whether any thread of the block has a condition.
POOLGRAD_DEVICE bool any_in_block(bool condition) { return __syncthreads_or(condition); }

// The value of lane (own lane ^ mask). All 32 lanes must take part.
template <typename T>
POOLGRAD_DEVICE T shuffle_xor(T value, int mask) {
  return __shfl_xor_sync(~0u, value, mask);
}

// Atomics are on integers only, so the order of threads cannot change their outcome.
POOLGRAD_DEVICE uint32_t atomic_or(uint32_t* p, uint32_t bits) { return atomicOr(p, bits); }
POOLGRAD_DEVICE int32_t atomic_increment(int32_t* p) { return atomicAdd(p, 1); }
POOLGRAD_DEVICE void atomic_min(int32_t* p, int32_t value) { atomicMin(p, value); }
POOLGRAD_DEVICE void atomic_max(int32_t* p, int32_t value) { atomicMax(p, value); }
POOLGRAD_DEVICE void atomic_max(int64_t* p, int64_t value) {
  atomicMax(reinterpret_cast<long long*>(p), static_cast<long long>(value));
}

// The same number. To save its register, nvcc would work it out again in every branch that uses it.
POOLGRAD_DEVICE int32_t pinned(int32_t number) {
  asm volatile("" : "+r"(number));
  return number;
}

POOLGRAD_DEVICE int64_t pinned(int64_t number) {
  asm volatile("" : "+l"(number));
  return number;
}

// By the special function unit alone, to two ulps. A subnormal result is 0.
POOLGRAD_DEVICE float exponential(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x * 1.44269504f));
  return power;
}

// To an ulp, for a normal number.
POOLGRAD_DEVICE float reciprocal(float x) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

// Gives 0 for a count above 31.
POOLGRAD_DEVICE uint32_t shift_left(uint32_t bits, uint32_t count) {
  return __funnelshift_lc(0, bits, count);
}

POOLGRAD_DEVICE int32_t lowest_bit(uint32_t bits) { return __ffs(bits) - 1; }

// For two halves in a word, all the bits of each lane in which Max::wins(tap, best).
template <typename T>
POOLGRAD_DEVICE uint32_t winning_lanes(uint32_t tap, uint32_t best) {
  using Two = std::conditional_t<std::is_same_v<T, Half>, __half2, __nv_bfloat162>;
  const Two a = reinterpret_cast<const Two&>(tap), b = reinterpret_cast<const Two&>(best);
  return __hgt2_mask(a, b) | __hneu2_mask(a, a);
}

// Two floats, rounded to halves in one word.
template <typename T>
POOLGRAD_DEVICE uint32_t narrow_pair(float low, float high) {
  if constexpr (std::is_same_v<T, Half>) {
    const __half2 pair = __floats2half2_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
  } else {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
  }
}

// As in torch, a device-side assertion: an exception would need the host to wait for the device.
// `rule` is a string literal that names the argument. Only the emulator can show what it `got`.
#define POOLGRAD_REFUSE(rule, got) (static_cast<void>(got), assert(false && "poolgrad: " rule))

}  // namespace poolgrad::cuda

#endif
