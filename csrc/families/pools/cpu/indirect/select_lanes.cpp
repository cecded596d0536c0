// `select` for channels-first windows that no tile suits, such as small adaptive ones. Each lane
// reads a plane of its own, so that the planes share the cost of a window's coordinates.
//
// Built for: avx2 neon

#include "cpu/simd/argmax.h"

namespace poolgrad::cpu {
namespace {

// Lanes past the last of `planes` read that one again.
template <typename Policy, typename T>
__attribute__((noinline)) Argmax best_in_planes(const Geometry& g, Span d, Span h, Span w,
                                                const T* x, Index planes) {
  Index offsets[kLanes];
  for (int i = 0; i < kLanes; ++i) offsets[i] = lesser<Index>(i, planes - 1) * g.input_cells();
  const auto code = [&](Point tap) { return splat(static_cast<int32_t>(g.code_of(tap))); };
  Argmax best{splat(Policy::template kIdentity<float>),
              code({d.taps.begin, h.taps.begin, w.taps.begin})};
  for (Index i = d.taps.begin; i < d.taps.end; ++i) {
    for (Index j = h.taps.begin; j < h.taps.end; ++j) {
      const T* const row =
          x + g.input_cell({d.origin + i * g.d.dilation, h.origin + j * g.h.dilation, 0});
      Ints tap_code = code({i, j, w.taps.begin});
      for (Index k = w.taps.begin; k < w.taps.end; ++k, tap_code += 1) {
        const T* const tap = row + (w.origin + k * g.w.dilation);
        const auto of_plane = [&](int lane)
                                  POOLGRAD_INLINE_LAMBDA { return load_one(tap + offsets[lane]); };
        best.update<Policy, !std::is_integral_v<T>>(from_lanes(of_plane), tap_code);
      }
    }
  }
  return best;
}

template <typename Policy, typename T>
bool select_lanes(const Call& call, const T* x, T* y, void* code) {
  const Geometry g = call.geometry.with_global_axes_merged();
  const Spans ds(g.d), hs(g.h), ws(g.w);
  const Index cells = g.output_cells();
  parallel(call, ceil_div<Index>(g.outer, kLanes) * g.d.output * g.h.output, [&](Range rows) {
    for_each_row(g.output_size(), rows, [&](Index, Index block, Index d, Index h) {
      const Index first = block * kLanes, planes = lesser<Index>(g.outer - first, kLanes);
      for (Index w = 0, at = first * cells + g.output_cell({d, h, 0}); w < g.w.output; ++w, ++at) {
        const Argmax best =
            best_in_planes<Policy>(g, ds[d], hs[h], ws[w], x + first * g.input_cells(), planes);
        T values[kLanes];
        store(values, Exact{best.value});
#pragma GCC unroll 1
        for (Index i = 0; i < planes; ++i) {
          y[at + i * cells] = values[i];
          if (code) store_code(code, call.code_type, at + i * cells, best.code[i]);
        }
      }
    });
  });
  return true;
}

bool supports(const Call& call) {
  const Geometry& g = call.geometry;
  return is_selectable(call) && g.inner == 1 && !g.has_empty_window();
}

bool run(const Call& call, const Buffers& b) {
  return with_policy<false>(call, b, [&](auto policy, auto* x, auto* y, auto*) {
    return select_lanes<decltype(policy)>(call, x, y, b.result_code);
  });
}

constexpr Kernel kKernels[] = {kSelect.kernel<supports, run>("select.lanes")};

}  // namespace
}  // namespace poolgrad::cpu
