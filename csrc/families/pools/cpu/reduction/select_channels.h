// `select` for wide channels-last windows. A few cells at a time meet the best so far of every
// channel, so that a window is read in order. Each vector of channels on its own would stride
// through all of it.
#pragma once

#include "cpu/simd/argmax.h"

namespace poolgrad::cpu {
namespace {

// Finds the best of `channels` channels from x on. Without kNans, gives false if there may have
// been one.
template <typename Policy, bool kNans, typename T>
bool best_in_cells(const Geometry& g, const T* x, Point o, Index channels, float* values,
                   int32_t* codes) {
  constexpr Index kCells = 8;
  const Range ds = g.d.taps(o.d), hs = g.h.taps(o.h), ws = g.w.taps(o.w);
  const Index inner = g.inner;
  const size_t ahead = greater<size_t>(kCells * inner * sizeof(T), kAhead);
  std::fill_n(values, channels, Policy::template kIdentity<float>);
  std::fill_n(codes, channels, static_cast<int32_t>(g.code_of({ds.begin, hs.begin, ws.begin})));
  Floats sum{};  // the cheapest sign of a NaN
  for (Index d = ds.begin; d < ds.end; ++d) {
    for (Index h = hs.begin; h < hs.end; ++h) {
      for (Index w = ws.begin; w < ws.end; w += kCells) {
        const T* const cells = x + g.input_cell(g.position(o, {d, h, w})) * inner;
        const int32_t first = static_cast<int32_t>(g.code_of({d, h, w}));
        const int32_t count = static_cast<int32_t>(lesser(kCells, ws.end - w));
        size_t next = ahead;
        for_each_vector(channels, [&](Index c, auto vectors) POOLGRAD_INLINE_LAMBDA {
          Argmax best[vectors];
          for (int i = 0; i < vectors; ++i) {
            best[i] = {load(values + c + i * kLanes), load_ints(codes + c + i * kLanes)};
          }
          Ints code = splat(first);
          for (int32_t cell = 0; cell < count; ++cell, code += 1) {
            const T* const tap = cells + cell * inner + c;
            // Whole cells are one run, which is asked for in the order of memory.
            constexpr size_t kBytes = vectors * kLanes * sizeof(T);
            channels == inner ? prefetch(cells, std::exchange(next, next + kBytes), kBytes)
                              : prefetch(tap, ahead, kBytes);
            Floats taps[kGroup] = {};
            for (int i = 0; i < vectors; ++i) {
              taps[i] = load(tap + i * kLanes);
              best[i].template update<Policy, kNans>(taps[i], code);
            }
            sum += sum_of(taps);
          }
          for (int i = 0; i < vectors; ++i) {
            store(values + c + i * kLanes, best[i].value);
            store(codes + c + i * kLanes, best[i].code);
          }
        });
      }
    }
  }
  return kNans || std::is_integral_v<T> || !any(sum != sum);
}

template <typename Policy, typename T>
bool select_cells(const Call& call, const T* x, T* y, void* code) {
  constexpr Index kBlock = kGroup * kLanes;
  const Geometry& g = call.geometry;
  // Threads share a window's channels only where there are too few windows to go round.
  const Index windows = g.outer * g.output_cells(), blocks = g.inner / kBlock;
  const Index parts = lesser(ceil_div<Index>(threads_for(call), windows), blocks);
  parallel(call, windows * parts, [&](Range tasks) {
    const Scratch<float> values(g.inner);
    const Scratch<int32_t> codes(g.inner);
    for (Index task = tasks.begin; task < tasks.end; ++task) {
      const Index window = task / parts, row = window / g.w.output, layer = row / g.h.output;
      const Point o{layer % g.d.output, row % g.h.output, window % g.w.output};
      const Range part = part_of(g.inner, parts, task % parts, kBlock);
      const Index first = part.begin, channels = part.size();
      const T* const from = x + layer / g.d.output * g.input_cells() * g.inner + first;
      if (!best_in_cells<Policy, false>(g, from, o, channels, values.data(), codes.data())) {
        best_in_cells<Policy, !std::is_integral_v<T>>(g, from, o, channels, values.data(),
                                                      codes.data());
      }
      const Index at = window * g.inner + first;
      for (Index next = 0; next < channels; next += kLanes) {
        const Index c = lesser(next, channels - kLanes);
        store(y + at + c, Exact{load(values.data() + c)});
      }
      for (Index c = 0; code && c < channels; ++c) {
        store_code(code, call.code_type, at + c, codes.data()[c]);
      }
    }
  });
  return true;
}

}  // namespace
}  // namespace poolgrad::cpu
