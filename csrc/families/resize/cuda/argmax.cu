#include "families/resize/cuda/columns.h"

namespace poolgrad::cuda::resize {

// The first of the largest, or the first NaN. So the repeats of the last class never win.
struct BestClass {
  static constexpr int kThreads = 256, kRegisters = 80;

  struct State {
    float best[kCellsPerThread];
    int32_t winner[kCellsPerThread];
  };

  POOLGRAD_DEVICE State start(const Column&) const {
    State state{};
    POOLGRAD_UNROLL
    for (float& best : state.best) best = -INFINITY;
    return state;
  }

  POOLGRAD_DEVICE void add(State& state, const Column& column, const Staged& staged) const {
    with_cells(column.count, [&](auto cells) {
      POOLGRAD_NO_UNROLL
      for (int32_t first = staged.classes.begin; first < staged.classes.end; first += 4) {
        const RowPair rows = staged.rows(column.across, first);
        for_each_cell(cells, [&](int k) {
          const Classes scores = column.down[k](rows.above, rows.below);
          POOLGRAD_UNROLL
          for (int c = 0; c < 4; ++c) {
            const bool wins = !(scores.at[c] <= state.best[k]) && state.best[k] == state.best[k];
            state.best[k] = wins ? scores.at[c] : state.best[k];
            state.winner[k] = wins ? first + c : state.winner[k];
          }
        });
      }
    });
  }

  POOLGRAD_DEVICE void finish(const State& state, const Column& column) const {
    with_label_type(type, [&](auto label) {
      using Label = decltype(label);
      for_each_cell(column.count, [&](int k) {
        write(column.cell(static_cast<Label*>(labels), k), Label(state.winner[k]));
      });
    });
    if (!maxima) return;
    for_each_cell(column.count, [&](int k) { write(column.cell(maxima, k), state.best[k]); });
  }

  void* labels;
  Dtype type;
  float* maxima;
};

namespace {

bool run(const ResizeCall& call, const ArgmaxBuffers& b) {
  const auto tiling = ColumnTiling::plan(call, BestClass::kThreads);
  if (!tiling) return false;
  run_columns(call, Scores(call, b), *tiling,
              BestClass{b.result, call.settings.label_type, static_cast<float*>(b.maxima)});
  return true;
}

constexpr Kernel kKernels[] = {
    kResizeArgmax.kernel<Scores::supports, run>("resize_argmax.columns")};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda::resize
