// Separable weighted windows: the settings and buffers of their ops, and one axis of a call. Vector
// kernels include this after their target's pragma, so all of it must be inlined.
//
//   weighted_pool   a correlation with one row of weights per axis, or its adjoint
//   weighted_lags   its gradient by the weights of one axis
//   weighted_scales what makes the weights of a clipped window add up to 1
//   local_moments   each window's moments, and a Measure of them
//   local_gradient  the same, and then the adjoint: each input adds up the slopes of its windows
#pragma once

#include "core/border.h"
#include "core/kernel.h"

namespace poolgrad {

// What local_moments makes of a window, in the order of its results.
enum class Measure {
  kMoments,  // the means, the variances, and with two inputs the covariance
  kOffsets,  // how far each mean is from the window's pivot
  // A similarity, then its three slopes by the input, and three by the other.
  kLncc,
  kSsim,
  kContrast,  // SSIM without the term of the means
};

struct Weighted {
  Border border;
  int rank;
  bool transposed;
  int inputs;  // 1 or 2
  Measure measure;
  double constants[2];  // SSIM's C1 and C2, or the least variance of LNCC
  bool mean;            // whether a similarity is one number per plane
  // Whether only the taps inside the input count, with their weights scaled to add up to 1. Every
  // window has such a tap. The border then replicates, which gives each window a pivot of its own.
  bool clipped;
  // Of a pool: the outer slices are this many equal runs, and each run has its own weights.
  Index samples = 1;

  // SSIM is a function of the moments of x + y and x - y, and needs no covariance of those.
  POOLGRAD_SHARED bool mixes() const { return measure >= Measure::kSsim; }
};

struct Place {
  Index outer, d, h, w, inner;
};

// To the nearest whole number from 0 to 255.
template <typename V>
POOLGRAD_SHARED V rounded_to_byte(V v) {
  v = v > 0.0f ? v : V{};
  return ((v < 255.0f ? v : V{} + 255.0f) + 0x1.8p23f) - 0x1.8p23f;
}

// A tensor with any strides, so that neither a broadcast gradient nor a crop is copied. It holds
// doubles if the call does, and else floats, halves or bytes.
struct View {
  void* data;  // null if there is no such tensor
  Dtype dtype;
  Place step;

  POOLGRAD_SHARED Index offset(const Place& at) const {
    return at.outer * step.outer + at.d * step.d + at.h * step.h + at.w * step.w +
           at.inner * step.inner;
  }

  // For a tensor that is known to be of the wide type.
  template <typename W>
  POOLGRAD_SHARED W& wide(const Place& at) const {
    return static_cast<W*>(data)[offset(at)];
  }

  template <typename W>
  POOLGRAD_SHARED W get(const Place& at) const {
    const Index i = offset(at);
    if constexpr (std::is_same_v<W, float>) {
      if (dtype == Dtype::kFloat16) return widen(static_cast<const Half*>(data)[i]);
      if (dtype == Dtype::kBFloat16) return widen(static_cast<const BFloat16*>(data)[i]);
      if (dtype == Dtype::kUInt8) return static_cast<const uint8_t*>(data)[i];
    }
    return static_cast<const W*>(data)[i];
  }

  template <typename W>
  POOLGRAD_SHARED void put(const Place& at, W value) const {
    const Index i = offset(at);
    if (dtype == Dtype::kFloat32 || dtype == Dtype::kFloat64) {
      static_cast<W*>(data)[i] = value;
    } else if constexpr (std::is_same_v<W, float>) {
      if (dtype == Dtype::kFloat16) static_cast<Half*>(data)[i] = narrow<Half>(value);
      if (dtype == Dtype::kBFloat16) static_cast<BFloat16*>(data)[i] = narrow<BFloat16>(value);
      if (dtype == Dtype::kUInt8) static_cast<uint8_t*>(data)[i] = uint8_t(rounded_to_byte(value));
    }
  }
};

constexpr int kMostResults = 7;

// All but the inputs, and a result that is like them, are of the wide type.
struct WeightedBuffers {
  const void* weights;  // those of each axis in turn, for each sample
  void* scales;         // of clipped windows; see Sweep::scale
  View input, other;
  View results[kMostResults];
  // Of local_gradient, which has one or both of `gradients`. A window gives each of its inputs x, y
  // its weight times grad * (slopes[0] + slopes[1] * (x - cx) + slopes[2] * (y - cy)). A similarity
  // has slopes of its own, whose centres cx and cy are the pivots; with no grad, it is the gradient
  // of the mean. With Measure::kOffsets the slopes are given, and their centres are the means.
  View gradients[2], grad, slopes[3], offsets[2];
};

using WeightedCall = CallWith<Weighted>;
using WeightedOp = Op<WeightedCall, WeightedBuffers>;
inline constexpr WeightedOp kWeightedPool{"weighted_pool"};
inline constexpr WeightedOp kWeightedLags{"weighted_lags"};
inline constexpr WeightedOp kWeightedScales{"weighted_scales"};
inline constexpr WeightedOp kLocalMoments{"local_moments"};
inline constexpr WeightedOp kLocalGradient{"local_gradient"};

// The passes of local_gradient, and the maps between them: [outer, D, H, map, W, inner].
template <typename W>
struct GradientPasses {
  static constexpr Dtype kWide = sizeof(W) == 4 ? Dtype::kFloat32 : Dtype::kFloat64;

