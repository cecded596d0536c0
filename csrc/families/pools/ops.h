// The ops of the pools, for native code that builds on them.
#pragma once

#include "torch/arguments.h"

namespace poolgrad {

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

}  // namespace poolgrad
