// The maxima of square windows, one below another. The best of each input row is found once, and
// meets all the windows that are open on it.
#pragma once

#include "contest.h"
#include "squares.h"

namespace poolgrad::cpu {
namespace {

// A row of the input, with its share of a code that counts from the top of the plane. A row of
// padding repeats the nearest real one: meeting a tap twice is harmless.
struct CodedRow {
  Index offset;
  int32_t code;
};

// Some rows of one plane's outputs.
template <typename T, typename Code>
struct BandOfWindows {
  const T* x;  // rows[0]
  const CodedRow* rows;
  int32_t origin;  // the code of the first window's first tap
  Index height;
  T* y;
  Code* code;
  Index ahead;  // from x to the rows that the next band adds
};

template <typename S>
class OpenWindows {
 public:
  // Each call of next_row() gives the best of the next row down.
  template <typename F>
  POOLGRAD_INLINE OpenWindows(int32_t origin, const F& next_row) : origin_(splat(origin)) {
#pragma GCC unroll 4
    for (int row = 0; row < S::kShared; ++row) meet(row, next_row());
  }

  // Closes the top window.
  template <typename F>
  POOLGRAD_INLINE Best next(const F& next_row) {
#pragma GCC unroll 2
    for (int row = S::kShared; row < S::kKernel; ++row) meet(row, next_row());
    const Best closed{open_[0].value, open_[0].code - origin_};
    for (int i = 1; i < S::kOverlap; ++i) open_[i - 1] = open_[i];
    origin_ += S::kStride * S::kKernel;
    return closed;
  }

 private:
  // `row` counts from the top window's first.
  POOLGRAD_INLINE void meet(int row, Best best) {
    for (int i = 0; i < S::kOverlap; ++i) {
      if (row == i * S::kStride) open_[i] = best;
      if (row > i * S::kStride) open_[i].template meet<Max, false>(best.value, best.code);
    }
  }

  Best open_[S::kOverlap] = {};
  Ints origin_;
};

// The best of a row's taps. `first` numbers the first real one; those after it that are padding
// must repeat a real one, or be NaN.
template <int kTaps>
POOLGRAD_INLINE Best best_in_row(const Floats (&taps)[kTaps], Ints first, int32_t row_code) {
  Best best{taps[0], first};
  for (int i = 1; i < kTaps; ++i) best.meet<Max, false>(taps[i], splat(i));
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
