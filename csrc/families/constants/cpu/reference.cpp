// `constant` for the CPU, which a GPU's self-test is held to.
#include "families/constants/constants.h"

#include <cstring>

namespace poolgrad::cpu {
namespace {

bool copy(const Call& call, const Buffers& b) {
  return std::memcpy(b.result, b.source, call.settings<Constant>().bytes), true;
}

constexpr Kernel kKernels[] = {{"constant.reference", always, copy}};
[[maybe_unused]] const bool offered = offer(kKernels, "");

}  // namespace
}  // namespace poolgrad::cpu
