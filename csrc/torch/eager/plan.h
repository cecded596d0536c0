// A plan is the ops that a Python function called, with their settings. A Recorder makes one by
// watching a call, and it then stands for the function on any tensors like that call's.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "torch/eager/op.h"

namespace poolgrad::eager {

// A plan's tensors are numbered: first the function's arguments, then the results of each step.
using Tensors = c10::SmallVector<at::Tensor, 16>;

struct Step {
  // Where a tensor goes: an argument, or an item of one that is a list.
  struct Hole {
    int argument, item, tensor;
    bool is_last_use = false;
  };

  c10::OperatorHandle handle;
  const Op* op;  // or null for one of torch's
  Stack arguments;
  std::vector<Hole> holes;
};

struct Plan {
  // Leaves the results among the tensors.
  void run(Tensors& tensors) const {
    Stack stack;
    for (const Step& step : steps) {
      stack = step.arguments;
      for (const Step::Hole& hole : step.holes) {
        at::Tensor& own = tensors[hole.tensor];
        at::Tensor tensor = hole.is_last_use ? std::move(own) : own;
        c10::IValue& argument = stack[hole.argument];
        if (hole.item < 0) {
          argument = std::move(tensor);
        } else {
          if (argument.isSameIdentity(step.arguments[hole.argument])) {
            argument = argument.toTensorList().copy();
          }
          argument.toTensorList().set(hole.item, std::move(tensor));
        }
      }
      step.op ? step.op->run(stack) : step.handle.callBoxed(stack);
      for (c10::IValue& result : stack) tensors.push_back(std::move(result).toTensor());
    }
  }

  std::vector<Step> steps;
  std::vector<int> results;
  bool gives_tuple = false;
};

// Watches the outermost ops on its thread while it lives. Small CPU tensors that do not depend on
// the arguments, such as a Gaussian's weights, become the plan's constants.
class Recorder {
 public:
  static inline thread_local Recorder* current = nullptr;

  // Torch's ops that may be steps. None lets Python see a tensor's values or changes a tensor, and
  // the shapes of their results follow from those of their arguments.
  static inline std::unordered_set<std::string> repeatable;

  explicit Recorder(const Tensors& arguments) {
    for (const at::Tensor& tensor : arguments) number(tensor);
    const auto start = [](const at::RecordFunction& f) -> std::unique_ptr<at::ObserverContext> {
      if (current && current->depth_++ == 0) current->open(f);
      return nullptr;
    };
    const auto end = [](const at::RecordFunction& f, at::ObserverContext*) {
      if (current && --current->depth_ == 0) current->close(f.outputs());
    };
    callback_ = at::addThreadLocalCallback(at::RecordFunctionCallback(start, end)
                                               .needsInputs(true)
                                               .needsOutputs(true)
                                               .scopes({at::RecordScope::FUNCTION}));
    current = this;
  }

  Recorder(const Recorder&) = delete;

  ~Recorder() {
    current = nullptr;
    at::removeCallback(callback_);
  }

  // As op.run, which passes no dispatcher.
  static void run(const Op& op, Stack& stack) {
    Recorder* const self = current;
    if (!self || self->depth_ > 0) return op.run(stack);
    const bool was_faithful = std::exchange(self->is_faithful_, false);  // in case it throws
    self->open(op.handle, &op, stack), ++self->depth_;
    op.run(stack);
    self->is_faithful_ = was_faithful, --self->depth_, self->close(stack);
  }

  // Null unless the steps give just what the function did.
  std::unique_ptr<Plan> finish(py::handle result) {
    plan_->gives_tuple = PyTuple_CheckExact(result.ptr());
    std::unordered_set<int> needed;
    for (const py::handle part : plan_->gives_tuple ? py::reinterpret_borrow<py::tuple>(result)
                                                    : py::tuple(py::make_tuple(result))) {
      const at::Tensor* const tensor = plain_tensor(part.ptr());
      const int own = tensor ? find(*tensor) : -1;
      if (own < 0 || !is_faithful_) return nullptr;
      plan_->results.push_back(own), needed.insert(own);
    }
    for (auto step = plan_->steps.rbegin(); step != plan_->steps.rend(); ++step) {
      for (auto hole = step->holes.rbegin(); hole != step->holes.rend(); ++hole) {
        hole->is_last_use = needed.insert(hole->tensor).second;
      }
    }
    return std::move(plan_);
  }

