// Boxes share nothing but their channels, so those get the lanes. This copies between a tensor in
// any layout and a blocked one of floats, [cell][channel]. Codes are moved as the bits of floats.
#pragma once

#include "cpu/simd/simd.h"
#include "families/regions/cpu/reference.h"

namespace poolgrad::cpu {
namespace {

// The channels that share the cost of a tap's cell and weight.
constexpr int kVectors = 2, kBlock = kVectors * kLanes;

struct Blocked {
  float* data;
  Index pitch;  // between cells; a multiple of kBlock
  Index channels, cells;

  // Calls f(channel, cell) for squares of lanes, whose last ones step back. A run of cells goes
  // through all the channels while the blocked side is in the cache.
  template <typename F>
  POOLGRAD_INLINE void for_each_square(const F& f) const {
    constexpr Index kRun = 256;
    for (Index run = 0; run < cells; run += kRun) {
      for (Index c = 0; c < channels; c += kLanes) {
        for (Index at = run; at < lesser(run + kRun, cells); at += kLanes) {
          f(lesser(c, channels - kLanes), lesser(at, cells - kLanes));
        }
      }
    }
  }

  // The same for vectors of channels.
  template <typename F>
  POOLGRAD_INLINE void for_each_lanes(const F& f) const {
    for (Index at = 0; at < cells; ++at) {
      for (Index c = 0; c < channels; c += kLanes) f(lesser(c, channels - kLanes), at);
    }
  }
};

// The channels that fill up the pitch are zeros.
template <typename T>
__attribute__((noinline)) void take(const T* from, const Strides s, const Blocked to) {
  for (Index at = 0; to.channels < to.pitch && at < to.cells; ++at) {
    for (Index c = to.channels / kLanes * kLanes; c < to.pitch; c += kLanes) {
      store(to.data + at * to.pitch + c, Floats{});
    }
  }
  if (to.channels >= kLanes && s.channel == 1) {
    to.for_each_lanes([&](Index c, Index at) POOLGRAD_INLINE_LAMBDA {
      store(to.data + at * to.pitch + c, load(from + at * s.cell + c));
    });
  } else if (to.channels >= kLanes && s.cell == 1 && to.cells >= kLanes) {
    to.for_each_square([&](Index c, Index at) POOLGRAD_INLINE_LAMBDA {
      Floats v[kLanes];
      load_transposed(from + c * s.channel + at, s.channel, v);
      for (int i = 0; i < kLanes; ++i) store(to.data + (at + i) * to.pitch + c, v[i]);
    });
  } else if (to.channels >= kLanes && s.channel == 0) {  // The gradient of a sum.
    to.for_each_lanes([&](Index c, Index at) POOLGRAD_INLINE_LAMBDA {
      store(to.data + at * to.pitch + c, splat(load_one(from + at * s.cell)));
    });
  } else {
    for (Index at = 0; at < to.cells; ++at) {
      for (Index c = 0; c < to.channels; ++c) {
        to.data[at * to.pitch + c] = load_one(from + s.of(0, c, at));
      }
    }
  }
}

template <typename T>
__attribute__((noinline)) void give(const Blocked from, T* to, const Strides s) {
  if (from.channels >= kLanes && s.channel == 1) {
    from.for_each_lanes([&](Index c, Index at) POOLGRAD_INLINE_LAMBDA {
      store(to + at * s.cell + c, load(from.data + at * from.pitch + c));
    });
  } else if (from.channels >= kLanes && s.cell == 1 && from.cells >= kLanes) {
    from.for_each_square([&](Index c, Index at) POOLGRAD_INLINE_LAMBDA {
      Floats v[kLanes];
      load_transposed(static_cast<const float*>(from.data) + at * from.pitch + c, from.pitch, v);
      for (int i = 0; i < kLanes; ++i) store(to + (c + i) * s.channel + at, v[i]);
    });
  } else {
    for (Index at = 0; at < from.cells; ++at) {
      for (Index c = 0; c < from.channels; ++c) {
        to[s.of(0, c, at)] = narrow<T>(from.data[at * from.pitch + c]);
      }
    }
  }
}

// From the call's source, and to its result, at some offset.
inline void take_source(const RegionsCall& call, const BoxBuffers& b, Index at, Strides s,
                        Blocked to) {
  with_floats(call, b, [&](auto* source, auto*) { return take(source + at, s, to), true; });
}

inline void give_result(const RegionsCall& call, const BoxBuffers& b, Blocked from, Index at,
                        Strides s) {
  with_floats(call, b, [&](auto*, auto* result) { return give(from, result + at, s), true; });
}

inline bool has_floats(const RegionsCall& call) { return call.has_floats(); }

using Boxes = BoxTable<float>;
using BinBand = Boxes::Band;

}  // namespace
}  // namespace poolgrad::cpu
