// `select` for windows that are wide and share little: global, adaptive, or with a long stride.
// Channels-first, vectors run along the window itself; select_channels.h has channels-last.
//
// Built for: avx2 neon

#include "families/pools/cpu/reduction/select_channels.h"

namespace poolgrad::cpu {
namespace {

// Finds the extreme first, and then its first place: the second pass reads from the cache.
template <typename Policy, typename T>
Winner<T> select_window(const Geometry& g, const T* plane, Point o, bool with_code) {
  const Range ds = g.d.taps(o.d), hs = g.h.taps(o.h), ws = g.w.taps(o.w);
  if (ws.size() < kLanes || ds.empty() || hs.empty()) return select_one<Policy>(g, plane, o);
  const Point origin = g.position(o, {0, 0, ws.begin});
  const auto row = [&](Index d, Index h) {
    return plane +
           g.input_cell({origin.d + d * g.d.dilation, origin.h + h * g.h.dilation, origin.w});
  };

  Argmax best[kGroup];
  for (Argmax& b : best) b = {splat(Policy::template kIdentity<float>), Ints{}};
  Ints nans{};
  for (Index d = ds.begin; d < ds.end; ++d) {
    for (Index h = hs.begin; h < hs.end; ++h) {
      const T* const taps = row(d, h);
      for_each_vector(ws.size(), [&](Index w, auto vectors) POOLGRAD_INLINE_LAMBDA {
        prefetch_near(taps + w, vectors * kLanes * sizeof(T));
        for (int i = 0; i < vectors; ++i) {
          const Floats tap = load(taps + w + i * kLanes);
          best[i].update<Policy, false>(tap, Ints{});
          nans |= tap != tap;
        }
      });
    }
  }
  if (any(nans)) return select_one<Policy>(g, plane, o);
  for (int i = 1; i < kGroup; ++i) best[0].update<Policy, false>(best[i].value, Ints{});
  float extreme = best[0].value[0];
  for (int i = 1; i < kLanes; ++i) {
    extreme = std::is_same_v<Policy, Max> ? greater(extreme, best[0].value[i])
                                          : lesser(extreme, best[0].value[i]);
  }
  // A zero's sign is that of the first one.
  if (!with_code && extreme != 0) return {narrow<T>(static_cast<Wide<T>>(extreme)), 0};

  for (Index d = ds.begin; d < ds.end; ++d) {
    for (Index h = hs.begin; h < hs.end; ++h) {
      const T* const taps = row(d, h);
      for (Index next = 0; next < ws.size(); next += kLanes) {
        const Index start = lesser(next, ws.size() - kLanes);
        if (const unsigned hits = lane_bits(load(taps + start) == extreme)) {
          const Index w = start + __builtin_ctz(hits);
          return {taps[w], static_cast<int32_t>(g.code_of({d, h, ws.begin + w}))};
        }
      }
    }
  }
  return select_one<Policy>(g, plane, o);  // only if another thread has changed the input
}

template <typename Policy, typename T>
bool select_reduction(const Call& call, const T* x, T* y, void* code) {
  const Geometry g = call.geometry.with_global_axes_merged();
  const Call merged = call.with(g);
  if (g.inner > 1) return select_cells<Policy>(merged, x, y, code);
  parallel_boxes(merged, [&](Index outer, const Box& box) {
    const T* const plane = x + outer * g.input_cells();
    for (Index h = box.h.begin; h < box.h.end; ++h) {
      for (Index w = box.w.begin; w < box.w.end; ++w) {
        const Point o{box.d.begin, h, w};
        const Index at = outer * g.output_cells() + g.output_cell(o);
        const Winner<T> winner = select_window<Policy>(g, plane, o, code != nullptr);
        y[at] = winner.value;
        if (code) store_code(code, call.code_type, at, winner.code);
      }
    }
  });
  return true;
}

bool supports(const Call& call) {
  const Geometry& g = call.geometry;
  const bool fills_vectors = g.inner == 1 || (g.inner >= kGroup * kLanes && !g.has_empty_window());
  return is_selectable(call) && g.w.dilation == 1 && fills_vectors;
}

bool run(const Call& call, const Buffers& b) {
  return with_policy<false>(call, b, [&](auto policy, auto* x, auto* y, auto*) {
    return select_reduction<decltype(policy)>(call, x, y, b.result_code);
  });
}

constexpr Kernel kKernels[] = {kSelect.kernel<supports, run>("select.reduction")};

}  // namespace
}  // namespace poolgrad::cpu
