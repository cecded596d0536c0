// Calls the native ops without torch's dispatcher, wherever it would only pass the call on.
#pragma once

#include <ATen/SequenceNumber.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/Tensor.h>
#include <ATen/record_function.h>
#include <torch/csrc/inductor/aoti_torch/utils.h>

#include <string_view>

#include "torch/ops.h"

namespace poolgrad::eager {

inline const Ops* ops;  // those of poolgrad._C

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
         (!tensor.is_cuda() || ops->is_approved(tensor.device().index()));
}

// Whether autograd records what is done with a plain tensor.
inline bool is_recorded(const at::Tensor& tensor) {
  return tensor.requires_grad() && c10::GradMode::is_enabled() &&
         !c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutogradFunctionality);
}

// The ops take and give the stable ABI's handles to tensors.
inline Tensor wrap(const at::Tensor& tensor) {
  return Tensor(torch::aot_inductor::new_tensor_handle(at::Tensor(tensor)));
}
template <typename T>
  requires(!std::is_base_of_v<at::Tensor, T>)
const T& wrap(const T& setting) {
  return setting;
}

inline at::Tensor unwrap(const Tensor& tensor) {
  return *torch::aot_inductor::tensor_handle_to_tensor_pointer(tensor.get());
}
inline std::tuple<at::Tensor, at::Tensor> unwrap(const std::tuple<Tensor, Tensor>& both) {
  return {unwrap(std::get<0>(both)), unwrap(std::get<1>(both))};
}

// Runs an op on plain tensors. A profiler sees that, and autograd does not.
template <typename Op, typename... Rest>
auto natively(const char* name, Op op, const at::Tensor& first, const Rest&... rest) {
  RECORD_FUNCTION(name, (std::vector<c10::IValue>{first, rest...}), at::sequence_number::peek());
  const at::AutoDispatchBelowADInplaceOrView below;  // An op may copy its arguments.
  try {
    return unwrap(op(wrap(first), wrap(rest)...));
  } catch (const std::runtime_error& error) {  // as run_kernel in _native.py
    const std::string_view message = error.what();
    const bool exhausted = message.starts_with("poolgrad: out of memory") ||
                           message.starts_with("poolgrad: CUDA error: out of memory");
    TORCH_CHECK_WITH(OutOfMemoryError, !(exhausted && first.is_cuda()), "CUDA out of memory. ",
                     error.what());
    throw;
  }
}

}  // namespace poolgrad::eager
