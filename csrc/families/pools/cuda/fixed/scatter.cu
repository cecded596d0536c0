// `scatter` for the windows of patches.h.

#include "families/pools/cuda/fixed/patches.h"
#include "families/pools/pools.h"

namespace poolgrad::cuda {

// Along an axis, the inputs that each patch owns and the outputs that may have chosen them.
struct Ownership {
  // Patches are numbered like a select's, so the first may be below 0. An input's tap in the
  // patch's first own window is `tap` plus its place in the patch.
  Ownership(const Axis& a, Index outputs, Index tap) {
    const Index owned = outputs * a.stride, first = floor_div(a.low - tap, owned);
    const Index before = (a.kernel - 1 - tap) / a.stride;
    patches = ceil_div(a.input + a.low - tap, owned) - first;
    inputs = {first * owned + tap - a.low, owned, owned};
    readers = {first * outputs - before, outputs, before + (tap + owned - 1) / a.stride + 1};
  }

  Index patches;
  Span inputs, readers;
};

// Each input sums the outputs that chose it, in ascending order, and is written once: there is no
// zero fill and no atomic.
template <typename T, typename H, typename W, bool kDeep>
struct ScatterPatch {
  static constexpr Codes kCodes = Codes::kWithSources;

  static constexpr int registers(int lanes) { return lanes == 2 ? 96 : 128; }

  GeometryOf<int32_t> g;
  PointOf<int32_t> first_input, first_reader;  // of the first patch
  int32_t layers_before;                       // a patch's readers along D, less one

  template <typename X, typename Y, typename Code>
  POOLGRAD_DEVICE void operator()(PointOf<int32_t> item, X values, Y result, Code code) const {
    constexpr int kLanes = X::kLanes;
    const int32_t top = first_input.h + item.h * H::kOwned;
    const int32_t left = first_input.w + item.w * W::kOwned;
    Pack<float, kLanes> sums[H::kOwned][W::kOwned] = {};

    const auto finish = [&](int32_t d, int i) {
      POOLGRAD_UNROLL
      for (int j = 0; j < W::kOwned; ++j) {
        if (top + i >= 0 && top + i < g.h.input && left + j >= 0 && left + j < g.w.input) {
          result.put(result.at(d, top + i, left + j), narrowed<T>(sums[i][j]));
        }
        sums[i][j] = {};
      }
    };

    // A reader that does not exist is loaded from one that does, and chooses nothing.
    const auto layer = [&](int32_t d, int32_t tap_d) {
      POOLGRAD_UNROLL
      for (int r = 0; r < H::kReaders; ++r) {
        const int32_t row = first_reader.h + item.h * H::kOutputs + r;
        const int32_t h = clamped(row, 0, g.h.output - 1);
        POOLGRAD_UNROLL
        for (int n = 0; n < W::kReaders; ++n) {
          const int32_t column = first_reader.w + item.w * W::kOutputs + n;
          const int32_t w = clamped(column, 0, g.w.output - 1);
          add_reader(r, n, values.get(values.at(d, h, w)), code.get(code.at(d, h, w)),
                     h == row && w == column, tap_d * H::kKernel * W::kKernel, sums);
        }
        POOLGRAD_UNROLL
        for (int i = 0; i < H::kOwned; ++i) {
          if (!kDeep && r == H::last_reader(i)) finish(d, i);
        }
      }
    };

    if constexpr (kDeep) {
      POOLGRAD_NO_UNROLL
      for (int32_t owned = 0; owned < g.d.stride; ++owned) {
        const int32_t d = first_input.d + item.d * g.d.stride + owned;
        if (d < 0) continue;
        if (d >= g.d.input) break;
        POOLGRAD_NO_UNROLL
        for (int32_t n = 0; n <= layers_before; ++n) {
          const int32_t reader = first_reader.d + item.d + n;
          const int32_t tap = owned + (layers_before - n) * g.d.stride;
          if (reader >= 0 && reader < g.d.output && tap < g.d.kernel) layer(reader, tap);
        }
        POOLGRAD_UNROLL
        for (int i = 0; i < H::kOwned; ++i) finish(d, i);
      }
    } else {
      layer(item.d, 0);
    }
  }

  // Once unrolled, only the pairs of a reader and an input in its window are left. The code becomes
  // one bit, since a single instruction turns several bits into predicates.
  template <int kLanes>
  POOLGRAD_DEVICE static void add_reader(int r, int n, const Pack<T, kLanes>& values,
                                         const Pack<uint8_t, kLanes>& codes, bool exists,
                                         int32_t first_code,
                                         Pack<float, kLanes> (&sums)[H::kOwned][W::kOwned]) {
    POOLGRAD_UNROLL
    for (int c = 0; c < kLanes; ++c) {
      const uint32_t chosen = shift_left(exists, codes.at[c] - first_code);
      POOLGRAD_UNROLL
      for (int i = 0; i < H::kOwned; ++i) {
        POOLGRAD_UNROLL
        for (int j = 0; j < W::kOwned; ++j) {
          if (H::tap(r, i) >= H::kKernel || W::tap(n, j) >= W::kKernel) continue;
          if (chosen & 1u << (H::tap(r, i) * W::kKernel + W::tap(n, j))) {
            sums[i][j].at[c] += widen(values.at[c]);
          }
        }
      }
    }
  }
};

template <typename T>
bool scatter_patches(const Machine& machine, const Call& call, const T* values, const void* code,
                     T* result) {
  const Geometry& g = call.geometry;
  return with_patch(call, [&](auto layout, auto height, auto width, auto deep) {
    using Down = decltype(height);
    constexpr int kKernel = decltype(width)::kKernel, kStride = decltype(width)::kStride;
    constexpr bool kShared = decltype(layout)::kShared;
    // With a stride, a pack of channels has so many sums that one row of windows is enough. Without
    // one, two planes have so few that two columns can share their readers.
    using H = Side<Down::kKernel, Down::kStride, kShared || kStride == 1 ? Down::kOutputs : 1>;
    using W = Side<kKernel, kStride, kShared && kStride == 1 ? 2 : 1>;
    const Ownership d(g.d, 1, 0), h(g.h, H::kOutputs, H::kLow), w(g.w, W::kOutputs, W::kLow);
    const ScatterPatch<T, H, W, deep> body{
        geometry_in<int32_t>(g),
        {int32_t(d.inputs.first), int32_t(h.inputs.first), int32_t(w.inputs.first)},
        {int32_t(d.readers.first), int32_t(h.readers.first), int32_t(w.readers.first)},
        int32_t(d.readers.length - 1)};
    const Footprint footprint{{d.patches, h.patches, w.patches},
                              {g.output_size(), d.readers, h.readers, w.readers},
                              {g.input_size(), d.inputs, h.inputs, w.inputs}};
    return layout.run(
        machine, g, body, footprint,
        Operands<T, const uint8_t>{values, result, static_cast<const uint8_t*>(code)});
  });
}

namespace {

bool run(const Call& call, const Buffers& b) {
  const Machine machine(call.services);
  return with_floats(
      call, b, [&](auto* x, auto* y) { return scatter_patches(machine, call, x, b.code, y); });
}

constexpr Kernel kKernels[] = {kScatter.kernel<has_patches, run>("scatter.fixed")};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda
