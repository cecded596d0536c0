// The plan cache. On a small input, or beside a GPU, checking the arguments in Python takes longer
// than the kernels. But all that comes of the checks is a few ops and their settings, so a call
// like an earlier one can go straight to those.
#pragma once

#include <ATen/autocast_mode.h>
#include <torch/csrc/Dtype.h>

#include "torch/eager/plan.h"

namespace poolgrad::eager {

// All that the checks can depend on, as bytes. Values that only compare equal, as 2 and 2.0 do,
// differ here.
class Signature {
 public:
  Signature(const py::tuple& args, py::handle kwargs)
      : first_(args.empty() ? nullptr : args[0].ptr()) {
    put(c10::impl::tls_local_dispatch_key_set().excluded_.raw_repr(), c10::GradMode::is_enabled(),
        at::autocast::get_autocast_dtype(at::kCPU), at::autocast::get_autocast_dtype(at::kCUDA),
        c10::get_default_dtype_as_scalartype());
    bool known = add(args.ptr(), 0);
    PyObject *name, *value;
    for (Py_ssize_t i = 0; known && PyDict_Next(kwargs.ptr(), &i, &name, &value);) {
      known = add(name, 1) && add(value, 1);
    }
    if (!known) tensors.clear();
  }

  std::string_view bytes() const { return {bytes_.data(), bytes_.size()}; }

  // The call's, each once. There are none if the bytes do not describe the call.
  Tensors tensors;

 private:
  // Padding is a list of pairs, among the arguments. A list that holds itself must end somewhere.
  static constexpr int kMaxDepth = 4;
  // A longer list is data, such as a mask, and does not come again.
  static constexpr Py_ssize_t kMaxItems = 64;

  template <typename... Values>
  bool put(const Values&... values) {
    (bytes_.append(reinterpret_cast<const char*>(&values),
                   reinterpret_cast<const char*>(&values + 1)),
     ...);
    return true;
  }

  bool add(PyObject* object, int depth) {
    if (PyLong_CheckExact(object)) {
      int overflow;
      return put('i', PyLong_AsLongLongAndOverflow(object, &overflow)) && !overflow;
    }
    // A first argument may be the public function that was called. A user's could do anything.
    const bool is_ours = PyFunction_Check(object) && object == first_;
    if (object == Py_None || PyBool_Check(object) || THPDtype_Check(object) || is_ours) {
      return put('o', object);
    }
    if (PyFloat_CheckExact(object)) return put('f', PyFloat_AS_DOUBLE(object));
    if (PyUnicode_CheckExact(object) && PyUnicode_IS_ASCII(object)) {
      const char* const text = static_cast<const char*>(PyUnicode_DATA(object));
      put('s', PyUnicode_GET_LENGTH(object));
      return bytes_.append(text, text + PyUnicode_GET_LENGTH(object)), true;
    }
    if (PyTuple_Check(object) || PyList_CheckExact(object)) {
      PyObject** const items = PySequence_Fast_ITEMS(object);
      const Py_ssize_t count = PySequence_Fast_GET_SIZE(object);
      return depth < kMaxDepth && count <= kMaxItems &&
             put(PyTuple_Check(object) ? '(' : '[', count) &&
             std::all_of(items, items + count, [&](PyObject* o) { return add(o, depth + 1); });
    }
    const at::Tensor* const tensor = plain_tensor(object);
    if (!tensor) return false;
    for (size_t i = 0; i < tensors.size(); ++i) {
      if (tensors[i].is_same(*tensor)) return put('=', i);
    }
    const at::Tensor& t = tensors.emplace_back(*tensor);
    for (int64_t i = 0; i < t.dim(); ++i) put('a', t.sizes()[i], t.strides()[i]);
    return put('t', t.scalar_type(), t.device().index(), t.is_cuda(), t.requires_grad());
  }

  const PyObject* const first_;
  c10::SmallVector<char, 512> bytes_;
};

// The plans of a Python function. The GIL guards it.
class PlanCache {
 public:
  explicit PlanCache(py::function function) : function_(std::move(function)) {}

  py::object operator()(const py::tuple& args, const py::dict& kwargs) {
    const auto in_python = [&] { return function_(*args, **kwargs); };
    if (Recorder::current) return in_python();  // Its steps belong to the caller's plan.
    Signature signature(args, kwargs);
    if (signature.tensors.empty()) return in_python();
    if (const auto found = plans_.find(signature.bytes()); found != plans_.end()) {
      py::object result = found->second ? run(found->second, signature.tensors) : py::object();
      return result ? result : in_python();
    }
    // A plan's small blocks outlive their call's tensors in their midst, and keep the freed ones
    // from merging. So shapes that never come again get none: the heap would only grow.
    const size_t hash = Hash()(signature.bytes());
    if (std::exchange(seen_[hash % seen_.size()], hash) != hash) return in_python();
    Recorder recorder(signature.tensors);
    py::object result = in_python();
    if (plans_.size() >= kMaxPlans) plans_.clear();
    plans_.emplace(signature.bytes(), recorder.finish(result));
    return result;
  }

  void clear() { plans_.clear(), seen_ = {}; }

 private:
  static constexpr size_t kMaxPlans = 512;

  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  // Null if a step refuses the values. The function then fails too, and in its own words.
  static py::object run(const std::shared_ptr<const Plan> plan, Tensors& tensors) {
    try {
      const py::gil_scoped_release released;
      plan->run(tensors);
    } catch (const c10::OutOfMemoryError&) {
      throw;
    } catch (const c10::Error&) {
      return {};
    } catch (const std::runtime_error&) {
      return {};
    }
    if (!plan->gives_tuple) return py::cast(tensors[plan->results[0]]);
    py::tuple results(plan->results.size());
    for (size_t i = 0; i < results.size(); ++i) results[i] = tensors[plan->results[i]];
    return results;
  }

  const py::function function_;
  std::array<size_t, 1021> seen_ = {};
  // A call that can have no plan has a null one.
  std::unordered_map<std::string, std::shared_ptr<const Plan>, Hash, std::equal_to<>> plans_;
};

}  // namespace poolgrad::eager
