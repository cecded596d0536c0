// What the padding of an axis holds, by the rules of torch.nn.functional.pad.
#pragma once

#include "core/geometry.h"

namespace poolgrad {

// With kNone, padding holds nothing: its taps do not count.
enum class Border { kNone, kZeros, kReflect, kReplicate, kCircular };

// The input that a position repeats, or -1 if it repeats none. The ops see to it that padding
// reflects or wraps at most once.
template <typename I>
POOLGRAD_SHARED I source_of(Border border, I position, I size) {
  if (position >= 0 && position < size) return position;
  if (border == Border::kReflect) return position < 0 ? -position : 2 * (size - 1) - position;
  if (border == Border::kReplicate) return position < 0 ? 0 : size - 1;
  if (border == Border::kCircular) return position < 0 ? position + size : position - size;
  return -1;
}

// The positions that count. A last window may hang over their end.
template <typename I>
POOLGRAD_SHARED RangeOf<I> counted(Border border, const AxisOf<I>& axis) {
  if (border == Border::kNone) return {0, axis.input};
  return {-axis.low, axis.input + axis.high};
}

// The positions in the low padding, or else in the high one, that repeat input i.
template <typename I>
POOLGRAD_SHARED RangeOf<I> copies_of(Border border, const AxisOf<I>& axis, I i, bool low) {
  const RangeOf<I> side =
      low ? RangeOf<I>{-axis.low, 0} : RangeOf<I>{axis.input, axis.input + axis.high};
  const I edge = low ? 0 : axis.input - 1;
  if (border == Border::kReplicate && i == edge) return side;
  const I p = border == Border::kReflect ? 2 * edge - i : low ? i - axis.input : i + axis.input;
  const bool repeats = border == Border::kReflect || border == Border::kCircular;
  return {p, p + (repeats && side.contains(p))};
}

// Calls f(position) for input i itself, and then for each position of the padding that repeats it.
template <typename I, typename F>
POOLGRAD_SHARED void for_each_copy(Border border, const AxisOf<I>& axis, I i, const F& f) {
  const RangeOf<I> low = copies_of(border, axis, i, true), high = copies_of(border, axis, i, false);
  // With one call of f, three nested axes are still little code.
  for (I n = -1; n < low.size() + high.size(); ++n) {
    f(n < 0 ? i : n < low.size() ? low.begin + n : high.begin + n - low.size());
  }
}

}  // namespace poolgrad
