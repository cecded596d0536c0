// For windows known only at run time, a thread works on one cell of several planes at once, which
// share the cost of its coordinates. These say which planes, and move their elements.
#pragma once

#include "cuda/runtime/pack.h"

namespace poolgrad::cuda {

// Sixteen bytes of adjacent channels.
template <typename T>
struct AdjacentLanes {
  static constexpr int kCount = kPerPack<T>;

  Index slices() const { return outer; }
  Index channels() const { return inner / kCount; }

  // The first lane's plane, in a tensor with slices of `size` elements.
  template <typename I>
  POOLGRAD_DEVICE Index plane(const Item<I>& item, Index size) const {
    return item.slice * size + item.channel * kCount;
  }

  template <typename E, typename I>
  POOLGRAD_DEVICE Pack<E, kCount> get(const E* p, const Item<I>&, Index) const {
    return load<kCount>(p);
  }

  template <typename E, typename I>
  POOLGRAD_DEVICE void put(E* p, const Item<I>&, Index, const Pack<E, kCount>& lanes) const {
    store(p, lanes);
  }

  Index outer, inner;
};

// One channel of four slices, which suits any layout, type and alignment.
struct SliceLanes {
  static constexpr int kCount = 4;

  Index slices() const { return ceil_div<Index>(outer, kCount); }
  Index channels() const { return inner; }

  template <typename I>
  POOLGRAD_DEVICE Index plane(const Item<I>& item, Index size) const {
    return item.slice * kCount * size + item.channel;
  }

  template <typename E, typename I>
  POOLGRAD_DEVICE Pack<E, kCount> get(const E* p, const Item<I>& item, Index size) const {
    Pack<E, kCount> lanes;
    POOLGRAD_UNROLL
    for (int i = 0; i < kCount; ++i)
      lanes.at[i] = item.slice * kCount + i < outer ? p[i * size] : E{};
    return lanes;
  }

  template <typename E, typename I>
  POOLGRAD_DEVICE void put(E* p, const Item<I>& item, Index size,
                           const Pack<E, kCount>& lanes) const {
    POOLGRAD_UNROLL
    for (int i = 0; i < kCount; ++i) {
      if (item.slice * kCount + i < outer) p[i * size] = lanes.at[i];
    }
  }

  Index outer, inner;
};

// Calls f(lanes, I{}) with the best lanes and index type. Only the types that are worth tuning get
// more than one choice.
template <typename T, typename F, typename... Pointers>
void with_lanes(const Geometry& g, const F& f, const Pointers*... tensors) {
  if constexpr (kInFloats<T>) {
    if (fits_32_bits(g)) {
      if (has_whole_packs<T>(g.inner, tensors...))
        return f(AdjacentLanes<T>{g.outer, g.inner}, int32_t{});
      return f(SliceLanes{g.outer, g.inner}, int32_t{});
    }
  }
  f(SliceLanes{g.outer, g.inner}, int64_t{});
}

}  // namespace poolgrad::cuda
