// Gives a call's tensors their types. Each function returns what f does, or false for the types
// that have no vector kernels.
#pragma once

#include "contest.h"

namespace poolgrad::cpu {
namespace {

// f(source, result), for the types that are summed in float lanes.
template <typename F>
bool with_floats(const Call& call, const void* source, void* result, const F& f) {
  const auto as = [&](auto element) {
    using T = decltype(element);
    return f(static_cast<const T*>(source), static_cast<T*>(result));
  };
  if (call.dtype == Dtype::kFloat32) return as(float{});
  if (call.dtype == Dtype::kFloat16) return as(Half{});
  return call.dtype == Dtype::kBFloat16 && as(BFloat16{});
}

// f(source, code, result), for those and tap codes.
template <typename F>
bool with_coded_floats(const Call& call, const void* source, const void* code, void* result,
                       const F& f) {
  return !is_flat(call.code_type) && with_floats(call, source, result, [&](auto* from, auto* to) {
    return with_tap_code(
        call.code_type, [&](auto c) { return f(from, static_cast<const decltype(c)*>(code), to); });
  });
}

// f(input, values, code), for the types that float lanes hold exactly. A null code is a NoCode.
template <typename F>
bool with_selectable(const Call& call, const void* input, void* values, void* code, const F& f) {
  const auto with_any_code = [&](auto* x, auto* y) {
    if (!code) return f(x, y, static_cast<NoCode*>(nullptr));
    return with_tap_code(call.code_type,
                         [&](auto c) { return f(x, y, static_cast<decltype(c)*>(code)); });
  };
  if (call.dtype != Dtype::kUInt8) return with_floats(call, input, values, with_any_code);
  return with_any_code(static_cast<const uint8_t*>(input), static_cast<uint8_t*>(values));
}

}  // namespace
}  // namespace poolgrad::cpu
