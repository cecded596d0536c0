// The resize family for any filter, type and size. A thread takes an output cell and goes through
// its classes. In the backward, a thread takes an input cell of a few classes, and asks each output
// cell that read it.
#include "cuda/runtime/launch.h"
#include "families/resize/binary.h"
#include "families/resize/cuda/target.h"

namespace poolgrad::cuda::resize {
namespace {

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
template <typename T>
struct Scores {
  using Element = T;
  using W = Wide<T>;

  Scores(const ResizeCall& call, const Buffers& b)
      : r(call), settings(call.settings), data(static_cast<const T*>(b.source)) {
    launch(Machine(call.services), greater(r.d.outputs, greater(r.h.outputs, r.w.outputs)),
           Grid<Index>({1, 1, 1}, 1), FillTables<W>{{call, r, 0}, {call, r, 1}, {call, r, 2}});
  }

  POOLGRAD_DEVICE Index number(Item<Index> item) const {
    return r.output_cell(item.slice, item.at);
  }
  POOLGRAD_DEVICE Cell<T> cell(Index sample, Point o) const { return {r, data, sample, o}; }
  POOLGRAD_DEVICE Cell<T> cell(Item<Index> item) const { return cell(item.slice, item.at); }

  POOLGRAD_DEVICE Index label(const void* target, Index at) const {
    return checked_class(settings, load_label(target, settings.label_type, at));
  }

  template <typename Body>
  void for_each_cell(const ResizeCall& call, const Body& body, Index channels = 1) const {
    launch(Machine(call.services), r.samples, Grid<Index>(call.geometry.output_size(), channels),
           body);
  }

  Resizer<W> r;
  Resize settings;
  const T* data;
};

template <typename S>
struct ResizeArgmax {
  S s;
  void* labels;
  typename S::W* maxima;

  POOLGRAD_DEVICE void operator()(Item<Index> item) const {
    const Index at = s.number(item);
    store_label(labels, s.settings.label_type, at,
                s.cell(item).argmax(maxima ? maxima + at : nullptr));
  }

  static void run(const ResizeCall& call, const ArgmaxBuffers& b, const S& s) {
    s.for_each_cell(call, ResizeArgmax{s, b.result, static_cast<typename S::W*>(b.maxima)});
  }
};

template <typename S>
struct ResizeThreshold {
  S s;
  typename S::W limit;
  uint8_t* above;

  POOLGRAD_DEVICE void operator()(Item<Index> item) const {
    write(above + s.number(item) * s.r.classes + item.channel,
          uint8_t{s.cell(item).score(item.channel) > limit});
  }

  static void run(const ResizeCall& call, const Buffers& b, const S& s) {
    const auto limit = threshold_for<typename S::Element>(s.settings);
    s.for_each_cell(call, ResizeThreshold{s, limit, static_cast<uint8_t*>(b.result)}, s.r.classes);
  }
};

template <typename S>
struct ResizeBinary {
  S s;
  BinaryTerms terms;
  typename S::W* result;

  POOLGRAD_DEVICE void operator()(Item<Index> item) const {
    const Index at = s.number(item) * s.r.classes + item.channel;
    write(result + at, terms.at(at, s.cell(item).score(item.channel)));
  }

  static void run(const ResizeCall& call, const BinaryBuffers& b, const S& s) {
    auto* const result = static_cast<typename S::W*>(b.result);
    s.for_each_cell(call, ResizeBinary{s, b.terms, result}, s.r.classes);
  }
};

template <typename S>
struct ResizeLoss {
  using W = typename S::W;
  S s;
  LossTensors more;
  W* losses;

  POOLGRAD_DEVICE void operator()(Item<Index> item) const {
    const W* weights = static_cast<const W*>(more.class_weights);
    const Index at = s.number(item), label = s.label(more.target, at);
    write(losses + at,
          label < 0 ? W(0) : s.cell(item).loss(label, weights, W(s.settings.smoothing)));
    write(static_cast<W*>(more.cell_weights) + at, label < 0 ? W(0) : read(weights + label));
  }

  static void run(const ResizeCall& call, const LossBuffers& b, const S& s) {
    s.for_each_cell(call, ResizeLoss{s, b.loss, static_cast<W*>(b.result)});
  }
};

template <typename S>
struct ResizeSlopes {
  using W = typename S::W;
  S s;
  LossTensors more;
  Slope<W>* slopes;

  POOLGRAD_DEVICE void operator()(Item<Index> item) const {
    const Index at = s.number(item);
    slopes[at] =
        s.cell(item).slope(s.label(more.target, at), static_cast<const W*>(more.class_weights),
                           W(s.settings.smoothing), read(static_cast<const W*>(more.grad) + at),
                           class_grad_of<W>(more.class_grad, item.slice, s.r.classes));
  }
};

template <typename S>
struct ResizeGradient {
  using T = typename S::Element;
  using W = typename S::W;
  static constexpr int kClasses = 4;  // These share the cost of a reader's stencil and gradient.

  S s;
  const W* weights;
  const void* class_grad;
  const Slope<W>* slopes;
  Index groups;  // of classes, among the slices. Channels-last, they are an item's channel.
  T* result;

  POOLGRAD_DEVICE void operator()(Item<Index> item) const {
    const Index sample = item.slice / groups;
    const Index first = (item.slice - sample * groups + item.channel) * kClasses;
    const Point i = item.at;
    const Index own = s.r.offset(i);
    const Range ds = s.r.d.readers({i.d, i.d + 1}), hs = s.r.h.readers({i.h, i.h + 1});
    const Range ws = s.r.w.readers({i.w, i.w + 1});
    const W* const own_grad = class_grad_of<W>(class_grad, sample, s.r.classes);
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
            sums[k] += share * slope.at(c, cell.score(c), read(weights + c), own_grad);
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

  static void run(const ResizeCall& call, const LossBuffers& b, const S& s) {
    const Geometry& g = call.geometry;
    const LossTensors& more = b.loss;
    Slope<W>* slopes = allocate<Slope<W>>(call, s.r.samples * g.output_cells());
    s.for_each_cell(call, ResizeSlopes<S>{s, more, slopes});
    const Index groups = ceil_div<Index>(s.r.classes, kClasses), outer = g.inner > 1 ? 1 : groups;
    launch(Machine(call.services), s.r.samples * outer, Grid<Index>(g.input_size(), groups / outer),
           ResizeGradient{s, static_cast<const W*>(more.class_weights), more.class_grad, slopes,
                          outer, static_cast<T*>(b.result)});
  }
};

template <template <typename> class Body, typename OwnBuffers = Buffers>
bool run(const ResizeCall& call, const OwnBuffers& b) {
  const auto typed = [&](auto* element, auto*) {
    using S = Scores<std::decay_t<decltype(*element)>>;
    return Body<S>::run(call, b, S(call, b)), true;
  };
  if (call.has_floats()) return with_floats(call, b, typed);
  return typed(static_cast<const double*>(b.source), b.result);
}

constexpr Kernel kKernels[] = {
    kResizeArgmax.kernel<always, run<ResizeArgmax, ArgmaxBuffers>>("resize_argmax.any"),
    kResizeThreshold.kernel<always, run<ResizeThreshold>>("resize_threshold.any"),
    kResizeBinary.kernel<always, run<ResizeBinary, BinaryBuffers>>("resize_binary.any"),
    kResizeLoss.kernel<always, run<ResizeLoss, LossBuffers>>("resize_loss.any"),
    kResizeLossBackward.kernel<always, run<ResizeGradient, LossBuffers>>(
        "resize_loss_backward.any"),
};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda::resize
