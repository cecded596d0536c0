// The binary cross-entropy of resized scores, with a column in each lane.
// Built for: avx2 sse2 neon
#include "families/resize/binary.h"

#include "families/resize/cpu/softmax.h"

namespace poolgrad::cpu {
namespace {

struct Series {
  static POOLGRAD_INLINE Floats exp(Floats x) { return exponential(x); }
  static POOLGRAD_INLINE Floats log1p(Floats x) { return twice_atanh(x / (x + 2)); }
  static POOLGRAD_INLINE Floats divide(Floats a, Floats b) { return a / b; }
};

bool run(const ResizeCall& call, const BinaryBuffers& b) {
  const Index classes = call.settings.classes;
  const BinaryTerms terms = b.terms;
  float* const result = static_cast<float*>(b.result);
  parallel_blocks(call, b, [=](const float* block, Index at, Index count) POOLGRAD_INLINE_LAMBDA {
    const auto term = [&](Floats scores, const auto& read) POOLGRAD_INLINE_LAMBDA {
      return terms.read<float>(splat(1.0f), read).template term<Series>(scores, terms.slopes);
    };
    const auto whole = [&](Floats scores, Index first) POOLGRAD_INLINE_LAMBDA {
      const auto read = [&](const auto* p) POOLGRAD_INLINE_LAMBDA { return load(p + first); };
      store(result + first, term(scores, read));
    };
    for (Index half = 0; half < count; half += kLanes) {
      const Index first = (at + half) * classes, columns = lesser<Index>(count - half, kLanes);
      if (classes == 1 && columns == kLanes) {
        whole(load(block + half), first);
        continue;
      }
      for (Index c = 0; c < classes; c += classes < kLanes ? 1 : kLanes) {
        if (classes >= kLanes) {
          const Index start = lesser(c, classes - kLanes);
          Floats v[kLanes];
          load_transposed(block + start * kBlock + half, kBlock, v);
          for (Index i = 0; i < columns; ++i) whole(v[i], first + i * classes + start);
          continue;
        }
        const auto place = [&](Index i) { return first + lesser(i, columns - 1) * classes + c; };
        const Floats v =
            term(load(block + c * kBlock + half), [&](const auto* p) POOLGRAD_INLINE_LAMBDA {
              return from_lanes([&](int i) { return float(p[place(i)]); });
            });
        for (Index i = 0; i < columns; ++i) result[place(i)] = v[i];
      }
    }
  });
  return true;
}

constexpr Kernel kKernels[] = {kResizeBinary.kernel<has_few_rows, run>("resize_binary.rows")};

}  // namespace
}  // namespace poolgrad::cpu
