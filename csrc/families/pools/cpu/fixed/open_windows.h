// The maxima of square windows, one below another. The best of each input row is found once, and
// meets all the windows that are open on it.
#pragma once

#include "cpu/simd/argmax.h"
#include "families/pools/cpu/fixed/squares.h"

namespace poolgrad::cpu {
namespace {

// A row of the input, with its share of a code that counts from the top of the plane. A row of
// padding repeats the nearest real one: meeting a tap twice is harmless.
struct CodedRow {
  Index offset, step;  // to this row, and on to the next
  int32_t code;
};

// Some rows of one plane's outputs.
template <typename T, typename Code>
struct BlockOfWindows {
  const T* x;  // rows[0]
  const CodedRow* rows;
  int32_t origin;  // the code of the first window's first tap
  Index height;
  T* y;
  Code* code;
  Index ahead;  // from x to the rows that the next block adds
};

POOLGRAD_INLINE Argmax best_of(Argmax earlier, Argmax later) {
  earlier.update<Max, false>(later.value, later.code);
  return earlier;
}

// Goes down two rows at a step. Each call of next_row() gives the best of the next one.
template <typename S>
class OpenWindows {
 public:
  static constexpr int kPerStep = 2 / S::kStride;

  template <typename F>
  POOLGRAD_INLINE OpenWindows(int32_t origin, const F& next_row) : origin_(splat(origin)) {
    if constexpr (S::kStride == 2) {
      if constexpr (S::kShared > 0) tops_[0] = next_row();
    } else {
#pragma GCC unroll 2
      for (int i = 0; i < kPairs; ++i) {
        tops_[i] = next_row();
        if (i > 0) pairs_[i - 1] = best_of(last_, tops_[i]);
        last_ = next_row();
      }
    }
  }

  // Calls close(Argmax) for the next windows, while that gives true.
  template <typename F, typename G>
  POOLGRAD_INLINE bool step(const F& next_row, const G& close) {
    const Argmax row = next_row();
    if constexpr (S::kStride == 2) {
      const Argmax above = S::kShared > 0 ? best_of(tops_[0], row) : row;
      tops_[0] = next_row();
      return close(placed(best_of(above, tops_[0])));
    } else {
      // Two windows share all their rows but one, and those come in pairs that others share too.
      pairs_[kPairs - 1] = best_of(last_, row);
      Argmax shared = pairs_[0];
      for (int i = 1; i < kPairs; ++i) shared = best_of(shared, pairs_[i]);
      if (!close(placed(best_of(tops_[0], shared)))) return false;
      for (int i = 1; i < kPairs; ++i) tops_[i - 1] = tops_[i], pairs_[i - 1] = pairs_[i];
      tops_[kPairs - 1] = row, last_ = next_row();
      return close(placed(best_of(shared, last_)));
    }
  }

 private:
  static constexpr int kPairs = S::kKernel / 2;

  // With a code that counts from the window's first tap.
  POOLGRAD_INLINE Argmax placed(Argmax window) {
    window.code -= origin_;
    origin_ += S::kStride * S::kKernel;
    return window;
  }

  Argmax tops_[kPairs] = {};  // the first rows of the next steps' first windows
  Argmax pairs_[kPairs] = {}, last_{};
  Ints origin_;
};

// The best of a row's taps. `first` numbers the first real one; those after it that are padding
// must repeat a real one, or be NaN.
template <int kTaps>
POOLGRAD_INLINE Argmax best_in_row(const Floats (&taps)[kTaps], Ints first, int32_t row_code) {
  Argmax best{taps[0], first};
  for (int i = 1; i < kTaps; ++i) best.update<Max, false>(taps[i], splat(i));
  return {best.value, best.code + row_code};
}

// Notes whether any tap may have been a NaN. Their sum is the cheapest sign of one.
template <typename S, typename T>
class NanWatch {
 public:
  // At stride 1, and with a few windows in a row, each input is the first or the last tap of one.
  POOLGRAD_INLINE void see(const Floats (&taps)[S::kKernel]) {
    Floats row = taps[0] + taps[S::kKernel - 1];
    for (int i = 1; S::kStride > 1 && i < S::kKernel - 1; ++i) row += taps[i];
    sum_ += row;
  }

  bool clean() const { return std::is_integral_v<T> || !any(sum_ != sum_); }

 private:
  Floats sum_{};
};

}  // namespace
}  // namespace poolgrad::cpu
