#include "families/resize/cuda/softmax.h"

namespace poolgrad::cuda::resize {

struct CellLosses : Softmax {
  struct State : Softmax::State {
    float own[kCellsPerThread];  // the label's score
  };

  POOLGRAD_DEVICE State start(const Column& column) const { return {Softmax::start(column), {}}; }

  POOLGRAD_DEVICE void add(State& state, const Column& column, const Staged& staged) const {
    Softmax::add(state, column, staged);
    for_each_cell(column.count, [&](int k) {
      if (!staged.classes.contains(state.label[k])) return;
      state.own[k] = staged.score(column.across, column.down[k], state.label[k]);
    });
  }

  POOLGRAD_DEVICE void finish(const State& state, const Column& column) const {
    for_each_cell(column.count, [&](int k) {
      const float top = state.top[k], log_sum = std::log(state.sum[k]);
      const float weight = weight_of(state.label[k]);
      float loss = weight * (log_sum - (state.own[k] - top));
      if (smoothing != 0) {
        const float weighted =
            std::fma(-state.weights, top, column.down[k](state.above, state.below));
        loss = (1 - smoothing) * loss + share * (state.weights * log_sum - weighted);
      }
      write(column.cell(losses, k), state.label[k] < 0 ? 0 : loss);
      write(column.cell(cell_weights, k), weight);
    });
  }

  float *losses, *cell_weights;
};

namespace {

// A single class has a loss of exactly 0, but smoothing rounds its score a second way.
bool supports(const ResizeCall& call) {
  return call.settings.classes > 1 && Scores::supports(call);
}

bool run(const ResizeCall& call, const LossBuffers& b) {
  const auto tiling = ColumnTiling::plan(call, CellLosses::kThreads);
  if (!tiling) return false;
  run_columns(
      call, Scores(call, b), *tiling,
      CellLosses{
          {call, b}, static_cast<float*>(b.result), static_cast<float*>(b.loss.cell_weights)});
  return true;
}

constexpr Kernel kKernels[] = {kResizeLoss.kernel<supports, run>("resize_loss.columns")};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda::resize
