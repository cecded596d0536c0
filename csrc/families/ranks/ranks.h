// The op that takes the tap of a given rank from each window, for every device.
//
// A tap counts if the footprint has it, and it lies in the input or in padding that holds
// something. Of n such taps, the one of rank floor(q * (n - 1)) gives the value, unless one is NaN.
// The winner is the first tap that holds that value, and zeros of either sign tie. With n = 0, the
// result is 0 and the code is "none".
#pragma once

#include "core/border.h"
#include "core/kernel.h"

namespace poolgrad {

// All that a selection needs to know of an element type. The call's dtype means nothing.
struct Encoding {
  int bytes;
  bool is_signed;
  int64_t infinity;  // its bits, or 0 for integers
};

// Turns an element's bits into a signed integer of their size that has the element's order.
template <typename Key>
struct Order {
  static constexpr Key kHighest = Key((uint64_t{1} << (8 * sizeof(Key) - 1)) - 1);
  static constexpr Key kLowest = -kHighest - 1;
  static constexpr Key kNan = kLowest;

  POOLGRAD_SHARED explicit Order(const Encoding& e)
      : flip(e.is_signed ? 0 : kLowest), infinity(Key(e.infinity)) {}

  POOLGRAD_SHARED bool floating() const { return sizeof(Key) > 1 && infinity != 0; }
  POOLGRAD_SHARED bool is_nan(Key key) const { return floating() && key == kNan; }

  // Both zeros have one key, and so have all NaNs.
  POOLGRAD_SHARED Key key_of(Key bits) const {
    if (!floating()) return bits ^ flip;
    const Key magnitude = bits & kHighest, sign = bits >> (8 * sizeof(Key) - 1);
    return magnitude > infinity ? kNan : Key((magnitude ^ sign) - sign);
  }

  // For any key but those two.
  POOLGRAD_SHARED Key bits_of(Key key) const {
    return floating() && key < 0 ? Key(-key | kLowest) : Key(key ^ flip);
  }

  Key flip, infinity;
};

// The taps of the call's geometry that may count.
struct Footprint {
  const uint8_t* marks;  // on the call's device, or null for all
  Index layer, row;      // its strides

  POOLGRAD_SHARED bool has(Index d, Index h, Index w) const {
    return !marks || marks[d * layer + h * row + w];
  }
};

struct Quantile {
  double q;
  Border border;
  Encoding encoding;
  Footprint footprint;
  Index taps;  // of the footprint; on a GPU, of the whole window

