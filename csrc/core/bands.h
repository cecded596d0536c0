// The banded matrices of `resample`, one per axis. Entry (o, i) is weight(o, i) / divisor(o).
// Dividing once, after the sum, keeps the average of equal values exact.
#pragma once

#include <cmath>
#include <type_traits>

#include "core/geometry.h"

namespace poolgrad {

enum class Filter {
  kSum,         // the axis's windows, divided by `scale`
  kMean,        // divided by their taps inside the input
  kMeanPadded,  // divided by their taps inside the padded input
  kBlurZeros,   // binomial weights on the axis's windows, with one of three borders
  kBlurReflect,
  kBlurReplicate,
  // From here on only the two sizes count, and `scale`, torch's scale_factor (0 for none).
  kNearest,
  kNearestExact,
  kLinear,
  kCubic,
  kLinearAntialias,
  kCubicAntialias,
  // The nearest filters above round in float, whatever W. These round as the generic CPU kernel of
  // torch does, and only interpolation.h asks for them.
  kNearestGeneric,
  kNearestExactGeneric,
};

POOLGRAD_SHARED bool is_pool(Filter filter) { return filter <= Filter::kMeanPadded; }
POOLGRAD_SHARED bool is_blur(Filter filter) {
  return !is_pool(filter) && filter <= Filter::kBlurReplicate;
}

constexpr Index kMaxBlurKernel = 64;

// The positions first, first + step, and so on. A band has its exact length, since a zero weight
// times infinity is NaN.
struct Band {
  Index first, count, step;
};

// Far along an axis, one rounding more or less of a coordinate shows in the weights. Compilers fuse
// a product with the next sum as they please, so a coordinate uses either std::fma or this.
template <typename W>
POOLGRAD_SHARED W rounded_product(W a, W b) {
#ifdef __CUDA_ARCH__
  return std::is_same_v<W, float> ? W(__fmul_rn(a, b)) : W(__dmul_rn(a, b));
#else
  const volatile W product = a * b;
  return product;
#endif
}

// Where an interpolation's outputs lie, in input coordinates.
template <typename W>
struct Line {
  W ratio, shift, back;

  POOLGRAD_SHARED W at(Index o) const { return std::fma(ratio, W(o) + shift, -back); }
};

// Coordinates are computed in W, float or double, so that they round as torch's do.
template <typename W>
class Bands {
 public:
  Bands(const Axis& axis, Filter filter, double scale, bool align_corners)
      : axis_(axis), filter_(filter), align_corners_(align_corners) {
    if (filter == Filter::kSum) {
      ratio_ = static_cast<W>(scale);
    } else if (align_corners) {
      ratio_ = axis.output > 1 ? W(axis.input - 1) / W(axis.output - 1) : W(0);
    } else if (rounds_in_float()) {
      ratio_ = scale > 0 ? static_cast<float>(1 / scale) : float(axis.input) / float(axis.output);
    } else {
      ratio_ = scale > 0 ? static_cast<W>(1 / scale) : W(axis.input) / W(axis.output);
    }
    reader_step_ = axis.reader_step();
  }

  POOLGRAD_SHARED const Axis& axis() const { return axis_; }

  POOLGRAD_SHARED bool pools() const { return is_pool(filter_); }
  POOLGRAD_SHARED bool blurs() const { return is_blur(filter_); }

  // Whether an output's divisor is the number of inputs that it reads, if any.
  POOLGRAD_SHARED bool counts_inputs() const {
    return filter_ == Filter::kMean || (filter_ == Filter::kMeanPadded && axis_.adaptive);
  }

  // Whether every weight is 1.
  POOLGRAD_SHARED bool uniform() const {
    return pools() || rounds_in_float() || filter_ >= Filter::kNearestGeneric;
  }

  // Whether a linear or antialiased axis is left alone.
  POOLGRAD_SHARED bool copies() const {
    const bool kept = axis_.input == axis_.output && (align_corners_ || ratio_ == 1);
    return kept && (filter_ == Filter::kLinear || antialiases());
  }

  // The factor of an upsampling whose coordinates are exact, as they are for a power of two, and
  // else 0. Away from the borders, its bands repeat with every input.
  Index exact_factor() const {
    if (pools() || blurs() || antialiases() || align_corners_ || axis_.output > 1 << 22) return 0;
    const Index factor = axis_.output / axis_.input;
    const bool whole = factor > 1 && axis_.output == factor * axis_.input;
    return whole && (factor & (factor - 1)) == 0 && ratio_ * W(factor) == 1 ? factor : 0;
  }

  // A bound on the inputs that one output reads, for a filter that is not uniform.
  Index longest() const {
    if (blurs()) return axis_.kernel;
    if (!antialiases()) return filter_ == Filter::kCubic ? 4 : 2;
    // The second term covers the rounding of coordinates.
    const double length = 2 * double(support()) + double(axis_.input) * 0x1p-20 + 3;
    return static_cast<Index>(lesser(length, double(axis_.input)));
  }

  // How far the bands of neighbouring outputs lie apart, on average.
  POOLGRAD_SHARED double pitch() const {
    if (!pools() && !blurs()) return double(ratio_);
    return axis_.adaptive ? double(axis_.input) / double(axis_.output) : double(axis_.stride);
  }

  // How many inputs a band stretches over, before it is rounded to whole ones and clipped.
  POOLGRAD_SHARED double width() const {
    if (pools() || blurs()) return axis_.adaptive ? pitch() + 1 : double(axis_.reach() + 1);
    if (antialiases()) return 2 * double(support());
    return uniform() ? 1 : filter_ == Filter::kCubic ? 4 : 2;
  }

  // The inputs that output o reads.
  POOLGRAD_SHARED Band reads(Index o) const {
    if (pools()) {
      const Range taps = axis_.taps(o);
      return {taps.empty() ? 0 : axis_.position(o, taps.begin), taps.size(), axis_.dilation};
    }
    const Range inputs = span(o);
    return {inputs.begin, inputs.size(), 1};
  }

  // The outputs that read input i: a band of the transposed matrix. The search for them starts at
  // `from`, before which there must be none.
  POOLGRAD_SHARED Band readers(Index i, Index from = 0) const {
    if (pools()) {
      const Range outputs = axis_.exact_readers(i);
      if (outputs.empty()) return {0, 0, reader_step_};
      return {outputs.begin, ceil_div(outputs.size(), reader_step_), reader_step_};
    }
    const Index begin = first_output_past(i, true, from);
    return {begin, first_output_past(i, false, begin) - begin, 1};
  }

  // For an input i in reads(o).
  POOLGRAD_SHARED_CALL W weight(Index o, Index i) const {
    if (uniform() || copies()) return 1;
    if (antialiases()) {
      const W distance = std::fabs((W(i) - centre(o) + W(0.5)) / greater(ratio_, W(1)));
      return filter_ == Filter::kCubicAntialias ? cubic(distance, W(-0.5))
                                                : greater(1 - distance, W(0));
    }
    // Taps beyond the border fold back onto inputs, where their weights add up.
    const Range taps = unfolded(o);
    double binomial = 1;
    W sum = 0;
    for (Index t = 0; t < taps.size(); ++t) {
      if (fold(taps.begin + t) == i) sum += blurs() ? W(binomial) : interpolant(o, t);
      if (blurs()) binomial = binomial * double(taps.size() - 1 - t) / double(t + 1);
    }
    return blurs() ? sum / W(uint64_t{1} << (taps.size() - 1)) : sum;
  }

  POOLGRAD_SHARED Line<W> line() const {
    const bool corners = filter_ == Filter::kNearest || filter_ == Filter::kNearestGeneric;
    if (uniform()) return {ratio_, corners ? W(0) : W(0.5), 0};
    return align_corners_ ? Line<W>{ratio_, 0, 0} : Line<W>{ratio_, W(0.5), W(0.5)};
  }

  POOLGRAD_SHARED_CALL W divisor(Index o) const {
    if (filter_ == Filter::kSum) return ratio_;
    if (filter_ == Filter::kMeanPadded && !axis_.adaptive) {
      const Index room = axis_.input + axis_.high - axis_.origin(o);
      return W(clamped<Index>(ceil_div(room, axis_.dilation), 1, axis_.kernel));
    }
    if (pools()) return W(greater<Index>(axis_.taps(o).size(), 1));
    if (!antialiases()) return 1;
    const Range inputs = span(o);
    W total = 0;
    for (Index i = inputs.begin; i < inputs.end; ++i) total += weight(o, i);
    return total == 0 ? W(1) : total;
  }

 private:
  POOLGRAD_SHARED bool antialiases() const {
    return filter_ == Filter::kLinearAntialias || filter_ == Filter::kCubicAntialias;
  }

  POOLGRAD_SHARED bool rounds_in_float() const {
    return filter_ == Filter::kNearest || filter_ == Filter::kNearestExact;
  }

  POOLGRAD_SHARED W support() const {
    return greater(ratio_, W(1)) * (filter_ == Filter::kCubicAntialias ? 2 : 1);
  }

  POOLGRAD_SHARED W centre(Index o) const { return rounded_product(ratio_, W(o) + W(0.5)); }

  POOLGRAD_SHARED W source(Index o) const {
    return filter_ == Filter::kCubic ? line().at(o) : greater(line().at(o), W(0));
  }

  // The floor of x, capped at `last` before the conversion can overflow.
  POOLGRAD_SHARED static Index floor_below(W x, Index last) {
    return x < W(last) ? static_cast<Index>(std::floor(greater(x, W(-2)))) : last;
  }