  const Geometry& g;
  const Weighted& settings;
  const WeightedBuffers& b;

  POOLGRAD_SHARED bool has(int side) const { return b.gradients[side].data; }
  POOLGRAD_SHARED bool is_given() const { return settings.measure == Measure::kOffsets; }
  POOLGRAD_SHARED int maps() const { return is_given() ? 2 : 3 * (has(0) + has(1)); }
  POOLGRAD_SHARED Index slice() const { return maps() * g.output_cells() * g.inner; }

  // With `reused`, all slices take turns in the memory of one.
  POOLGRAD_SHARED WeightedBuffers forward(W* memory, bool reused = false) const {
    const Index row = g.w.output * g.inner, rows = maps() * row;
    const Place step{reused ? 0 : slice(), g.h.output * rows, rows, g.inner, 1};
    WeightedBuffers first = b;
    View* const views = first.results + (is_given() ? 0 : has(0) ? 1 : 4);
    for (int i = 0; i < maps(); ++i) views[i] = {memory + i * row, kWide, step};
    return first;
  }

  POOLGRAD_SHARED WeightedBuffers backward(const WeightedBuffers& first, int side) const {
    WeightedBuffers second = b;
    for (int i = 0; i < 2 && is_given(); ++i) second.offsets[i] = first.results[i];
    for (int i = 0; i < 3 && !is_given(); ++i) second.slopes[i] = first.results[1 + 3 * side + i];
    second.results[0] = b.gradients[side];
    return second;
  }

  POOLGRAD_SHARED Weighted backward_settings() const {
    Weighted s = settings;
    s.transposed = true, s.mean = false;
    return s;
  }
};

// What a kernel needs to know of the weights of an axis.
struct Profile {
  Index pivot;  // the heaviest tap, and of equals the middle one
  bool box;     // whether all are equal
};

// An axis as a correlation, whichever way the call goes: tap t of result r reads slot
// r * step() + t * dilation. Transposed, the taps are in reverse, a stride leaves holes between the
// sources, and the results in the padding are still to be folded onto the inputs that they repeat.
struct Sweep {
  Axis axis;
  Border border;
  bool transposed;
  bool active;  // whether the call has this axis
  Index first_weight;
  bool clipped;

  POOLGRAD_SHARED Index sources() const { return transposed ? axis.output : axis.input; }
  POOLGRAD_SHARED Index results() const { return transposed ? axis.input : axis.output; }
  POOLGRAD_SHARED Index step() const { return transposed ? 1 : axis.stride; }
  POOLGRAD_SHARED bool is_dense() const { return axis.stride == 1 && axis.dilation == 1; }

  POOLGRAD_SHARED bool folds() const {
    return transposed && border > Border::kZeros && !clipped && axis.low + axis.high > 0;
  }

  // The input at a position, or -1 for a zero.
  POOLGRAD_SHARED Index input_at(Index position) const {
    const bool padded = position >= -axis.low && position < axis.input + axis.high;
    return padded ? source_of(border, position, axis.input) : -1;
  }

  // What a slot holds, or -1 for a zero.
  POOLGRAD_SHARED Index source(Index slot) const {
    if (!transposed) return input_at(slot - axis.low);
    const Index origin = slot + axis.low - axis.reach(), o = floor_div(origin, axis.stride);
    return o >= 0 && o < axis.output && o * axis.stride == origin ? o : -1;
  }

