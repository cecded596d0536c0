// Runs a body on channels-last tensors. A thread takes 16 bytes of channels, straight from and to
// global memory, and the L1 cache serves what neighbouring patches share.
#pragma once

#include "families/pools/cuda/layouts/footprint.h"

namespace poolgrad::cuda {

template <typename E, int kCount>
struct ChannelView {
  using Element = std::remove_const_t<E>;
  static constexpr int kLanes = kCount;
  static constexpr bool kShared = false;

  E* data;
  PointOf<int32_t> pitch;

  POOLGRAD_DEVICE bool exists() const { return data; }
  POOLGRAD_DEVICE int32_t at(int32_t d, int32_t h, int32_t w) const {
    return d * pitch.d + h * pitch.h + w * pitch.w;
  }
  POOLGRAD_DEVICE Pack<Element, kCount> get(int32_t at) const { return load<kCount>(data + at); }
  POOLGRAD_DEVICE void put(int32_t at, const Pack<Element, kCount>& pack) const {
    store(data + at, pack);
  }
};

template <typename Body, typename T, typename Code>
struct OnChannels {
  static constexpr int kCount = kPerPack<T>, kRegisters = Body::registers(kCount);

  struct Strides {
    Strides(Point size, Index inner)
        : pitch{int32_t(size.h * size.w * inner), int32_t(size.w * inner), int32_t(inner)},
          slice(int32_t(size.d * pitch.d)) {}

    PointOf<int32_t> pitch;
    int32_t slice;
  };

  Body body;
  Operands<T, Code> tensors;
  Strides sources, results;

  POOLGRAD_DEVICE void operator()(Item<int32_t> item) const {
    const auto view = [&](auto* data, const Strides& strides, bool optional) {
      using View = ChannelView<std::remove_pointer_t<decltype(data)>, kCount>;
      const Index first = pinned(item.slice * strides.slice + item.channel * kCount);
      return View{optional && !data ? nullptr : data + first, strides.pitch};
    };
    body(pinned(item.at), view(tensors.x, sources, false), view(tensors.y, results, false),
         view(tensors.code, Body::kCodes == Codes::kWithSources ? sources : results, true));
  }
};

struct ChannelsLast {
  static constexpr bool kShared = false;

  template <typename Body, typename T, typename Code>
  static bool run(const Machine& machine, const Geometry& g, const Body& body,
                  const Footprint& footprint, Operands<T, Code> tensors) {
    if (!has_whole_packs<T>(g.inner, tensors.x, tensors.y, tensors.code)) return false;
    launch(
        machine, g.outer, Grid<int32_t>(footprint.items, g.inner / kPerPack<T>),
        OnChannels<Body, T, Code>{
            body, tensors, {footprint.sources.size, g.inner}, {footprint.results.size, g.inner}});
    return true;
  }
};

}  // namespace poolgrad::cuda