  POOLGRAD_SHARED Index nearest(Index o) const {
    const W place = rounds_in_float() ? W(float(o) + float(line().shift)) : W(o) + line().shift;
    // One kernel takes a half off, in a fused step, and adds it again.
    const W x = filter_ == Filter::kNearestExactGeneric ? std::fma(ratio_, place, W(-0.5)) + W(0.5)
                                                        : ratio_ * place;
    return floor_below(float(x), axis_.input - 1);
  }

  // The taps of a blur or an interpolation, some of which may lie beyond the border.
  POOLGRAD_SHARED Range unfolded(Index o) const {
    if (blurs()) return {axis_.origin(o), axis_.origin(o) + axis_.kernel};
    const Index left = floor_below(source(o), axis_.input - 1);
    return filter_ == Filter::kCubic ? Range{left - 1, left + 3} : Range{left, left + 2};
  }

  POOLGRAD_SHARED Index fold(Index i) const {
    const Index last = axis_.input - 1;
    if (filter_ == Filter::kBlurZeros) return i;
    if (filter_ == Filter::kBlurReflect && last > 0 && (i < 0 || i > last)) {
      i = (i < 0 ? -i : i) % (2 * last);
      return i > last ? 2 * last - i : i;
    }
    return clamped<Index>(i, 0, last);
  }

  // The inputs that output o reads, for every filter but the pools. Both ends grow with o.
  POOLGRAD_SHARED_CALL Range span(Index o) const {
    const Index n = axis_.input;
    if (copies()) return {o, o + 1};
    if (uniform()) return {nearest(o), nearest(o) + 1};
    if (antialiases()) {
      const Index begin = greater<Index>(floor_below(centre(o) - support() + W(0.5), n), 0);
      return {begin, greater(floor_below(centre(o) + support() + W(0.5), n), begin)};
    }
    const Range taps = unfolded(o);
    if (filter_ == Filter::kBlurZeros) {
      return {clamped<Index>(taps.begin, 0, n), clamped<Index>(taps.end, 0, n)};
    }
    Range inputs{n, 0};
    for (Index t = taps.begin; t < taps.end; ++t) {
      inputs = {lesser(inputs.begin, fold(t)), greater(inputs.end, fold(t) + 1)};
    }
    return inputs;
  }

  // The first output whose span has its end, or else its beginning, beyond input i.
  POOLGRAD_SHARED Index first_output_past(Index i, bool end, Index from) const {
    Range left{from, axis_.output};
    // A bisection whose first steps are short, since the answer is usually near.
    while (!left.empty()) {
      const Index middle = left.begin + lesser(left.size() / 2, left.begin - from);
      const Range inputs = span(middle);
      left = (end ? inputs.end : inputs.begin) > i ? Range{left.begin, middle}
                                                   : Range{middle + 1, left.end};
    }
    return left.begin;
  }

  // How far output o lies past the input on its left.
  POOLGRAD_SHARED W fraction(Index o) const {
    const W x = source(o);
    return clamped(x - W(floor_below(x, axis_.input - 1)), W(0), W(1));
  }

  // The weight of tap t in unfolded(o).
  POOLGRAD_SHARED W interpolant(Index o, Index t) const {
    if (filter_ == Filter::kLinear) return t == 0 ? 1 - fraction(o) : fraction(o);
    return cubic(std::fabs(fraction(o) + W(1 - t)), W(-0.75));
  }

  // Keys' cubic convolution kernel, at a distance x >= 0.
  POOLGRAD_SHARED static W cubic(W x, W a) {
    if (x <= 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
    return x < 2 ? ((a * x - 5 * a) * x + 8 * a) * x - 4 * a : W(0);
  }

  Axis axis_;
  Filter filter_;
  bool align_corners_;
  W ratio_;  // inputs per output, or a sum's divisor
  Index reader_step_;
};

// What `resample` needs beside the geometry.
struct Resampling {
  Filter filter;
  double scale[3];  // for D, H and W
  bool align_corners;
  bool transposed;  // reads a tensor of the output's shape, and writes one of the input's
  int rank;         // how many axes, counted from W, are resampled

  // The bands of axis 0 (D), 1 (H) or 2 (W).
  template <typename W>
  Bands<W> bands(const Geometry& g, int axis) const {
    if (axis < 3 - rank) return {Axis{}, Filter::kMean, 0, false};
    return {axis == 0 ? g.d : axis == 1 ? g.h : g.w, filter, scale[axis], align_corners};
  }

  // Of the first result, for pools in which all have the same.
  float first_divisor(const Geometry& g) const {
    float divisor = 1;
    for (int axis = 0; axis < 3; ++axis) divisor *= bands<float>(g, axis).divisor(0);
    return divisor;
  }
};

}  // namespace poolgrad