  // The same, or for a zero, a source that is near. Only for dense sweeps.
  POOLGRAD_SHARED Index nearest_source(Index slot) const {
    if (!transposed) return greater<Index>(source(slot), 0);
    return clamped<Index>(slot + axis.low - axis.reach(), 0, axis.output - 1);
  }

  // From the window's order of taps to the sweep's, and back.
  POOLGRAD_SHARED Index tap(Index t) const { return transposed ? axis.kernel - 1 - t : t; }

  template <typename W>
  POOLGRAD_SHARED W weight(const W* weights, Index t) const {
    return weights[first_weight + tap(t)];
  }

  // The taps of window o that count.
  POOLGRAD_SHARED Range counted_taps(Index o) const {
    if (!clipped) return {0, axis.kernel};
    return {greater<Index>(axis.low - o, 0), lesser(axis.input + axis.low - o, axis.kernel)};
  }

  // What the weights of window o are multiplied by. An axis has room for two scales per weight:
  // those of its first windows, and then those of its last, backwards.
  template <typename W>
  POOLGRAD_SHARED W scale(const void* scales, Index o) const {
    const Index back = axis.output - 1 - o;
    if (!clipped || back < 0 || (o >= axis.low && back >= axis.high)) return 1;
    return static_cast<const W*>(scales)[2 * first_weight + (o < axis.low ? o : axis.low + back)];
  }

  // From each end inwards, a window gains a tap on one side, and on a short axis may lose one.
  template <typename W>
  POOLGRAD_SHARED void write_scales(const W* weights, W* scales) const {
    const W* const own = weights + first_weight;
    for (int side = 0; side < 2; ++side) {
      const Index padding = side == 0 ? axis.low : axis.high;
      const auto weight = [&](Index t) {
        return t < axis.kernel ? double(own[side == 0 ? t : axis.kernel - 1 - t]) : 0;
      };
      double sum = 0;
      for (Index t = padding; t < lesser(padding + axis.input, axis.kernel); ++t) sum += weight(t);
      for (Index i = 0; i < lesser(padding, axis.output); ++i) {
        scales[2 * first_weight + side * axis.low + i] = W(1 / sum);
        sum += weight(padding - i - 1) - weight(padding - i - 1 + axis.input);
      }
    }
  }

  // The pivot is in the sweep's order, and is the same tap of the window either way.
  template <typename W>
  POOLGRAD_SHARED Profile profile(const W* weights) const {
    if (!active) return {0, false};
    const W* own = weights + first_weight;
    Profile p{axis.kernel / 2, true};
    for (Index t = 0; t < axis.kernel; ++t) {
      p = {own[t] > own[p.pivot] ? t : p.pivot, p.box && own[t] == own[0]};
    }
    return {tap(p.pivot), p.box};
  }
};

struct Sweeps {
  Sweep d, h, w;

  POOLGRAD_SHARED const Sweep& operator[](int i) const { return i == 0 ? d : i == 1 ? h : w; }
  POOLGRAD_SHARED Point sources() const { return {d.sources(), h.sources(), w.sources()}; }
  POOLGRAD_SHARED Point results() const { return {d.results(), h.results(), w.results()}; }
  POOLGRAD_SHARED Index windows() const { return d.axis.output * h.axis.output * w.axis.output; }
  POOLGRAD_SHARED Index weights() const { return w.first_weight + w.axis.kernel; }

  template <typename W>
  POOLGRAD_SHARED W scale(const void* scales, const Place& window) const {
    if (!w.clipped) return 1;
    return d.scale<W>(scales, window.d) * h.scale<W>(scales, window.h) *
           w.scale<W>(scales, window.w);
  }
};

POOLGRAD_SHARED Sweeps sweeps_of(const Geometry& g, const Weighted& s) {
  const Index h = s.rank > 2 ? g.d.kernel : 0, w = h + (s.rank > 1 ? g.h.kernel : 0);
  return {{g.d, s.border, s.transposed, s.rank > 2, 0, s.clipped},
          {g.h, s.border, s.transposed, s.rank > 1, h, s.clipped},
          {g.w, s.border, s.transposed, true, w, s.clipped}};
}

}  // namespace poolgrad
