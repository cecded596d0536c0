// The resize family. A thread takes an output cell and goes through its classes, so neighbours read
// the same few scores from the cache. In the backward, a thread takes an input cell of a few
// classes, and asks each output cell that read it.
#include "core/resize.h"
#include "cuda/runtime/launch.h"

namespace poolgrad::cuda {
namespace {

// As AnyStencil, in registers, where each axis has one tap or two.
template <int kTaps>
struct FixedStencil {
  POOLGRAD_SHARED FixedStencil(const Resizer<float>& r, Point o) {
    const int32_t two_h = int32_t(r.h.count) - 1, two_w = int32_t(r.w.count) - 1;
    for (int32_t t = 0; t < kTaps; ++t) {
      const Tap<float> d = r.d.of(o.d)[t >> two_w >> two_h], h = r.h.of(o.h)[t >> two_w & two_h];
      const Tap<float> w = r.w.of(o.w)[t & two_w];
      offsets[t] = int32_t(d.input) * int32_t(r.step.d) + int32_t(h.input) * int32_t(r.step.h) +
                   int32_t(w.input) * int32_t(r.step.w);
      weights[t] = d.weight * h.weight * w.weight;
    }
  }

  template <typename F>
  POOLGRAD_SHARED void for_each(const F& f) const {
    for (int t = 0; t < kTaps; ++t) f(offsets[t], weights[t]);
  }

  int32_t offsets[kTaps];
  float weights[kTaps];
};

// The taps of a cell, or 0 if some axis has more than two.
Index fixed_taps(const Call& call) {
  const Geometry& g = call.geometry;
  const Filter* filter = call.settings<Resize>().filter;
  const Index d = taps_per_output(g.d, filter[0]), h = taps_per_output(g.h, filter[1]);
  const Index w = taps_per_output(g.w, filter[2]);
  return greater(d, greater(h, w)) <= 2 ? d * h * w : 0;
}

bool has_fixed_stencil(const Call& call) { return has_tuned_types(call) && fixed_taps(call) >= 4; }

template <typename W>
struct FillTables {
  TableFiller<W> d, h, w;

  POOLGRAD_DEVICE void operator()(Item<Index> item) const {
    if (item.slice < d.taps.outputs) d(item.slice);
    if (item.slice < h.taps.outputs) h(item.slice);
    if (item.slice < w.taps.outputs) w(item.slice);
  }
};

// What all the bodies read.
template <typename T, typename Stencil, typename Number>
struct Scores {
  using Element = T;
  using Taps = Stencil;
  using W = Wide<T>;
  using I = Number;

  Scores(const Call& call, const Buffers& b)
      : r(call), settings(call.settings<Resize>()), data(static_cast<const T*>(b.source)) {
    launch(Machine(call.services), greater(r.d.outputs, greater(r.h.outputs, r.w.outputs)),
           Grid<Index>({1, 1, 1}, 1), FillTables<W>{{call, r, 0}, {call, r, 1}, {call, r, 2}});
  }

  POOLGRAD_DEVICE static Point place(Item<I> item) { return {item.at.d, item.at.h, item.at.w}; }
  POOLGRAD_DEVICE Index number(Item<I> item) const {
    return r.output_cell(item.slice, place(item));
  }
  POOLGRAD_DEVICE Cell<T, Stencil> cell(Index sample, Point o) const {
    return {r, data, sample, o};
  }
  POOLGRAD_DEVICE Cell<T, Stencil> cell(Item<I> item) const {
    return cell(item.slice, place(item));
  }

  POOLGRAD_DEVICE Index label(const void* target, Index at) const {
    const Index c = target_class(settings, target, at);
    if (c == kOutOfRange) {
      POOLGRAD_REFUSE("target must be a class, or ignore_index",
                      load_label(target, settings.label_type, at));
    }
    return c;
  }

  template <typename Body>
  void for_each_cell(const Call& call, const Body& body, Index channels = 1) const {
    launch(Machine(call.services), r.samples, Grid<I>(call.geometry.output_size(), channels), body);
  }

  Resizer<W> r;
  Resize settings;
  const T* data;
};

template <typename S>
struct ResizeArgmax {
  S s;
  void* labels;

  POOLGRAD_DEVICE void operator()(Item<typename S::I> item) const {
    store_label(labels, s.settings.label_type, s.number(item), s.cell(item).argmax());
  }

  static void run(const Call& call, const Buffers& b, const S& s) {
    s.for_each_cell(call, ResizeArgmax{s, b.result});
  }
};

template <typename S>
struct ResizeThreshold {
  S s;
  typename S::W limit;
  uint8_t* above;

  POOLGRAD_DEVICE void operator()(Item<typename S::I> item) const {
    write(above + s.number(item) * s.r.classes + item.channel,
          uint8_t{s.cell(item).score(item.channel) > limit});
  }

  static void run(const Call& call, const Buffers& b, const S& s) {
    const auto limit = threshold_for<typename S::Element>(s.settings);
    s.for_each_cell(call, ResizeThreshold{s, limit, static_cast<uint8_t*>(b.result)}, s.r.classes);
  }
};

template <typename S>
struct ResizeLoss {
  using W = typename S::W;
  S s;
  LossBuffers more;
  W* losses;

  POOLGRAD_DEVICE void operator()(Item<typename S::I> item) const {
    const W* weights = static_cast<const W*>(more.class_weights);
    const Index at = s.number(item), label = s.label(more.target, at);
    write(losses + at,
          label < 0 ? W(0) : s.cell(item).loss(label, weights, W(s.settings.smoothing)));
    write(static_cast<W*>(more.cell_weights) + at, label < 0 ? W(0) : read(weights + label));
  }

