// A threshold of resized scores is a resample that ends in a comparison.

#include "cuda/separable/tiles.h"
#include "families/resize/resize.h"

namespace poolgrad::cuda::separable {

struct Above {
  using Element = uint8_t;

  POOLGRAD_DEVICE Pack<uint8_t, 4> operator()(const Quad& scores) const {
    Pack<uint8_t, 4> above;
    POOLGRAD_UNROLL
    for (int c = 0; c < 4; ++c) above.at[c] = scores.at[c] > limit;
    return above;
  }

  float limit;
};

namespace {

Matrices matrices(const ResizeCall& call) {
  const auto axis = [&](int i) { return Matrix{resize_bands<float>(call, i), false}; };
  return {{axis(0), axis(1), axis(2)}};
}

bool supports(const ResizeCall& call) {
  return call.has_floats() && matrices(call).has_short_bands();
}

bool run(const ResizeCall& call, const Buffers& b) {
  return with_floats(call, b, [&](auto* scores, auto*) {
    const Above above{threshold_for<std::decay_t<decltype(*scores)>>(call.settings)};
    return run_tiles<AcrossThenDown>(call, matrices(call), scores, static_cast<uint8_t*>(b.result),
                                     above);
  });
}

constexpr Kernel kKernels[] = {
    kResizeThreshold.kernel<supports, run>("resize_threshold.separable")};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda::separable
