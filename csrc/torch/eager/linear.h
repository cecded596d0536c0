// The reverse-mode rules of _core/_autograd.py, as a node that autograd runs without Python. Given
// its code, every primitive is linear, so the one rule is to apply the adjoint.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/custom_function.h>

#include "torch/eager/native.h"

namespace poolgrad::eager {

// A call of scatter, gather or resample, but for the tensor that it is applied to.
struct Linear {
  enum Kind { kScatter, kGather, kResample };

  Kind kind;
  Sizes windows;
  bool channels_last;
  std::string mode;  // of the padding
  // For scatter and gather.
  at::Tensor code = {};
  bool trusted = false;
  // For resample.
  std::string filter = {};
  std::vector<double> scales = {};
  bool align_corners = false, transposed = false;

  Linear adjoint() && {
    if (kind == kResample) transposed = !transposed;
    if (kind != kResample) kind = kind == kScatter ? kGather : kScatter;
    return std::move(*this);
  }

  // Calls f(name, op, arguments after the first).
  template <typename F>
  at::Tensor spread(const F& f) const {
    if (kind == kResample) {
      return f("poolgrad::resample", ops->resample, windows, channels_last, filter, scales,
               align_corners, transposed, mode);
    }
    return f(kind == kScatter ? "poolgrad::scatter" : "poolgrad::gather",
             kind == kScatter ? ops->scatter : ops->gather, code, windows, channels_last, trusted,
             mode);
  }

  // Compiled autograd can read only what a context holds as IValues.
  void save(torch::autograd::AutogradContext& ctx) && {
    windows.insert(windows.end(), {kind, channels_last, trusted, align_corners, transposed});
    ctx.saved_data.emplace("numbers", windows);
    if (!mode.empty()) ctx.saved_data.emplace("mode", std::move(mode));
    if (kind != kResample) return ctx.save_for_backward({std::move(code)});
    ctx.saved_data.emplace("filter", std::move(filter));
    ctx.saved_data.emplace("scales", scales);
  }

  static Linear load(const torch::autograd::AutogradContext& ctx) {
    Sizes numbers = ctx.saved_data.at("numbers").toIntVector();
    const auto tail = numbers.end() - 5;
    Linear map{Kind(tail[0]), {numbers.begin(), tail}, tail[1] != 0, {}};
    if (const auto mode = ctx.saved_data.find("mode"); mode != ctx.saved_data.end()) {
      map.mode = mode->second.toStringRef();
    }
    if (map.kind != kResample) {
      map.code = ctx.get_saved_variables()[0], map.trusted = tail[2];
    } else {
      map.filter = ctx.saved_data.at("filter").toStringRef();
      map.scales = ctx.saved_data.at("scales").toDoubleVector();
      map.align_corners = tail[3], map.transposed = tail[4];
    }
    return map;
  }
};

inline at::Tensor apply(Linear map, const at::Tensor& input);

// Makes a result depend on an input, through a map that is linear near it.
struct Pool : torch::autograd::Function<Pool> {
  static constexpr bool is_traceable = true;

  struct Done {
    at::Tensor result;
    Linear map;
  };

  static at::Tensor forward(torch::autograd::AutogradContext* ctx, const at::Tensor& /*input*/,
                            Done&& done) {
    std::move(done.map).adjoint().save(*ctx);
    ctx->set_materialize_grads(false);
    return std::move(done.result);
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* ctx,
                                                 const torch::autograd::variable_list& grads) {
    if (!grads[0].defined()) return {{}, {}};
    return {eager::apply(Linear::load(*ctx), grads[0]), {}};
  }
};

inline at::Tensor record(const at::Tensor& input, at::Tensor result, Linear map) {
  if (!is_recorded(input)) return result;
  return Pool::apply(input, Pool::Done{std::move(result), std::move(map)});
}

// A gradient need not be plain just because the input was. It then goes through the dispatcher.
inline at::Tensor apply(Linear map, const at::Tensor& input) {
  if (!is_plain(input) || (map.code.defined() && !is_plain(map.code))) {
    return map.spread([&](const char* name, auto, const auto&... rest) {
      torch::jit::Stack stack{input, rest...};
      c10::Dispatcher::singleton().findSchemaOrThrow(name, "").callBoxed(stack);
      return stack[0].toTensor();
    });
  }
  at::Tensor result = map.spread([&](const char* name, auto op, const auto&... rest) {
    return natively(name, op, input, rest...);
  });
  return record(input, std::move(result), std::move(map));
}

}  // namespace poolgrad::eager
