// Runs an op on plain tensors, and records a node whose backward follows the op's declaration.
// _core/_derivatives.py reads the same declaration for all other tensors, and explains its words.
#pragma once

#include <ATen/SequenceNumber.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/csrc/jit/python/pybind_utils.h>

#include <algorithm>
#include <bit>
#include <deque>
#include <string_view>

#include "torch/eager/plain.h"

namespace poolgrad::eager {

using torch::autograd::variable_list;
using torch::jit::Stack;

// Places in a frame: an op's arguments, then its results, then the extras.
using Places = std::vector<int>;
using PlaceSet = uint64_t;

inline bool holds(PlaceSet set, size_t place) { return set >> place & 1; }

inline PlaceSet set_of(const Places& places) {
  PlaceSet set = 0;
  for (const int place : places) set |= place < 0 ? 0 : PlaceSet{1} << place;
  return set;
}

struct Extra {
  enum Kind { kConstant, kNot, kSize, kNeeded };

  c10::IValue of(const Stack& frame, PlaceSet needed) const {
    if (kind == kNot) return !frame[place].toBool();
    if (kind == kSize) return frame[place].toTensor().size(value.toInt());
    return kind == kNeeded ? c10::IValue(holds(needed, place)) : value;
  }

  Kind kind;
  int place;
  c10::IValue value;
};

class Op;

// One of an op's backward terms. It calls another op, or else a function in Python.
struct Term {
  Stack evaluate(Stack arguments) const;

  Places targets, seeds;
  Places operands;  // ~place stands for the gradient of that result
  const Op* op;
  py::object function;
};

class Op {
 public:
  // Never destroyed, since a term may hold a Python object.
  static std::deque<Op>& all() {
    static auto* const ops = new std::deque<Op>;
    return *ops;
  }

  explicit Op(const c10::OperatorHandle& handle)
      : handle(handle),
        number_(int64_t(all().size())),
        is_ours_(handle.schema().name().starts_with("poolgrad::")) {}

  void set_rule(std::vector<Extra> extras, std::vector<Term> terms) {
    extras_ = std::move(extras), terms_ = std::move(terms);
    for (const Term& term : terms_) targets_ |= set_of(term.targets), seeds_ |= set_of(term.seeds);
  }

  // Replaces the arguments by the results. All tensors must be plain.
  void run(Stack& stack) const {
    PlaceSet needed = 0;
    variable_list inputs;
    for (size_t i = 0; i < stack.size(); ++i) {
      if (!holds(targets_, i) || !stack[i].isTensor() || !is_recorded(stack[i].toTensor()))
        continue;
      needed |= PlaceSet{1} << i, inputs.push_back(stack[i].toTensor());
    }
    if (!needed) return run_kernel(stack);
    Stack frame;
    frame.reserve(stack.size() + handle.schema().returns().size() + extras_.size());
    frame.assign(stack.begin(), stack.end());
    const size_t first_result = frame.size();
    run_kernel(stack);
    frame.insert(frame.end(), stack.begin(), stack.end());
    for (const Extra& extra : extras_) frame.push_back(extra.of(frame, needed));
    variable_list outputs = Node::apply(at::TensorList(inputs), Done{*this, frame, needed});
    for (size_t i = 0, next = 0; i < stack.size(); ++i) {
      if (holds(seeds_, first_result + i)) stack[i] = std::move(outputs[next++]);
    }
  }

  // The same for any tensors. A gradient need not be plain just because the input was.
  void call(Stack& stack) const {
    const auto fits = [](const c10::IValue& v) { return !v.isTensor() || is_plain(v.toTensor()); };
    is_ours_&& std::all_of(stack.begin(), stack.end(), fits) ? run(stack) : handle.callBoxed(stack);
  }

  const c10::OperatorHandle handle;

 private:
  struct Done {
    const Op& op;
    Stack& frame;
    PlaceSet needed;
  };

  // Makes results that exist already depend on the inputs.
  struct Node : torch::autograd::Function<Node> {
    static constexpr bool is_traceable = true;

