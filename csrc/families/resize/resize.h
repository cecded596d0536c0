// Ops that resize class scores and reduce them at once: their settings, and their arithmetic for
// one output cell. Vector kernels include this after their target's pragma, so all that they use
// of it must be inlined.
#pragma once

#include "core/bands.h"
#include "core/kernel.h"

// Unrolled by nvcc, loops over any number of taps take many more registers.
#ifdef __CUDA_ARCH__
#define POOLGRAD_ROLLED _Pragma("unroll 1")
#else
#define POOLGRAD_ROLLED
#endif

namespace poolgrad {

struct Resize {
  Filter filter[3];  // for D, H and W: nearest, linear, cubic, or the mean of adaptive windows
  bool align_corners;
  Index classes;  // A threshold treats each plane alike, so there this is `inner`.
  Dtype label_type = Dtype::kInt64;  // of an argmax's result, or of a target
  double threshold = 0;
  Index ignore_index = 0;
  double smoothing = 0;
};

// All but the target are in the scores' wide type, as is the loss itself.
struct LossTensors {
  const void *target, *class_weights;
  const void* grad;    // of each cell's loss, in a backward
  void* cell_weights;  // what each cell adds to the divisor of a mean, in a forward
  // Or null. In a backward without smoothing, [sample][class]: the gradient of each class's
  // probabilities, summed over the cells that count.
  const void* class_grad = nullptr;
};

struct LossBuffers : Buffers {
  LossTensors loss;
};

struct ArgmaxBuffers : Buffers {
  void* maxima;  // or null; in the scores' wide type
};

using ResizeCall = CallWith<Resize>;
inline constexpr Op<ResizeCall, ArgmaxBuffers> kResizeArgmax{"resize_argmax"};
inline constexpr Op<ResizeCall> kResizeThreshold{"resize_threshold"};
inline constexpr Op<ResizeCall, LossBuffers> kResizeLoss{"resize_loss"};
inline constexpr Op<ResizeCall, LossBuffers> kResizeLossBackward{"resize_loss_backward"};

// Gives f(a value of the type), which is one of the integers.
template <typename F>
POOLGRAD_SHARED auto with_label_type(Dtype type, const F& f) {
  if (type == Dtype::kInt64) return f(int64_t{});
  if (type == Dtype::kUInt8) return f(uint8_t{});
  if (type == Dtype::kInt32) return f(int32_t{});
  if (type == Dtype::kInt16) return f(int16_t{});
  return f(int8_t{});
}

POOLGRAD_SHARED Index load_label(const void* labels, Dtype type, Index at) {
  return with_label_type(
      type, [&](auto label) { return Index{static_cast<const decltype(label)*>(labels)[at]}; });
}

POOLGRAD_SHARED void store_label(void* labels, Dtype type, Index at, Index label) {
  if (type == Dtype::kInt64) {
    static_cast<int64_t*>(labels)[at] = label;
  } else if (type == Dtype::kInt32) {
    static_cast<int32_t*>(labels)[at] = static_cast<int32_t>(label);
  } else if (type == Dtype::kInt16) {
    static_cast<int16_t*>(labels)[at] = static_cast<int16_t>(label);
  } else {
    static_cast<uint8_t*>(labels)[at] = static_cast<uint8_t>(label);
  }
}

constexpr Index kIgnored = -1, kOutOfRange = -2;

POOLGRAD_SHARED Index target_class(const Resize& r, const void* target, Index at) {
  const Index label = load_label(target, r.label_type, at);
  return label == r.ignore_index ? kIgnored : label >= 0 && label < r.classes ? label : kOutOfRange;
}

// Torch compares in the type of the scores.
template <typename T>
POOLGRAD_SHARED Wide<T> threshold_for(const Resize& r) {
  return widen(narrow<T>(static_cast<Wide<T>>(r.threshold)));
}

template <typename W>
struct Tap {
  Index input;
  W weight;
};

template <typename W>
struct TwoTaps {
  Tap<W> first, second;
};

// Both of torch's taps stay, rounded as there: a zero weight turns an infinity into a NaN.
template <typename W>
POOLGRAD_SHARED TwoTaps<W> linear_taps(const Bands<W>& bands, Index o) {
  if (bands.copies()) return {{o, 1}, {o, 0}};
  const Index last = bands.axis().input - 1;
  const W x = greater(bands.line().at(o), W(0));
  const Index left = lesser(static_cast<Index>(x), last);
  const W fraction = clamped(x - W(left), W(0), W(1));
  return {{left, 1 - fraction}, {lesser(left + 1, last), fraction}};
}

POOLGRAD_SHARED bool blends(Filter filter) {
  return filter == Filter::kLinear || filter == Filter::kCubic;
}

POOLGRAD_SHARED Index taps_per_output(const Axis& axis, Filter filter) {
  if (filter == Filter::kMean) return axis.kernel;
  return filter == Filter::kCubic ? 4 : filter == Filter::kLinear ? 2 : 1;
}

// The taps of an axis. Each output has as many, on consecutive inputs of which the last may repeat.
template <typename W>
struct AxisTaps {
  Tap<W>* table;
  Index count, outputs;

