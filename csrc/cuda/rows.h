// Patches for channels-first: four adjacent outputs wide. With kPacked, rows are whole vectors: a
// patch's own columns move as one pack, and only its fringe element by element.
#pragma once

#include "patches.h"

namespace poolgrad::cuda {

template <typename T, int kKernel, int kStride, bool kPacked>
class Rows {
 public:
  using W = Side<kKernel, kStride, 4>;
  using Word = Best<float>;
  static constexpr int kWords = 1, kChannels = 1;

  static bool can_pack(const Geometry& g, const T* inputs, const T* outputs, const uint8_t* code) {
    return g.w.low == W::kLow && g.w.output % W::kOutputs == 0 &&
           g.w.input == g.w.output * kStride && is_aligned<W::kOwned>(inputs) &&
           is_aligned<W::kOutputs>(outputs) && is_aligned<W::kOutputs>(code);
  }

  POOLGRAD_SHARED static void load_taps(const T* row, int32_t first, const GeometryOf<int32_t>& g,
                                        uint32_t (&taps)[W::kInputs][1]) {
    T elements[W::kInputs];
    load_columns<W::kLow, W::kOwned>(row, first, g.w.input, elements);
    POOLGRAD_UNROLL
    for (int i = 0; i < W::kInputs; ++i) taps[i][0] = bit_cast<uint32_t>(widen(elements[i]));
  }

  POOLGRAD_SHARED static void store_best(const Word (&best)[W::kOutputs][1], int32_t room, T* y,
                                         uint8_t* code) {
    Pack<T, W::kOutputs> values;
    Pack<uint8_t, W::kOutputs> codes;
    POOLGRAD_UNROLL
    for (int n = 0; n < W::kOutputs; ++n) {
      values.at[n] = narrow<T>(bit_cast<float>(best[n][0].value));
      codes.at[n] = static_cast<uint8_t>(best[n][0].code);
    }
    store_columns(values, 0, room, y);
    if (code) store_columns(codes, 0, room, code);
  }

  POOLGRAD_SHARED static void load_readers(const T* values, const uint8_t* code, int32_t left,
                                           const GeometryOf<int32_t>& g,
                                           float (&value)[W::kReaders][1],
                                           int32_t (&chosen)[W::kReaders][1]) {
    const int32_t first = left - W::kBefore;
    T elements[W::kReaders];
    uint8_t codes[W::kReaders];
    load_columns<W::kBefore, W::kOutputs>(values, first, g.w.output, elements);
    load_columns<W::kBefore, W::kOutputs>(code, first, g.w.output, codes);
    POOLGRAD_UNROLL
    for (int n = 0; n < W::kReaders; ++n) {
      value[n][0] = widen(elements[n]);
      chosen[n][0] = RangeOf<int32_t>{0, g.w.output}.contains(first + n) ? codes[n] : -1;
    }
  }

  POOLGRAD_SHARED static void store_sums(const float (&sums)[W::kOwned][1], int32_t first,
                                         const GeometryOf<int32_t>& g, T* row) {
    Pack<T, W::kOwned> elements;
    POOLGRAD_UNROLL
    for (int j = 0; j < W::kOwned; ++j) elements.at[j] = narrow<T>(sums[j][0]);
    store_columns(elements, first, g.w.input, row);
  }

 private:
  // Columns from `first` on, clamped to the row; kOwn of them, after kFringe, are the patch's own.
  template <int kFringe, int kOwn, typename E, int kCount>
  POOLGRAD_SHARED static void load_columns(const E* row, int32_t first, int32_t width,
                                           E (&elements)[kCount]) {
    Pack<E, kOwn> own;
    if constexpr (kPacked) {
      own = load<kOwn>(row + (first + kFringe));
    } else {
      POOLGRAD_UNROLL
      for (int i = 0; i < kOwn; ++i) own.at[i] = row[clamped(first + kFringe + i, 0, width - 1)];
    }
    POOLGRAD_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const bool is_own = i >= kFringe && i < kFringe + kOwn;
      elements[i] = is_own ? own.at[i - kFringe] : row[clamped(first + i, 0, width - 1)];
    }
  }

  template <typename E, int kCount>
  POOLGRAD_SHARED static void store_columns(const Pack<E, kCount>& elements, int32_t first,
                                            [[maybe_unused]] int32_t width, E* row) {
    if constexpr (kPacked) {
      store(row + first, elements);
    } else {
      POOLGRAD_UNROLL
      for (int i = 0; i < kCount; ++i) {
        if (first + i >= 0 && first + i < width) row[first + i] = elements.at[i];
      }
    }
  }
};

}  // namespace poolgrad::cuda
