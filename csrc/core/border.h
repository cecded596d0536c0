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

// Calls f(position) for input i itself, and then for each position of the padding that repeats it.
template <typename I, typename F>
POOLGRAD_SHARED void for_each_copy(Border border, const AxisOf<I>& axis, I i, const F& f) {
  const I last = axis.input - 1;
  f(i);
  if (border == Border::kReflect) {
    if (i > 0 && i <= axis.low) f(-i);
    if (i < last && last - i <= axis.high) f(2 * last - i);
  } else if (border == Border::kReplicate) {
    for (I p = -axis.low; i == 0 && p < 0; ++p) f(p);
    for (I p = axis.input; i == last && p <= last + axis.high; ++p) f(p);
  } else if (border == Border::kCircular) {
    if (axis.input - i <= axis.low) f(i - axis.input);
    if (i < axis.high) f(i + axis.input);
  }
}

}  // namespace poolgrad
