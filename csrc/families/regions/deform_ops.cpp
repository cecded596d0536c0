// The ops of deformable convolution. deform.h has their tensors' axes.
#include "families/regions/deform.h"
#include "torch/checks.h"
#include "torch/definitions.h"
#include "torch/devices.h"
#include "torch/tensors.h"

namespace poolgrad {
namespace {

// The tensors of one call, which are dense in the order of their axes.
class Operands {
 public:
  explicit Operands(const Tensor& first) : first_(first), memory_(first) {}

  // Null if it is empty.
  const void* data(const Tensor& tensor, const char* name, const Sizes& shape, ScalarType type) {
    if (!tensor.sizes().equals(shape)) {
      refuse(name, " must have shape ", shape, "; got ", tensor.sizes().vec());
    }
    if (tensor.scalar_type() != type) {
      refuse(name, " must be ", toString(type), "; got ", toString(tensor.scalar_type()));
    }
    check_device(tensor, name, first_);
    return tensor.numel() ? memory_.dense(tensor, shapes_of(shape), Side::kInput) : nullptr;
  }

  Tensor empty(const Sizes& shape, ScalarType type) const {
    return memory_.empty(shapes_of(shape), Side::kOutput, type);
  }

  template <typename Settings, typename OwnBuffers>
  void run(const Op<CallWith<Settings>, OwnBuffers>& op, const Settings& settings, Index elements,
           const OwnBuffers& buffers) {
    Geometry g;
    g.outer = elements;
    const CallWith<Settings> call{{g, dtype_of(first_), CodeType::kFlat, memory_}, settings};
    serve(memory_.cuda(), op.request(call, buffers));
  }

 private:
  // The output side has the shape. So has the input side, unless the last axis is empty.
  static Shapes shapes_of(Sizes shape) {
    const Index last = shape.back();
    shape.back() = greater<Index>(last, 1);
    Index count = 1;
    for (Index size : shape) count = product(count, greater<Index>(size, 1), "a tensor's size");
    static char element;
    const Tensor shape_only = torch::stable::from_blob(
        &element, shape, Sizes(shape.size(), 0),
        torch::stable::Device(torch::headeronly::DeviceType::CPU), ScalarType::Byte);
    return {shape_only, "", Side::kInput, {shape.back(), last, 1, 1, 1, 0, 0}, false};
  }

  const Tensor& first_;
  Memory memory_;
};

ScalarType wide_type(const Tensor& tensor, const char* name) {
  if (dtype_of(tensor) > Dtype::kFloat64) {
    refuse(name, " must be floating-point; got ", toString(tensor.scalar_type()));
  }
  return dtype_of(tensor) == Dtype::kFloat64 ? ScalarType::Double : ScalarType::Float;
}

// Two of the three factors are given, and the result is like the other.
Tensor derivative(const DeformOp& op, const Tensor& indices, const Tensor* input,
                  const Tensor* shares, const Tensor* samples, Sizes sides) {
  const Tensor& first = input ? *input : *samples;
  const char* const name = input ? "input" : "samples";
  if (first.dim() != 5 || indices.dim() != 4) {
    refuse(name, " must have 5 axes, and indices 4; got shapes ", first.sizes().vec(), " and ",
           indices.sizes().vec());
  }
  if (input) sides = {first.sizes()[1], first.sizes()[2]};
  if (sides.size() != 2 || lesser(sides[0], sides[1]) < 0 ||
      greater(sides[0], sides[1]) > kMaxProduct) {
    refuse("sides must be the input's height and width; got ", sides);
  }
  const Sizes n = indices.sizes().vec();
  const Deformation d{n[0], sides[0], sides[1], n[1], first.sizes()[4], n[2], n[3]};
  const Sizes of_input{d.images, d.height, d.width, d.groups, d.channels};
  const Sizes of_shares{d.images, d.groups, d.taps, 4, d.outputs};
  const Sizes of_samples{d.images, d.outputs, d.taps, d.groups, d.channels};
  const ScalarType type = first.scalar_type(), wide = wide_type(first, name);

  Operands operands(first);
  DeformBuffers b{};
  b.indices = static_cast<const int64_t*>(operands.data(indices, "indices", n, ScalarType::Long));
  if (input) b.input = operands.data(*input, "input", of_input, type);
  if (shares) b.shares = operands.data(*shares, "shares", of_shares, wide);
  if (samples) b.samples = operands.data(*samples, "samples", of_samples, type);
  Tensor result = !samples ? operands.empty(of_samples, type)
                           : operands.empty(input ? of_shares : of_input, wide);
  if (result.numel() == 0) return result;
  if (!b.indices || first.numel() == 0) return torch::stable::zero_(result);
  product(product(d.height + 3, d.pitch(), "a plane's size"), d.images * d.groups, "the planes");
  b.result = result.data_ptr();
  operands.run(op, d, greater(result.numel(), (samples ? *samples : first).numel()), b);
  return result;
}

Tensor deform_sample(const Tensor& input, const Tensor& shares, const Tensor& indices) {
  return derivative(kDeformSample, indices, &input, &shares, nullptr, {});
}

Tensor deform_spread(const Tensor& samples, const Tensor& shares, const Tensor& indices,
                     const Sizes& sides) {
  return derivative(kDeformSpread, indices, nullptr, &shares, &samples, sides);
}

Tensor deform_dots(const Tensor& input, const Tensor& samples, const Tensor& indices) {
  return derivative(kDeformDots, indices, &input, nullptr, &samples, {});
}

// Of a tensor of (..., taps, parts, outputs down, outputs across), with another count of parts.
Sizes with_parts(const Tensor& tensor, const char* name, Index parts) {
  Sizes shape = tensor.sizes().vec();
  if (shape.size() < 4) refuse(name, " must have at least 4 axes; got shape ", shape);
  shape.end()[-3] = parts;
  return shape;
}

// `windows` has five numbers for each axis: input size, kernel, stride, padding and dilation.
std::tuple<Tensor, Tensor> deform_shares(const Tensor& offset, const Sizes& windows) {
  if (windows.size() != 10) refuse("windows must have 10 entries; got ", windows.size());
  for (size_t i = 0; i < windows.size(); ++i) {
    if (windows[i] < (i % 5 != 3) || windows[i] > INT32_MAX) {
      refuse("windows must be from 1, or a padding from 0, to 2^31 - 1; got ", windows);
    }
  }
  Sizes shape = with_parts(offset, "offset", 2);
  shape.end()[-4] = windows[1] * windows[6];
  const ScalarType type = wide_type(offset, "offset");
  Operands operands(offset);
  const void* const offsets = operands.data(offset, "offset", shape, type);
  const auto axis = [&](const int64_t* a, Index outputs) {
    product(outputs, a[2], "output size times stride");
    return TapAxis{a[0], outputs, a[1], a[2], a[3], a[4]};
  };
  Taps taps{0, axis(&windows[0], shape.end()[-2]), axis(&windows[5], shape.back())};
  const Tensor shares = operands.empty(with_parts(offset, "offset", 4), type);
  shape.erase(shape.end() - 3);
  const Tensor indices = operands.empty(shape, ScalarType::Long);
  if (!offsets) return {shares, indices};
  taps.planes = indices.numel() / taps.outputs() / shape.end()[-3];
  operands.run(kDeformShares, taps, shares.numel(),
               Buffers{offsets, nullptr, shares.data_ptr(), indices.data_ptr()});
  return {shares, indices};
}

Tensor deform_shares_backward(const Tensor& grad, const Tensor& shares) {
  const Sizes shape = with_parts(shares, "shares", 4);
  const ScalarType type = wide_type(shares, "shares");
  Operands operands(shares);
  const void* const own = operands.data(shares, "shares", shape, type);
  const void* const source = operands.data(grad, "grad", shape, type);
  const Tensor result = operands.empty(with_parts(shares, "shares", 2), type);
  if (!own) return result;
  const Index outputs = shape.end()[-2] * shape.back();
  const Taps taps{shares.numel() / 4 / outputs, {1, 1, 1, 1, 0, 1}, {1, outputs, 1, 1, 0, 1}};
  operands.run(kDeformSharesBackward, taps, shares.numel(),
               Buffers{source, own, result.data_ptr(), nullptr});
  return result;
}

}  // namespace

constexpr Definition kOps[] = {
    {TORCH_BOX(&deform_sample),
     "deform_sample(Tensor input, Tensor shares, Tensor indices) -> Tensor"},
    {TORCH_BOX(&deform_spread),
     "deform_spread(Tensor samples, Tensor shares, Tensor indices, SymInt[] sides) -> Tensor"},
    {TORCH_BOX(&deform_dots),
     "deform_dots(Tensor input, Tensor samples, Tensor indices) -> Tensor"},
    {TORCH_BOX(&deform_shares),
     "deform_shares(Tensor offset, SymInt[] windows) -> (Tensor, Tensor)"},
    {TORCH_BOX(&deform_shares_backward),
     "deform_shares_backward(Tensor grad, Tensor shares) -> Tensor"},
};
POOLGRAD_DEFINE(kOps)

}  // namespace poolgrad
