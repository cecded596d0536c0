// The plan cache. On a small input, checking the arguments in Python takes longer than the pool.
// But all that comes of the checks is one op's settings, so a call like an earlier one can go
// straight to that op.
#pragma once

#include <ATen/PythonTorchFunctionTLS.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/utils/pybind.h>

#include <memory_resource>
#include <unordered_map>

#include "torch/eager/native.h"

namespace poolgrad::eager {

// The tensor in a Python object, or null unless it is plain.
inline const at::Tensor* plain_tensor(PyObject* object) {
  if (!THPVariable_CheckExact(object) || at::impl::torch_function_mode_enabled()) return nullptr;
  const at::Tensor& tensor = THPVariable_Unpack(object);
  return is_plain(tensor) ? &tensor : nullptr;
}

// All that the checks can depend on, as bytes. Values that only compare equal, as 2 and 2.0 do,
// differ here.
class Signature {
 public:
  Signature(py::handle args, py::handle kwargs) {
    bytes_.reserve(256);
    put(c10::impl::tls_local_dispatch_key_set().excluded_.raw_repr());  // for autocast
    bool known = add(args.ptr(), 0);
    PyObject *name, *value;
    for (Py_ssize_t i = 0; known && PyDict_Next(kwargs.ptr(), &i, &name, &value);) {
      known = add(name, 1) && add(value, 1);
    }
    if (!known) input_.reset();
  }

  // The call's one tensor. It is undefined if the bytes do not describe the call.
  const at::Tensor& input() const { return input_; }
  const std::pmr::string& bytes() const { return bytes_; }

 private:
  // Padding is a list of pairs, among the arguments. A list that holds itself must end somewhere.
  static constexpr int kMaxDepth = 4;

  template <typename... Values>
  bool put(Values... values) {
    (bytes_.append(reinterpret_cast<const char*>(&values), sizeof values), ...);
    return true;
  }

  bool add(PyObject* object, int depth) {
    if (PyLong_CheckExact(object)) {
      int overflow;
      return put('i', PyLong_AsLongLongAndOverflow(object, &overflow)) && !overflow;
    }
    if (object == Py_None || PyBool_Check(object) || PyFunction_Check(object)) {
      return put('o', object);
    }
    if (PyFloat_CheckExact(object)) return put('f', PyFloat_AS_DOUBLE(object));
    if (PyUnicode_CheckExact(object) && PyUnicode_IS_ASCII(object)) {
      put('s', PyUnicode_GET_LENGTH(object));
      bytes_.append(static_cast<const char*>(PyUnicode_DATA(object)), PyUnicode_GET_LENGTH(object));
      return true;
    }
    if (PyTuple_Check(object) || PyList_CheckExact(object)) {
      PyObject** const items = PySequence_Fast_ITEMS(object);
      const Py_ssize_t count = PySequence_Fast_GET_SIZE(object);
      return depth < kMaxDepth && put('l', count) &&
             std::all_of(items, items + count, [&](PyObject* o) { return add(o, depth + 1); });
    }
    const at::Tensor* const tensor = input_.defined() ? nullptr : plain_tensor(object);
    if (!tensor) return false;
    input_ = *tensor;
    for (int64_t i = 0; i < input_.dim(); ++i) put('a', input_.sizes()[i], input_.strides()[i]);
    return put('t', input_.scalar_type(), input_.is_cuda(), is_recorded(input_));
  }

  std::pmr::string bytes_;
  at::Tensor input_;
};

// A short list, kept in place.
template <typename List, size_t kCapacity>
class InPlace {
 public:
  explicit InPlace(const List& list) : size_(list.size()) {
    TORCH_INTERNAL_ASSERT(size_ <= kCapacity);
    std::copy(list.begin(), list.end(), items_);
  }

  operator List() const { return List(items_, items_ + size_); }

 private:
  typename List::value_type items_[kCapacity] = {};
  size_t size_;
};

// Each has room for the longest setting that an op accepts.
inline bool in_place(bool flag) { return flag; }
inline auto in_place(const Sizes& windows) { return InPlace<Sizes, 21>(windows); }
inline auto in_place(const std::string& name) { return InPlace<std::string, 32>(name); }
inline auto in_place(const std::vector<double>& scales) {
  return InPlace<std::vector<double>, 3>(scales);
}

// An op's values, and their indices if it gives any.
struct Results {
  at::Tensor values, indices = {};

