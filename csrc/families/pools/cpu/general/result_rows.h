// The rows of results that a thread has yet to write, or the same segment of each.
#pragma once

#include "cpu/simd/simd.h"

namespace poolgrad::cpu {
namespace {

template <typename T>
struct ResultRows {
  T* first;
  Index count, width, pitch;

  // Stores a vector in each of some rows. One that sticks out of a whole row covers the rows that
  // are written afterwards.
  template <int kRows>
  POOLGRAD_INLINE void store(Index top, Index column, const Floats (&vectors)[kRows]) const {
    T* to = first + top * pitch + column;
    const Index spill = width == pitch ? width : 0;
    if (top + kRows <= count && width + (count - top - kRows) * spill >= kLanes) {
      for (int i = 0; i < kRows && spill == 0; ++i)
        prefetch(to, (kRows + i) * pitch * sizeof(T), 1);
      for (int i = 0; i < kRows; ++i, to += pitch) cpu::store(to, vectors[i]);
      return;
    }
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
      if (top + i < count) cpu::store(to + i * pitch, vectors[i], width);
    }
  }

  void skip(Index rows) {
    count -= rows;
    if (count > 0) first += rows * pitch;
  }
};

}  // namespace
}  // namespace poolgrad::cpu
