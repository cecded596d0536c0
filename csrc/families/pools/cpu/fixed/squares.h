// Most pools use one of a few square windows. A kernel that is compiled for one of them can keep in
// registers what neighbouring windows share.
#pragma once

#include "cpu/simd/overread.h"
#include "cpu/simd/simd.h"

namespace poolgrad::cpu {
namespace {

template <int kSide, int kStep>
struct Square {
  static constexpr int kKernel = kSide, kStride = kStep;
  static constexpr int kShared = kKernel - kStride;  // taps that the next window reads too
  static constexpr int kOverlap = (kKernel - 1) / kStride + 1;  // windows over an input, at most

  // The kernels tabulate the axis, so it must not be too long.
  static bool describes(const Axis& a) {
    return !a.adaptive && a.kernel == kKernel && a.stride == kStride && a.dilation == 1 &&
           a.input <= 4096;
  }

  // Whether vectors can run along whole rows, and how far they then read past a row's ends.
  static bool fits_along_w(const Geometry& g) { return g.inner < (kStride == 1 ? kLanes : 2); }
  static constexpr Index kMargin = kKernel * kLanes;
};

// Gives f(Square) for the one that describes H and W, and false if none does.
template <typename F>
bool with_square(const Geometry& g, const F& f) {
  const auto attempt = [&](auto s) { return s.describes(g.h) && s.describes(g.w) && f(s); };
  if (g.d.adaptive || g.has_empty_window()) return false;
  if constexpr (kMasks) {  // for padding and ceil_mode, which select.disjoint lacks
    if ((g.inner == 1 || g.d.kernel == 1) && attempt(Square<2, 2>{})) return true;
  }
  return attempt(Square<3, 2>{}) || attempt(Square<3, 1>{}) || attempt(Square<5, 1>{});
}

// Rows of a plane that are worked on together, in strips that run down them.
class RowBlocks {
 public:
  RowBlocks(Index rows, Index height) : rows_(rows), height_(height) {}

  // Equal blocks that stay in the cache from one strip to the next, and are enough for all threads.
  static RowBlocks cached(const Call& call, Index rows, Index row_size, Index least) {
    const Index planes = call.geometry.outer * call.geometry.d.output;
    const Index count = greater(ceil_div(rows, greater(least, 4096 / row_size)),
                                ceil_div<Index>(threads_for(call), planes));
    return {rows, ceil_div(rows, count)};
  }

  Index count() const { return ceil_div(rows_, height_); }
  Index height() const { return height_; }
  Range operator[](Index i) const { return {i * height_, lesser((i + 1) * height_, rows_)}; }

 private:
  Index rows_, height_;
};

}  // namespace
}  // namespace poolgrad::cpu
