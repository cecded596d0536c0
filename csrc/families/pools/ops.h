// The ops of the pools, for native code that builds on them.
#pragma once

#include "torch/arguments.h"

namespace poolgrad {

std::tuple<Tensor, Tensor> select(const Tensor& input, const Sizes& windows, bool channels_last,
                                  bool minimum, const std::string& mode);
Tensor select_values(const Tensor& input, const Sizes& windows, bool channels_last, bool minimum,
                     const std::string& mode);

}  // namespace poolgrad
