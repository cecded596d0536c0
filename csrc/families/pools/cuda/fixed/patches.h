// Windows known at compile time, for `select` and `scatter`. A thread walks down a column of
// windows, whose rows it loads and reduces once each.
#pragma once

#include "families/pools/cuda/layouts/layouts.h"

namespace poolgrad::cuda {

// One axis of a patch of kOutputs windows.
template <int kKernel_, int kStride_, int kOutputs_>
struct Side {
  static constexpr int kKernel = kKernel_, kStride = kStride_, kOutputs = kOutputs_;
  static constexpr int kInputs = (kOutputs - 1) * kStride + kKernel;

  // In a scatter, a patch owns kOwned inputs. With the usual padding, kLow, the first patch starts
  // at the first input; any other works too. Its readers are its own outputs and a few around them.
  static constexpr int kLow = kKernel % 2 ? kKernel / 2 : 0;
  static constexpr int kOwned = kOutputs * kStride;
  static constexpr int kBefore = (kKernel - 1 - kLow) / kStride;
  static constexpr int kReaders = kBefore + (kLow + kOwned - 1) / kStride + 1;

  // The tap with which a reader reads an owned input, if that is below kKernel.
  POOLGRAD_SHARED static constexpr unsigned tap(int reader, int owned) {
    return static_cast<unsigned>(kLow + owned - (reader - kBefore) * kStride);
  }

  POOLGRAD_SHARED static constexpr int last_reader(int owned) {
    return kBefore + (kLow + owned) / kStride;
  }
};

// The windows in a column. Taller patches share more rows, and cost registers; these heights divide
// the planes that such windows usually meet.
template <int kKernel, int kStride, bool kDeep, typename Layout>
constexpr int kPatchHeight = kDeep             ? (kKernel == kStride ? 1 : 2)
                             : kStride == 1    ? (kKernel == 3 ? 7 : 5)
                             : Layout::kShared ? 4
                                               : 2;

// Gives f(layout, H, W, deep) if the windows are among those compiled: a row or a square of these
// sizes and strides. A deep window is such a square, and any undilated window along D.
template <typename F>
bool with_patch(const Call& call, const F& f) {
  const Geometry& g = call.geometry;
  return with_layout(g, [&](auto layout) {
    using Layout = decltype(layout);
    const auto row = [&](auto w) {
      using W = decltype(w);
      return has_windows(g.w, W::kKernel, W::kStride) && has_windows(g.h, 1, 1) &&
             g.d.is_identity() && f(layout, Side<1, 1, 1>{}, w, std::false_type{});
    };
    const auto square = [&](auto w, auto deep) {
      constexpr int kKernel = decltype(w)::kKernel, kStride = decltype(w)::kStride;
      using H = Side<kKernel, kStride, kPatchHeight<kKernel, kStride, deep, Layout>>;
      return has_windows(g.w, kKernel, kStride) && has_windows(g.h, kKernel, kStride) &&
             g.d.is_identity() != deep && f(layout, H{}, w, deep);
    };
    const auto any_rank = [&](auto w) {
      return row(w) || square(w, std::false_type{}) || square(w, std::true_type{});
    };
    return any_rank(Side<2, 2, 1>{}) || any_rank(Side<3, 2, 1>{}) || any_rank(Side<3, 1, 1>{}) ||
           row(Side<4, 4, 1>{}) || square(Side<5, 1, 1>{}, std::false_type{});
  });
}

inline bool has_patches(const Call& call) {
  const Geometry& g = call.geometry;
  return has_tuned_types(call) && call.code_type == CodeType::kByte && !g.has_empty_window() &&
         g.d.dilation == 1 && with_patch(call, [](auto...) { return true; });
}

}  // namespace poolgrad::cuda
