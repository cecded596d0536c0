// The tuned `select` and `scatter`, for windows known at compile time. A thread keeps a patch of a
// few rows and columns in registers, so that overlapping windows share their loads and their work.
// A Layout (rows.h or channels.h) says what a column is, and moves a patch's rows.
#pragma once

#include "pack.h"

namespace poolgrad::cuda {

// One axis of a patch of kOutputs windows.
template <int kKernel_, int kStride_, int kOutputs_>
struct Side {
  static constexpr int kKernel = kKernel_, kStride = kStride_, kOutputs = kOutputs_;
  // The usual padding. With it, patches start on whole vectors; any other works too.
  static constexpr int kLow = kKernel % 2 ? kKernel / 2 : 0;
  static constexpr int kInputs = (kOutputs - 1) * kStride + kKernel;

  // In a scatter, a patch owns kOwned inputs. Its readers are its own outputs and a few around
  // them.
  static constexpr int kOwned = kOutputs * kStride;
  static constexpr int kBefore = (kKernel - 1 - kLow) / kStride;
  static constexpr int kReaders = kBefore + (kLow + kOwned - 1) / kStride + 1;

  // The tap with which a reader reads an owned input, if that is below kKernel.
  POOLGRAD_SHARED static constexpr unsigned tap(int reader, int owned) {
    return static_cast<unsigned>(kLow + owned - (reader - kBefore) * kStride);
  }

  // A scatter's patches are numbered like a select's, so the first may be below 0.
  static Range owners(const Axis& a) {
    return {floor_div<Index>(a.low - kLow, kOwned),
            ceil_div<Index>(a.input + a.low - kLow, kOwned)};
  }

  static bool matches(const Axis& a) {
    return !a.adaptive && a.kernel == kKernel && a.stride == kStride && a.dilation == 1;
  }
};

// The geometry, with what the planner has checked made plain to the compiler.
template <typename H, typename W>
POOLGRAD_SHARED GeometryOf<int32_t> specialised(GeometryOf<int32_t> g) {
  g.d.adaptive = g.h.adaptive = g.w.adaptive = false;
  g.d.dilation = g.h.dilation = g.w.dilation = 1;
  g.h.stride = H::kStride, g.w.stride = W::kStride;
  return g;
}

// A tap in the padding is moved to the nearest input, position and all. That input is in the same
// window, and meeting it twice changes nothing: so borders need no mask and no branch.
template <typename T, typename H, typename Layout>
struct SelectPatch {
  using W = typename Layout::W;
  using Word = typename Layout::Word;
  static constexpr int kWords = Layout::kWords;

  GeometryOf<int32_t> geometry;
  uint32_t signs;
  const T* x;
  T* y;
  uint8_t* code;

  POOLGRAD_SHARED void operator()(Item<int32_t> item) const {
    const GeometryOf<int32_t> g = specialised<H, W>(geometry);
    const PointOf<int32_t> o{item.at.d, item.at.h * H::kOutputs, item.at.w * W::kOutputs};
    const PointOf<int32_t> origin = g.position(o, {0, 0, 0});
    const int32_t channel = item.channel * Layout::kChannels;
    const T* const slice = x + item.slice * (g.input_cells() * g.inner) + channel;

    // Until the end, codes count from the patch's origin instead of the window's.
    uint32_t columns[W::kInputs];
    POOLGRAD_UNROLL
    for (int i = 0; i < W::kInputs; ++i) {
      columns[i] = (clamped(origin.w + i, 0, g.w.input - 1) - origin.w) * Word::kEach;
    }

    Word best[H::kOutputs][W::kOutputs][kWords];
    const auto layer = [&](int32_t d, auto is_first) {
      POOLGRAD_UNROLL
      for (int r = 0; r < H::kInputs; ++r) {
        const int32_t h = clamped(origin.h + r, 0, g.h.input - 1);
        uint32_t taps[W::kInputs][kWords];
        const int32_t row = g.input_cell({origin.d + d, h, 0}) * g.inner;
        Layout::load_taps(slice + row, origin.w, g, taps);
        const uint32_t row_code = ((d * H::kKernel + h - origin.h) * W::kKernel) * Word::kEach;
        POOLGRAD_UNROLL
        for (int n = 0; n < W::kOutputs; ++n) {
          POOLGRAD_UNROLL
          for (int v = 0; v < kWords; ++v) {
            // Width is reduced first: the other order would break ties column by column.
            const int first = n * W::kStride;
            Word across{taps[first][v] ^ signs, columns[first]};
            POOLGRAD_UNROLL
            for (int i = first + 1; i < first + W::kKernel; ++i) {
              across.meet({taps[i][v] ^ signs, columns[i]});
            }
            across.code += row_code;
            POOLGRAD_UNROLL
            for (int m = 0; m < H::kOutputs; ++m) {
              const int tap = r - m * H::kStride;
              if (is_first && tap == 0) {
                best[m][n][v] = across;
              } else if (tap >= 0 && tap < H::kKernel) {
                best[m][n][v].meet(across);
              }
            }
          }
        }
      }
    };
    const RangeOf<int32_t> ds = g.d.taps(o.d);
    layer(ds.begin, std::true_type{});
    for (int32_t d = ds.begin + 1; d < ds.end; ++d) layer(d, std::false_type{});

    POOLGRAD_UNROLL
    for (int m = 0; m < H::kOutputs; ++m) {
      if (o.h + m >= g.h.output) break;
      POOLGRAD_UNROLL
      for (int n = 0; n < W::kOutputs; ++n) {
        POOLGRAD_UNROLL
        for (int v = 0; v < kWords; ++v) {
          best[m][n][v].value ^= signs;
          best[m][n][v].code -= (m * H::kStride * W::kKernel + n * W::kStride) * Word::kEach;
        }
      }
      const Index at = item.slice * (g.output_cells() * g.inner) +
                       (g.output_cell({o.d, o.h + m, o.w}) * g.inner + channel);
      Layout::store_best(best[m], g.w.output - o.w, y + at, code ? code + at : nullptr);
    }
  }
};

// Each input sums the outputs that chose it, in ascending order, and is written once: there is no
// zero fill and no atomic.
template <typename T, typename H, typename Layout>
struct ScatterPatch {
  using W = typename Layout::W;
  static constexpr int kChannels = Layout::kChannels;

  GeometryOf<int32_t> geometry;
  int32_t first_h, first_w;
  const T* values;
  const uint8_t* code;
  T* result;

  POOLGRAD_SHARED void operator()(Item<int32_t> item) const {
    const GeometryOf<int32_t> g = specialised<H, W>(geometry);
    const int32_t top = (item.at.h + first_h) * H::kOutputs;
    const int32_t left = (item.at.w + first_w) * W::kOutputs;
    const int32_t channel = item.channel * kChannels;
    const Index slice = item.slice * (g.output_cells() * g.inner) + channel;

    float sums[H::kOwned][W::kOwned][kChannels] = {};
    const RangeOf<int32_t> ds = g.d.readers(item.at.d);
    for (int32_t d = ds.begin; d < ds.end; ++d) {
      const int32_t tap_d = g.d.tap_at(d, item.at.d);

      POOLGRAD_UNROLL
      for (int r = 0; r < H::kReaders; ++r) {
        // A row that does not exist is loaded from one that does, with codes that match nothing.
        const int32_t h = clamped(top - H::kBefore + r, 0, g.h.output - 1);
        const int32_t base = h == top - H::kBefore + r ? tap_d * H::kKernel * W::kKernel : 1024;
        const Index row = slice + g.output_cell({d, h, 0}) * g.inner;
        float value[W::kReaders][kChannels];
        int32_t chosen[W::kReaders][kChannels];
        Layout::load_readers(values + row, code + row, left, g, value, chosen);
        POOLGRAD_UNROLL
        for (int n = 0; n < W::kReaders; ++n) add_reader(r, n, value[n], chosen[n], base, sums);
      }
    }

    const int32_t w = g.w.position(left, W::kLow);
    POOLGRAD_UNROLL
    for (int i = 0; i < H::kOwned; ++i) {
      const int32_t h = g.h.position(top, H::kLow + i);
      if (h < 0 || h >= g.h.input) continue;
      T* const row = result + item.slice * (g.input_cells() * g.inner) +
                     (g.input_cell({item.at.d, h, 0}) * g.inner + channel);
      Layout::store_sums(sums[i], w, g, row);
    }
  }

  // Once unrolled, only the pairs of a reader and an input in its window are left.
  POOLGRAD_SHARED static void add_reader(int r, int n, const float (&value)[kChannels],
                                         const int32_t (&chosen)[kChannels], int32_t base,
                                         float (&sums)[H::kOwned][W::kOwned][kChannels]) {
    POOLGRAD_UNROLL
    for (int i = 0; i < H::kOwned; ++i) {
      POOLGRAD_UNROLL
      for (int j = 0; j < W::kOwned; ++j) {
        if (H::tap(r, i) >= H::kKernel || W::tap(n, j) >= W::kKernel) continue;
        const int32_t tap = H::tap(r, i) * W::kKernel + W::tap(n, j);
        POOLGRAD_UNROLL
        for (int c = 0; c < kChannels; ++c) {
          if (chosen[c] - base == tap) sums[i][j][c] += value[c];
        }
      }
    }
  }
};

}  // namespace poolgrad::cuda