    static variable_list forward(torch::autograd::AutogradContext* ctx, at::TensorList, Done done) {
      const auto& [op, frame, needed] = done;
      PlaceSet read = 0, saved = 0;
      for (const Term& term : op.terms_) {
        if (set_of(term.targets) & needed) read |= set_of(term.operands);
      }
      variable_list outputs, tensors;
      // Compiled autograd reads only IValues, and takes those in a list for constants.
      c10::impl::GenericList settings{c10::TypePtr(c10::AnyType::get())};
      settings.reserve(frame.size() + 3);
      for (size_t i = 0; i < frame.size(); ++i) {
        const bool is_tensor = frame[i].isTensor(), is_read = holds(read, i);
        if (holds(op.seeds_, i)) outputs.push_back(frame[i].toTensor());
        if (is_tensor && is_read) saved |= PlaceSet{1} << i, tensors.push_back(frame[i].toTensor());
        settings.push_back(is_read && !is_tensor ? std::move(frame[i]) : c10::IValue());
      }
      for (const int64_t n : {op.number_, int64_t(needed), int64_t(saved)}) settings.push_back(n);
      ctx->saved_data.emplace("frame", std::move(settings));
      ctx->save_for_backward(std::move(tensors));
      ctx->set_materialize_grads(false);
      return outputs;
    }

    static variable_list backward(torch::autograd::AutogradContext* ctx,
                                  const variable_list& grads) {
      const auto settings = ctx->saved_data.at("frame").toListRef();
      const auto* const numbers = settings.end() - 3;
      const Op& op = all()[numbers[0].toInt()];
      const PlaceSet needed = numbers[1].toInt(), saved = numbers[2].toInt();
      const variable_list tensors = ctx->get_saved_variables();
      const auto rank = [](PlaceSet set, int place) {
        return std::popcount(set & ((PlaceSet{1} << place) - 1));
      };
      variable_list totals(std::popcount(needed) + 1);  // and nothing for `done`
      for (const Term& term : op.terms_) {
        const auto is_defined = [&](int seed) { return grads[rank(op.seeds_, seed)].defined(); };
        if (!(set_of(term.targets) & needed) || std::ranges::none_of(term.seeds, is_defined))
          continue;
        Stack stack;
        stack.reserve(term.operands.size());
        for (const int place : term.operands) {
          if (place < 0) {
            stack.push_back(is_defined(~place) ? grads[rank(op.seeds_, ~place)] : c10::IValue());
          } else {
            stack.push_back(holds(saved, place) ? tensors[rank(saved, place)] : settings[place]);
          }
        }
        const Stack parts = term.evaluate(std::move(stack));
        for (size_t i = 0; i < term.targets.size(); ++i) {
          if (!holds(needed, term.targets[i]) || parts[i].isNone()) continue;
          at::Tensor& total = totals[rank(needed, term.targets[i])];
          total = total.defined() ? total.add(parts[i].toTensor()) : parts[i].toTensor();
        }
      }
      return totals;
    }
  };

  // A profiler sees this, and autograd does not. The kernel for the CPU serves CUDA too.
  void run_kernel(Stack& stack) const {
    RECORD_FUNCTION(handle.schema().name(),
                    c10::ArrayRef<const c10::IValue>(stack.data(), stack.size()),
                    at::sequence_number::peek());
    const at::AutoDispatchBelowADInplaceOrView below;  // An op may copy its arguments.
    const bool on_gpu = stack[0].toTensor().is_cuda();
    try {
      handle.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &stack);
    } catch (const std::runtime_error& error) {  // as run_kernel in _native.py
      const std::string_view message = error.what();
      const bool exhausted = message.starts_with("poolgrad: out of memory") ||
                             message.starts_with("poolgrad: CUDA error: out of memory");
      TORCH_CHECK_WITH(OutOfMemoryError, !(exhausted && on_gpu), "CUDA out of memory. ", message);
      throw;
    }
  }

  const int64_t number_;
  const bool is_ours_;
  std::vector<Extra> extras_;
  std::vector<Term> terms_;
  PlaceSet targets_ = 0, seeds_ = 0;
};

inline Stack Term::evaluate(Stack stack) const {
  if (op) return op->call(stack), stack;
  const py::gil_scoped_acquire gil;
  py::tuple arguments(stack.size());
  for (size_t i = 0; i < stack.size(); ++i) {
    arguments[i] = torch::jit::toPyObject(std::move(stack[i]));
  }
  const py::object result = function(*arguments);
  stack.clear();
  for (const py::handle part :
       py::isinstance<py::tuple>(result) ? result : py::make_tuple(result)) {
    stack.push_back(part.is_none() ? c10::IValue() : part.cast<at::Tensor>());
  }
  return stack;
}

}  // namespace poolgrad::eager
