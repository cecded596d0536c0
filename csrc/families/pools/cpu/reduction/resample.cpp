// `resample` for global pooling. Channels-first, each plane is one run, to be summed or filled.
//
// Built for: avx2 neon

#include "families/pools/cpu/reduction/resample_channels.h"

namespace poolgrad::cpu {
namespace {

// What a plane has after its whole vectors, and zeros. It must have at least one of those.
template <typename T>
POOLGRAD_INLINE Floats load_rest(const T* plane, Index length) {
  const Ints tail = kLaneNumbers >= static_cast<int32_t>(kLanes - length % kLanes);
  return keep(tail, load(plane + length - kLanes));
}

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
  const Floats rest = load_rest(from, length);
  double total = 0;
  for (Index begin = 0; begin < whole; begin += kBlock) {
    Floats sums[kGroup] = {begin == 0 ? rest : Floats{}};
    for_each_vector(lesser(kBlock, whole - begin), [&](Index w, auto vectors) {
      prefetch_near(from + begin + w, vectors * kLanes * sizeof(T));
      for (int i = 0; i < vectors; ++i) sums[i] += load(from + begin + w + i * kLanes);
    });
    total += sum_of_lanes(sum_of(sums));
  }
  return static_cast<float>(total);
}

constexpr Index kShortPlane = 256;

// For short planes, adding up the lanes would cost more than the rest. So kLanes of them do that
// together, each in a lane of its own.
template <typename T>
void sum_short_planes(const T* x, Index length, float divisor, Range planes, T* y) {
  const Index whole = length / kLanes * kLanes;
  for (Index first = planes.begin; first < planes.end; first += kLanes) {
    const T* from[kLanes];
    Floats sums[kLanes];
    for (int i = 0; i < kLanes; ++i) {
      from[i] = x + lesser(first + i, planes.end - 1) * length;
      sums[i] = load_rest(from[i], length);
    }
    for (Index at = 0; at < whole; at += kLanes) {
      prefetch_ahead(from[0] + at * kLanes, kLanes * kLanes * sizeof(T));
      for (int i = 0; i < kLanes; ++i) sums[i] += load(from[i] + at);
    }
    prefetch_ahead(from[0] + whole * kLanes, (length - whole) * kLanes * sizeof(T));
    float square[kLanes * kLanes];
    for (int i = 0; i < kLanes; ++i) store(square + i * kLanes, sums[i]);
    load_transposed(static_cast<const float*>(square), kLanes, sums);
    for (int half = kLanes / 2; half > 0; half /= 2) {
      for (int i = 0; i < half; ++i) sums[i] += sums[i + half];
    }
    store(y + first, sums[0] / divisor, planes.end - first);
  }
}

template <typename T>
POOLGRAD_INLINE void fill_plane(T* to, Index length, Floats value) {
  if (length < kLanes) return store(to, value, length);
  for_each_vector(length, [&](Index at, auto vectors) POOLGRAD_INLINE_LAMBDA {
    prefetch_near(to + at, vectors * kLanes * sizeof(T));
    for (int i = 0; i < vectors; ++i) store(to + at + i * kLanes, value);
  });
}

template <typename T>
bool resample_reduction(const Call& call, const Resampling& r, const T* x, T* y) {
  const Geometry& g = call.geometry;
  if (g.inner > 1) {
    return (r.transposed ? repeat_cells<T> : average_cells<T>)(call, r.first_divisor(g), x, y);
  }
  parallel(call, g.outer,
           [=, cells = g.input_cells(), divisor = r.first_divisor(g),
            fills = r.transposed](Range planes) {
             if (!fills && cells >= kLanes && cells <= kShortPlane)
               return sum_short_planes(x, cells, divisor, planes, y);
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

bool supports(const ResampleCall& call) {
  const Geometry& g = call.geometry;
  if (!call.has_floats() || !is_pool(call.settings.filter) || !g.is_global()) return false;
  const bool few_cells = call.settings.transposed || g.input_cells() <= kBlockOfCells * kMostBlocks;
  return g.inner == 1 || (g.inner >= kTaskChannels && few_cells);
}

bool run(const ResampleCall& call, const Buffers& b) {
  return with_floats(call, b, [&](auto*... tensors) {
    return resample_reduction(call, call.settings, tensors...);
  });
}

constexpr Kernel kKernels[] = {kResample.kernel<supports, run>("resample.reduction")};

}  // namespace
}  // namespace poolgrad::cpu
