// The ops that treat each plane alike are resamples, which end in a comparison or a loss.

#include "cuda/separable/tiles.h"
#include "families/resize/binary.h"

namespace poolgrad::cuda::separable {

struct Above {
  using Element = uint8_t;

  template <typename Where>
  POOLGRAD_DEVICE Pack<uint8_t, 4> operator()(const Quad& scores, const Where&) const {
    Pack<uint8_t, 4> above;
    POOLGRAD_UNROLL
    for (int c = 0; c < 4; ++c) above.at[c] = scores.at[c] > limit;
    return above;
  }

  float limit;
};

struct BinaryLoss {
  using Element = float;

  struct Quick {
    POOLGRAD_DEVICE static float exp(float x) { return exponential(x); }
    POOLGRAD_DEVICE static float log1p(float x) { return twice_atanh(divide(x, x + 2)); }
    POOLGRAD_DEVICE static float divide(float a, float b) { return a * reciprocal(b); }
  };

  template <typename Where>
  POOLGRAD_DEVICE Quad operator()(const Quad& scores, const Where& where) const {
    const auto own = terms.read<float>(Quad{{1, 1, 1, 1}}, [&](const auto* tensor) {
      Quad values;
      POOLGRAD_UNROLL
      for (int c = 0; c < 4; ++c) values.at[c] = read(tensor + (where(c) - result));
      return values;
    });
    const auto all = [&](bool slopes) {
      Quad results;
      POOLGRAD_UNROLL
      for (int c = 0; c < 4; ++c) {
        const BinaryTarget<float> one{own.target.at[c], own.pos_weight.at[c], own.weight.at[c]};
        results.at[c] = one.term<Quick>(scores.at[c], slopes);
      }
      return results;
    };
    return terms.slopes ? all(true) : all(false);
  }

  BinaryTerms terms;
  const float* result;
};

namespace {

Matrices matrices(const ResizeCall& call) {
  const auto axis = [&](int i) { return Matrix{resize_bands<float>(call, i), false}; };
  return {{axis(0), axis(1), axis(2)}};
}

bool supports(const ResizeCall& call) {
  return call.has_floats() && matrices(call).has_short_bands();
}

bool threshold(const ResizeCall& call, const Buffers& b) {
  return with_floats(call, b, [&](auto* scores, auto*) {
    const Above above{threshold_for<std::decay_t<decltype(*scores)>>(call.settings)};
    return run_tiles<AcrossThenDown>(call, matrices(call), scores, static_cast<uint8_t*>(b.result),
                                     above);
  });
}

bool binary(const ResizeCall& call, const BinaryBuffers& b) {
  float* const result = static_cast<float*>(b.result);
  return with_floats(call, b, [&](auto* scores, auto*) {
    return run_tiles<AcrossThenDown>(call, matrices(call), scores, result,
                                     BinaryLoss{b.terms, result});
  });
}

constexpr Kernel kKernels[] = {
    kResizeThreshold.kernel<supports, threshold>("resize_threshold.separable"),
    kResizeBinary.kernel<supports, binary>("resize_binary.separable"),
};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda::separable
