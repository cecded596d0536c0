// `resample` where windows of any size tile the input: such averages, and nearest upsampling by
// powers of two, which is their transpose. A thread takes a window.

#include "families/pools/cuda/layouts/layouts.h"
#include "families/pools/pools.h"

namespace poolgrad::cuda {

// With kSpreads, it writes one source all over the window; else it sums the window into one result.
template <typename T, bool kSpreads>
struct DisjointWindow {
  static constexpr Codes kCodes = Codes::kNone;
  static constexpr int registers(int /*lanes*/) { return 64; }

  PointOf<int32_t> size;
  Divisor divisor;

  template <typename X, typename Y, typename Code>
  POOLGRAD_DEVICE void operator()(PointOf<int32_t> item, X x, Y y, Code) const {
    using Floats = Pack<float, X::kLanes>;
    const auto add = [](Floats& sums, const auto& terms) {
      POOLGRAD_UNROLL
      for (int c = 0; c < X::kLanes; ++c) sums.at[c] += widen(terms.at[c]);
    };
    const auto divided = [&](Floats sums) {
      POOLGRAD_UNROLL
      for (float& sum : sums.at) sum = divisor.divide(sum);
      return narrowed<T>(sums);
    };
    const auto for_each_row = [&](const auto& view, const auto& f) {
      POOLGRAD_NO_UNROLL
      for (int32_t d = item.d * size.d; d < (item.d + 1) * size.d; ++d) {
        POOLGRAD_NO_UNROLL
        for (int32_t h = item.h * size.h; h < (item.h + 1) * size.h; ++h) {
          f(view.at(d, h, item.w * size.w));
        }
      }
    };

    Floats total{};
    if constexpr (kSpreads) {
      add(total, x.get(x.at(item.d, item.h, item.w)));
      const auto share = divided(total);
      for_each_row(y, [&](int32_t row) {
        POOLGRAD_UNROLL_4
        for (int32_t w = 0; w < size.w; ++w) y.put(row + y.at(0, 0, w), share);
      });
    } else {
      // Summing row by row keeps the rounding error from growing with the window's area.
      for_each_row(x, [&](int32_t row) {
        Floats sums{};
        POOLGRAD_UNROLL_4
        for (int32_t w = 0; w < size.w; ++w) add(sums, x.get(row + x.at(0, 0, w)));
        add(total, sums);
      });
      y.put(y.at(item.d, item.h, item.w), divided(total));
    }
  }
};

// The window along an axis, or 0 unless they tile it.
inline Index window_size(const ResampleCall& call, int axis) {
  const Bands<float> bands = call.settings.bands<float>(call.geometry, axis);
  if (!bands.pools()) return bands.uniform() ? bands.exact_factor() : 0;
  const Axis& a = bands.axis();
  const bool tiles = has_windows(a, a.kernel, a.output == 1 ? a.stride : a.kernel) && a.low == 0 &&
                     a.input % a.kernel == 0 && a.input / a.kernel == a.output;
  return tiles ? a.kernel : 0;
}

template <typename T>
bool resample_disjoint(const Machine& machine, const ResampleCall& call, const T* x, T* y) {
  const Geometry& g = call.geometry;
  const Resampling& r = call.settings;
  const bool pools = is_pool(r.filter);
  const Index sizes[] = {window_size(call, 0), window_size(call, 1), window_size(call, 2)};
  const auto window = [&](int i) { return Span{0, sizes[i], sizes[i]}; };
  const Footprint::Side small{pools ? g.output_size() : g.input_size(), {}, {}, {}};
  const Footprint::Side large{pools ? g.input_size() : g.output_size(), window(0), window(1),
                              window(2)};
  const PointOf<int32_t> size{int32_t(sizes[0]), int32_t(sizes[1]), int32_t(sizes[2])};
  const Divisor divisor = Divisor::of(r.first_divisor(g));
  const Operands<T, uint8_t> tensors{x, y, nullptr};
  return with_layout(g, [&](auto layout) {
    return pools == r.transposed ? layout.run(machine, g, DisjointWindow<T, true>{size, divisor},
                                              {small.size, small, large}, tensors)
                                 : layout.run(machine, g, DisjointWindow<T, false>{size, divisor},
                                              {small.size, large, small}, tensors);
  });
}

namespace {

bool supports(const ResampleCall& call) {
  return has_tuned_types(call) && window_size(call, 0) && window_size(call, 1) &&
         window_size(call, 2);
}

bool run(const ResampleCall& call, const Buffers& b) {
  const Machine machine(call.services);
  return with_floats(call, b,
                     [&](auto* x, auto* y) { return resample_disjoint(machine, call, x, y); });
}

constexpr Kernel kKernels[] = {kResample.kernel<supports, run>("resample.disjoint")};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda
