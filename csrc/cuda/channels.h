// Patches for channels-last: one output wide, and 16 bytes of channels deep.
#pragma once

#include "patches.h"

namespace poolgrad::cuda {

template <typename T, int kKernel, int kStride>
struct Channels {
  using W = Side<kKernel, kStride, 1>;
  using Word = Best<T>;
  static constexpr int kWords = 4, kChannels = kPerPack<T>;

  POOLGRAD_SHARED static void load_taps(const T* row, int32_t first, const GeometryOf<int32_t>& g,
                                        uint32_t (&taps)[W::kInputs][kWords]) {
    POOLGRAD_UNROLL
    for (int i = 0; i < W::kInputs; ++i) {
      const T* const cell = row + clamped(first + i, 0, g.w.input - 1) * g.inner;
      const auto words = load_words<kWords>(cell);
      POOLGRAD_UNROLL
      for (int v = 0; v < kWords; ++v) taps[i][v] = words.at[v];
    }
  }

  POOLGRAD_SHARED static void store_best(const Word (&best)[1][kWords], int32_t /*room*/, T* y,
                                         uint8_t* code) {
    constexpr int kPerWord = kChannels / kWords;
    Pack<uint32_t, kWords> words;
    Pack<uint8_t, kChannels> codes;
    POOLGRAD_UNROLL
    for (int c = 0; c < kChannels; ++c) {
      words.at[c / kPerWord] = best[0][c / kPerWord].value;
      codes.at[c] = static_cast<uint8_t>(best[0][c / kPerWord].code >> 16 * (c % kPerWord));
    }
    store_words(y, words);
    if (code) store(code, codes);
  }

  POOLGRAD_SHARED static void load_readers(const T* values, const uint8_t* code, int32_t left,
                                           const GeometryOf<int32_t>& g,
                                           float (&value)[W::kReaders][kChannels],
                                           int32_t (&chosen)[W::kReaders][kChannels]) {
    POOLGRAD_UNROLL
    for (int n = 0; n < W::kReaders; ++n) {
      const int32_t w = clamped(left - W::kBefore + n, 0, g.w.output - 1);
      const Pack<T, kChannels> elements = load<kChannels>(values + w * g.inner);
      const Pack<uint8_t, kChannels> codes = load<kChannels>(code + w * g.inner);
      POOLGRAD_UNROLL
      for (int c = 0; c < kChannels; ++c) {
        value[n][c] = widen(elements.at[c]);
        chosen[n][c] = w == left - W::kBefore + n ? codes.at[c] : -1;
      }
    }
  }

  POOLGRAD_SHARED static void store_sums(const float (&sums)[W::kOwned][kChannels], int32_t first,
                                         const GeometryOf<int32_t>& g, T* row) {
    POOLGRAD_UNROLL
    for (int j = 0; j < W::kOwned; ++j) {
      Pack<T, kChannels> elements;
      POOLGRAD_UNROLL
      for (int c = 0; c < kChannels; ++c) elements.at[c] = narrow<T>(sums[j][c]);
      if (first + j >= 0 && first + j < g.w.input) store(row + (first + j) * g.inner, elements);
    }
  }
};

}  // namespace poolgrad::cuda
