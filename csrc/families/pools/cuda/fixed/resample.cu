// `resample` in 2-D where the bands are short and repeat: 2x2 and 3x3 averages, the 3-tap blur,
// upsampling by 2, and their transposes. The weights travel with the launch.

#include <cstring>

#include "families/pools/cuda/layouts/layouts.h"
#include "families/pools/pools.h"

namespace poolgrad::cuda {

// The bands of an axis, in periods of kResults results that read the same kTaps sources. Each
// period lies kStep sources after the last, and all but a few at each end have the same weights.
template <int kTaps_, int kStep_, int kResults_>
struct Stencil {
  static constexpr int kTaps = kTaps_, kStep = kStep_, kResults = kResults_;
  static constexpr int kBorder = 2;
  // Only the short averages divide. Transposed, a divisor goes into the weights.
  static constexpr bool kDivides = kResults == 1 && kTaps <= 3;

  struct Period {
    float weights[kResults][kTaps];
    Divisor divisor;
  };

  // The weight of a source outside a result's band, which must not turn an infinity into NaN.
  static constexpr uint32_t kAbsent = 0x80000000;

  POOLGRAD_DEVICE static float accumulate(float sum, float weight, float source) {
    return bit_cast<uint32_t>(weight) == kAbsent ? sum : std::fma(weight, source, sum);
  }

  POOLGRAD_DEVICE const Period& period(int32_t p) const {
    return periods[p < kBorder ? p : kBorder + clamped(p - (count - kBorder - 1), 0, kBorder)];
  }

  // Whether these bands, which must repeat away from the borders, have this form.
  bool fit(const Bands<float>& bands, bool transposed, Index first_source) {
    const Axis& a = bands.axis();
    first = int32_t(first_source);
    sources = int32_t(transposed ? a.output : a.input);
    results = int32_t(transposed ? a.input : a.output);
    count = ceil_div(results, kResults);
    if (count <= 2 * kBorder) return false;
    Period last_inner;
    bool fits = tabulate(bands, transposed, count - kBorder - 1, last_inner);
    for (int i = 0; i <= 2 * kBorder; ++i) {
      fits &=
          tabulate(bands, transposed, i <= kBorder ? i : count - 1 - 2 * kBorder + i, periods[i]);
    }
    return fits && std::memcmp(&last_inner, &periods[kBorder], sizeof(Period)) == 0;
  }

  Span source_span(Index periods_in_item) const {
    return {first, periods_in_item * kStep, (periods_in_item - 1) * kStep + kTaps};
  }

  int32_t first, sources, results, count;
  Period periods[2 * kBorder + 1];

 private:
  bool tabulate(const Bands<float>& bands, bool transposed, Index p, Period& period) const {
    const Index begin = first + p * kStep;
    period.divisor = Divisor::of(1);
    for (int u = 0; u < kResults; ++u) {
      for (float& weight : period.weights[u]) weight = bit_cast<float>(kAbsent);
      const Index result = p * kResults + u;
      if (result >= results) continue;
      const Band band = transposed
                            ? bands.readers(result, clamped<Index>(begin - 2, 0, sources - 1))
                            : bands.reads(result);
      for (Index source = band.first; source < band.first + band.count; ++source) {
        if (source < begin || source >= begin + kTaps) return false;
        period.weights[u][source - begin] =
            0.0f + (transposed ? bands.weight(source, result) / bands.divisor(source)
                               : bands.weight(result, source));
      }
      if (!transposed) period.divisor = Divisor::of(bands.divisor(result));
    }
    return kDivides || period.divisor.value == 1;
  }
};

// A thread walks down kPeriods periods of one column, and sums each row of sources across once.
template <typename T, typename S, int kPeriods>
struct ApplyStencil {
  static constexpr Codes kCodes = Codes::kNone;
  static constexpr int kRows = (kPeriods - 1) * S::kStep + S::kTaps;

  static constexpr int registers(int lanes) {
    return lanes == 2 ? 96 : lanes * S::kTaps > 24 ? 168 : 128;
  }

  S down, across;

