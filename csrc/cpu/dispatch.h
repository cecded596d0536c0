// For each primitive, the kernels in the order they are tried. Each may decline; those of scalar.h
// take everything.
#pragma once

#include "disjoint.h"
#include "resample_channels.h"
#include "resample_global.h"
#include "resample_planes.h"
#include "scatter_3_2.h"
#include "scatter_channels.h"
#include "scatter_tiles.h"
#include "select_channels.h"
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
    if constexpr (sizeof(Code) == 1) {
      if (select_disjoint<Policy>(call, x, y, code)) return true;
    }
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

template <typename T, typename Code>
bool scatter_vectors(const Call& call, const T* values, const Code* code, T* result) {
  // An owner checks every output that might have chosen it, which must cost less than following
  // each code.
  const bool owners = call.geometry.overlap() <= 3.5 * kLanes;
  if constexpr (sizeof(Code) == 1) {
    if (scatter_disjoint(call, values, code, result)) return true;
    if (owners && scatter_3_2(call, values, code, result)) return true;
  }
  return (owners && scatter_channels(call, values, code, result)) ||
         scatter_tiles(call, values, code, result);
}

void scatter(const Call& call, bool distinct, const void* values, const void* code, void* result) {
  const auto run = [&](auto element) {
    return with_tap_code(call.code_type, [&](auto c) {
      using T = decltype(element);
      return scatter_vectors(call, static_cast<const T*>(values),
                             static_cast<const decltype(c)*>(code), static_cast<T*>(result));
    });
  };
  if (call.code_type != CodeType::kFlat && with_float(call.dtype, run)) return;
  scalar::scatter(call, distinct, values, code, result);
}

template <typename T>
bool resample_vectors(const Call& call, const Resampling& r, const T* x, T* y) {
  return resample_channels(call, r, x, y) || resample_global(call, r, x, y) ||
         resample_planes(call, r, x, y);
}

void resample(const Call& call, const Resampling& r, const void* input, void* result) {
  const auto run = [&](auto element) {
    using T = decltype(element);
    return resample_vectors(call, r, static_cast<const T*>(input), static_cast<T*>(result));
  };
  if (!with_float(call.dtype, run)) scalar::resample(call, r, input, result);
}

constexpr Kernels kernels_named(const char* name) {
  return {name, select, scatter, scalar::gather, scalar::locate, scalar::keep_last, resample};
}

}  // namespace
}  // namespace poolgrad::cpu
