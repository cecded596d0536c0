// The resize family cell by cell, for every type of float and every filter.
#include "families/resize/cpu/reference.h"

#include <algorithm>

#include "cpu/runtime/parallel.h"
#include "cpu/runtime/scratch.h"
#include "families/resize/binary.h"

namespace poolgrad::cpu {

template <typename W>
Resizer<W> make_resizer(const ResizeCall& call) {
  const Resizer<W> resizer(call);
  for (int axis = 0; axis < 3; ++axis) {
    const TableFiller<W> fill(call, resizer, axis);
    const auto fill_some = [&](Range some) {
      for (Index o = some.begin; o < some.end; ++o) fill(o);
    };
    const Index outputs = fill.taps.outputs;
    outputs < kGrain ? fill_some({0, outputs}) : parallel(call, outputs, fill_some);
  }
  return resizer;
}

template Resizer<float> make_resizer(const ResizeCall&);
template Resizer<double> make_resizer(const ResizeCall&);

void check_target(const ResizeCall& call, const void* target) {
  const Geometry& g = call.geometry;
  const Resize r = call.settings;
  parallel(call, g.outer * g.inner / r.classes * g.output_cells(), [&](Range cells) {
    for (Index at = cells.begin; at < cells.end; ++at) {
      if (target_class(r, target, at) != kOutOfRange) continue;
      // _ops.py knows an IndexError by these first words.
      throw std::runtime_error(
          "poolgrad: target is out of bounds: it must hold classes from 0 to " +
          std::to_string(r.classes - 1) + ", or ignore_index (" + std::to_string(r.ignore_index) +
          "); got " + std::to_string(load_label(target, r.label_type, at)));
    }
  });
}

namespace {

// Gives f(resizer, scores) with their types.
template <typename F>
bool with_scores(const ResizeCall& call, const Buffers& b, const F& f) {
  const auto typed = [&](auto* scores, auto*) {
    return f(make_resizer<decltype(widen(*scores))>(call), scores), true;
  };
  if (call.has_floats()) return with_floats(call, b, typed);
  return typed(static_cast<const double*>(b.source), b.result);
}

// Calls f(cell, its number) for some output cells, which are counted across the samples.
template <typename T, typename W, typename F>
void for_each_cell(const Resizer<W>& r, const T* scores, Range cells, const F& f) {
  const Point size{r.d.outputs, r.h.outputs, r.w.outputs};
  for_each_box(size, cells, [&](Index sample, const Box& box) {
    for (Point o{box.d.begin, box.h.begin, 0}; o.h < box.h.end; ++o.h) {
      for (o.w = box.w.begin; o.w < box.w.end; ++o.w) {
        f(Cell<T>(r, scores, sample, o), r.output_cell(sample, o));
      }
    }
  });
}

template <typename T, typename W, typename F>
void parallel_cells(const ResizeCall& call, const Resizer<W>& r, const T* scores, const F& f) {
  parallel(call, r.samples * call.geometry.output_cells(),
           [&](Range cells) { for_each_cell(r, scores, cells, f); });
}

bool argmax(const ResizeCall& call, const ArgmaxBuffers& b) {
  return with_scores(call, b, [&](const auto& r, auto* scores) {
    auto* const maxima = static_cast<decltype(widen(*scores))*>(b.maxima);
    parallel_cells(call, r, scores, [&](const auto& cell, Index at) {
      store_label(b.result, call.settings.label_type, at,
                  cell.argmax(maxima ? maxima + at : nullptr));
    });
  });
}

bool threshold(const ResizeCall& call, const Buffers& b) {
  return with_scores(call, b, [&](const auto& r, auto* scores) {
    const auto limit = threshold_for<std::decay_t<decltype(*scores)>>(call.settings);
    parallel_cells(call, r, scores, [&](const auto& cell, Index at) {
      uint8_t* above = static_cast<uint8_t*>(b.result) + at * r.classes;
      for (Index c = 0; c < r.classes; ++c) above[c] = cell.score(c) > limit;
    });
  });
}

bool binary(const ResizeCall& call, const BinaryBuffers& b) {
  return with_scores(call, b, [&](const auto& r, auto* scores) {
    auto* const result = static_cast<decltype(widen(*scores))*>(b.result);
    parallel_cells(call, r, scores, [&](const auto& cell, Index at) {
      for (Index c = 0, i = at * r.classes; c < r.classes; ++c, ++i) {
        result[i] = b.terms.at(i, cell.score(c));
      }
    });
  });
}

bool loss(const ResizeCall& call, const LossBuffers& b) {
  const Resize& settings = call.settings;
  const LossTensors& more = b.loss;
  return with_scores(call, b, [&](const auto& r, auto* scores) {
    using W = decltype(widen(*scores));
    const W* weights = static_cast<const W*>(more.class_weights);
    parallel_cells(call, r, scores, [&](const auto& cell, Index at) {
      const Index label = target_class(settings, more.target, at);
      static_cast<W*>(b.result)[at] =
          label < 0 ? 0 : cell.loss(label, weights, W(settings.smoothing));
      static_cast<W*>(more.cell_weights)[at] = label < 0 ? 0 : weights[label];
    });
  });
}

// A thread sums whole planes of the gradient, in the order of the output cells.
template <typename T, typename W>
void differentiate(const ResizeCall& call, const Resizer<W>& r, const T* scores,
                   const LossTensors& more, T* result) {
  const Geometry& g = call.geometry;
  const Resize& settings = call.settings;
  const W *weights = static_cast<const W*>(more.class_weights),
          *grad = static_cast<const W*>(more.grad);
  const Index cells = g.output_cells();
  const Scratch<Slope<W>> slopes(r.samples * cells);
  parallel_cells(call, r, scores, [&](const auto& cell, Index at) {
    const Index label = target_class(settings, more.target, at);
    const W* class_grad = class_grad_of<W>(more.class_grad, at / cells, r.classes);
    slopes.data()[at] = cell.slope(label, weights, W(settings.smoothing), grad[at], class_grad);
  });
  parallel(call, r.samples * r.classes, [&](Range planes) {
    const Scratch<W> sums(g.input_cells());
    for (Index plane = planes.begin; plane < planes.end; ++plane) {
      const Index sample = plane / r.classes, c = plane % r.classes;
      std::fill_n(sums.data(), g.input_cells(), W(0));
      const W* class_grad = class_grad_of<W>(more.class_grad, sample, r.classes);
      const Range own{sample * cells, (sample + 1) * cells};
      for_each_cell(r, scores, own, [&](const auto& cell, Index at) {
        const W slope = slopes.data()[at].at(c, cell.score(c), weights[c], class_grad);
        cell.stencil.for_each([&](Index offset, W weight) {
          sums.data()[floor_div(offset, g.inner)] += weight * slope;
        });
      });
      T* to = result + sample * r.sample_step + c * r.class_step;
      for (Index i = 0; i < g.input_cells(); ++i) to[i * g.inner] = narrow<T>(sums.data()[i]);
    }
  });
}

bool loss_backward(const ResizeCall& call, const LossBuffers& b) {
  return with_scores(call, b, [&](const auto& r, auto* scores) {
    using T = std::decay_t<decltype(*scores)>;
    differentiate(call, r, scores, b.loss, static_cast<T*>(b.result));
  });
}

constexpr Kernel kKernels[] = {
    kResizeArgmax.kernel<always, argmax>("resize_argmax.reference"),
    kResizeThreshold.kernel<always, threshold>("resize_threshold.reference"),
    kResizeBinary.kernel<always, binary>("resize_binary.reference"),
    kResizeLoss.kernel<always, loss>("resize_loss.reference"),
    kResizeLossBackward.kernel<always, loss_backward>("resize_loss_backward.reference"),
};
[[maybe_unused]] const bool offered = offer(kKernels, "");

}  // namespace
}  // namespace poolgrad::cpu
