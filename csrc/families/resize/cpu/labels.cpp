// The argmax and the threshold of resized scores, with a column in each lane.
// Built for: avx2 sse2 neon
#include "families/resize/cpu/scores.h"

namespace poolgrad::cpu {
namespace {

POOLGRAD_INLINE void find_winners(const float* block, Index classes, Floats (&winner)[2],
                                  Floats (&best)[2]) {
  best[0] = load(block), best[1] = load(block + kLanes);
  Floats number{};
  Ints unordered = (best[0] != best[0]) | (best[1] != best[1]);
  Floats sum{};
  winner[0] = winner[1] = Floats{};
  for (Index c = 1; c < classes; ++c) {
    const Floats v[2] = {load(block + c * kBlock), load(block + c * kBlock + kLanes)};
    number += 1, sum += v[0] + v[1];
    for (int i = 0; i < 2; ++i) {
      // The numbers only grow, so a maximum does for a blend.
      winner[i] = larger(keep(v[i] > best[i], number), winner[i]);
      best[i] = larger(v[i], best[i]);
    }
  }
  if (!any(unordered | (sum != sum))) return;
  for (Index c = classes - 1; c >= 0; --c) {  // The first NaN wins.
    for (int i = 0; i < 2; ++i) {
      const Floats v = load(block + c * kBlock + i * kLanes);
      winner[i] = blend(v != v, splat(float(c)), winner[i]);
      best[i] = blend(v != v, v, best[i]);
    }
  }
}

bool argmax(const ResizeCall& call, const ArgmaxBuffers& b) {
  const Index classes = call.settings.classes;
  const Dtype type = call.settings.label_type;
  void* const labels = b.result;
  float* const maxima = static_cast<float*>(b.maxima);
  parallel_blocks(call, b, [=](const float* block, Index at, Index count) POOLGRAD_INLINE_LAMBDA {
    Floats winner[2], best[2];
    find_winners(block, classes, winner, best);
    if (maxima) {
      store(maxima + at, best[0], count);
      if (count > kLanes) store(maxima + at + kLanes, best[1], count - kLanes);
    }
    if (count == kBlock && type == Dtype::kUInt8) {
      for (int i = 0; i < 2; ++i) store(static_cast<uint8_t*>(labels) + at + i * kLanes, winner[i]);
      return;
    }
    int32_t numbers[kBlock];
    for (int i = 0; i < 2; ++i) store(numbers + i * kLanes, winner[i]);
    if (count == kBlock && type == Dtype::kInt64) {
      std::copy_n(numbers, kBlock, static_cast<int64_t*>(labels) + at);
    } else {
      for (Index i = 0; i < count; ++i) store_label(labels, type, at + i, numbers[i]);
    }
  });
  return true;
}

bool threshold(const ResizeCall& call, const Buffers& b) {
  const Resize& settings = call.settings;
  const float limit = call.dtype == Dtype::kFloat32   ? threshold_for<float>(settings)
                      : call.dtype == Dtype::kFloat16 ? threshold_for<Half>(settings)
                                                      : threshold_for<BFloat16>(settings);
  const Index classes = settings.classes;
  uint8_t* const result = static_cast<uint8_t*>(b.result);
  parallel_blocks(call, b, [=](const float* block, Index at, Index count) POOLGRAD_INLINE_LAMBDA {
    for (Index half = 0; half < count; half += kLanes) {
      uint8_t* to = result + (at + half) * classes;
      const Index columns = lesser<Index>(count - half, kLanes);
      if (classes == 1) {
        store(to, (load(block + half) > limit) & 1, columns);
      } else if (classes < kLanes) {
        for (Index i = 0; i < columns; ++i) {
          for (Index c = 0; c < classes; ++c) *to++ = block[c * kBlock + half + i] > limit;
        }
      } else {
        for (Index first = 0; first < classes; first += kLanes) {
          const Index c = lesser(first, classes - kLanes);
          Floats v[kLanes];
          load_transposed(block + c * kBlock + half, kBlock, v);
          for (Index i = 0; i < columns; ++i) store(to + i * classes + c, (v[i] > limit) & 1);
        }
      }
    }
  });
  return true;
}

constexpr Kernel kKernels[] = {
    kResizeArgmax.kernel<has_few_rows, argmax>("resize_argmax.rows"),
    kResizeThreshold.kernel<has_few_rows, threshold>("resize_threshold.rows"),
};

}  // namespace
}  // namespace poolgrad::cpu
