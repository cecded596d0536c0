// The short way from Python to the native ops and their gradients. Unlike poolgrad._C, this library
// uses torch's C++ classes, and so loads only under the torch that it was built with.
#include <torch/csrc/Exceptions.h>

#include "torch/eager/plan_cache.h"

namespace poolgrad::eager {
namespace {

bool are_plain(const py::tuple& args) {
  for (const py::handle arg : args) {
    if (THPVariable_Check(arg.ptr()) && !plain_tensor(arg.ptr())) return false;
  }
  return !args.empty() && THPVariable_Check(args[0].ptr());
}

// None unless the tensors are plain.
py::object run(const Op& op, const py::tuple& args) {
  if (!are_plain(args)) return py::none();
  Stack stack = torch::jit::createStackForSchema(op.handle.schema(), args, {}, std::nullopt);
  {
    const py::gil_scoped_release released;
    Recorder::run(op, stack);
  }
  return torch::jit::createPyObjectForStack(std::move(stack));
}

void set_rule(Op& op, const std::vector<std::tuple<int, int, py::object>>& extras,
              const std::vector<std::tuple<Places, Places, Places, py::object>>& terms) {
  std::vector<Extra> own_extras;
  for (const auto& [kind, place, value] : extras) {
    own_extras.push_back(
        {Extra::Kind(kind), place, torch::jit::toIValue(value, c10::AnyType::get())});
  }
  std::vector<Term> own_terms;
  for (const auto& [targets, seeds, operands, callee] : terms) {
    const Op* const other = py::isinstance<Op>(callee) ? callee.cast<const Op*>() : nullptr;
    own_terms.push_back({targets, seeds, operands, other, callee});
  }
  op.set_rule(std::move(own_extras), std::move(own_terms));
}

}  // namespace

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  py::class_<Op>(m, "Op", py::module_local())
      .def("set_rule", set_rule)
      .def("run", torch::wrap_pybind_function(run));
  const auto op = [](const char* name, const char* overload) -> Op& {
    return Op::all().emplace_back(
        Op(c10::Dispatcher::singleton().findSchemaOrThrow(name, overload)));
  };
  m.def("op", op, py::return_value_policy::reference);
  m.def("are_plain", are_plain);
  m.def("approve", [](uint8_t gpu) { approved[gpu] = true; });

  const auto call = [](PlanCache& cache, const py::tuple& args, const py::dict& kwargs) {
    return cache(args, kwargs);
  };
  py::class_<PlanCache>(m, "PlanCache", py::module_local())
      .def(py::init<py::function>())
      .def("call", torch::wrap_pybind_function(call))
      .def("clear", &PlanCache::clear);
  m.def("set_repeatable",
        [](const std::unordered_set<std::string>& names) { Recorder::repeatable = names; });
}

}  // namespace poolgrad::eager
