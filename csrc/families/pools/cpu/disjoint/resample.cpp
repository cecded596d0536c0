// `resample` for the sums and averages of windows that lie side by side, which share one divisor.
// Nearest upsampling by whole factors is the transpose of such sums.
//
// Built for: avx512 avx2 sse2 neon

#include "families/pools/cpu/disjoint/windows.h"

namespace poolgrad::cpu {
namespace {

// Multiplies instead, where that is exact.
class Divisor {
 public:
  explicit Divisor(float value) : value_(value), inverse_(1 / value) {
    int exponent;
    exact_ = std::fabs(std::frexp(value, &exponent)) == 0.5f && std::isnormal(inverse_);
  }

  POOLGRAD_INLINE Floats into(Floats v) const { return exact_ ? v * inverse_ : v / value_; }

 private:
  float value_, inverse_;
  bool exact_;
};

template <typename T>
bool sum_disjoint(const Call& call, Divisor divisor, const T* x, T* y) {
  return with_disjoint(call.geometry, [&](auto vectors, auto rows) {
    constexpr int kWidth = vectors.kWidth;
    for_each_disjoint(call, vectors,
                      [=](Index input, Index output, Index done) POOLGRAD_INLINE_LAMBDA {
                        Floats sum{};
                        for (int row = 0; row < rows.count(); ++row) {
                          Floats taps[kWidth];
                          vectors.read(x + input + rows.offsets[row], taps);
                          rows.prefetch(x + done, row, kWidth);
                          for (int i = 0; i < kWidth; i += 2) sum += taps[i] + taps[i + 1];
                        }
                        prefetch_ahead(y + output, 1);
                        store_in_row(y + output, divisor.into(sum), vectors.lanes());
                      });
  });
}

template <typename T>
bool spread_disjoint(const Call& call, Divisor divisor, const T* values, T* result) {
  return with_disjoint(call.geometry, [&](auto vectors, auto rows) {
    constexpr int kWidth = vectors.kWidth;
    for_each_disjoint(
        call, vectors, [=](Index input, Index output, Index done) POOLGRAD_INLINE_LAMBDA {
          const Floats share =
              divisor.into(load_in_row<Floats>(values + output, vectors.lanes())) + 0.f;
          prefetch_ahead(values + output, 1);
          for (int row = 0; row < rows.count(); ++row) {
            Floats taps[kWidth];
            for (Floats& tap : taps) tap = share;
            rows.prefetch(result + done, row, kWidth);
            vectors.template write<Floats>(result + input + rows.offsets[row], taps);
          }
        });
    clear_leftovers(call, result);
  });
}

// The pool that a call applies or transposes. Nearest upsampling has the sides the other way round.
std::optional<Geometry> pool_of(const ResampleCall& call) {
  const Resampling& r = call.settings;
  Geometry g = call.geometry;
  if (is_pool(r.filter)) return g;
  if (r.filter != Filter::kNearest && r.filter != Filter::kNearestExact) return {};
  Axis* const axes[] = {&g.d, &g.h, &g.w};
  for (int i = 3 - r.rank; i < 3; ++i) {
    const Bands<float> bands = r.bands<float>(call.geometry, i);
    const Axis& a = bands.axis();
    const bool kept = a.output == a.input && a.input <= 1 << 22 && bands.line().ratio == 1;
    const Index factor = kept ? 1 : bands.exact_factor();
    if (factor == 0) return {};
    *axes[i] = {a.output, a.input, factor, factor};
  }
  return g;
}

bool supports(const ResampleCall& call) {
  const std::optional<Geometry> pool = pool_of(call);
  return call.has_floats() && pool && is_disjoint(*pool);
}

bool run(const ResampleCall& call, const Buffers& b) {
  const Resampling& r = call.settings;
  const Call pool = call.with(*pool_of(call));
  const Divisor divisor(r.first_divisor(call.geometry));
  return with_floats(call, b, [&](auto* x, auto* y) {
    return is_pool(r.filter) == r.transposed ? spread_disjoint(pool, divisor, x, y)
                                             : sum_disjoint(pool, divisor, x, y);
  });
}

constexpr Kernel kKernels[] = {kResample.kernel<supports, run>("resample.disjoint")};

}  // namespace
}  // namespace poolgrad::cpu
