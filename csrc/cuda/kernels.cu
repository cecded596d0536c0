// The CUDA library: the machine that launch.h asks for, and the entry point. It needs no torch
// header, and of torch's binary only the function below.
#undef NDEBUG
#include <cuda_runtime.h>

#include <cassert>
#include <stdexcept>
#include <string>

#include "../kernels.h"

extern "C" int32_t aoti_torch_get_current_cuda_stream(int32_t device, void** stream);

namespace poolgrad::cuda {

constexpr int kBlockThreads = 128;

// Three blocks to a multiprocessor leave 168 registers to a thread, enough for every body.
template <typename Kernel>
__global__ void __launch_bounds__(kBlockThreads, 3) run_block(const Kernel kernel) {
  kernel(blockIdx.x, threadIdx.x);
}

class Machine {
 public:
  static constexpr int kThreads = kBlockThreads;

  // Their sum, which a launch can meet, is below 2^31.
  static Index max_threads() { return Index{1} << 29; }
  static Index max_offset() { return Index{1} << 30; }

  // The op has made the device current.
  explicit Machine(const Services& services) {
    if (aoti_torch_get_current_cuda_stream(services.device(), &stream_) != 0) {
      throw std::runtime_error("poolgrad: could not get the current CUDA stream");
    }
  }

  template <typename Kernel>
  void run(uint32_t blocks, const Kernel& kernel) const {
    run_block<<<blocks, kThreads, 0, static_cast<cudaStream_t>(stream_)>>>(kernel);
    if (const cudaError_t error = cudaGetLastError()) {
      const char* hint = error == cudaErrorNoKernelImageForDevice
                             ? "; build again with this GPU in TORCH_CUDA_ARCH_LIST"
                             : "";
      throw std::runtime_error(std::string("poolgrad: CUDA error: ") + cudaGetErrorString(error) +
                               hint);
    }
  }

 private:
  void* stream_ = nullptr;
};

// As in torch, a device-side assertion: an exception would need the host to wait for the device.
POOLGRAD_SHARED void refuse_index(int64_t, Index) {
  assert(false && "poolgrad: indices must be inside the plane, or -1 for none");
}

template <typename I>
POOLGRAD_SHARED void raise_to([[maybe_unused]] I* cell, [[maybe_unused]] I value) {
#ifdef __CUDA_ARCH__
  using Atomic = std::conditional_t<sizeof(I) == 4, int, long long>;
  atomicMax(reinterpret_cast<Atomic*>(cell), static_cast<Atomic>(value));
#endif
}

}  // namespace poolgrad::cuda

#include "plan.h"

extern "C" __attribute__((visibility("default"))) const poolgrad::Kernels* poolgrad_kernels() {
  namespace cuda = poolgrad::cuda;
  static const poolgrad::Kernels kernels{"cuda",       cuda::select,    cuda::scatter, cuda::gather,
                                         cuda::locate, cuda::keep_last, cuda::resample};
  return &kernels;
}
