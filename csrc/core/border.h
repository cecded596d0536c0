// What the padding of an axis holds, by the rules of torch.nn.functional.pad.
#pragma once

#include "core/geometry.h"

namespace poolgrad {

// With kNone, padding holds nothing: its taps do not count.
enum class Border { kNone, kZeros, kReflect, kReplicate, kCircular };

// The input that a position repeats, or -1 if it repeats none. Padding reflects or wraps as often
// as is needed, but only the second time costs a division.
template <typename I>
POOLGRAD_SHARED I source_of(Border border, I position, I size) {
  if (position >= 0 && position < size) return position;
  if (border == Border::kReplicate) return position < 0 ? 0 : size - 1;
  if (border != Border::kReflect && border != Border::kCircular) return -1;
  const bool wraps = border == Border::kCircular;
  const I period = wraps ? size : greater<I>(2 * (size - 1), 1);
  I phase = position < 0 ? position + period : wraps ? position - period : position;
  if (phase < 0 || phase >= period) phase %= period, phase += phase < 0 ? period : 0;
  return phase < size ? phase : period - phase;
}

// Whether no padding of an axis reflects or wraps a second time.
template <typename I>
POOLGRAD_SHARED bool repeats_once(Border border, const AxisOf<I>& axis) {
  const I padding = greater(axis.low, axis.high);
  return border == Border::kReflect ? padding < axis.input
                                    : border != Border::kCircular || padding <= axis.input;
}

// The positions that count. A last window may hang over their end.
template <typename I>
POOLGRAD_SHARED RangeOf<I> counted(Border border, const AxisOf<I>& axis) {
  if (border == Border::kNone) return {0, axis.input};
  return {-axis.low, axis.input + axis.high};
}

// The positions in the low padding, or else in the high one, that repeat input i. The padding
// must repeat once.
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

// Calls f(position) for input i itself, and then for each position of the padding that repeats it:
// outwards through the low padding, and then through the high.
template <typename I, typename F>
POOLGRAD_SHARED void for_each_copy(Border border, const AxisOf<I>& axis, I i, const F& f) {
  // Between reflections, the steps from copy to copy take turns, and two add up to the period.
  const I period = border == Border::kReflect ? 2 * (axis.input - 1) : 0;
  const auto first_step = [&](I to_edge) -> I {
    if (border == Border::kCircular) return axis.input;
    if (period > 0) return to_edge > 0 ? 2 * to_edge : period;
    return border > Border::kZeros && to_edge == 0;
  };
  // With one call of f, three nested axes are still little code.
  bool low = true;
  for (I position = i, step = first_step(i);;) {
    f(position);
    if (low && (step == 0 || position - step < -axis.low)) {
      low = false, position = i, step = first_step(axis.input - 1 - i);
    }
    if (!low && (step == 0 || position + step >= axis.input + axis.high)) return;
    position += low ? -step : step;
    if (step < period) step = period - step;
  }
}

}  // namespace poolgrad
