// A copy of a CPU tensor, such as a footprint, for which the host does not wait.
#include "families/constants/constants.h"

#include <torch/csrc/stable/library.h>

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
  const Constant settings{count * Index(values.element_size())};
  Call call{Op::kOther, shapes.geometry(), Dtype::kUInt8, CodeType::kFlat, memory};
  call.name = "constant", call.own_settings = &settings;
  serve(memory.cuda(), call,
        {host.dense(values, shapes, Side::kInput), nullptr, result.data_ptr(), nullptr});
  return result;
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(poolgrad, m) {
  m.def("constant(Tensor like, Tensor values) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(poolgrad, CPU, m) { m.impl("constant", TORCH_BOX(&constant)); }

}  // namespace poolgrad
