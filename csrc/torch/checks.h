// Turns an op's arguments into what the kernels take, refusing all that could leave bounds: anyone
// can call torch.ops.poolgrad.
#pragma once

#include <cmath>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "core/call.h"
#include "torch/arguments.h"
#include "torch/interpolation.h"

namespace poolgrad {

using torch::headeronly::ScalarType;

inline std::ostream& operator<<(std::ostream& out, const Sizes& sizes) {
  out << "(";
  for (size_t i = 0; i < sizes.size(); ++i) out << (i ? ", " : "") << sizes[i];
  return out << ")";
}

template <typename... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  std::ostringstream message;
  ((message << "poolgrad: ") << ... << parts);
  throw std::runtime_error(message.str());
}

// Leaves room to add a few such numbers, and to count their bytes.
constexpr Index kMaxProduct = Index{1} << 59;

inline Index product(Index a, Index b, const char* what) {
  Index result;
  if (__builtin_mul_overflow(a, b, &result) || result > kMaxProduct) {
    refuse(what, " must be at most 2^59; got ", a, " * ", b);
  }
  return result;
}

inline Dtype dtype_of(const Tensor& tensor) {
  switch (const ScalarType type = tensor.scalar_type()) {
    case ScalarType::Float:
      return Dtype::kFloat32;
    case ScalarType::Half:
      return Dtype::kFloat16;
    case ScalarType::BFloat16:
      return Dtype::kBFloat16;
    case ScalarType::Double:
      return Dtype::kFloat64;
    case ScalarType::Byte:
      return Dtype::kUInt8;
    case ScalarType::Char:
      return Dtype::kInt8;
    case ScalarType::Short:
      return Dtype::kInt16;
    case ScalarType::Int:
      return Dtype::kInt32;
    case ScalarType::Long:
      return Dtype::kInt64;
    default:
      refuse("expected a floating-point, uint8 or signed integer tensor; got ", toString(type));
  }
}

// The `windows` argument has seven numbers for each of one to three axes: input size, output size,
// kernel, stride, dilation, low and high padding. A kernel of 0 asks for adaptive windows.
constexpr size_t kAxisFields = 7;

inline Axis parse_axis(const int64_t* fields) {
  Axis axis{fields[0], fields[1], fields[2], fields[3], fields[4], fields[5], fields[6]};
  const auto check = [](const char* name, Index value, Index least, Index most) {
    if (value < least || value > most) {
      refuse("a window's ", name, " must be from ", least, " to ", most, "; got ", value);
    }
  };
  check("input size", axis.input, 1, kMaxProduct);
  check("output size", axis.output, 0, kMaxProduct);
  check("kernel", axis.kernel, 0, kMaxProduct);
  check("stride", axis.stride, 1, INT32_MAX);
  check("dilation", axis.dilation, 1, INT32_MAX);
  check("low padding", axis.low, 0, INT32_MAX);
  check("high padding", axis.high, 0, INT32_MAX);
  product(axis.output, axis.stride, "output size times stride");
  product(axis.kernel, axis.dilation, "kernel times dilation");
  if (axis.kernel != 0) return axis;

  product(axis.input, axis.output, "input size times output size");
  const Index windows = greater<Index>(axis.output, 1);
  const Index longest = ceil_div(axis.input, windows) + (axis.input % windows != 0);
  return {axis.input, axis.output, longest, 1, 1, 0, 0, /*adaptive=*/true};
}

enum class Side { kInput, kOutput };

// The shapes on both sides of an op: leading axes, then the windows' axes.
class Shapes {
 public:
  Shapes(const Tensor& tensor, const char* name, Side side, const Sizes& windows,
         bool channels_last)
      : Shapes(tensor.sizes().vec(), name, windows, channels_last) {
    expect(tensor, name, side);
  }

  // With the leading axes of these sizes.
  Shapes(const Sizes& sizes, const char* name, const Sizes& windows, bool channels_last) {
    if (windows.empty() || windows.size() % kAxisFields || windows.size() > 3 * kAxisFields) {
      refuse("windows must have 7, 14 or 21 entries; got ", windows.size());
    }
    rank_ = static_cast<int>(windows.size() / kAxisFields);
    if (sizes.size() < static_cast<size_t>(rank_)) {
      refuse(name, " must have at least ", rank_, " axes; got shape ", sizes);
    }
    input_ = output_ = sizes;
    const size_t leading = sizes.size() - rank_;
    channels_last_ = channels_last && leading > 0;

    Axis* const axes[] = {&geometry_.d, &geometry_.h, &geometry_.w};
    for (int i = 0; i < rank_; ++i) {
      const Axis& axis = *axes[3 - rank_ + i] = parse_axis(&windows[i * kAxisFields]);
      input_[leading + i] = axis.input;
      output_[leading + i] = axis.output;
    }
    for (const Sizes* shape : {&input_, &output_}) {
      Index count = 1;
      for (Index size : *shape) count = product(count, greater<Index>(size, 1), "a tensor's size");
    }
    for (size_t i = 0; i < leading; ++i) {
      (channels_last_ && i + 1 == leading ? geometry_.inner : geometry_.outer) *= sizes[i];
    }
  }

  const Geometry& geometry() const { return geometry_; }
  int rank() const { return rank_; }
  const Sizes& sizes(Side side) const { return side == Side::kInput ? input_ : output_; }

  // Of a tensor with one number for all the channels of a cell. There must be an axis of channels.
  Shapes without_channels() const {
    Shapes cells = *this;
    for (Sizes* shape : {&cells.input_, &cells.output_}) shape->erase(shape->end() - rank_ - 1);
    cells.channels_last_ = false;
    return cells;
  }