 private:
  using Weak = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;

  static bool can_be_constant(const at::Tensor& tensor) {
    return !tensor.defined() || (tensor.is_cpu() && tensor.has_storage() &&
                                 !tensor.requires_grad() && tensor.storage().nbytes() <= 4096);
  }

  // All that a step's outcome may depend on beside its arguments, and a `with` block may change.
  static std::pair<bool, c10::DispatchKeySet> modes() {
    return {c10::GradMode::is_enabled(), c10::impl::tls_local_dispatch_key_set().excluded_};
  }

  // A weak reference keeps the address from being used again, and does not keep the data.
  void number(const at::Tensor& tensor) {
    numbers_[tensor.unsafeGetTensorImpl()] = int(seen_.size());
    seen_.emplace_back(tensor.getIntrusivePtr());
  }

  int find(const at::Tensor& tensor) const {
    const auto found = numbers_.find(tensor.unsafeGetTensorImpl());
    return found == numbers_.end() ? -1 : found->second;
  }

  void open(const at::RecordFunction& f) {
    const auto name = f.operator_name();
    const auto handle = name ? c10::Dispatcher::singleton().findOp(*name) : std::nullopt;
    if (!handle) is_faithful_ = false;
    if (is_faithful_) open(*handle, nullptr, Stack(f.inputs().begin(), f.inputs().end()));
  }

  void open(const c10::OperatorHandle& handle, const Op* op, Stack arguments) {
    Step& step = step_.emplace(Step{handle, op, std::move(arguments), {}});
    step_fits_ = op || repeatable.contains(handle.schema().name());
    const auto kept = [&](const at::Tensor& tensor, int argument, int item) {
      const int own = find(tensor);
      if (own >= 0) return step.holes.push_back({argument, item, own}), at::Tensor();
      return step_fits_ &= can_be_constant(tensor), tensor;
    };
    for (int i = 0; i < int(step.arguments.size()); ++i) {
      c10::IValue& argument = step.arguments[i];
      if (argument.isTensor()) argument = kept(argument.toTensor(), i, -1);
      if (argument.isList() && !argument.isTensorList()) {
        for (const c10::IValue& item : argument.toListRef()) is_faithful_ &= !item.isTensor();
      }
      if (!argument.isTensorList()) continue;
      c10::List<at::Tensor> items;
      for (const at::Tensor& item : argument.toTensorVector()) {
        items.push_back(kept(item, i, int(items.size())));
      }
      argument = std::move(items);
    }
    step_fits_ &= step.holes.empty() || modes() == modes_;  // Torch makes tensors below autograd.
  }

  void close(const Stack& results) {
    if (!is_faithful_) return;
    Step& step = *step_;
    const c10::FunctionSchema& schema = step.handle.schema();
    bool is_constant = step.holes.empty() && !step.handle.hasTag(at::Tag::nondeterministic_seeded);
    for (const c10::IValue& result : results) {
      is_constant &= !result.isTensor() || can_be_constant(result.toTensor());
      step_fits_ &= result.isTensor();
    }
    // An earlier step may hold a constant that this changes. Torch's own making of one does not.
    if (is_constant && (!schema.is_mutable() || schema.name() == "aten::detach_")) return;
    is_faithful_ = step_fits_ && results.size() == schema.returns().size();
    if (!is_faithful_ || (results.size() == 1 && find(results[0].toTensor()) >= 0)) return;
    for (const c10::IValue& result : results) number(result.toTensor());
    plan_->steps.push_back(std::move(step));
  }

  const at::RecordFunctionGuard callbacks_are_on_;
  const std::pair<bool, c10::DispatchKeySet> modes_ = modes();
  at::CallbackHandle callback_;
  std::unique_ptr<Plan> plan_ = std::make_unique<Plan>();
  std::vector<Weak> seen_;
  std::unordered_map<const c10::TensorImpl*, int> numbers_;
  std::optional<Step> step_;  // the one that is under way
  bool step_fits_ = false, is_faithful_ = true;
  int depth_ = 0;
};

}  // namespace poolgrad::eager
