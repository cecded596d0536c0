// `resample` for global pooling, channels-first: each plane is one run, to be summed or filled.
#pragma once

#include "simd.h"

namespace poolgrad::cpu {
namespace {

template <typename T>
bool resample_global(const Call& call, const Resampling& r, const T* x, T* y) {
  const Geometry& g = call.geometry;
  const Index cells = g.input_cells();
  if (g.inner > 1 || r.filter > Filter::kMeanPadded || cells < kLanes) return false;
  if (!g.is_global()) return false;
  const float divisor = r.global_divisor(g);

  parallel(call, g.outer, [&](Range planes) {
    const Index length = cells, whole = length / kLanes * kLanes;
    const Ints tail = kLaneNumbers >= static_cast<int32_t>(kLanes - length % kLanes);
    for (Index plane = planes.begin; plane < planes.end; ++plane) {
      if (r.transposed) {
        const Floats share = splat(widen(x[plane]) / divisor);
        T* const to = y + plane * length;
        for (Index i = 0; i < whole; i += kLanes) {
          prefetch_ahead(to + i, 1);
          store(to + i, share);
        }
        store(to + length - kLanes, share);
        continue;
      }
      constexpr Index kBlock = 2048;
      const T* const from = x + plane * length;
      const Floats rest = keep(tail, load(from + length - kLanes));
      double total = 0;
      for (Index begin = 0; begin < whole; begin += kBlock) {
        Floats sums[kGroup] = {begin == 0 ? rest : Floats{}};
        for_each_vector(lesser(kBlock, whole - begin), [&](Index w, auto vectors) {
          prefetch_ahead(from + begin + w, vectors * kLanes * sizeof(T));
          for (int i = 0; i < vectors; ++i) sums[i] += load(from + begin + w + i * kLanes);
        });
        total += sum_of_lanes(sum_of(sums));
      }
      y[plane] = narrow<T>(static_cast<float>(total) / divisor);
    }
  });
  return true;
}

}  // namespace
}  // namespace poolgrad::cpu
