// Turns the arguments of `resample` into its settings.
#pragma once

#include "torch/checks.h"

namespace poolgrad {

// The outputs that read an input must be one band, so no window may lie before the one it follows.
inline void check_transposed_reflection(const Axis& axis) {
  const Index most = (axis.kernel + axis.stride - 1) / 2;
  const Index padding = greater(axis.low, axis.overhang());
  if (padding > most) {
    refuse("a transposed blur may reflect up to ", most, " inputs; got padding ", padding);
  }
  // That leaves few windows on the padding, but on a short axis those can still turn back.
  const Bands<float> bands(axis, Filter::kBlurReflect, 0, false);
  const Range interior = axis.interior();
  for (const Range ends : {Range{1, interior.begin + 1}, Range{interior.end, axis.output}}) {
    for (Index o = greater<Index>(ends.begin, 1); o < lesser(ends.end, axis.output); ++o) {
      const Band a = bands.reads(o - 1), b = bands.reads(o);
      if (a.first <= b.first && a.first + a.count <= b.first + b.count) continue;
      refuse("a transposed blur needs windows that still ascend once reflected; got kernel ",
             axis.kernel, ", stride ", axis.stride, " and padding ", padding, " on an axis of ",
             axis.input, ". Pad the input first");
    }
  }
}

inline Resampling parse_resampling(const Shapes& shapes, Dtype dtype, const std::string& filter,
                                   const std::vector<double>& scales, bool align_corners,
                                   bool transposed) {
  const int rank = shapes.rank();
  Resampling r{parse_filter(filter), {}, align_corners, transposed, rank};
  if (scales.size() != static_cast<size_t>(rank)) {
    refuse("scales must have one entry for each of ", rank, " axes; got ", scales.size());
  }
  const bool integers = dtype >= Dtype::kUInt8;
  if (integers && (transposed || !is_pool(r.filter))) {
    refuse("the filter '", filter, transposed ? "', transposed," : "'",
           " needs a floating-point tensor; got an integer one");
  }
  const Geometry& g = shapes.geometry();
  for (int i = 3 - rank; i < 3; ++i) {
    const double scale = r.scale[i] = scales[i - (3 - rank)];
    const double magnitude = r.filter == Filter::kSum ? std::fabs(scale) : scale;
    if (!(magnitude >= 1e-18 && magnitude <= 1e18) && (scale != 0 || r.filter == Filter::kSum)) {
      refuse("a scale must be from 1e-18 to 1e18 in size; got ", scale);
    }
    const Axis& axis = axis_of(g, i);
    if (is_blur(r.filter) &&
        (axis.adaptive || axis.kernel > kMaxBlurKernel || axis.dilation != 1)) {
      refuse("a blur needs an undilated kernel from 1 to ", kMaxBlurKernel, "; got kernel ",
             axis.adaptive ? 0 : axis.kernel, " and dilation ", axis.dilation);
    }
    if (r.filter == Filter::kBlurReflect && transposed) check_transposed_reflection(axis);
  }
  follow_torch(r, g, parse_origin(filter), dtype == Dtype::kFloat64);
  return r;
}

}  // namespace poolgrad
