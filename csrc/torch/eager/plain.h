// Which tensors may go around torch's dispatcher, because it would only pass their calls on.
#pragma once

#include <ATen/PythonTorchFunctionTLS.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <torch/csrc/autograd/python_variable.h>

#include <atomic>

namespace poolgrad::eager {

// The GPUs that have passed their self-test.
inline std::atomic<bool> approved[256];

// Whether an op would meet nothing but autograd's reverse mode on the way to its native kernel. No
// transform, mode, subclass, tangent or lazy negation is at work, and no GPU that has yet to pass
// its check.
inline bool is_plain(const at::Tensor& tensor) {
  using c10::DispatchKey;
  constexpr c10::DispatchKeySet kPlain{DispatchKey::CPU,           DispatchKey::AutogradCPU,
                                       DispatchKey::AutocastCPU,   DispatchKey::CUDA,
                                       DispatchKey::AutogradCUDA,  DispatchKey::AutocastCUDA,
                                       DispatchKey::BackendSelect, DispatchKey::ADInplaceOrView};
  const c10::DispatchKeySet keys =
      tensor.key_set() | c10::impl::tls_local_dispatch_key_set().included_;
  return tensor.defined() && (keys.raw_repr() & ~kPlain.raw_repr()) == 0 &&
         !tensor._fw_grad(/*level=*/0).defined() &&
         (!tensor.is_cuda() || approved[uint8_t(tensor.device().index())]);
}

// The tensor in a Python object, or null unless it is plain.
inline const at::Tensor* plain_tensor(PyObject* object) {
  if (!THPVariable_CheckExact(object) || at::impl::torch_function_mode_enabled()) return nullptr;
  const at::Tensor& tensor = THPVariable_Unpack(object);
  return is_plain(tensor) ? &tensor : nullptr;
}

// Whether autograd records what is done with a plain tensor.
inline bool is_recorded(const at::Tensor& tensor) {
  return tensor.requires_grad() && c10::GradMode::is_enabled() &&
         !c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutogradFunctionality);
}

}  // namespace poolgrad::eager
