// poolgrad._C. Importing it registers the ops.
#include <dlfcn.h>

#include "backends.h"
#include "ops.h"

#undef TORCH_TARGET_VERSION  // The pybind11 that comes with torch 2.11 refuses to build under it.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

namespace {

// The stable ABI has these since torch 2.14. They are looked up, so that older ones load us too.
AOTITorchError (*from_python)(void* object, AtenTensorHandle* tensor);
AOTITorchError (*to_python)(AtenTensorHandle tensor, void* type, void** object);

bool find_conversions() {
  Dl_info torch;
  if (!dladdr(reinterpret_cast<void*>(&aoti_torch_empty_strided), &torch)) return false;
  void* library = dlopen(torch.dli_fname, RTLD_NOW | RTLD_NOLOAD);
  if (!library) return false;
  from_python =
      reinterpret_cast<decltype(from_python)>(dlsym(library, "torch_tensor_from_pyobject"));
  to_python = reinterpret_cast<decltype(to_python)>(dlsym(library, "torch_tensor_to_pyobject"));
  return from_python && to_python;
}

}  // namespace

template <>
struct pybind11::detail::type_caster<poolgrad::Tensor> {
  static constexpr auto name = const_name("Tensor");
  template <typename>
  using cast_op_type = const poolgrad::Tensor&;

  bool load(handle object, bool /*convert*/) {
    AtenTensorHandle handle = nullptr;
    if (from_python(object.ptr(), &handle)) return false;
    tensor.emplace(handle);
    return true;
  }
  operator const poolgrad::Tensor&() const { return *tensor; }

  static handle cast(const poolgrad::Tensor& result, return_value_policy, handle) {
    void* object = nullptr;
    if (to_python(result.get(), nullptr, &object)) throw std::bad_alloc();
    return static_cast<PyObject*>(object);
  }

  std::optional<poolgrad::Tensor> tensor;
};

PYBIND11_MODULE(_C, m) {
  m.def("instruction_sets", &poolgrad::instruction_sets);
  m.def("use_instruction_set", &poolgrad::use_instruction_set);
  m.def("load_kernels", &poolgrad::load_kernels);
  m.def("cpu_kernels", [] { return poolgrad::kernels_for(false).name; });
#ifdef _OPENMP
  m.attr("openmp") = true;
#else
  m.attr("openmp") = false;
#endif

  // The ops by name, as plain functions: the dispatcher takes longer than a small pool does.
  pybind11::dict ops;
  const auto offer = [&](const char* name, auto op) {
    ops[name] = pybind11::cpp_function(op, pybind11::name(name),
                                       pybind11::call_guard<pybind11::gil_scoped_release>());
  };
  if (find_conversions()) {
    offer("select", &poolgrad::select);
    offer("select_values", &poolgrad::select_values);
    offer("scatter", &poolgrad::scatter);
    offer("gather", &poolgrad::gather);
    offer("locate", &poolgrad::locate);
    offer("keep_last", &poolgrad::keep_last);
    offer("resample", &poolgrad::resample);
  }
  m.attr("ops") = ops;
}
