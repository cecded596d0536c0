// Square windows with vectors along the channels. A column of a few windows moves along the row. It
// is no taller because long rows tend to share their sets in the cache.
#pragma once

#include "families/pools/cpu/fixed/open_windows.h"

namespace poolgrad::cpu {
namespace {

template <typename S>
class SelectInChannels {
 public:
  static constexpr Index kMargin = 0;

  static bool suits(const Geometry& g) { return g.inner >= kLanes; }

  explicit SelectInChannels(const Geometry& g) : inner_(g.inner), cells_(g.w.output) {
    for (Index w = 0; w < g.w.output; ++w) {
      const Range taps = g.w.taps(w);
      cells_[w].first = static_cast<int32_t>(taps.begin);
      for (Index i = 0; i < S::kKernel; ++i) {
        cells_[w].taps[i] = g.w.position(w, clamped(i, taps.begin, taps.end - 1)) * inner_;
      }
    }
  }

  static RowBlocks blocks(const Call& call) { return {call.geometry.h.output, kHeight}; }

  // Gives false if there may have been a NaN.
  template <typename T, typename Code>
  __attribute__((noinline)) bool select(const BlockOfWindows<T, Code> block) const {
    const Index inner = inner_, width = cells_.size() * inner;
    constexpr int kRows = kHeight * S::kStride + S::kShared;
    const T* rows[kRows];
    for (int i = 0; i < kRows; ++i)
      rows[i] = block.x + (block.rows[i].offset - block.rows[0].offset);
    NanWatch<S, T> nans;
    Index to = 0;
    for (const Cell cell : cells_) {
      for (Index next = 0; next < inner; next += kLanes) {
        const Index lane = lesser(next, inner - kLanes);
        int row = 0;
        const auto next_row = [&]() POOLGRAD_INLINE_LAMBDA {
          Floats taps[S::kKernel];
          for (int i = 0; i < S::kKernel; ++i) taps[i] = load(rows[row] + (cell.taps[i] + lane));
          if (row >= S::kShared)
            prefetch(rows[row] + cell.taps[0], kDistance + S::kStride * next * sizeof(T),
                     S::kStride * kLanes * sizeof(T));
          nans.see(taps);
          return best_in_row(taps, splat(cell.first), block.rows[row++].code);
        };
        OpenWindows<S> windows(block.origin, next_row);
        int h = 0;
        const auto close = [&](Argmax best) POOLGRAD_INLINE_LAMBDA {
          if (S::kStride == 1) prefetch(block.y + (h * width + to + lane), kDistance, 1);
          store(block.y + (h * width + to + lane), Exact{best.value});
          if constexpr (kCoded<Code>) store(block.code + (h * width + to + lane), best.code);
          return ++h < block.height;
        };
        if (windows.step(next_row, close)) windows.step(next_row, close);
      }
      to += inner;
    }
    return nans.clean();
  }

 private:
  static constexpr int kHeight = 2 * OpenWindows<S>::kPerStep;

  // There are more rows in use than the processor follows by itself.
  static constexpr size_t kDistance = 4096 - 512;

  // A tap that is padding repeats the nearest real one.
  struct Cell {
    Index taps[S::kKernel];
    int32_t first;
  };

  const Index inner_;
  std::vector<Cell> cells_;
};

}  // namespace
}  // namespace poolgrad::cpu
