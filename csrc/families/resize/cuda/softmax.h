// The softmax of resized scores in one pass: the sum so far is rescaled whenever the maximum grows
// (Milakov and Gimelshein, "Online normalizer calculation for softmax").
#pragma once

#include <cfloat>

#include "families/resize/cuda/columns.h"
#include "families/resize/cuda/target.h"

namespace poolgrad::cuda::resize {

struct Softmax {
  static constexpr int kThreads = 128, kRegisters = 128;

  struct State {
    // Or else it has `class_grad`, and in `tilted` the sums of the exponentials times that.
    static constexpr bool kIsPlain = true;

    int32_t label[kCellsPerThread];
    float top[kCellsPerThread], sum[kCellsPerThread];
    // With smoothing: the sum of the class weights, and of the two rows' scores times those.
    float weights, above, below;
  };

  Softmax(const ResizeCall& call, const LossBuffers& b)
      : settings(call.settings),
        target(b.loss.target),
        class_weights(static_cast<const float*>(b.loss.class_weights)),
        smoothing(float(settings.smoothing)),
        share(smoothing / float(settings.classes)) {}

  POOLGRAD_DEVICE State start(const Column& column) const {
    Index labels[kCellsPerThread] = {};
    with_label_type(settings.label_type, [&](auto label) {
      POOLGRAD_UNROLL
      for (int k = 0; k < kCellsPerThread; ++k) {
        const auto* const at = column.cell(static_cast<const decltype(label)*>(target), k);
        if (k < column.count) labels[k] = read(at);
      }
    });
    State state{};
    POOLGRAD_UNROLL
    for (float& top : state.top)
      top = -FLT_MAX;  // From -inf, a first class of -inf would give NaN.
    for_each_cell(column.count,
                  [&](int k) { state.label[k] = int32_t(checked_class(settings, labels[k])); });
    return state;
  }

  template <typename OwnState>
  POOLGRAD_DEVICE void add(OwnState& state, const Column& column, const Staged& staged) const {
    const int32_t end = staged.classes.end;
    // Of `count` classes, in some quads.
    const auto add_quads = [&](auto cells, auto quads, int32_t first, int32_t count) {
      RowPair rows[quads];
      POOLGRAD_UNROLL
      for (int n = 0; n < quads; ++n) rows[n] = staged.rows(column.across, first + 4 * n);
      [[maybe_unused]] float class_grad[4 * quads];
      if constexpr (!OwnState::kIsPlain) {
        POOLGRAD_UNROLL
        for (int c = 0; c < 4 * quads; ++c) {
          class_grad[c] = c < count ? read(advanced(state.class_grad, first) + c) : 0;
        }
      }
      for_each_cell(cells, [&](int k) {
        Classes scores[quads];
        float top = state.top[k];
        POOLGRAD_UNROLL
        for (int n = 0; n < quads; ++n) {
          scores[n] = column.down[k](rows[n].above, rows[n].below);
          POOLGRAD_UNROLL
          for (const float score : scores[n].at) top = std::fmax(top, score);
        }
        const float shrink = exponential(state.top[k] - top);
        float sum = state.sum[k] * shrink;
        if constexpr (!OwnState::kIsPlain) state.tilted[k] *= shrink;
        POOLGRAD_UNROLL
        for (int c = 0; c < 4 * quads; ++c) {
          if (c == 0 || c < count) {
            const float power = exponential(scores[c / 4].at[c % 4] - top);
            sum += power;
            if constexpr (!OwnState::kIsPlain) {
              state.tilted[k] = std::fma(class_grad[c], power, state.tilted[k]);
            }
          }
        }
        state.top[k] = top, state.sum[k] = sum;
      });
    };
    int32_t first = staged.classes.begin;
    with_cells(column.count, [&](auto cells) {
      POOLGRAD_NO_UNROLL
      for (; first + 8 <= end; first += 8) add_quads(cells, Constant<2>{}, first, 8);
    });
    POOLGRAD_NO_UNROLL
    for (; first < end; first += 4) add_quads(column.count, Constant<1>{}, first, end - first);
    if (smoothing == 0) return;
    POOLGRAD_NO_UNROLL
    for (first = staged.classes.begin; first < end; first += 4) {
      const auto [above, below] = staged.rows(column.across, first);
      POOLGRAD_UNROLL
      for (int c = 0; c < 4; ++c) {
        if (first + c >= end) break;
        const float weight = read(class_weights + first + c);
        state.weights += weight;
        state.above = std::fma(weight, above.at[c], state.above);
        state.below = std::fma(weight, below.at[c], state.below);
      }
    }
  }

  POOLGRAD_DEVICE float weight_of(int32_t label) const {
    return label < 0 ? 0 : read(advanced(class_weights, label));
  }

  Resize settings;
  const void* target;
  const float* class_weights;
  float smoothing, share;
};

}  // namespace poolgrad::cuda::resize
