#include "families/pools/fractional.h"

#include "cpu/runtime/parallel.h"

namespace poolgrad::cpu {
namespace {

template <typename T>
void find_in_row(const T* plane, Index top, const Index* starts, Index count, Index inner,
                 const std::vector<Index>& taps, Index* __restrict indices) {
  for (Index w = 0; w < count; ++w) {
    const Index first = top + starts[w];
    Winner<T> winner{widen(plane[first * inner]), first};
    for (size_t i = 1; i < taps.size(); ++i)
      winner.update(plane[(first + taps[i]) * inner], first + taps[i]);
    indices[w * inner] = winner.cell;
  }
}

// Channels-last, all the channels take their turn on a few rows, which stay in the cache.
template <typename T>
void find_winners(const FractionalCall& call, const T* x, Index* indices) {
  std::vector<Index> taps;
  for_each_fractional_tap(call.geometry, [&](Index cell) { taps.push_back(cell); });
  const Point size = call.geometry.output_size();
  parallel(call, call.geometry.outer * size.d * size.h, [&](Range share) {
    const Geometry g = call.geometry;
    const Fractional places = call.settings;
    const Index counts[] = {size.d, size.h, size.w}, per_plane = size.d + size.h + size.w;
    std::vector<Index> starts(g.inner * per_plane);
    Index placed = -1;
    for_each_row(size, share, [&](Index row, Index outer, Index d, Index h) {
      for (Index c = 0, n = 0; outer != placed && c < g.inner; ++c) {
        for (int axis = 0; axis < 3; ++axis) {
          const Fractional::Phase phase = places.phase(outer * g.inner + c, axis);
          for (Index o = 0; o < counts[axis]; ++o) starts[n++] = places.start(axis, phase, o);
        }
      }
      placed = outer;
      for (Index c = 0; c < g.inner; ++c) {
        const Index* const own = &starts[c * per_plane];
        const Index top = g.input_cell({own[d], own[size.d + h], 0});
        find_in_row(x + outer * g.input_cells() * g.inner + c, top, own + size.d + size.h, size.w,
                    g.inner, taps, indices + row * size.w * g.inner + c);
      }
    });
  });
}

bool run(const FractionalCall& call, const Buffers& b) {
  with_element(call.dtype, [&](auto element) {
    using T = decltype(element);
    if constexpr (!std::is_integral_v<T>) {
      find_winners(call, static_cast<const T*>(b.source), static_cast<Index*>(b.result));
    }
  });
  return true;
}

constexpr Kernel kKernels[] = {kFractional.kernel<always, run>("fractional.reference")};
[[maybe_unused]] const bool offered = offer(kKernels, "");

}  // namespace
}  // namespace poolgrad::cpu
