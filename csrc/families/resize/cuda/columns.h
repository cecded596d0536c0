// Takes output cells through their classes. A thread has a few cells of a column that lie between
// the same two input rows, so it resizes along W once for all of them. Its block stages the inputs
// in shared memory as floats, some classes at a time, already resized along D.
#pragma once

#include <optional>

#include "families/resize/cuda/scores.h"

namespace poolgrad::cuda::resize {

constexpr int kCellsPerThread = 8;

template <int kValue>
using Constant = std::integral_constant<int, kValue>;

// Calls f(k) for k below a count that neighbouring threads share, with k known to the compiler.
template <typename F>
POOLGRAD_DEVICE void for_each_cell(int32_t count, const F& f) {
  POOLGRAD_UNROLL
  for (int k = 0; k < kCellsPerThread; ++k) {
    if (k >= count) break;
    f(k);
  }
}

// Calls f with a constant that is at least the count. A loop in f then has no branch for each cell.
template <typename F>
POOLGRAD_DEVICE void with_cells(int32_t count, const F& f) {
  if (count <= 2) return count == 1 ? f(Constant<1>{}) : f(Constant<2>{});
  if (count <= 4) return count == 3 ? f(Constant<3>{}) : f(Constant<4>{});
  count <= 6 ? f(Constant<6>{}) : f(Constant<kCellsPerThread>{});
}

// A thread's cells.
struct Column {
  template <typename T>
  POOLGRAD_DEVICE T* cell(T* tensor, int k) const {
    return advanced(tensor + first, k * step);
  }

  Index first;
  int32_t step, count, sample;
  Blend across, down[kCellsPerThread];
};

// Four classes of the input rows above and below a thread's cells, resized along W.
struct RowPair {
  Classes above, below;
};

// The staged classes of a thread's four inputs.
struct Staged {
  // From a class that is a multiple of four.
  POOLGRAD_DEVICE RowPair rows(const Blend& across, int32_t first) const {
    const auto quad = [&](const float* input) {
      return *reinterpret_cast<const Classes*>(input + (first - classes.begin));
    };
    return {across(quad(corners[0]), quad(corners[1])), across(quad(corners[2]), quad(corners[3]))};
  }

  POOLGRAD_DEVICE float score(const Blend& across, const Blend& down, int32_t c) const {
    const int32_t at = c - classes.begin;
    return down(across(corners[0][at], corners[1][at]), across(corners[2][at], corners[3][at]));
  }

  const float* corners[4];
  RangeOf<int32_t> classes;
};

// A block takes some columns of some slots. An interval of rows is shared among `parts` slots.
struct ColumnTiling {
  // Nothing if a block's inputs are too far apart for shared memory.
  static std::optional<ColumnTiling> plan(const ResizeCall&, Index threads);

  Index columns, parts;
  Index staged_rows, staged_columns, quads;
  Point tiles;  // D counts the samples too
  Index sharers = 1;

  Index pitch() const { return quads | 1; }  // Neighbouring inputs then lie in other banks.
  Index shared_bytes() const { return staged_rows * staged_columns * pitch() * sizeof(Classes); }
};

// `Reduction` has a State, which it starts, adds each batch of classes to, and finishes.
template <typename Reduction>
struct OnColumns {
  static constexpr int kThreads = Reduction::kThreads, kRegisters = Reduction::kRegisters;
  static constexpr bool kCooperates = true;

  OnColumns(const Scores& s, const ColumnTiling& t, const Reduction& r)
      : scores(s),
        reduction(r),
        tiles({s.d.outputs, t.tiles.h, t.tiles.w}),
        columns(t.columns),
        parts(t.parts),
        staged_columns(t.staged_columns),
        minor(s.class_step == 1 ? t.sharers : t.staged_rows * t.staged_columns),
        slots(int32_t(kThreads / t.columns)),
        quads(int32_t(t.quads)),
        pitch(int32_t(t.pitch())),
        sharers(int32_t(t.sharers)),
        items(int32_t(t.staged_rows * t.staged_columns * t.sharers)) {}

  Scores scores;
  Reduction reduction;
  Cells<int32_t> tiles;
  Radix<int32_t> columns, parts, staged_columns, minor;
  int32_t slots, quads, pitch, sharers, items;

