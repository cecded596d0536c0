// Parts of a call: its later slices, or one of the samples that have weights of their own. Vector
// kernels include this after their target's pragma, so it has no linkage.
#pragma once

#include <utility>

#include "families/weighted/weighted.h"

namespace poolgrad {

static inline View from_slice(const View& view, Index outer) {
  const Index bytes = view.data ? outer * view.step.outer * size_of(view.dtype) : 0;
  return {static_cast<char*>(view.data) + bytes, view.dtype, view.step};
}

// All samples have the same geometry.
static inline WeightedCall one_sample(WeightedCall call) {
  call.geometry.outer /= std::exchange(call.settings.samples, 1);
  return call;
}

// For a call that one_sample gave.
static inline WeightedBuffers buffers_of_sample(const WeightedCall& call, WeightedBuffers b,
                                                Index sample) {
  const Index row = sweeps_of(call.geometry, call.settings).weights();
  const Index wide = call.dtype == Dtype::kFloat64 ? sizeof(double) : sizeof(float);
  b.weights = static_cast<const char*>(b.weights) + sample * row * wide;
  for (View* view : {&b.input, &b.results[0]})
    *view = from_slice(*view, sample * call.geometry.outer);
  return b;
}

}  // namespace poolgrad
