// For each primitive, the kernels in the order they are tried. Each may decline; those of scalar.h
// take everything.
#pragma once

#include "disjoint.h"
#include "gather_channels.h"
#include "gather_tiles.h"
#include "keep_distinct.h"
#include "resample_channels.h"
#include "resample_disjoint.h"
#include "resample_global.h"
#include "resample_planes.h"
#include "resample_signals.h"
#include "resample_small.h"
#include "resample_turned.h"
#include "scatter_3_2.h"
#include "scatter_channels.h"
#include "scatter_listed.h"
#include "scatter_runs.h"
#include "scatter_strips.h"
#include "scatter_tiles.h"
#include "select_channels.h"
#include "select_panels.h"
#include "select_planes.h"
#include "select_squares.h"
#include "select_tiles.h"
#include "select_wide.h"
#include "tours.h"
#include "turned_windows.h"
#include "typed.h"

namespace poolgrad::cpu {
namespace {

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
  if (select_panels(call, minimum, x, y, code)) return true;
  const bool wide = is_wide(g);
  // An adaptive kernel is only a bound, which most windows fall short of.
  const Axis w = g.with_global_axes_merged().w;
  const bool short_rows = (w.adaptive ? w.input / w.output : w.kernel) < kLanes;
  const bool by_planes = (wide || (w.adaptive && g.outer >= kLanes)) &&
                         (g.taps() <= 64 || (short_rows && g.overlap() < 4));
  return with_extreme(minimum, [&](auto policy) {
    using Policy = decltype(policy);
    if constexpr (sizeof(Code) == 1) {
      if (select_disjoint<Policy>(call, x, y, code)) return true;
      if (!minimum && select_squares(call, x, y, code)) return true;
      if (select_tours<Policy>(call, x, y, code)) return true;
    }
    if (select_turned<Policy>(call, x, y, code)) return true;
    if (by_planes && select_planes<Policy>(call, x, y, code)) return true;
    return (wide && select_wide<Policy>(call, x, y, code)) ||
           select_tiles(call, minimum, x, y, code) || select_channels<Policy>(call, x, y, code) ||
           select_wide<Policy>(call, x, y, code) || select_planes<Policy>(call, x, y, code);
  });
}

void select(const Call& call, bool minimum, const void* input, void* values, void* code) {
  const auto run = [&](auto*... tensors) { return select_vectors(call, minimum, tensors...); };
  if (with_selectable(call, input, values, code, run)) return;
  scalar::select(call, minimum, input, values, code);
}

template <typename T, typename Code>
bool scatter_vectors(const Call& call, const T* values, const Code* code, T* result) {
  const bool owners = suits_owners(call.geometry);
  if constexpr (sizeof(Code) == 1) {
    if (scatter_disjoint(call, values, code, result)) return true;
    // Strides along three axes leave too few outputs for the square kernels.
    if (call.geometry.d.stride > 1 && scatter_listed(call, values, code, result)) return true;
    if (scatter_strips(call, values, code, result)) return true;
    if (scatter_runs(call, values, code, result)) return true;
    if (owners && scatter_3_2(call, values, code, result)) return true;
    if (scatter_listed(call, values, code, result)) return true;
  }
  if (scatter_turned(call, values, code, result)) return true;
  if (is_sparse<T>(call)) return false;
  return (owners && scatter_channels(call, values, code, result)) ||
         scatter_tiles(call, values, code, result);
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
  return resample_global(call, r, x, y) || resample_disjoint(call, r, x, y) ||
         resample_signals(call, r, x, y) || resample_tours(call, r, x, y) ||
         resample_channels(call, r, x, y) || resample_turned(call, r, x, y) ||
         resample_small(call, r, x, y) || resample_planes(call, r, x, y);
}

void resample(const Call& call, const Resampling& r, const void* input, void* result) {
  const auto run = [&](auto*... tensors) { return resample_vectors(call, r, tensors...); };
  if (!with_floats(call, input, result, run)) scalar::resample(call, r, input, result);
}

constexpr Kernels kernels_named(const char* name) {
  return {name, select, scatter, gather, scalar::locate, keep_last, resample};
}

}  // namespace
}  // namespace poolgrad::cpu