  POOLGRAD_DEVICE void operator()(Thread thread) const {
    const Scores& s = scores;
    int32_t sample = thread.block, slot = thread.id;
    const PointOf<int32_t> tile = tiles.pop(sample);
    const int32_t first_column = tile.w * columns.radix(), w = first_column + columns.pop(slot);
    int32_t top = tile.h * slots, interval = top + slot;
    parts.pop(top);
    const int32_t part = parts.pop(interval), left = read(s.w.inputs + first_column).first;

    const RangeOf<int32_t> rows = s.h.outputs_of(w < s.w.outputs ? interval : -1);
    int32_t share = rows.size() + parts.radix() - 1;
    parts.pop(share);
    int32_t h = rows.begin + part * share;
    const int32_t end = lesser(h + share, rows.end);

    Classes* const shared = reinterpret_cast<Classes*>(shared_memory());
    Staged staged{};
    Column column{};
    if (h < end) {
      const Inputs across = read(s.w.inputs + w), down = read(s.h.inputs + h);
      POOLGRAD_UNROLL
      for (int n = 0; n < 4; ++n) {
        const int32_t i = (n / 2 ? down.second : down.first) - top;
        const int32_t j = (n % 2 ? across.second : across.first) - left;
        staged.corners[n] = shared[(i * staged_columns.radix() + j) * pitch].at;
      }
      column.across = read(s.w.blends + w);
    }
    const Scores::Slice slice = s.slice(sample, tile.d);

    // The first interval of an axis is longer than the rest, and may need a second round.
    do {
      column.first = s.first_cell(sample, tile.d) + (h * s.w.outputs + w);
      column.step = s.w.outputs, column.count = end - h, column.sample = sample;
      const Blend* const blends = advanced(s.h.blends, h);
      POOLGRAD_UNROLL
      for (int k = 0; k < kCellsPerThread; ++k) {
        if (k < column.count) column.down[k] = read(blends + k);
      }
      typename Reduction::State state = reduction.start(column);
      POOLGRAD_NO_UNROLL
      for (int32_t first = 0; first < s.classes; first += 4 * quads) {
        if (first > 0) barrier();
        stage(thread.id, slice, top, left, first, shared);
        barrier();
        staged.classes = {first, lesser(first + 4 * quads, s.classes)};
        if (column.count > 0) reduction.add(state, column, staged);
      }
      reduction.finish(state, column);
      h += kCellsPerThread;
    } while (any_in_block(h < end));
  }

  // An input's classes are dealt out among `sharers` threads. Neighbouring threads read
  // neighbouring memory: inputs, or else channels-last, classes.
  POOLGRAD_DEVICE void stage(int32_t thread, const Scores::Slice& slice, int32_t top, int32_t left,
                             int32_t first, Classes* shared) const {
    const Scores& s = scores;
    POOLGRAD_NO_UNROLL
    for (int32_t item = thread; item < items; item += kThreads) {
      int32_t major = item;
      const int32_t own = minor.pop(major);
      const int32_t turn = s.class_step == 1 ? own : major, cell = s.class_step == 1 ? major : own;
      int32_t row = cell;
      const int32_t j = lesser(left + staged_columns.pop(row), s.w.size - 1);
      const int32_t offset = lesser(top + row, s.h.size - 1) * s.step.h + j * s.step.w;
      s.with_type([&](auto element) {
        const auto get = [&](int32_t quad) {
          return s.at<decltype(element), 1>(slice, offset, {0}, first + 4 * quad).at[0];
        };
        Classes* const to = shared + cell * pitch;
        POOLGRAD_NO_UNROLL
        for (int32_t quad = turn; quad < quads; quad += 2 * sharers) {
          const Classes one = get(quad), other = get(quad + sharers);  // both in flight
          to[quad] = one;
          if (quad + sharers < quads) to[quad + sharers] = other;
        }
      });
    }
  }
};

template <typename Reduction>
void run_columns(const ResizeCall& call, const Scores& scores, const ColumnTiling& t,
                 const Reduction& reduction) {
  Machine(call.services)
      .run(t.tiles.d * t.tiles.h * t.tiles.w, t.shared_bytes(),
           OnColumns<Reduction>(scores, t, reduction));
}

}  // namespace poolgrad::cuda::resize
