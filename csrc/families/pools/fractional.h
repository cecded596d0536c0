// Fractional max pooling: where a plane's windows lie, and which input wins each. The call's
// geometry gives only the sizes and the kernel.
#pragma once

#include "core/kernel.h"

namespace poolgrad {

class Fractional {
 public:
  // `samples` has a number from [0, 1) for each plane and axis. As in torch, every step of placing
  // a window rounds to their type.
  Fractional(const Geometry& g, int rank, const void* samples, Dtype type)
      : samples_(samples), type_(type), rank_(rank) {
    const Axis* const axes[] = {&g.d, &g.h, &g.w};
    for (int i = 0; i < 3; ++i) {
      last_[i] = axes[i]->input - axes[i]->kernel, count_[i] = axes[i]->output;
      spacing_[i] =
          rounded(rounded(double(last_[i])) / rounded(double(greater<Index>(count_[i] - 1, 1))));
    }
  }

  // The windows of one plane along one axis.
  struct Phase {
    double sample;
    Index first;
  };

  POOLGRAD_SHARED Phase phase(Index plane, int axis) const {
    if (axis < 3 - rank_) return {0, 0};
    // In 2-D, torch's first sample is the width's.
    const Index at = plane * rank_ + (rank_ == 2 ? 2 - axis : axis - (3 - rank_));
    const double sample = type_ == Dtype::kFloat32   ? static_cast<const float*>(samples_)[at]
                          : type_ == Dtype::kFloat64 ? static_cast<const double*>(samples_)[at]
                          : type_ == Dtype::kFloat16
                              ? widen(static_cast<const Half*>(samples_)[at])
                              : widen(static_cast<const BFloat16*>(samples_)[at]);
    return {sample, place(axis, sample)};
  }

  // Inside the input, whatever the sample.
  POOLGRAD_SHARED Index start(int axis, Phase phase, Index o) const {
    if (o == count_[axis] - 1) return last_[axis];
    const Index at = place(axis, rounded(rounded(double(o)) + phase.sample));
    return clamped<Index>(at - phase.first, 0, last_[axis]);
  }

 private:
  POOLGRAD_SHARED double rounded(double x) const {
    if (type_ == Dtype::kFloat32) return float(x);
    if (type_ == Dtype::kFloat64) return x;
    return type_ == Dtype::kFloat16 ? widen(narrow<Half>(float(x)))
                                    : widen(narrow<BFloat16>(float(x)));
  }

  POOLGRAD_SHARED Index place(int axis, double steps) const {
    const double at = rounded(steps * spacing_[axis]);
    return at > -0x1p60 && at < 0x1p60 ? Index(at) : 0;
  }

  const void* samples_;
  Dtype type_;
  int rank_;
  Index last_[3], count_[3];
  double spacing_[3];
};

using FractionalCall = CallWith<Fractional>;
inline constexpr Op<FractionalCall> kFractional{"fractional"};

// The first maximum of some taps, or their last NaN.
template <typename T>
struct Winner {
  Wide<T> value;
  Index cell;

  POOLGRAD_SHARED void update(T element, Index at) {
    const Wide<T> tap = widen(element);
    if (__builtin_expect(tap != tap, 0)) cell = at, value = tap;
    cell += (at - cell) & -Index(tap > value);  // A branch here could not be predicted.
    value = tap > value ? tap : value;
  }
};

// Calls f(cell) for the taps of a window that starts at cell 0.
template <typename F>
POOLGRAD_SHARED void for_each_fractional_tap(const Geometry& g, const F& f) {
  for (Index d = 0; d < g.d.kernel; ++d) {
    for (Index h = 0; h < g.h.kernel; ++h) {
      for (Index w = 0; w < g.w.kernel; ++w) f(g.input_cell({d, h, w}));
    }
  }
}

}  // namespace poolgrad