  POOLGRAD_SHARED Tap<W>* of(Index o) const { return table + o * count; }

  POOLGRAD_SHARED Range reads(Range some) const {
    return {of(some.begin)->input, of(some.end - 1)[count - 1].input + 1};
  }

  POOLGRAD_SHARED Range readers(Range inputs) const {
    return {first_from(inputs.begin, count - 1), first_from(inputs.end, 0)};
  }

  // The first output whose tap t is not before an input.
  POOLGRAD_SHARED Index first_from(Index input, Index t) const {
    Range left{0, outputs};
    while (!left.empty()) {
      const Index middle = left.begin + left.size() / 2;
      left = of(middle)[t].input < input ? Range{middle + 1, left.end} : Range{left.begin, middle};
    }
    return left.begin;
  }

  POOLGRAD_SHARED void fill(const Bands<W>& bands, Filter filter, Index o) const {
    Tap<W>* taps = of(o);
    if (filter == Filter::kLinear) {
      const TwoTaps<W> both = linear_taps(bands, o);
      taps[0] = both.first, taps[1] = both.second;
      return;
    }
    const Band band = bands.reads(o);
    const W divisor = bands.divisor(o);
    for (Index t = 0; t < count; ++t) {
      if (t < band.count) {
        taps[t] = {band.first + t, bands.weight(o, band.first + t) / divisor};
      } else {  // A tap shares its weight with its repeat, since a zero would not be harmless.
        taps[t - 1].weight /= 2;
        taps[t] = taps[t - 1];
      }
    }
  }
};

// Where a call's scores lie, and the taps that resize them.
template <typename W>
struct Resizer {
  // The tables are left for the device to fill.
  explicit Resizer(const ResizeCall& call) {
    const Geometry& g = call.geometry;
    const Resize& r = call.settings;
    const Axis* axes[] = {&g.d, &g.h, &g.w};
    AxisTaps<W>* taps[] = {&d, &h, &w};
    for (int i = 0; i < 3; ++i) {
      const Index count = taps_per_output(*axes[i], r.filter[i]), outputs = axes[i]->output;
      void* table = call.services.allocate(count * outputs * sizeof(Tap<W>));
      *taps[i] = {static_cast<Tap<W>*>(table), count, outputs};
    }
    classes = r.classes, samples = g.outer * g.inner / classes;
    class_step = g.inner == 1 ? g.input_cells() : 1, sample_step = classes * g.input_cells();
    step = {g.h.input * g.w.input * g.inner, g.w.input * g.inner, g.inner};
  }

  POOLGRAD_SHARED Index offset(Point i) const { return i.d * step.d + i.h * step.h + i.w * step.w; }

  POOLGRAD_SHARED Index output_cell(Index sample, Point o) const {
    return ((sample * d.outputs + o.d) * h.outputs + o.h) * w.outputs + o.w;
  }

  AxisTaps<W> d, h, w;
  Index samples, classes, sample_step, class_step;
  Point step;
};

// Of axis 0 (D), 1 (H) or 2 (W).
template <typename W>
Bands<W> resize_bands(const ResizeCall& call, int axis) {
  const Geometry& g = call.geometry;
  const Resize& r = call.settings;
  const Axis axes[] = {g.d, g.h, g.w};
  return {axes[axis], r.filter[axis], 0, r.align_corners && blends(r.filter[axis])};
}

// What fills the table of such an axis.
template <typename W>
struct TableFiller {
  TableFiller(const ResizeCall& call, const Resizer<W>& r, int axis)
      : taps(axis == 0   ? r.d
             : axis == 1 ? r.h
                         : r.w),
        filter(call.settings.filter[axis]),
        bands(resize_bands<W>(call, axis)) {}

  POOLGRAD_SHARED void operator()(Index o) const { taps.fill(bands, filter, o); }

