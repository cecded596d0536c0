// Small planes, channels-first, have rows that would not fill a vector. A block of them is
// transposed, so that each plane has a lane.
#pragma once

#include "cpu/simd/simd.h"

namespace poolgrad::cpu {
namespace {

// A block of planes as floats, [cell][plane]. Codes too are floats here.
template <int kVectors>
class Transposed {
 public:
  static constexpr int kPlanes = kVectors * kLanes;

  // Calls f(first plane) for a share of the whole blocks. The last share also has the planes left
  // over, in a block that steps back to end with them.
  template <typename F>
  static void for_each_block(Index planes, Range blocks, const F& f) {
    const Index end = blocks.end == planes / kPlanes ? planes : blocks.end * kPlanes;
    for (Index next = blocks.begin * kPlanes; next < end; next += kPlanes) {
      f(lesser(next, planes - kPlanes));
    }
  }

  explicit Transposed(Index cells) : cells_(cells), memory_((cells + kLanes) * kPlanes) {}

  float* data() const { return memory_.data(); }
  void clear() const { std::fill_n(data(), cells_ * kPlanes, 0.f); }

  // The planes may be read for a vector past their end.
  template <typename T>
  __attribute__((noinline)) void take(const T* planes) const {
    const Index cells = cells_;
    float* const transposed = data();
    for (int plane = 0; plane < kPlanes; plane += kLanes, planes += kLanes * cells) {
      for (Index cell = 0; cell < cells; cell += kLanes) {
        prefetch(planes + cell * kLanes, ahead<T>(), kLanes * kLanes * sizeof(T));
        Floats columns[kLanes];
        load_transposed(planes + cell, cells, columns);
        for (int i = 0; i < kLanes; ++i)
          store(transposed + (cell + i) * kPlanes + plane, columns[i]);
      }
    }
  }

  template <typename T>
  __attribute__((noinline)) void give(T* planes) const {
    const Index cells = cells_, last = greater<Index>(cells - kLanes, 0);
    const float* const transposed = data();
    for (int plane = 0; plane < kPlanes; plane += kLanes, planes += kLanes * cells) {
      for (Index next = 0; next < cells; next += kLanes) {
        prefetch(planes + next * kLanes, ahead<T>(), kLanes * kLanes * sizeof(T));
        const Index cell = lesser(next, last);
        Floats rows[kLanes];
        load_transposed(transposed + cell * kPlanes + plane, kPlanes, rows);
#pragma GCC unroll 8
        for (int i = 0; i < kLanes; ++i) store(planes + i * cells + cell, rows[i], cells);
      }
    }
  }

 private:
  // To the next block, which is asked for in the order of memory.
  template <typename T>
  size_t ahead() const {
    return greater(kAhead, kPlanes * cells_ * sizeof(T));
  }

  const Index cells_;
  const Scratch<float> memory_;
};

}  // namespace
}  // namespace poolgrad::cpu
