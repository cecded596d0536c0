// The softmax of a block of resized scores, and the targets that go with it.
#pragma once

#include "families/resize/cpu/scores.h"

namespace poolgrad::cpu {
namespace {

// For x <= 0 or NaN, to within 2e-7. Below e^-60 it is 0, since products that are subnormal take a
// hundred times as long.
POOLGRAD_INLINE Floats exponential(Floats x) {
  constexpr float kRounder = 0x1.8p23f + 127;  // leaves a biased exponent in the low bits
  constexpr float kLog2E = 1.44269504f;
  const Floats rounded = x * kLog2E + kRounder, r = x * kLog2E - (rounded - kRounder);
  Floats series = r * 0.00132647269f + 0.00967151266f;  // a minimax fit of 2^r
  for (float term : {0.0555073374f, 0.240222421f, 0.693146978f, 1.0f}) series = series * r + term;
  return keep(~(x < -60.0f), series * Floats(Words(rounded) << 23));
}

// For a finite x >= 1, or NaN.
POOLGRAD_INLINE Floats logarithm(Floats x) {
  const Words exponent = (Words(x) - 0x3f3504f3u) >> 23;  // leaves m within a factor √2 of 1
  const Floats m = Floats(Words(x) - (exponent << 23)), z = (m - 1) / (m + 1);
  Floats series = splat(2.0f / 9);
  for (float term : {2.0f / 7, 2.0f / 5, 2.0f / 3, 2.0f}) series = series * (z * z) + term;
  const Floats log = series * z + __builtin_convertvector(Ints(exponent), Floats) * 0.693147181f;
  return blend(x == x, log, x);
}

struct Softmax {
  Floats top[2], sum[2] = {};

  POOLGRAD_INLINE Softmax(const float* block, Index classes) {
    // Both ends at once, for four chains of maxima.
    const float *low = block, *high = block + (classes - 1) * kBlock;
    Floats other[2];
    for (int i = 0; i < 2; ++i) top[i] = other[i] = load(low + i * kLanes);
    for (; low <= high; low += kBlock, high -= kBlock) {
      for (int i = 0; i < 2; ++i) {
        top[i] = larger(top[i], load(low + i * kLanes));
        other[i] = larger(other[i], load(high + i * kLanes));
      }
      if (low == high) break;
    }
    for (int i = 0; i < 2; ++i) top[i] = larger(top[i], other[i]);
  }

  // Adds up the exponentials, and with kKeep leaves them in the block.
  template <bool kKeep>
  POOLGRAD_INLINE void add_up(float* block, Index classes) {
    Floats sums[2] = {};
    const Floats tops[2] = {top[0], top[1]};
    for (Index c = 0; c < classes; ++c, block += kBlock) {
      for (int i = 0; i < 2; ++i) {
        const Floats e = exponential(load(block + i * kLanes) - tops[i]);
        sums[i] += e;
        if constexpr (kKeep) store(block + i * kLanes, e);
      }
    }
    sum[0] = sums[0], sum[1] = sums[1];
  }
};

// A call's target and class weights.
struct Criterion {
  // Of a block. Cells that are ignored, or past its end, have a negative class and no weight.
  struct Labels {
    int32_t classes[kBlock];
    float weights[kBlock];
  };

  Criterion(const ResizeCall& call, const LossBuffers& b)
      : settings(call.settings),
        target(b.loss.target),
        weights(static_cast<const float*>(b.loss.class_weights)),
        smoothing(static_cast<float>(settings.smoothing)),
        share(smoothing / float(settings.classes)) {
    for (Index c = 0; c < settings.classes; ++c) total_weight += weights[c];
  }

  POOLGRAD_INLINE Labels labels(Index at, Index count) const {
    Labels labels;
    for (Index i = 0; i < kBlock; ++i) {
      const Index c = i < count ? target_class(settings, target, at + i) : kIgnored;
      labels.classes[i] = static_cast<int32_t>(c), labels.weights[i] = c < 0 ? 0 : weights[c];
    }
    return labels;
  }

  const Resize settings;
  const void* target;
  const float* weights;
  float smoothing, share, total_weight = 0;
};

}  // namespace
}  // namespace poolgrad::cpu
