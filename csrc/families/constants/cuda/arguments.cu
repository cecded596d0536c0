// `constant`: the bytes travel as the arguments of launches. CUDA copies those at once, and a
// captured graph keeps its own copy. So the host never waits, and no memory need outlive the call.
#include <cstring>

#include "cuda/runtime/launch.h"
#include "families/constants/constants.h"

namespace poolgrad::cuda {

struct WriteArguments {
  // Every GPU takes 4,096 bytes of arguments.
  static constexpr Index kBytes = 3584;

  uint8_t* result;
  uint8_t bytes[kBytes];

  POOLGRAD_DEVICE void operator()(Item<int32_t> item) const {
    result[item.at.w] = bytes[item.at.w];
  }
};

namespace {

bool copy(const ConstantCall& call, const Buffers& b) {
  const Machine machine(call.services);
  const Index total = call.settings.bytes;
  for (Index first = 0; first < total; first += WriteArguments::kBytes) {
    const Index count = lesser(total - first, WriteArguments::kBytes);
    WriteArguments body{static_cast<uint8_t*>(b.result) + first, {}};
    std::memcpy(body.bytes, static_cast<const uint8_t*>(b.source) + first, count);
    launch(machine, 1, Grid<int32_t>({1, 1, count}, 1), body);
  }
  return true;
}

constexpr Kernel kKernels[] = {kConstant.kernel<always, copy>("constant.any")};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda
