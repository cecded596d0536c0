// The types in the signatures of the ops.
#pragma once

#include <torch/csrc/stable/tensor.h>

#include <optional>
#include <string>
#include <tuple>
#include <vector>

namespace poolgrad {

using torch::stable::Tensor;
using Sizes = std::vector<int64_t>;

}  // namespace poolgrad
