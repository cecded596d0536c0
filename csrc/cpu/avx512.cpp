// The kernels for x86-64 processors with AVX-512. Only those that gain from sixteen lanes are built
// so. What they decline, narrow rows and cells included, goes to the AVX2 kernels, whose results
// have the same bits.
#include "targets.h"

#if defined(__x86_64__) && !defined(POOLGRAD_WITHOUT_AVX512)

#define POOLGRAD_LANES 16
#ifdef __clang__
#pragma clang attribute push( \
    __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,fma,f16c"))), apply_to = function)
#else
#pragma GCC target("avx512f,avx512bw,avx512dq,avx512vl,fma,f16c")
#endif

#include "disjoint.h"
#include "follow_ribbons.h"
#include "gather_channels.h"
#include "keep_distinct.h"
#include "resample_channels.h"
#include "resample_disjoint.h"
#include "scatter_channels.h"
#include "scatter_listed.h"
#include "scatter_runs.h"
#include "scatter_strips.h"
#include "select_channels.h"
#include "select_panels.h"
#include "select_ribbons.h"
#include "select_squares.h"
#include "tours.h"
#include "typed.h"

namespace poolgrad::cpu {
namespace {

// Whether cells end within a vector, and are too short to make up for the idle lanes and for loads
// that cross lines.
bool is_ragged(const Geometry& g) {
  return g.inner > kLanes && g.inner % kLanes != 0 && g.inner < 8 * kLanes;
}

// The square kernels are quicker, once they can fill their vectors.
bool prefers_ribbons(const Geometry& g, bool minimum) {
  const bool square = !minimum && is_square(g);
  return suits_ribbon_passes(g) && (!square || g.w.input * g.inner < kLanes || is_ragged(g));
}

void select(const Call& call, bool minimum, const void* input, void* values, void* code) {
  const Geometry& g = call.geometry;
  const auto run = [&](auto* x, auto* y, auto* codes) {
    // Small windows of floats are quicker on ribbons than packed.
    const bool unpacked =
        sizeof *x == sizeof(float) && g.taps() < 49 && prefers_ribbons(g, minimum);
    if (!unpacked && select_panels(call, minimum, x, y, codes)) return true;
    if constexpr (sizeof *codes == 1) {
      return with_extreme(minimum, [&](auto policy) {
        using Policy = decltype(policy);
        if (prefers_ribbons(g, minimum)) return select_ribbons<Policy>(call, x, y, codes);
        if (is_ragged(g)) return false;
        if (select_disjoint<Policy>(call, x, y, codes)) return true;
        if (!minimum && select_squares(call, x, y, codes)) return true;
        if (g.inner < kLanes) return false;
        return select_tours<Policy>(call, x, y, codes) ||
               (g.taps() <= kFewTaps && select_channels<Policy>(call, x, y, codes));
      });
    }
    return false;
  };
  if (with_selectable(call, input, values, code, run)) return;
  kAvx2.select(call, minimum, input, values, code);
}

void scatter(const Call& call, bool distinct, const void* values, const void* code, void* result) {
  const auto run = [&](auto* from, auto* codes, auto* to) {
    if constexpr (sizeof *codes == 1) {
      using T = std::remove_pointer_t<decltype(to)>;
      return follow_ribbons<true>(call, from, codes, to) ||
             scatter_disjoint(call, from, codes, to) || scatter_strips(call, from, codes, to) ||
             scatter_runs(call, from, codes, to) ||
             (suits_owners(call.geometry) && !is_sparse<T>(call) && !suits_listed<T>(call) &&
              scatter_channels(call, from, codes, to));
    }
    return false;
  };
  if (with_coded_floats(call, values, code, result, run)) return;
  kAvx2.scatter(call, distinct, values, code, result);
}

void gather(const Call& call, const void* input, const void* code, void* result) {
  const auto run = [&](auto* from, auto* codes, auto* to) {
    if constexpr (sizeof *codes == 1) {
      return follow_ribbons<false>(call, from, codes, to) ||
             (call.geometry.taps() <= kFewTaps && gather_channels(call, from, codes, to));
    }
    return false;
  };
  if (with_coded_floats(call, input, code, result, run)) return;
  kAvx2.gather(call, input, code, result);
}

void resample(const Call& call, const Resampling& r, const void* input, void* result) {
  const auto run = [&](auto*... tensors) {
    // 1-D signals and global pools have kernels of their own.
    if (call.geometry.is_global()) return false;
    return resample_disjoint(call, r, tensors...) ||
           (r.rank > 1 &&
            (resample_tours(call, r, tensors...) || resample_channels(call, r, tensors...)));
  };
  if (!with_floats(call, input, result, run)) kAvx2.resample(call, r, input, result);
}

}  // namespace

const Kernels kAvx512{"avx512", select, scatter, gather, scalar::locate, keep_last, resample};

}  // namespace poolgrad::cpu

#ifdef __clang__
#pragma clang attribute pop
#endif

#endif
