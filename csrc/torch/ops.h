// The native ops, as ops.cpp registers them with torch's dispatcher.
#pragma once

#include <torch/csrc/stable/tensor.h>

#include <string>
#include <tuple>
#include <vector>

namespace poolgrad {

using torch::stable::Tensor;
using Sizes = std::vector<int64_t>;

std::tuple<Tensor, Tensor> select(const Tensor& input, const Sizes& windows, bool channels_last,
                                  bool minimum, const std::string& mode);
Tensor select_values(const Tensor& input, const Sizes& windows, bool channels_last, bool minimum,
                     const std::string& mode);
Tensor scatter(const Tensor& values, const Tensor& code, const Sizes& windows, bool channels_last,
               bool trusted, const std::string& mode);
Tensor gather(const Tensor& input, const Tensor& code, const Sizes& windows, bool channels_last,
              bool trusted, const std::string& mode);
Tensor locate(const Tensor& code, const Sizes& windows, bool channels_last, bool trusted,
              const std::string& mode);
Tensor keep_last(const Tensor& indices, const Sizes& windows, bool channels_last);
Tensor fractional(const Tensor& input, const Tensor& samples, const Sizes& windows,
                  bool channels_last);
Tensor resample(const Tensor& input, const Sizes& windows, bool channels_last,
                const std::string& filter, const std::vector<double>& scales, bool align_corners,
                bool transposed, const std::string& mode);

// The same, for the library in eager/, which finds them in a capsule.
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