  POOLGRAD_SHARED Index rank_among(Index count) const { return Index(q * double(count - 1)); }
};

using QuantileCall = CallWith<Quantile>;
inline constexpr Op<QuantileCall> kQuantile{"quantile"};

// Gives f(order, source, result), with the elements' bits in signed integers of their size.
template <typename F>
bool with_order(const QuantileCall& call, const Buffers& b, const F& f) {
  const Encoding& e = call.settings.encoding;
  const auto as = [&](auto key) {
    using Key = decltype(key);
    return f(Order<Key>(e), static_cast<const Key*>(b.source), static_cast<Key*>(b.result));
  };
  return e.bytes == 1   ? as(int8_t{})
         : e.bytes == 2 ? as(int16_t{})
         : e.bytes == 4 ? as(int32_t{})
                        : as(int64_t{});
}

// In place of an input's number: a padded zero, and a position that does not count.
constexpr int kPaddedZero = -1, kUncounted = -2;

template <typename I>
POOLGRAD_SHARED I input_at(Border border, const AxisOf<I>& axis, I position) {
  return counted(border, axis).contains(position) ? source_of(border, position, axis.input)
                                                  : I{kUncounted};
}

// The offset in a slice's first plane, from what input_at gave for each axis.
template <typename I>
POOLGRAD_SHARED I offset_of(const GeometryOf<I>& g, PointOf<I> i) {
  const I least = lesser(i.d, lesser(i.h, i.w));
  return least < 0 ? least : g.input_cell(i) * g.inner;
}

template <typename I>
POOLGRAD_SHARED I offset_at(Border border, const GeometryOf<I>& g, PointOf<I> position) {
  return offset_of(g, {input_at(border, g.d, position.d), input_at(border, g.h, position.h),
                       input_at(border, g.w, position.w)});
}

template <typename I>
POOLGRAD_SHARED RangeOf<I> counted_taps(Border border, AxisOf<I> axis, I o) {
  if (border != Border::kNone) axis.input += axis.low + axis.high, axis.low = 0;
  return axis.taps(o);
}

// Calls f(code, offset) for the taps of window o that count, in order, until it gives true.
template <typename I, typename F>
POOLGRAD_SHARED void for_each_counted(const GeometryOf<I>& g, const Quantile& rule, PointOf<I> o,
                                      const F& f) {
  const Border border = rule.border;
  const RangeOf<I> ds = counted_taps(border, g.d, o.d), hs = counted_taps(border, g.h, o.h),
                   ws = counted_taps(border, g.w, o.w);
  const I left = g.w.origin(o.w);
  for (I d = ds.begin; d < ds.end; ++d) {
    for (I h = hs.begin; h < hs.end; ++h) {
      const I row = offset_of(g, {source_of(border, g.d.position(o.d, d), g.d.input),
                                  source_of(border, g.h.position(o.h, h), g.h.input), 0});
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
      for (I w = ws.begin; w < ws.end; ++w) {
        if (!rule.footprint.has(d, h, w)) continue;
        const I i = source_of(border, left + w * g.w.dilation, g.w.input);
        if (f(g.code_of({d, h, w}), row < 0 || i < 0 ? I{kPaddedZero} : row + i * g.inner)) return;
      }
    }
  }
}

// Along one axis, blocks of windows that share taps. A block reads `cells` positions, one dilation
// apart. Its windows start `shift` cells apart, and their outputs lie `step` apart.
struct BlockAxis {
  POOLGRAD_SHARED explicit BlockAxis(const Axis& a)
      : axis(a), step(a.reader_step()), shift(a.stride * step / a.dilation) {
    if (shift >= a.kernel || step >= a.output) step = 1, shift = a.kernel;
  }

  POOLGRAD_SHARED bool shares() const { return shift < axis.kernel; }
  POOLGRAD_SHARED Index most_windows() const { return shares() ? ceil_div(axis.output, step) : 1; }
  POOLGRAD_SHARED Index cells() const { return (windows - 1) * shift + axis.kernel; }
  POOLGRAD_SHARED Index blocks() const { return ceil_div(axis.output, step * windows) * step; }

  // A block's first output, and how many windows it has from there: at the end, maybe none.
  POOLGRAD_SHARED Index first(Index block) const {
    return step == 1 ? block * windows : block / step * step * windows + block % step;
  }
  POOLGRAD_SHARED Index held(Index first) const {
    return clamped<Index>(ceil_div(axis.output - first, step), 0, windows);
  }

  POOLGRAD_SHARED Index input(Border border, Index first, Index cell) const {
    return input_at(border, axis, axis.position(first, cell));
  }

  // As many blocks as with that many windows each, but of nearly equal size.
  POOLGRAD_SHARED void hold_about(Index count) {
    windows = ceil_div(most_windows(), ceil_div(most_windows(), count));
  }

  Axis axis;
  Index step, shift, windows = 1;
};

// About how many windows have each tap of one.
POOLGRAD_SHARED double sharing(const Geometry& g) {
  double windows = 1;
  const BlockAxis axes[] = {BlockAxis(g.d), BlockAxis(g.h), BlockAxis(g.w)};
  for (const BlockAxis& a : axes) {
    windows *= lesser(double(a.axis.kernel) / double(a.shift), double(a.most_windows()));
  }
  return windows;
}

// For choosing the number of threads: the call, as if it had that many times the elements.
inline Call weighed(const Call& call, Index times) {
  Geometry g = call.geometry;
  g.outer *= times;
  return call.with(g);
}

// Whether these are the medians of squares of that side, at stride 1, and none is empty.
POOLGRAD_SHARED bool is_square_median(const Geometry& g, const Quantile& rule, Index side) {
  const bool square = g.h.kernel == side && g.w.kernel == side && g.d.is_identity();
  const bool dense = g.h.stride == 1 && g.w.stride == 1 && g.h.dilation == 1 && g.w.dilation == 1;
  return square && dense && rule.q == 0.5 && !rule.footprint.marks &&
         (rule.border != Border::kNone || !g.has_empty_window());
}

}  // namespace poolgrad
