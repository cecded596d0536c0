// The ops of the pools, for the library in eager/, which finds them in a capsule.
#pragma once

#include "families/pools/ops.h"

namespace poolgrad {

struct Ops {
  decltype(&poolgrad::select) select;
  decltype(&poolgrad::select_values) select_values;
  decltype(&poolgrad::scatter) scatter;
  decltype(&poolgrad::gather) gather;
  decltype(&poolgrad::locate) locate;
  decltype(&poolgrad::keep_last) keep_last;
  decltype(&poolgrad::resample) resample;
  decltype(&poolgrad::fractional) fractional;
  bool (*is_approved)(int8_t gpu);
};
constexpr const char* kOpsCapsule = "poolgrad._C.ops";

}  // namespace poolgrad
