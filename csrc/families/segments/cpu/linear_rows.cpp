// The arithmetic on rows for the derivatives of a linear layer at its winners.
// Built for: avx2 sse2 neon
#include "cpu/simd/simd.h"
#include "families/segments/cpu/reference.h"

namespace poolgrad::cpu {
namespace {

template <typename T>
float dot(const T* a, const T* b, Index count) {
  Floats sums[kGroup] = {};
  Index k = 0;
  for (; k + kGroup * kLanes <= count; k += kGroup * kLanes) {
    for (int i = 0; i < kGroup; ++i) sums[i] += load(a + k + i * kLanes) * load(b + k + i * kLanes);
  }
  for (; k + kLanes <= count; k += kLanes) sums[0] += load(a + k) * load(b + k);
  float sum = sum_of_lanes(sum_of(sums));
  for (int i = 0; i < count % kLanes; ++i) sum += load_one(a + k + i) * load_one(b + k + i);
  return sum;
}

template <typename T>
void add_scaled(float* sums, float scale, const T* row, Index count) {
  Index k = 0;
#pragma GCC unroll 4
  for (; k + kLanes <= count; k += kLanes) store(sums + k, load(sums + k) + scale * load(row + k));
  for (int i = 0; i < count % kLanes; ++i) sums[k + i] += scale * load_one(row + k + i);
}

bool supports(const LinearGatherCall& call) { return call.has_floats(); }

bool follow(const LinearGatherCall& call, const Buffers& b) {
  return with_floats(call, b, [&](auto*, auto* result) {
    using T = std::decay_t<decltype(*result)>;
    return follow_winners<T>(call, b, {dot<T>, add_scaled<T>}), true;
  });
}

constexpr Kernel kKernels[] = {
    kLinearGather.kernel<supports, follow>("linear_gather.rows"),
    kLinearGatherGradInput.kernel<supports, follow>("linear_gather_grad_input.rows"),
    kLinearGatherGradWeight.kernel<supports, follow>("linear_gather_grad_weight.rows"),
};

}  // namespace
}  // namespace poolgrad::cpu
