// `scatter` for windows that lie side by side.
//
// Built for: avx512 avx2 neon

#include "families/pools/cpu/disjoint/windows.h"

namespace poolgrad::cpu {
namespace {

// `sum_of_one` in each lane. Halves take no arithmetic, which would alter float16 that passes for
// bfloat16.
template <typename T>
POOLGRAD_INLINE Floats sums_of_one(Floats v) {
  return kIsHalf<T> ? keep(Ints(v) != INT32_MIN, v) : v + 0.f;
}

template <typename T, typename Code>
bool scatter_disjoint(const Call& call, const T* values, const Code* code, T* result) {
  return with_disjoint(call.geometry, [&](auto vectors, auto rows) {
    constexpr int kWidth = vectors.kWidth;
    const auto spread = [=](Index input, Index output, Index done) POOLGRAD_INLINE_LAMBDA {
      const Floats value = sums_of_one<T>(load_in_row<Floats>(values + output, vectors.lanes()));
      prefetch_ahead(values + output, 1), prefetch_ahead(code + output, 1);
      const Ints chosen = load_in_row<Ints>(code + output, vectors.lanes());
      for (int row = 0; row < rows.count(); ++row) {
        Floats taps[kWidth];
        for (int i = 0; i < kWidth; ++i) taps[i] = keep(chosen == row * kWidth + i, value);
        rows.prefetch(result + done, row, kWidth);
        vectors.template write<Exact>(result + input + rows.offsets[row], taps);
      }
    };
    for_each_disjoint(call, vectors, spread);
    clear_leftovers(call, result);
  });
}

// Halves are only moved, so float16 can pass for the type that is cheaper to widen.
template <typename Code>
bool scatter_disjoint(const Call& call, const Half* values, const Code* code, Half* result) {
  return scatter_disjoint(call, reinterpret_cast<const BFloat16*>(values), code,
                          reinterpret_cast<BFloat16*>(result));
}

bool supports(const Call& call) {
  const Geometry& g = call.geometry;
  return call.has_floats() && call.has_byte_codes() && is_disjoint(g);
}

bool run(const Call& call, const Buffers& b) {
  return with_coded_floats<false>(
      call, b, [&](auto*... tensors) { return scatter_disjoint(call, tensors...); });
}

constexpr Kernel kKernels[] = {kScatter.kernel<supports, run>("scatter.disjoint")};

}  // namespace
}  // namespace poolgrad::cpu
