// Class scores under a resize with two taps to an axis: linear, or nearest, whose one tap comes
// twice at half the weight. The kernels learn the scores' type and layout only when they run.
#pragma once

#include "cuda/runtime/address.h"
#include "cuda/runtime/pack.h"
#include "families/resize/resize.h"

namespace poolgrad::cuda::resize {

// Of four classes in a row.
using Classes = Pack<float, 4>;

// The weights of an output's taps.
struct alignas(8) Blend {
  // Every kernel blends D, then W, then H, by this, so a score has the same bits in all of them.
  POOLGRAD_DEVICE float operator()(float a, float b) const {
    return std::fma(second, b, first * a);
  }

  POOLGRAD_DEVICE Classes operator()(const Classes& a, const Classes& b) const {
    Classes blended;
    POOLGRAD_UNROLL
    for (int c = 0; c < 4; ++c) blended.at[c] = (*this)(a.at[c], b.at[c]);
    return blended;
  }

  float first, second;
};

// The inputs that they read: one twice, or two neighbours.
struct alignas(8) Inputs {
  int32_t first, second;
};

// Interval i of an axis is the outputs whose first tap is input i. They all have the same inputs.
struct Intervals {
  POOLGRAD_DEVICE RangeOf<int32_t> outputs_of(int32_t i) const {
    if (i < 0 || i >= size) return {0, 0};
    const int32_t* const own = advanced(starts, i);
    return {read(own), read(own + 1)};
  }

  Blend* blends;    // of each output
  Inputs* inputs;   // likewise
  int32_t* starts;  // of each interval, and of one more
  int32_t size, outputs;
};

struct Scores {
  static bool supports(const ResizeCall&);

  // Launches the kernel that fills the tables.
  Scores(const ResizeCall&, const Buffers&);

  template <typename F>
  POOLGRAD_DEVICE auto with_type(const F& f) const {
    return dtype == Dtype::kFloat32   ? f(float{})
           : dtype == Dtype::kFloat16 ? f(Half{})
                                      : f(BFloat16{});
  }

  // What the rows of one output slice are made of.
  struct Slice {
    const char* first;  // input slice
    int32_t next;       // elements from there to the second
    Blend blend;
  };

  POOLGRAD_DEVICE Slice slice(int32_t sample, int32_t o) const {
    const Inputs inputs = read(advanced(d.inputs, o));
    const Index start = sample * sample_step + inputs.first * step.d;
    return {static_cast<const char*>(data) + start * element_bytes,
            (inputs.second - inputs.first) * step.d, read(advanced(d.blends, o))};
  }

  // At some offsets from a corner in a slice, for four classes from `first` on. The last class
  // repeats.
  template <typename T, int kCount>
  POOLGRAD_DEVICE Pack<Classes, kCount> at(const Slice& slice, int32_t corner,
                                           const Pack<int32_t, kCount>& offsets,
                                           int32_t first) const {
    const auto taps = [&](int32_t start) {
      const T* const cell = advanced(reinterpret_cast<const T*>(slice.first), start);
      Pack<Classes, kCount> scores;
      POOLGRAD_UNROLL
      for (int c = 0; c < 4; ++c) {
        const T* const own = advanced(cell, lesser(first + c, classes - 1), class_step);
        POOLGRAD_UNROLL
        for (int n = 0; n < kCount; ++n) scores.at[n].at[c] = widen(read(own + offsets.at[n]));
      }
      return scores;
    };
    Pack<Classes, kCount> scores = taps(corner);
    if (!has_depth) return scores;
    const Pack<Classes, kCount> behind = taps(corner + slice.next);
    POOLGRAD_UNROLL
    for (int n = 0; n < kCount; ++n) scores.at[n] = slice.blend(scores.at[n], behind.at[n]);
    return scores;
  }

  // The number of the first cell of an output slice.
  POOLGRAD_DEVICE Index first_cell(int32_t sample, int32_t o) const {
    return (Index{sample} * d.outputs + o) * (h.outputs * w.outputs);
  }

  const void* data;
  Dtype dtype;
  bool has_depth;  // to blend
  Intervals d, h, w;
  int32_t element_bytes, samples, classes, class_step;
  Index sample_step;
  PointOf<int32_t> step;
};

}  // namespace poolgrad::cuda::resize
