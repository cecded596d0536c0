// `select` for windows that lie side by side.
//
// Built for: avx512 avx2 neon

#include "cpu/simd/argmax.h"
#include "families/pools/cpu/disjoint/windows.h"

namespace poolgrad::cpu {
namespace {

template <typename T, typename Code>
bool select_disjoint(const Call& call, const T* x, T* y, Code* code) {
  const Orientation oriented(call.minimum);
  return with_disjoint(call.geometry, [&](auto vectors, auto rows) {
    constexpr int kWidth = vectors.kWidth;
    for_each_disjoint(
        call, vectors, [=](Index input, Index output, Index done) POOLGRAD_INLINE_LAMBDA {
          Argmax best{};
          for (int row = 0; row < rows.count(); ++row) {
            Floats taps[kWidth];
            vectors.read(x + input + rows.offsets[row], taps);
            rows.prefetch(x + done, row, kWidth);
            if (row == 0) best.value = oriented(taps[0]);
            for (int i = row == 0; i < kWidth; ++i) {
              best.update<Max, !std::is_integral_v<T>>(oriented(taps[i]), splat(row * kWidth + i));
            }
          }
          prefetch_ahead(y + output, 1);
          if constexpr (kCoded<Code>) prefetch_ahead(code + output, 1);
          store_in_row(y + output, Exact{oriented(best.value)}, vectors.lanes());
          if constexpr (kCoded<Code>) store_in_row(code + output, best.code, vectors.lanes());
        });
  });
}

bool supports(const Call& call) {
  const Geometry& g = call.geometry;
  return is_selectable(call) && has_narrow_codes(call) && is_disjoint(g);
}

bool run(const Call& call, const Buffers& b) {
  return with_selectable<false>(
      call, b, [&](auto*... tensors) { return select_disjoint(call, tensors...); });
}

constexpr Kernel kKernels[] = {kSelect.kernel<supports, run>("select.disjoint")};

}  // namespace
}  // namespace poolgrad::cpu
