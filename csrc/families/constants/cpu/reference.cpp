// `constant` for the CPU, which a GPU's self-test is held to.
#include "families/constants/constants.h"

#include <cstring>

namespace poolgrad::cpu {
namespace {

bool copy(const ConstantCall& call, const Buffers& b) {
  return std::memcpy(b.result, b.source, call.settings.bytes), true;
}

constexpr Kernel kKernels[] = {kConstant.kernel<always, copy>("constant.reference")};
[[maybe_unused]] const bool offered = offer(kKernels, "");

}  // namespace
}  // namespace poolgrad::cpu
