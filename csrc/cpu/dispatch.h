// For each primitive, the kernels in the order they are tried. Each may decline; those of scalar.h
// take everything.
#pragma once

#include "channels.h"
#include "resample.h"
#include "scatter_tiles.h"
#include "select_tiles.h"
#include "select_wide.h"

namespace poolgrad::cpu {
namespace {

// Gives f(T{}) for the types that are summed in float lanes, and false for the others.
template <typename F>
bool with_float(Dtype dtype, const F& f) {
  if (dtype == Dtype::kFloat32) return f(float{});
  if (dtype == Dtype::kFloat16) return f(Half{});
  return dtype == Dtype::kBFloat16 && f(BFloat16{});
}

template <typename T, typename Code>
bool select_vectors(const Call& call, bool minimum, const T* x, T* y, Code* code) {
  const Axis& w = call.geometry.w;
  // Vectors along the outputs need enough of them, and a stride that is quick to deal out.
  const bool wide = w.output < 3 || (w.stride >= kLanes && w.kernel < 4 * w.stride);
  return with_extreme(minimum, [&](auto policy) {
    using Policy = decltype(policy);
    return (wide && select_wide<Policy>(call, x, y, code)) ||
           select_tiles(call, minimum, x, y, code) || select_channels<Policy>(call, x, y, code) ||
           select_wide<Policy>(call, x, y, code);
  });
}

void select(const Call& call, bool minimum, const void* input, void* values, void* code) {
  const auto run = [&](auto element) {
    using T = decltype(element);
    const auto into = [&](auto* codes) {
      return select_vectors(call, minimum, static_cast<const T*>(input), static_cast<T*>(values),
                            codes);
    };
    if (!code) return into(static_cast<NoCode*>(nullptr));
    return with_tap_code(call.code_type,
                         [&](auto c) { return into(static_cast<decltype(c)*>(code)); });
  };
  if (call.dtype == Dtype::kUInt8 ? run(uint8_t{}) : with_float(call.dtype, run)) return;
  scalar::select(call, minimum, input, values, code);
}

void scatter(const Call& call, bool distinct, const void* values, const void* code, void* result) {
  const auto run = [&](auto element) {
    using T = decltype(element);
    const T* from = static_cast<const T*>(values);
    T* to = static_cast<T*>(result);
    if (call.code_type == CodeType::kInt32) {
      return scatter_channels(call, from, static_cast<const int32_t*>(code), to);
    }
    const uint8_t* bytes = static_cast<const uint8_t*>(code);
    return scatter_tiles(call, from, bytes, to) || scatter_channels(call, from, bytes, to);
  };
  // An owner checks every output that might have chosen it, which must stay cheaper than following
  // each code.
  const bool owners = call.code_type != CodeType::kFlat && call.geometry.overlap() <= 3.5 * kLanes;
  if (!owners || !with_float(call.dtype, run))
    scalar::scatter(call, distinct, values, code, result);
}

void resample(const Call& call, const Resampling& r, const void* input, void* result) {
  const auto run = [&](auto element) {
    using T = decltype(element);
    const T* x = static_cast<const T*>(input);
    if (!resample_global(call, r, x, static_cast<T*>(result))) {
      resample_rows(call, r, x, static_cast<T*>(result));
    }
    return true;
  };
  if (!with_float(call.dtype, run)) scalar::resample(call, r, input, result);
}

constexpr Kernels kernels_named(const char* name) {
  return {name, select, scatter, scalar::gather, scalar::locate, scalar::keep_last, resample};
}

}  // namespace
}  // namespace poolgrad::cpu