  AxisTaps<W> taps;
  Filter filter;
  Bands<W> bands;
};

// The taps of an output cell, as offsets into a class's scores.
template <typename W>
struct CellTaps {
  POOLGRAD_SHARED CellTaps(const Resizer<W>& resizer, Point o)
      : r(resizer), d(r.d.of(o.d)), h(r.h.of(o.h)), w(r.w.of(o.w)) {}

  template <typename F>
  POOLGRAD_SHARED void for_each(const F& f) const {
    POOLGRAD_ROLLED
    for (Index i = 0; i < r.d.count; ++i) {
      POOLGRAD_ROLLED
      for (Index j = 0; j < r.h.count; ++j) {
        POOLGRAD_ROLLED
        for (Index k = 0; k < r.w.count; ++k) {
          f(r.offset({d[i].input, h[j].input, w[k].input}),
            d[i].weight * h[j].weight * w[k].weight);
        }
      }
    }
  }

  const Resizer<W>& r;
  const Tap<W>*d, *h, *w;
};

// The derivative of a cell's loss by the score of class c is
//   (scale + tilt * the class's gradient) * exp(score - top)
//     - (c == label ? hit : 0) - spread * the class's weight.
template <typename W>
struct Slope {
  W top, scale, tilt, hit, spread;
  Index label;

  POOLGRAD_SHARED W at(Index c, W score, W class_weight, const W* class_grad) const {
    const W factor = class_grad ? scale + tilt * class_grad[c] : scale;
    return factor * std::exp(score - top) - ((c == label ? hit : W(0)) + spread * class_weight);
  }
};

template <typename W>
POOLGRAD_SHARED const W* class_grad_of(const void* class_grad, Index sample, Index classes) {
  return class_grad ? static_cast<const W*>(class_grad) + sample * classes : nullptr;
}

// The resized scores of one output cell, each worked out when it is asked for.
template <typename T>
class Cell {
 public:
  using W = Wide<T>;

  POOLGRAD_SHARED Cell(const Resizer<W>& r, const T* scores, Index sample, Point o)
      : stencil(r, o),
        scores_(scores + sample * r.sample_step),
        classes_(r.classes),
        class_step_(r.class_step) {}

  POOLGRAD_SHARED W score(Index c) const {
    const T* plane = scores_ + c * class_step_;
    W sum = 0;
    stencil.for_each([&](auto offset, W weight) { sum += weight * widen(plane[offset]); });
    return sum;
  }

  // The first of the largest, or the first NaN.
  POOLGRAD_SHARED Index argmax(W* maximum) const {
    Index winner = 0;
    W best = score(0);
    for (Index c = 1; c < classes_; ++c) {
      const W s = score(c);
      if (!(s <= best) && best == best) best = s, winner = c;
    }
    if (maximum) *maximum = best;
    return winner;
  }

  // For a label that is a class.
  POOLGRAD_SHARED W loss(Index label, const W* weights, W smoothing) const {
    const Sums s = sums(weights, nullptr);
    const W log_sum = std::log(s.exponentials);
    const W plain = weights[label] * (log_sum - (score(label) - s.top));
    if (smoothing == 0) return plain;
    return (1 - smoothing) * plain + smoothing / W(classes_) * (s.weights * log_sum - s.weighted);
  }

  POOLGRAD_SHARED Slope<W> slope(Index label, const W* weights, W smoothing, W grad,
                                 const W* class_grad) const {
    const Sums s = sums(weights, class_grad);
    const W hit = label < 0 ? 0 : grad * (1 - smoothing) * weights[label];
    const W spread = label < 0 || smoothing == 0 ? 0 : grad * smoothing / W(classes_);
    const W tilt = label < 0 ? 0 : 1 / s.exponentials;
    const W scale = (hit + spread * s.weights - tilt * s.tilted) / s.exponentials;
    return {s.top, scale, tilt, hit, spread, label};
  }

  const CellTaps<W> stencil;

 private:
  struct Sums {
    W top, exponentials, weights, weighted, tilted;  // of the scores less their top
  };

  POOLGRAD_SHARED Sums sums(const W* weights, const W* class_grad) const {
    Sums s{score(0), 0, 0, 0, 0};
    for (Index c = 1; c < classes_; ++c) s.top = greater(s.top, score(c));
    for (Index c = 0; c < classes_; ++c) {
      const W below = score(c) - s.top, power = std::exp(below);
      s.exponentials += power, s.weights += weights[c], s.weighted += weights[c] * below;
      if (class_grad) s.tilted += class_grad[c] * power;
    }
    return s;
  }

  const T* scores_;
  Index classes_, class_step_;
};

}  // namespace poolgrad
