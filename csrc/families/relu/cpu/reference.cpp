// The ReLU that keeps bits, element by element.
#include "families/relu/relu.h"

#include "cpu/runtime/parallel.h"

namespace poolgrad::cpu {
namespace {

template <bool kPacks>
bool by_bytes(const Call& call, const Buffers& b) {
  relu::with_pass(call, b, [&](const auto& shared) {
    parallel(call, call.geometry.w.output, [&](Range bytes) {
      const auto pass = shared;  // A store of bits could otherwise change it.
      for (Index byte = bytes.begin; byte < bytes.end; ++byte) pass.template run<kPacks>(byte);
    });
  });
  return true;
}

constexpr Kernel kKernels[] = {
    kReluPack.kernel<always, by_bytes<true>>("relu_pack.reference"),
    kReluUnpack.kernel<always, by_bytes<false>>("relu_unpack.reference"),
};
[[maybe_unused]] const bool offered = offer(kKernels, "");

}  // namespace
}  // namespace poolgrad::cpu
