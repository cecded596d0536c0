// Deformable convolution, but for its matrix products. Each tap of each output takes a sample: a
// blend of four cells, which an index names by their top left one in a plane that has one row and
// column of zeros before it, and two after it. The tensors are dense:
//
//   input     [images, height, width, groups, channels]
//   indices   [images, groups, taps, outputs]
//   shares    [images, groups, taps, 4, outputs], in the wide type
//   samples   [images, outputs, taps, groups, channels]
#pragma once

#include <cmath>

#include "core/kernel.h"

namespace poolgrad {

// None of the counts is 0. The channels are those of one group of offsets.
struct Deformation {
  Index images, height, width, groups, channels, taps, outputs;

  POOLGRAD_SHARED Index pitch() const { return width + 3; }
  POOLGRAD_SHARED Index padded_cells() const { return (height + 3) * pitch(); }
  POOLGRAD_SHARED Index samples_in_image() const { return outputs * taps * groups; }

  // Only a caller of a raw op can pass an index that this moves.
  POOLGRAD_SHARED Index bounded(int64_t index) const {
    return clamped<Index>(index, 0, padded_cells() - pitch() - 2);
  }

  // The cell of the input that is a corner of the sample at this row and column, or -1 for a zero.
  template <typename I>
  POOLGRAD_SHARED I cell(I row, I column, int corner) const {
    const I h = row + corner / 2 - 1, w = column + corner % 2 - 1;
    return h >= 0 && h < I(height) && w >= 0 && w < I(width) ? h * I(width) + w : -1;
  }
};

using DeformCall = CallWith<Deformation>;

// The sum of `samples` times the input's samples is linear in the input, the shares and `samples`.
// Each op reads two of them, and its result is the derivative by the third.
struct DeformBuffers {
  const int64_t* indices;
  const void *input, *shares, *samples;
  void* result;  // in the wide type, unless it is samples
};

using DeformOp = Op<DeformCall, DeformBuffers>;
inline constexpr DeformOp kDeformSample{"deform_sample"};
inline constexpr DeformOp kDeformSpread{"deform_spread"};
inline constexpr DeformOp kDeformDots{"deform_dots"};

// Where the taps lie along one axis, before their offsets.
struct TapAxis {
  Index size, outputs, kernel, stride, padding, dilation;

  // Gives the fraction of the way from a padded row or column to the next. A sample that is a whole
  // cell outside the input gets the last two, which are zeros. NaN stays.
  template <typename W>
  POOLGRAD_SHARED W place(Index output, Index tap, W offset, Index& padded) const {
    const W position = W(output * stride - padding + tap * dilation) + offset;
    const W low = std::floor(position);
    const bool outside = position < -1 || position > W(size);
    padded = 1 + (outside ? size : position != position ? 0 : lesser(Index(low), size));
    return outside && position - low != position - low ? 0 : position - low;
  }
};

// Offsets are [planes, taps, 2, outputs], with the move down first. They are in the wide type.
struct Taps {
  Index planes;
  TapAxis h, w;

  POOLGRAD_SHARED Index count() const { return planes * h.kernel * w.kernel; }
  POOLGRAD_SHARED Index outputs() const { return h.outputs * w.outputs; }

  // Writes the shares and the index of one output, for a tap that is counted across the planes.
  template <typename W>
  POOLGRAD_SHARED void locate(Index tap, Index i, Index j, const W* offsets, W* shares,
                              int64_t* indices) const {
    const Index n = outputs(), at = i * w.outputs + j;
    offsets += tap * 2 * n + at, shares += tap * 4 * n + at;
    Index row, column;
    const W down = h.place(i, tap / w.kernel % h.kernel, offsets[0], row);
    const W across = w.place(j, tap % w.kernel, offsets[n], column);
    shares[0] = (1 - down) * (1 - across), shares[n] = (1 - down) * across;
    shares[2 * n] = down * (1 - across), shares[3 * n] = down * across;
    indices[tap * n + at] = row * (w.size + 3) + column;
  }

  // Writes the gradient of one pair of offsets, given that of its shares.
  template <typename W>
  POOLGRAD_SHARED void pull_back(Index tap, Index at, const W* grad, const W* shares,
                                 W* offsets) const {
    const Index n = outputs();
    const W *const g = grad + tap * 4 * n + at, *const s = shares + tap * 4 * n + at;
    const W g0 = g[0], g1 = g[n], g2 = g[2 * n], g3 = g[3 * n];
    const W s0 = s[0], s1 = s[n], s2 = s[2 * n], s3 = s[3 * n];
    offsets[tap * 2 * n + at] = (g2 - g0) * (s0 + s2) + (g3 - g1) * (s1 + s3);
    offsets[tap * 2 * n + n + at] = (g1 - g0) * (s0 + s1) + (g3 - g2) * (s2 + s3);
  }
};

using TapsCall = CallWith<Taps>;

// The source is the offsets, and the result's code the indices. In the backward, the source is the
// gradient of the shares, and the code the shares.
inline constexpr Op<TapsCall> kDeformShares{"deform_shares"};
inline constexpr Op<TapsCall> kDeformSharesBackward{"deform_shares_backward"};

// Gives f(a value of the element type).
template <typename F>
bool with_float_type(const Call& call, const F& f) {
  return call.dtype == Dtype::kFloat32   ? f(float{})
         : call.dtype == Dtype::kFloat64 ? f(double{})
         : call.dtype == Dtype::kFloat16 ? f(Half{})
                                         : f(BFloat16{});
}

template <typename F>
bool with_wide_type(const Call& call, const F& f) {
  return call.dtype == Dtype::kFloat64 ? f(double{}) : f(float{});
}

}  // namespace poolgrad
