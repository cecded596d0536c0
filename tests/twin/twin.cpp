// The host twin: the CUDA kernel bodies and their launch planner, run thread by thread on the CPU
// with poisoned results. It proves their indexing; it says nothing of speed, streams or graphs.
//
// POOLGRAD_TWIN is read each time the library is loaded:
//   forward   threads in ascending order
//   reverse   in descending order, and with so few per launch that most grids are split
//   wide      as for tensors beyond 32 bits
#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <string>

#include "kernels.h"

namespace poolgrad::cuda {

std::string mode;

class Machine {
 public:
  static constexpr int kThreads = 128;

  static Index max_threads() { return mode == "forward" ? Index{1} << 29 : 1000; }
  static Index max_offset() { return mode == "wide" ? 0 : Index{1} << 30; }

  explicit Machine(const Services&) {}

  template <typename Kernel>
  void run(uint32_t blocks, const Kernel& kernel) const {
    const uint32_t count = blocks * kThreads;
    const bool reverse = mode == "reverse";
    for (uint32_t i = 0; i < count; ++i) {
      const uint32_t id = reverse ? count - 1 - i : i;
      kernel(id / kThreads, id % kThreads);
    }
  }
};

void refuse_index(int64_t index, Index cells) {
  throw std::runtime_error("poolgrad: indices must be from 0 to " + std::to_string(cells - 1) +
                           ", or -1 for none; got " + std::to_string(index));
}

template <typename I>
void raise_to(I* cell, I value) {
  *cell = greater(*cell, value);
}

}  // namespace poolgrad::cuda

#include "cuda/plan.h"

namespace poolgrad {
namespace {

// Huge as a float of any size, and as an index.
constexpr int kPoison = 0x7b;

// Hands out poisoned scratch.
class Poisoner final : public Services {
 public:
  explicit Poisoner(const Call& call)
      : call{call.geometry, call.dtype, call.code_type, *this}, real_(call.services) {}

  int threads() const override { return real_.threads(); }
  int device() const override { return real_.device(); }
  void* allocate(size_t bytes) override {
    return std::memset(real_.allocate(bytes), kPoison, bytes);
  }
  Sorted sort_planes(const int64_t* keys, Index outer, Index cells, Index inner) override {
    return real_.sort_planes(keys, outer, cells, inner);
  }

  // Poisons a result on one side of the geometry, of the call's element type unless a size is
  // given.
  template <typename T>
  T* result(T* data, bool input_side, size_t size = 0) const {
    const Geometry& g = call.geometry;
    if (!size) size = with_element(call.dtype, [](auto element) { return sizeof element; });
    const Index count = g.outer * g.inner * (input_side ? g.input_cells() : g.output_cells());
    if (data) std::memset(data, kPoison, count * size);
    return data;
  }

  const Call call;

 private:
  Services& real_;
};

const Kernels kTwin{
    "twin",
    [](const Call& call, bool minimum, const void* input, void* values, void* code) {
      Poisoner p(call);
      const size_t code_size = call.code_type == CodeType::kByte ? 1 : 4;
      cuda::select(p.call, minimum, input, p.result(values, false),
                   p.result(code, false, code_size));
    },
    [](const Call& call, bool distinct, const void* values, const void* code, void* result) {
      Poisoner p(call);
      cuda::scatter(p.call, distinct, values, code, p.result(result, true));
    },
    [](const Call& call, const void* input, const void* code, void* result) {
      Poisoner p(call);
      cuda::gather(p.call, input, code, p.result(result, false));
    },
    [](const Call& call, const void* code, int64_t* indices) {
      Poisoner p(call);
      cuda::locate(p.call, code, p.result(indices, false, 8));
    },
    [](const Call& call, const int64_t* indices, void* kept) {
      Poisoner p(call);
      const size_t code_size = call.code_type == CodeType::kFlat ? 8 : 4;
      cuda::keep_last(p.call, indices, p.result(kept, false, code_size));
    },
    [](const Call& call, const Resampling& r, const void* input, void* result) {
      Poisoner p(call);
      cuda::resample(p.call, r, input, p.result(result, r.transposed));
    },
};

}  // namespace
}  // namespace poolgrad

extern "C" const poolgrad::Kernels* poolgrad_kernels() {
  poolgrad::cuda::mode = std::getenv("POOLGRAD_TWIN");
  return &poolgrad::kTwin;
}
