// The Euclidean distance from each element to the nearest zero of its plane, for every device.
//
// A pass along W finds each row's nearest zero. A pass along H, and then one along D, gives element
// i of a line the least of f[j] + weight * (i - j)^2. Between passes, distances are squared floats,
// in units of the least spacing. With equal spacings, those up to 4096 are therefore exact.
#pragma once

#include <cmath>

#include "core/kernel.h"

namespace poolgrad {

// With these, a squared distance is finite in float32, and a position fits in 32 bits.
constexpr double kMostSpacingRatio = 1e9;
constexpr Index kLongestDistanceAxis = Index{1} << 30;

// The call's dtype means nothing, and its result is float32.
struct Distance {
  int bytes;           // of an element of the input
  uint64_t magnitude;  // the bits that are clear in a zero
  double unit;
  PointOf<double> weight;  // the square of each spacing, in units
};

using DistanceCall = CallWith<Distance>;
inline constexpr Op<DistanceCall> kDistance{"distance"};

// A pass sees the tensor as [before, length, after].
struct Lines {
  Index before, length, after;
  double weight;
  double unit;  // or 0 in all but the last pass, which takes the root

  POOLGRAD_SHARED float stored(float square) const {
    return unit == 0 ? square : float(unit * sqrtf(square));
  }
};

// The first is along W. An axis of one element needs no later one.
struct DistancePasses {
  explicit DistancePasses(const DistanceCall& call) {
    const Geometry& g = call.geometry;
    const PointOf<double>& weight = call.settings.weight;
    const Index d = g.d.input, h = g.h.input, w = g.w.input;
    lines[count++] = {g.outer * d * h, w, g.inner, weight.w, 0};
    if (h > 1) lines[count++] = {g.outer * d, h, w * g.inner, weight.h, 0};
    if (d > 1) lines[count++] = {g.outer, d, h * w * g.inner, weight.d, 0};
    lines[count - 1].unit = call.settings.unit;
  }

  Lines lines[3] = {};
  int count = 0;
};

struct alignas(8) Parabola {
  int32_t vertex;
  float height;
};

// A later pass on one line, in place and in linear time. It stacks the parabolas of the lower
// envelope by Maurer's test, which needs no division, and then reads them off from the end.
// The elements of the line and of the stack are `step` apart. The stack's top two are also kept in
// registers.
POOLGRAD_SHARED void lower_envelope(const Lines& lines, float* line, Parabola* stack, Index step) {
  const int32_t length = static_cast<int32_t>(lines.length);
  const double weight = lines.weight;
  Parabola top{}, under{};
  int32_t count = 0;
  const auto pop = [&] {
    top = under;
    if (--count > 1) under = stack[(count - 2) * step];
  };
  for (int32_t i = 0; i < length; ++i) {
    const float height = line[i * step];
    if (height == INFINITY) continue;
    // Of a run of zeros, only the ends are nearest to anything else.
    const bool is_inner = height == 0 && i > 0 && i + 1 < length;
    if (is_inner && line[(i - 1) * step] == 0 && line[(i + 1) * step] == 0) continue;
    while (count > 1) {
      const double p = top.vertex - under.vertex, q = i - top.vertex, middle = top.height;
      if (q * (middle - under.height) + p * (middle - height) < weight * p * q * (p + q)) break;
      pop();
    }
    under = top, stack[count++ * step] = top = {i, height};
  }
  if (count == 0) return;
  for (int32_t i = length - 1; i >= 0; --i) {
    if (line[i * step] == 0) continue;
    const auto value = [&](Parabola parabola) {
      const double offset = i - parabola.vertex;
      return parabola.height + weight * offset * offset;
    };
    double least = value(top);
    for (; count > 1 && value(under) <= least; pop()) least = value(under);
    line[i * step] = lines.stored(float(least));
  }
}

}  // namespace poolgrad
