// `resample` for any bands of moderate length: interpolation at any ratio, antialiasing, adaptive
// and other averages, blurs, and their transposes.

#include "cuda/separable/tiles.h"
#include "families/pools/pools.h"

namespace poolgrad::cuda::separable {

template <typename T>
struct Rounded {
  using Element = T;

  template <typename Where>
  POOLGRAD_DEVICE Pack<T, 4> operator()(const Quad& sums, const Where&) const {
    return narrowed<T>(sums);
  }
};

namespace {

Matrices matrices(const ResampleCall& call) {
  const Resampling& r = call.settings;
  const auto axis = [&](int i) { return Matrix{r.bands<float>(call.geometry, i), r.transposed}; };
  return {{axis(0), axis(1), axis(2)}};
}

bool supports(const ResampleCall& call) {
  return call.has_floats() && matrices(call).has_short_bands();
}

bool run(const ResampleCall& call, const Buffers& b) {
  const Matrices s = matrices(call);
  const auto& [d, h, w] = s.axes;
  const bool enlarges = h.results() * w.results() > h.sources() * w.sources();
  return with_floats(call, b, [&](auto* x, auto* y) {
    const Rounded<std::remove_pointer_t<decltype(y)>> finish;
    return enlarges ? run_tiles<AcrossThenDown>(call, s, x, y, finish)
                    : run_tiles<DownThenAcross>(call, s, x, y, finish);
  });
}

constexpr Kernel kKernels[] = {kResample.kernel<supports, run>("resample.separable")};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda::separable
