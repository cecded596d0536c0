// For each primitive, the kernels in the order they are tried. Each may decline; those of scalar.h
// take everything.
#pragma once

#include "disjoint.h"
#include "gather_channels.h"
#include "gather_tiles.h"
#include "resample_channels.h"
#include "resample_global.h"
#include "resample_planes.h"
#include "resample_signals.h"
#include "resample_small.h"
#include "scatter_3_2.h"
#include "scatter_channels.h"
#include "scatter_strips.h"
#include "scatter_tiles.h"
#include "select_channels.h"
#include "select_planes.h"
#include "select_squares.h"
#include "select_tiles.h"
#include "select_wide.h"
#include "turned_windows.h"

namespace poolgrad::cpu {
namespace {

// Gives f(T{}) for the types that are summed in float lanes, and false for the others.
template <typename F>
bool with_float(Dtype dtype, const F& f) {
  if (dtype == Dtype::kFloat32) return f(float{});
  if (dtype == Dtype::kFloat16) return f(Half{});
  return dtype == Dtype::kBFloat16 && f(BFloat16{});
}

// Whether a window is best read on its own, and not beside its neighbours.
bool is_wide(const Geometry& g) {
  const Axis& w = g.w;
  if (w.output < 3) return true;
  if (w.adaptive) return g.inner >= 128;
  // Vectors along the outputs need enough of them, and a stride that is quick to deal out.
  if (g.inner == 1 && w.output >= kLanes && w.stride <= 2 * kLanes) return false;
  return w.stride >= kLanes && w.kernel < 4 * w.stride;
}

template <typename T, typename Code>
bool select_vectors(const Call& call, bool minimum, const T* x, T* y, Code* code) {
  const Geometry& g = call.geometry;
  const bool wide = is_wide(g);
  const bool short_rows = g.with_global_axes_merged().w.kernel < kLanes;
  const bool by_planes = wide && (g.taps() <= 64 || (short_rows && g.overlap() < 4));
  return with_extreme(minimum, [&](auto policy) {
    using Policy = decltype(policy);
    if constexpr (sizeof(Code) == 1) {
      if (select_disjoint<Policy>(call, x, y, code)) return true;
      if (!minimum && select_squares(call, x, y, code)) return true;
    }
    if (select_turned<Policy>(call, x, y, code)) return true;
    if (by_planes && select_planes<Policy>(call, x, y, code)) return true;
    return (wide && select_wide<Policy>(call, x, y, code)) ||
           select_tiles(call, minimum, x, y, code) || select_channels<Policy>(call, x, y, code) ||
           select_wide<Policy>(call, x, y, code) || select_planes<Policy>(call, x, y, code);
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

// Whether a scatter's result is so nearly all zeros that it is best cleared, and then filled in.
template <typename T>
bool is_sparse(const Call& call) {
  const Geometry& g = call.geometry;
  // The vector kernels hold out longest where the channels fill their groups.
  const double enough = g.inner < kLanes ? 12 : g.inner % (kGroup * kLanes) != 0 ? 24 : 36;
  if (!kIsHalf<T> || !g.shares_inputs()) return g.inputs_per_output() >= enough;
  // Sums of halves take a second pass, and floats for a slice per thread, which must stay under the
  // result's size.
  return g.inputs_per_output() >= 3 * enough && g.outer >= 2 * threads_for(call);
}

template <typename T, typename Code>
bool scatter_vectors(const Call& call, const T* values, const Code* code, T* result) {
  // An owner checks every output that might have chosen it, which must cost less than following
  // each code.
  const bool owners = call.geometry.overlap() <= 1.25 * kLanes;
  if constexpr (sizeof(Code) == 1) {
    if (scatter_disjoint(call, values, code, result)) return true;
    if (scatter_strips(call, values, code, result)) return true;
    if (owners && scatter_3_2(call, values, code, result)) return true;
  }
  if (scatter_turned(call, values, code, result)) return true;
  if (is_sparse<T>(call)) return false;
  return (owners && scatter_channels(call, values, code, result)) ||
         scatter_tiles(call, values, code, result);
}

// Gives f(source, code, result) with their types, for floats and tap codes; else false.
template <typename F>
bool with_coded_floats(const Call& call, const void* source, const void* code, void* result,
                       const F& f) {
  return !is_flat(call.code_type) && with_float(call.dtype, [&](auto element) {
    return with_tap_code(call.code_type, [&](auto c) {
      using T = decltype(element);
      return f(static_cast<const T*>(source), static_cast<const decltype(c)*>(code),
               static_cast<T*>(result));
    });
  });
}

void scatter(const Call& call, bool distinct, const void* values, const void* code, void* result) {
  const auto run = [&](auto*... tensors) { return scatter_vectors(call, tensors...); };
  if (with_coded_floats(call, values, code, result, run)) return;
  scalar::scatter(call, distinct, values, code, result);
}

void gather(const Call& call, const void* input, const void* code, void* result) {
  const auto run = [&](auto*... tensors) {
    return gather_channels(call, tensors...) || gather_tiles(call, tensors...);
  };
  if (with_coded_floats(call, input, code, result, run)) return;
  scalar::gather(call, input, code, result);
}

template <typename T>
bool resample_vectors(const Call& call, const Resampling& r, const T* x, T* y) {
  return resample_global(call, r, x, y) || resample_signals(call, r, x, y) ||
         resample_channels(call, r, x, y) || resample_small(call, r, x, y) ||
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
  return {name, select, scatter, gather, scalar::locate, scalar::keep_last, resample};
}

}  // namespace
}  // namespace poolgrad::cpu
