// The short way from Python to the native ops and their gradients. Unlike poolgrad._C, this library
// uses torch's C++ classes, and so loads only under the torch that it was built with.
#include <ATen/ops/rand.h>
#include <torch/csrc/Exceptions.h>

#include "torch/eager/linear.h"
#include "torch/eager/plan_cache.h"

namespace poolgrad::eager {

// An argument that only a plain tensor converts to.
struct Plain : at::Tensor {};

}  // namespace poolgrad::eager

template <>
struct pybind11::detail::type_caster<poolgrad::eager::Plain> {
  PYBIND11_TYPE_CASTER(poolgrad::eager::Plain, const_name("Tensor"));

  bool load(handle object, bool /*convert*/) {
    const at::Tensor* const tensor = poolgrad::eager::plain_tensor(object.ptr());
    if (tensor) value = {*tensor};
    return tensor;
  }
};

template <>
struct pybind11::detail::type_caster<poolgrad::eager::Results> {
  PYBIND11_TYPE_CASTER(poolgrad::eager::Results, const_name("Results"));

  static handle cast(const poolgrad::eager::Results& results, return_value_policy, handle) {
    return results.to_python().release();
  }
};

namespace poolgrad::eager {
namespace {

std::tuple<at::Tensor, at::Tensor> select(const Plain& input, const Sizes& windows,
                                          bool channels_last, bool minimum,
                                          const std::string& mode) {
  auto [values, code] =
      natively("poolgrad::select", ops->select, input, windows, channels_last, minimum, mode);
  return {
      record(input, std::move(values), {Linear::kGather, windows, channels_last, mode, code, true}),
      code};
}

at::Tensor select_values(const at::Tensor& input, const Sizes& windows, bool channels_last,
                         bool minimum, const std::string& mode) {
  if (is_recorded(input))
    return std::get<0>(select({input}, windows, channels_last, minimum, mode));
  return natively("poolgrad::select_values", ops->select_values, input, windows, channels_last,
                  minimum, mode);
}

template <Linear::Kind kKind>
at::Tensor follow(const Plain& input, const Plain& code, const Sizes& windows, bool channels_last,
                  bool trusted, const std::string& mode) {
  return apply({kKind, windows, channels_last, mode, code, trusted}, input);
}

at::Tensor resample(const at::Tensor& input, const Sizes& windows, bool channels_last,
                    const std::string& filter, const std::vector<double>& scales,
                    bool align_corners, bool transposed, const std::string& mode) {
  return apply({Linear::kResample,
                windows,
                channels_last,
                mode,
                {},
                false,
                filter,
                scales,
                align_corners,
                transposed},
               input);
}

at::Tensor locate(const Plain& code, const Sizes& windows, bool channels_last, bool trusted,
                  const std::string& mode) {
  return natively("poolgrad::locate", ops->locate, code, windows, channels_last, trusted, mode);
}

Results select_with_indices(const at::Tensor& input, const Sizes& windows, bool channels_last,
                            bool minimum, const std::string& mode) {
  const auto [values, code] = select({input}, windows, channels_last, minimum, mode);
  return {values, locate({code}, windows, channels_last, true, mode)};
}

at::Tensor keep_last(const Plain& indices, const Sizes& windows, bool channels_last) {
  return natively("poolgrad::keep_last", ops->keep_last, indices, windows, channels_last);
}

// Fractional pooling on samples that it draws, as `_pool_at_random` in _fractional.py.
Results fractional_at_random(const at::Tensor& input, const Sizes& windows, bool channels_last,
                             bool with_indices) {
  const int64_t rank = windows.size() / 7;
  Sizes shape = input.sizes().slice(0, input.dim() - rank).vec();
  shape.push_back(rank);
  at::Tensor samples = at::rand(shape, input.options());
  if (samples.is_cuda() && samples.element_size() == 2) samples = samples.to(at::kFloat);
  const at::Tensor indices =
      natively("poolgrad::fractional", ops->fractional, input, samples, windows, channels_last);
  return {apply({Linear::kGather, windows, channels_last, "", indices}, input),
          with_indices ? indices : at::Tensor()};
}

// Offers an op on one tensor to the plan cache.
template <typename Result, typename... Settings>
auto cacheable(Result (*op)(const at::Tensor&, Settings...)) {
  return [op](const Plain& input, Settings... settings) { return planned(op, input, settings...); };
}

}  // namespace

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  ops = static_cast<const Ops*>(PyCapsule_Import(kOpsCapsule, 0));
  if (!ops) throw pybind11::error_already_set();

  // Each op gives None for arguments that it does not take.
  const auto offer = [&](const char* name, auto op, const auto&... arguments) {
    m.def(name, torch::wrap_pybind_function_no_gil(std::move(op)), arguments...);
    m.def(name, [](const pybind11::args&) {});
  };
  const py::arg _;
  const py::arg_v mode("padding_mode", "");
  offer("select", select, _, _, _, _, mode);
  offer("select_values", cacheable(select_values), _, _, _, _, mode);
  offer("select_with_indices", cacheable(select_with_indices), _, _, _, _, mode);
  offer("scatter", follow<Linear::kScatter>, _, _, _, _, _, mode);
  offer("gather", follow<Linear::kGather>, _, _, _, _, _, mode);
  offer("resample", cacheable(resample), _, _, _, _, _, _, _, mode);
  offer("locate", locate, _, _, _, _, mode);
  offer("keep_last", keep_last);
  offer("fractional_at_random", cacheable(fractional_at_random));

  m.def("plan_cache", [](py::function function) {
    const auto call = [cache = std::make_shared<PlanCache>(std::move(function))](
                          const py::tuple& args, const py::dict& kwargs) {
      return (*cache)(args, kwargs);
    };
    return py::cpp_function(torch::wrap_pybind_function(std::move(call)));
  });
}

}  // namespace poolgrad::eager