  py::object to_python() const {
    return indices.defined() ? py::object(py::make_tuple(values, indices)) : py::cast(values);
  }

  // Whether it holds these very tensors, as to_python would.
  bool are(py::handle object) const {
    const auto is = [](const at::Tensor& tensor, PyObject* other) {
      return THPVariable_CheckExact(other) && tensor.is_same(THPVariable_Unpack(other));
    };
    PyObject* const o = object.ptr();
    if (!indices.defined()) return is(values, o);
    return PyTuple_CheckExact(o) && PyTuple_GET_SIZE(o) == 2 &&
           is(values, PyTuple_GET_ITEM(o, 0)) && is(indices, PyTuple_GET_ITEM(o, 1));
  }
};

// An op with its settings. Unlike a std::function, it owns no memory: see PlanCache.
class Plan {
 public:
  Plan() = default;

  template <typename Op, typename... Settings>
  Plan(Op op, const Settings&... settings) {
    const auto closure = [op, ... kept = in_place(settings)](const at::Tensor& input) {
      return Results{op(input, kept...)};
    };
    using Closure = decltype(closure);
    static_assert(sizeof closure <= sizeof closure_ && std::is_trivially_copyable_v<Closure>);
    new (closure_) Closure(closure);
    run_ = [](const void* f, const at::Tensor& input) {
      return (*static_cast<Closure*>(f))(input);
    };
  }

  Results operator()(const at::Tensor& input) const { return run_(closure_, input); }

 private:
  alignas(8) std::byte closure_[328] = {};
  Results (*run_)(const void*, const at::Tensor&) = nullptr;
};

// The last op that a thread has run, while a call that missed the cache is under way.
struct Miss {
  static inline thread_local Miss* current = nullptr;

  Miss() : outer(std::exchange(current, this)) {}
  Miss(const Miss&) = delete;
  ~Miss() { current = outer; }

  static void tell(Miss* miss, const at::Tensor& input, const Results& results, const Plan& plan) {
    if (miss) miss->input = input, miss->results = results, miss->plan = plan;
  }

  Miss* const outer;
  at::Tensor input;
  Results results;
  Plan plan;
};

// Runs an op, and offers its plan to the cache.
template <typename Op, typename... Settings>
Results planned(Op op, const at::Tensor& input, const Settings&... settings) {
  Results results{op(input, settings...)};
  if (Miss::current) Miss::tell(Miss::current, input, results, Plan(op, settings...));
  return results;
}

// The plans of a Python function. Where it has given an op's results on its own input, it is not
// called again. One cached function may call another.
class PlanCache {
 public:
  explicit PlanCache(py::function function) : function_(std::move(function)) {}

  py::object operator()(const py::tuple& args, const py::dict& kwargs) {
    const Signature signature(args, kwargs);
    if (!signature.input().defined()) return function_(*args, **kwargs);
    if (const auto found = plans_.find(signature.bytes()); found != plans_.end()) {
      return run(found->second, signature.input()).to_python();
    }
    Miss miss;
    py::object result = function_(*args, **kwargs);
    if (miss.input.is_same(signature.input()) && miss.results.are(result)) {
      if (plans_.size() >= kMaxPlans) plans_.clear();
      plans_.emplace(signature.bytes(), miss.plan);
      Miss::tell(miss.outer, miss.input, miss.results, miss.plan);
    }
    return result;
  }

 private:
  static constexpr size_t kMaxPlans = 512;

  // The GIL guards the table, so a plan that runs without it is a copy.
  static Results run(const Plan plan, const at::Tensor& input) {
    const py::gil_scoped_release released;
    Results results = plan(input);
    Miss::tell(Miss::current, input, results, plan);
    return results;
  }

  const py::function function_;
  // An entry is made while its call's tensors are alive. From malloc, it would outlive them in
  // their midst, and keep their freed blocks from merging: with changing shapes, the heap would
  // only grow.
  std::pmr::unsynchronized_pool_resource pool_;
  std::pmr::unordered_map<std::pmr::string, Plan> plans_{&pool_};
};

}  // namespace poolgrad::eager
