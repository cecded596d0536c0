// `resample` for global pooling, channels-first: each plane is one run, to be summed or filled.
#pragma once

#include "simd.h"

namespace poolgrad::cpu {
namespace {

template <typename T>
POOLGRAD_INLINE float sum_plane(const T* from, Index length) {
  if (length < kLanes) {
    float sum = 0;
    for (Index i = 0; i < length; ++i) sum += load_one(from + i);
    return sum;
  }
  // Blocks keep the rounding error from growing with the plane.
  constexpr Index kBlock = 2048;
  const Index whole = length / kLanes * kLanes;
  const Ints tail = kLaneNumbers >= static_cast<int32_t>(kLanes - length % kLanes);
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
  return static_cast<float>(total);
}

template <typename T>
POOLGRAD_INLINE void fill_plane(T* to, Index length, Floats value) {
  const Index last = greater<Index>(length - kLanes, 0);
  for (Index i = 0; i < last; i += kLanes) {
    prefetch_ahead(to + i, 1);
    store(to + i, value);
  }
  store(to + last, value, length);
}

template <typename T>
bool resample_global(const Call& call, const Resampling& r, const T* x, T* y) {
  const Geometry& g = call.geometry;
  if (g.inner > 1 || !is_pool(r.filter) || !g.is_global()) return false;
  parallel(call, g.outer,
           [=, cells = g.input_cells(), divisor = r.global_divisor(g),
            fills = r.transposed](Range planes) {
             for (Index plane = planes.begin; plane < planes.end; ++plane) {
               if (fills) {
                 fill_plane(y + plane * cells, cells, splat(load_one(x + plane) / divisor));
               } else {
                 y[plane] = narrow<T>(sum_plane(x + plane * cells, cells) / divisor);
               }
             }
           });
  return true;
}

}  // namespace
}  // namespace poolgrad::cpu
