// The mean of each plane, from the sums that the warps of a march have left.
#pragma once

#include "cuda/runtime/staging.h"
#include "families/weighted/cuda/march.h"

namespace poolgrad::cuda::weighted {

// A block adds up the terms of one plane, [outer, strip, inner, warp].
struct PlaneMeans {
  static constexpr int kThreads = kWarps * 32, kRegisters = 64;
  static constexpr bool kCooperates = true;

  const float* terms;
  Radix<int32_t> inner;
  int32_t strips;
  float divisor;
  View means;

  POOLGRAD_DEVICE void operator()(Thread thread) const {
    int32_t outer = thread.block;
    const int32_t channel = inner.pop(outer);
    float sum = 0, *const sums = reinterpret_cast<float*>(shared_memory());
    in_batches<kThreads, 8>(
        thread.id, {0, strips},
        [&](int32_t i) {
          return load<kWarps>(terms +
                              Index{(outer * strips + i) * inner.radix() + channel} * kWarps);
        },
        [&](int32_t, Pack<float, kWarps> own) {
          sum += (own.at[0] + own.at[1]) + (own.at[2] + own.at[3]);
        });
    for (int mask = 16; mask > 0; mask /= 2) sum += shuffle_xor(sum, mask);
    if (thread.id % 32 == 0) sums[thread.id / 32] = sum;
    barrier();
    if (thread.id > 0) return;
    sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    write(&means.wide<float>({outer, 0, 0, 0, channel}), sum / divisor);
  }
};

}  // namespace poolgrad::cuda::weighted