  template <typename X, typename Y, typename Code>
  POOLGRAD_DEVICE void operator()(PointOf<int32_t> item, X x, Y y, Code) const {
    constexpr int kLanes = X::kLanes;
    const typename S::Period column = across.period(item.w);
    const int32_t top = down.first + item.h * kPeriods * S::kStep;
    const int32_t left = across.first + item.w * S::kStep;
    Pack<float, kLanes> rows[kRows][S::kResults] = {};

    const auto finish = [&](int m) {
      const typename S::Period row = down.period(item.h * kPeriods + m);
      POOLGRAD_UNROLL
      for (int n = 0; n < S::kResults * S::kResults; ++n) {
        const int u = n / S::kResults, v = n % S::kResults;
        const int32_t h = (item.h * kPeriods + m) * S::kResults + u, w = item.w * S::kResults + v;
        Pack<float, kLanes> sums{};
        POOLGRAD_UNROLL
        for (int c = 0; c < kLanes; ++c) {
          POOLGRAD_UNROLL
          for (int t = 0; t < S::kTaps; ++t) {
            sums.at[c] =
                S::accumulate(sums.at[c], row.weights[u][t], rows[m * S::kStep + t][v].at[c]);
          }
          if (S::kDivides) sums.at[c] = (row.divisor * column.divisor).divide(sums.at[c]);
        }
        if (h < down.results && w < across.results) y.put(y.at(item.d, h, w), narrowed<T>(sums));
      }
    };

    POOLGRAD_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const int32_t h = clamped(top + r, 0, down.sources - 1);
      POOLGRAD_UNROLL
      for (int t = 0; t < S::kTaps; ++t) {
        const auto taps = x.get(x.at(item.d, h, clamped(left + t, 0, across.sources - 1)));
        POOLGRAD_UNROLL
        for (int n = 0; n < S::kResults * kLanes; ++n) {
          float& sum = rows[r][n / kLanes].at[n % kLanes];
          sum = S::accumulate(sum, column.weights[n / kLanes][t], widen(taps.at[n % kLanes]));
        }
      }
      const int last_tap = r + 1 - S::kTaps;
      if (last_tap >= 0 && last_tap % S::kStep == 0) finish(last_tap / S::kStep);
    }
  }
};

// Gives f(stencil, first), where first(axis) is the first period's first source.
template <typename F>
bool with_stencil(const Geometry& g, const Resampling& r, const F& f) {
  const auto at = [](Index source) { return [=](const Axis&) { return source; }; };
  if (r.bands<float>(g, 1).exact_factor() == 2 && r.bands<float>(g, 2).exact_factor() == 2) {
    if (r.bands<float>(g, 2).uniform()) {
      return r.transposed ? f(Stencil<2, 2, 1>{}, at(0)) : f(Stencil<1, 1, 2>{}, at(0));
    }
    // At the border, a linear band has one more tap, of weight 0.
    return r.filter == Filter::kLinear &&
           (r.transposed ? f(Stencil<5, 2, 1>{}, at(-2)) : f(Stencil<3, 1, 2>{}, at(-1)));
  }
  const auto windows = [&](Index kernel, Index stride) {
    return (is_pool(r.filter) || is_blur(r.filter)) && has_windows(g.h, kernel, stride) &&
           has_windows(g.w, kernel, stride) && greater(g.h.low, g.w.low) <= kernel / 2;
  };
  const auto first = [&](const Axis& a) {
    return r.transposed ? ceil_div(a.low - a.reach(), a.stride) : -a.low;
  };
  if (windows(3, 1)) return f(Stencil<3, 1, 1>{}, first);
  if (windows(2, 2))
    return r.transposed ? f(Stencil<1, 1, 2>{}, first) : f(Stencil<2, 2, 1>{}, first);
  if (windows(3, 2))
    return r.transposed ? f(Stencil<2, 1, 2>{}, first) : f(Stencil<3, 2, 1>{}, first);
  return false;
}

template <typename T>
bool resample_stencils(const Machine& machine, const Geometry& g, const Resampling& r, const T* x,
                       T* y) {
  return with_layout(g, [&](auto layout) {
    return with_stencil(g, r, [&](auto stencil, const auto& first) {
      using S = decltype(stencil);
      constexpr bool kSlides = S::kStep == 1 && S::kResults == 1;
      constexpr int kPeriods = kSlides ? 7 : decltype(layout)::kShared ? 4 : 2;
      constexpr Index kHigh = kPeriods * S::kResults;
      ApplyStencil<T, S, kPeriods> body;
      S &h = body.down, &w = body.across;
      if (!h.fit(r.bands<float>(g, 1), r.transposed, first(g.h)) ||
          !w.fit(r.bands<float>(g, 2), r.transposed, first(g.w))) {
        return false;
      }
      const Footprint footprint{
          {1, ceil_div(h.count, kPeriods), w.count},
          {{1, h.sources, w.sources}, {}, h.source_span(kPeriods), w.source_span(1)},
          {{1, h.results, w.results}, {}, {0, kHigh, kHigh}, {0, S::kResults, S::kResults}}};
      return layout.run(machine, g, body, footprint, Operands<T, uint8_t>{x, y, nullptr});
    });
  });
}

namespace {

bool supports(const ResampleCall& call) {
  const Geometry& g = call.geometry;
  return has_tuned_types(call) && call.settings.rank == 2 &&
         with_stencil(g, call.settings, [](auto...) { return true; });
}

bool run(const ResampleCall& call, const Buffers& b) {
  const Machine machine(call.services);
  return with_floats(call, b, [&](auto* x, auto* y) {
    return resample_stencils(machine, call.geometry, call.settings, x, y);
  });
}

constexpr Kernel kKernels[] = {kResample.kernel<supports, run>("resample.fixed")};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda
