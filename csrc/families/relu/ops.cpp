// The ops of the ReLU that keeps a bit for each element. They take tensors of one axis, and have no
// derivatives of their own.
#include "families/relu/relu.h"
#include "torch/definitions.h"
#include "torch/devices.h"
#include "torch/tensors.h"

namespace poolgrad {
namespace {

// Elements on the input's side, and bytes on the output's.
Shapes shapes_of(const Tensor& input) {
  if (input.dim() != 1 || input.numel() == 0) {
    refuse("input must have one axis, and an element; got shape ", input.sizes().vec());
  }
  if (dtype_of(input) > Dtype::kFloat64) {
    refuse("input must be floating-point; got ", toString(input.scalar_type()));
  }
  const Index count = input.numel();
  return {input, "input", Side::kInput, {count, ceil_div<Index>(count, 8), 8, 8, 1, 0, 0}, false};
}

// One call of an op.
class Rectifier {
 public:
  explicit Rectifier(const Tensor& input)
      : input_(input), shapes_(shapes_of(input)), memory_(input) {}

  Tensor empty_result() const { return memory_.empty(shapes_, Side::kInput, input_.scalar_type()); }

  Tensor pack(const Tensor& result) {
    const void* source = memory_.dense(input_, shapes_, Side::kInput);
    if (&result == &input_ && source != input_.const_data_ptr()) {
      refuse("to be overwritten, input must be contiguous and aligned; got a stride of ",
             input_.stride(0));
    }
    Tensor bits = memory_.empty(shapes_, Side::kOutput, ScalarType::Byte);
    run(kReluPack, {source, nullptr, result.mutable_data_ptr(), bits.data_ptr()});
    return bits;
  }

  Tensor unpack(const Tensor& bits) {
    shapes_.expect(bits, "bits", Side::kOutput);
    check_device(bits, "bits", input_);
    if (bits.scalar_type() != ScalarType::Byte) {
      refuse("bits must be Byte; got ", toString(bits.scalar_type()));
    }
    Tensor result = empty_result();
    run(kReluUnpack, {memory_.dense(input_, shapes_, Side::kInput),
                      memory_.dense(bits, shapes_, Side::kOutput), result.data_ptr(), nullptr});
    return result;
  }

 private:
  void run(const Op<>& op, const Buffers& buffers) {
    const Call call{shapes_.geometry(), dtype_of(input_), CodeType::kByte, memory_};
    serve(memory_.cuda(), op.request(call, buffers));
  }

  const Tensor& input_;
  const Shapes shapes_;
  Memory memory_;
};

std::tuple<Tensor, Tensor> relu_pack(const Tensor& input) {
  Rectifier op(input);
  Tensor result = op.empty_result();
  return {result, op.pack(result)};
}

Tensor relu_pack_in_place(const Tensor& input) { return Rectifier(input).pack(input); }

Tensor relu_unpack(const Tensor& input, const Tensor& bits) {
  return Rectifier(input).unpack(bits);
}

}  // namespace

constexpr Definition kOps[] = {
    {TORCH_BOX(&relu_pack), "relu_pack(Tensor input) -> (Tensor, Tensor)"},
    {TORCH_BOX(&relu_pack_in_place), "relu_pack_in_place(Tensor(a!) input) -> Tensor"},
    {TORCH_BOX(&relu_unpack), "relu_unpack(Tensor input, Tensor bits) -> Tensor"},
};
POOLGRAD_DEFINE(kOps)

}  // namespace poolgrad
