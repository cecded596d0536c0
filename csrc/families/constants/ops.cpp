// A copy of a CPU tensor, such as a footprint, for which the host does not wait.
#include "families/constants/constants.h"
#include "torch/definitions.h"
#include "torch/devices.h"
#include "torch/tensors.h"

namespace poolgrad {
namespace {

// `values`, contiguous, on the device of `like`.
Tensor constant(const Tensor& like, const Tensor& values) {
  if (!values.is_cpu() || values.dim() != 1) {
    refuse("values must be a CPU tensor with one axis; got shape ", values.sizes().vec());
  }
  const Index count = values.numel();
  const Shapes shapes(values, "values", Side::kInput, {count, count, 1, 1, 1, 0, 0}, false);
  Memory host(values), memory(like);
  Tensor result = memory.empty(shapes, Side::kInput, values.scalar_type());
  const ConstantCall call{{shapes.geometry(), Dtype::kUInt8, CodeType::kFlat, memory},
                          {count * Index(values.element_size())}};
  const void* source = host.dense(values, shapes, Side::kInput);
  serve(memory.cuda(), kConstant.request(call, {source, nullptr, result.data_ptr(), nullptr}));
  return result;
}

}  // namespace

constexpr Definition kOps[] = {
    {TORCH_BOX(&constant), "constant(Tensor like, Tensor values) -> Tensor"},
};
POOLGRAD_DEFINE(kOps)

}  // namespace poolgrad