  Sizes strides(Side side) const {
    const Sizes& shape = sizes(side);
    const int channel = channels_last_ ? static_cast<int>(shape.size()) - rank_ - 1 : -1;
    Sizes strides(shape.size(), 1);
    Index stride = channels_last_ ? greater<Index>(shape[channel], 1) : 1;
    for (int i = static_cast<int>(shape.size()) - 1; i >= 0; --i) {
      if (i == channel) continue;
      strides[i] = stride;
      stride *= greater<Index>(shape[i], 1);
    }
    return strides;
  }

  void expect(const Tensor& tensor, const char* name, Side side) const {
    if (!tensor.sizes().equals(sizes(side))) {
      refuse(name, " must have shape ", sizes(side), "; got ", tensor.sizes().vec());
    }
  }

  // The narrowest code that can number every tap. Adaptive windows always take int32, so that the
  // dtype does not depend on the input's size.
  CodeType tap_code_type() const {
    const bool small = count_taps(geometry_) <= kMaxByteTaps && !geometry_.adaptive();
    return small ? CodeType::kByte : CodeType::kInt32;
  }

  // What keep_last gives. Windows of one tap have no use for an int32 tap code, so they are free to
  // mean that flat indices are int32.
  CodeType kept_code_type() const {
    if (count_taps(geometry_) > 1 || geometry_.adaptive()) return CodeType::kFlat;
    return geometry_.input_cells() <= INT32_MAX ? CodeType::kNarrowFlat : CodeType::kFlat;
  }

  // The geometry that codes of this type refer to. Large windows lose the taps that never reach the
  // input, so that a window far larger than the input costs what the input costs.
  Geometry geometry(CodeType type) const {
    if (type != CodeType::kInt32) return geometry_;
    Geometry g = geometry_.with_even_windows_fixed();
    for (Axis* a : {&g.d, &g.h, &g.w}) {
      if (a->adaptive || a->output == 0) continue;
      const Index last = lesser(a->kernel - 1, (a->input - 1 + a->low) / a->dilation);
      const Index first = clamped<Index>(-a->origin(a->output - 1) / a->dilation, 0, last);
      a->kernel = last - first + 1;
      a->low -= first * a->dilation;
    }
    if (count_taps(g) > kMaxTaps) {
      refuse("a window may have up to ", kMaxTaps, " taps that reach the input; got ",
             count_taps(g));
    }
    return g;
  }

 private:
  static double count_taps(const Geometry& g) {
    return double(g.d.kernel) * double(g.h.kernel) * double(g.w.kernel);
  }

  Geometry geometry_;
  Sizes input_, output_;
  int rank_;
  bool channels_last_;
};

// A storage can be shrunk or freed under its tensor, as FSDP does.
inline void check_storage(const Tensor& tensor, const void* data) {
  double elements = double(tensor.storage_offset()) + 1;
  const auto sizes = tensor.sizes(), strides = tensor.strides();
  for (size_t i = 0; i < sizes.size(); ++i) elements += double(sizes[i] - 1) * double(strides[i]);
  int64_t bytes = 0;
  if (data) aoti_torch_get_storage_size(tensor.get(), &bytes);
  if (elements * double(tensor.element_size()) > double(bytes)) {
    refuse("a tensor's storage must hold its elements; got ", bytes, " bytes for shape ",
           sizes.vec());
  }
}

inline ScalarType scalar_type_of(CodeType type) {
  if (type == CodeType::kByte) return ScalarType::Byte;
  return type == CodeType::kFlat ? ScalarType::Long : ScalarType::Int;
}

inline void check_device(const Tensor& tensor, const char* name, const Tensor& beside) {
  if (tensor.is_cuda() != beside.is_cuda() ||
      tensor.get_device_index() != beside.get_device_index()) {
    refuse(name, " must be on the same device as the tensor that it belongs to");
  }
}

inline CodeType check_code(const Tensor& code, const Tensor& beside, const Shapes& shapes,
                           bool trusted) {
  shapes.expect(code, "code", Side::kOutput);
  check_device(code, "code", beside);
  if (code.scalar_type() == ScalarType::Long) return CodeType::kFlat;
  const CodeType kept = shapes.kept_code_type(), type = shapes.tap_code_type();
  if (trusted && code.scalar_type() == scalar_type_of(kept)) return kept;
  if (code.scalar_type() != scalar_type_of(type)) {
    refuse("code must be ", toString(scalar_type_of(type)), " for these windows, or Long; got ",
           toString(code.scalar_type()));
  }
  return type;
}

// A filter's name may end in a slash and the origin of its input.
inline Origin parse_origin(const std::string& filter) {
  const std::string suffix = filter.substr(lesser(filter.find('/'), filter.size()));
  if (suffix.empty()) return Origin::kCpu;
  if (suffix == "/noncontiguous") return Origin::kCpuNoncontiguous;
  if (suffix == "/cuda") return Origin::kCuda;
  refuse("filter may end in '/cuda' or '/noncontiguous'; got '", filter, "'");
}

inline Filter parse_filter(const std::string& name) {
  static constexpr const char* kNames[] = {
      "sum",          "mean",           "mean_padded",      "blur_zeros",
      "blur_reflect", "blur_replicate", "nearest",          "nearest_exact",
      "linear",       "cubic",          "linear_antialias", "cubic_antialias"};
  for (size_t i = 0; i < std::size(kNames); ++i) {
    if (name.compare(0, name.find('/'), kNames[i]) == 0) return static_cast<Filter>(i);
  }
  refuse("filter must be a known name, such as 'mean' or 'linear'; got '", name, "'");
}

}  // namespace poolgrad