  static void run(const Call& call, const Buffers& b, const S& s) {
    s.for_each_cell(call, ResizeLoss{s, b.more<LossBuffers>(), static_cast<W*>(b.result)});
  }
};

template <typename S>
struct ResizeSlopes {
  using W = typename S::W;
  S s;
  LossBuffers more;
  Slope<W>* slopes;

  POOLGRAD_DEVICE void operator()(Item<typename S::I> item) const {
    const Index at = s.number(item);
    slopes[at] =
        s.cell(item).slope(s.label(more.target, at), static_cast<const W*>(more.class_weights),
                           W(s.settings.smoothing), read(static_cast<const W*>(more.grad) + at));
  }
};

template <typename S>
struct ResizeGradient {
  using T = typename S::Element;
  using W = typename S::W;
  // These share the cost of a reader's stencil and slope. With eight taps, four would spill.
  static constexpr int kClasses = std::is_same_v<typename S::Taps, FixedStencil<8>> ? 2 : 4;

  S s;
  const W* weights;
  const Slope<W>* slopes;
  Index groups;  // of classes, among the slices. Channels-last, they are an item's channel.
  T* result;

  POOLGRAD_DEVICE void operator()(Item<typename S::I> item) const {
    const Index sample = item.slice / groups;
    const Index first = (item.slice - sample * groups + item.channel) * kClasses;
    const Point i = S::place(item);
    const Index own = s.r.offset(i);
    const Range ds = s.r.d.readers({i.d, i.d + 1}), hs = s.r.h.readers({i.h, i.h + 1});
    const Range ws = s.r.w.readers({i.w, i.w + 1});
    W sums[kClasses] = {};
    for (Point o{ds.begin, 0, 0}; o.d < ds.end; ++o.d) {
      for (o.h = hs.begin; o.h < hs.end; ++o.h) {
        POOLGRAD_NO_UNROLL
        for (o.w = ws.begin; o.w < ws.end; ++o.w) {
          const auto cell = s.cell(sample, o);
          const Slope<W> slope = slopes[s.r.output_cell(sample, o)];
          W share = 0;
          cell.stencil.for_each(
              [&](auto offset, W weight) { share += offset == own ? weight : 0; });
          POOLGRAD_UNROLL
          for (int k = 0; k < kClasses; ++k) {
            const Index c = lesser(first + k, s.r.classes - 1);
            sums[k] += share * slope.at(c, cell.score(c), read(weights + c));
          }
        }
      }
    }
    T* to = result + sample * s.r.sample_step + own;
    POOLGRAD_UNROLL
    for (int k = 0; k < kClasses; ++k) {
      if (first + k < s.r.classes) write(to + (first + k) * s.r.class_step, narrow<T>(sums[k]));
    }
  }

  static void run(const Call& call, const Buffers& b, const S& s) {
    const Geometry& g = call.geometry;
    const LossBuffers& more = b.more<LossBuffers>();
    Slope<W>* slopes = allocate<Slope<W>>(call, s.r.samples * g.output_cells());
    s.for_each_cell(call, ResizeSlopes<S>{s, more, slopes});
    const Index groups = ceil_div<Index>(s.r.classes, kClasses), outer = g.inner > 1 ? 1 : groups;
    launch(Machine(call.services), s.r.samples * outer,
           Grid<typename S::I>(g.input_size(), groups / outer),
           ResizeGradient{s, static_cast<const W*>(more.class_weights), slopes, outer,
                          static_cast<T*>(b.result)});
  }
};

template <template <typename> class Body, typename S>
bool run(const Call& call, const Buffers& b) {
  return Body<S>::run(call, b, S(call, b)), true;
}

template <template <typename> class Body>
bool with_fixed_stencil(const Call& call, const Buffers& b) {
  return with_floats(call, b, [&](auto*, auto* element) {
    using T = std::decay_t<decltype(*element)>;
    return fixed_taps(call) == 4 ? run<Body, Scores<T, FixedStencil<4>, int32_t>>(call, b)
                                 : run<Body, Scores<T, FixedStencil<8>, int32_t>>(call, b);
  });
}

template <template <typename> class Body>
bool with_any_stencil(const Call& call, const Buffers& b) {
  if (!call.has_floats()) return run<Body, Scores<double, AnyStencil<double>, Index>>(call, b);
  return with_floats(call, b, [&](auto*, auto* element) {
    return run<Body, Scores<std::decay_t<decltype(*element)>, AnyStencil<float>, Index>>(call, b);
  });
}

constexpr Kernel kKernels[] = {
    {"resize_argmax.fixed", has_fixed_stencil, with_fixed_stencil<ResizeArgmax>},
    {"resize_argmax.any", always, with_any_stencil<ResizeArgmax>},
    {"resize_threshold.fixed", has_fixed_stencil, with_fixed_stencil<ResizeThreshold>},
    {"resize_threshold.any", always, with_any_stencil<ResizeThreshold>},
    {"resize_loss.fixed", has_fixed_stencil, with_fixed_stencil<ResizeLoss>},
    {"resize_loss.any", always, with_any_stencil<ResizeLoss>},
    {"resize_loss_backward.fixed", has_fixed_stencil, with_fixed_stencil<ResizeGradient>},
    {"resize_loss_backward.any", always, with_any_stencil<ResizeGradient>}};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda
