// `select` for the windows of patches.h.

#include "families/pools/cuda/fixed/patches.h"
#include "families/pools/pools.h"

namespace poolgrad::cuda {

// A tap in the padding is moved to the nearest input, position and all. That input is in the same
// window, and meeting it twice changes nothing: so borders need no mask and no branch.
template <typename T, typename H, typename W, bool kDeep>
struct SelectPatch {
  using Word = Argmax<T>;
  static constexpr Codes kCodes = Codes::kWithResults;

  static constexpr int registers(int lanes) {
    return !kDeep && W::kStride > 1 ? (lanes == 8 ? 72 : 64) : lanes == 2 ? 96 : 128;
  }

  GeometryOf<int32_t> geometry;
  uint32_t signs;

  template <typename X, typename Y, typename Code>
  POOLGRAD_DEVICE void operator()(PointOf<int32_t> item, X x, Y y, Code code) const {
    constexpr int kLanes = X::kLanes, kWords = kLanes * sizeof(T) / 4;
    const GeometryOf<int32_t> g = undilated(geometry);
    const PointOf<int32_t> o{item.d, item.h * H::kOutputs, item.w};
    const int32_t top = o.h * H::kStride - g.h.low, left = o.w * W::kStride - g.w.low;

    // Until the end, codes count rows from the patch's top instead of the window's.
    int32_t columns[W::kKernel];
    uint32_t column_codes[W::kKernel];
    POOLGRAD_UNROLL
    for (int i = 0; i < W::kKernel; ++i) {
      const int32_t w = clamped(left + i, 0, g.w.input - 1);
      columns[i] = x.at(0, 0, w), column_codes[i] = (w - left) * Word::kEach;
    }
    const auto row_of = [&](int r) { return clamped(top + r, 0, g.h.input - 1); };
    const auto row_code = [&](int32_t tap_d, int r) {
      return (tap_d * H::kKernel + row_of(r) - top) * W::kKernel * Word::kEach;
    };

    Word best[H::kOutputs][kWords];
    const auto finish = [&](int m) {
      if (o.h + m >= g.h.output) return;
      Words<T, kLanes> values;
      Pack<uint8_t, kLanes> codes;
      POOLGRAD_UNROLL
      for (int c = 0; c < kLanes; ++c) {
        constexpr int kPerWord = kLanes / kWords;
        const Word& word = best[m][c / kPerWord];
        values.at[c / kPerWord] = word.value ^ signs;
        codes.at[c] = static_cast<uint8_t>(
            (word.code - m * H::kStride * W::kKernel * Word::kEach) >> 16 * (c % kPerWord));
      }
      y.put(y.at(o.d, o.h + m, o.w), from_words<T, kLanes>(values));
      if (code.exists()) code.put(code.at(o.d, o.h + m, o.w), codes);
    };

    const auto layer = [&](int32_t d, int32_t tap_d) {
      POOLGRAD_UNROLL
      for (int r = 0; r < H::kInputs; ++r) {
        // Width is reduced first: the other order would break ties column by column.
        Word across[kWords];
        POOLGRAD_UNROLL
        for (int i = 0; i < W::kKernel; ++i) {
          const auto taps = to_words(x.get(x.at(d, row_of(r), 0) + columns[i]));
          POOLGRAD_UNROLL
          for (int v = 0; v < kWords; ++v) {
            const Word tap{taps.at[v] ^ signs, column_codes[i]};
            i == 0 ? void(across[v] = tap) : across[v].update(tap);
          }
        }
        POOLGRAD_UNROLL
        for (int m = 0; m < H::kOutputs; ++m) {
          const int tap_h = r - m * H::kStride;
          if (tap_h < 0 || tap_h >= H::kKernel) continue;
          POOLGRAD_UNROLL
          for (int v = 0; v < kWords; ++v) {
            const Word row{across[v].value, across[v].code + row_code(tap_d, r)};
            !kDeep&& tap_h == 0 ? void(best[m][v] = row) : best[m][v].update(row);
          }
          if (!kDeep && tap_h == H::kKernel - 1) finish(m);
        }
      }
    };

    if constexpr (kDeep) {
      const RangeOf<int32_t> ds = g.d.taps(o.d);
      POOLGRAD_UNROLL
      for (int m = 0; m < H::kOutputs; ++m) {
        const uint32_t first = row_code(ds.begin, m * H::kStride) + column_codes[0];
        POOLGRAD_UNROLL
        for (int v = 0; v < kWords; ++v) best[m][v] = {Word::kLowest, first};
      }
      POOLGRAD_NO_UNROLL
      for (int32_t tap = ds.begin; tap < ds.end; ++tap) layer(g.d.position(o.d, tap), tap);
      POOLGRAD_UNROLL
      for (int m = 0; m < H::kOutputs; ++m) finish(m);
    } else {
      layer(o.d, 0);
    }
  }
};

template <typename T>
bool select_patches(const Machine& machine, const Call& call, bool minimum, const T* x, T* y,
                    void* code) {
  const Geometry& g = call.geometry;
  return with_patch(call, [&](auto layout, auto h, auto w, auto deep) {
    using H = decltype(h);
    const SelectPatch<T, H, decltype(w), deep> body{geometry_in<int32_t>(g),
                                                    Argmax<T>::signs(minimum)};
    return layout.run(machine, g, body, windows_footprint(g, H::kOutputs),
                      Operands<T, uint8_t>{x, y, static_cast<uint8_t*>(code)});
  });
}

namespace {

bool run(const Call& call, const Buffers& b) {
  const Machine machine(call.services);
  return with_floats(call, b, [&](auto* x, auto* y) {
    return select_patches(machine, call, call.minimum, x, y, b.result_code);
  });
}

constexpr Kernel kKernels[] = {kSelect.kernel<has_patches, run>("select.fixed")};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda
