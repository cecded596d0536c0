// `resample` for global pooling, channels-last: a slice's cells are added up, or one is repeated.
#pragma once

#include "cpu/simd/simd.h"

namespace poolgrad::cpu {
namespace {

// Cells are added up in blocks, and the blocks one after another. With more of those than this,
// the rounding error would show.
constexpr Index kBlockOfCells = 16, kMostBlocks = 256;
constexpr Index kTaskChannels = 32;  // at least

// For `channels` channels from x on. `totals` has room for their vectors.
template <typename T>
void average_slice(const T* x, float divisor, Index inner, Index cells, Index channels,
                   float* totals, T* y) {
  const size_t ahead = greater<size_t>(kBlockOfCells * inner * sizeof(T), kAhead);
  std::fill_n(totals, round_up(channels, kLanes), 0.f);
  for (Index first = 0; first < cells; first += kBlockOfCells) {
    const Index end = lesser(first + kBlockOfCells, cells);
    float* total = totals;
    for_each_vector(channels, [&](Index c, auto vectors) POOLGRAD_INLINE_LAMBDA {
      Floats block[vectors] = {};
      for (Index at = first * inner + c; at < end * inner; at += inner) {
        prefetch(x + at, ahead, vectors * kLanes * sizeof(T));
        for (int i = 0; i < vectors; ++i) block[i] += load(x + at + i * kLanes);
      }
      for (int i = 0; i < vectors; ++i, total += kLanes) {
        const Floats sum = load(total) + block[i];
        end < cells ? store(total, sum) : store(y + c + i * kLanes, sum / divisor);
      }
    });
  }
}

template <typename T>
bool average_cells(const Call& call, float divisor, const T* x, T* y) {
  const Index outer = call.geometry.outer, inner = call.geometry.inner;
  const Index cells = call.geometry.input_cells();
  const Index parts = lesser(even_pieces(outer, threads_for(call)), inner / kTaskChannels);
  parallel(call, outer * parts, [&](Range tasks) {
    const Scratch<float> totals(inner + kLanes);
    for (Index task = tasks.begin; task < tasks.end; ++task) {
      const Index slice = task / parts;
      const Range channels = part_of(inner, parts, task % parts, kTaskChannels);
      average_slice(x + slice * cells * inner + channels.begin, divisor, inner, cells,
                    channels.size(), totals.data(), y + slice * inner + channels.begin);
    }
  });
  return true;
}

// Stores go twice as fast where the loads between them hit L1, as those of one cell do.
template <typename T>
void fill_cells(const T* x, float divisor, Index inner, Index cells, T* y) {
  const Index last = inner - kLanes;
  for (Index c = 0; c < inner; c += kLanes)
    store(y + lesser(c, last), load(x + lesser(c, last)) / divisor);
  for (T *to = y + inner, *end = y + cells * inner; to != end; to += inner) {
    for_each_vector(inner, [&](Index at, auto vectors) POOLGRAD_INLINE_LAMBDA {
      prefetch_ahead(to + at, vectors * kLanes * sizeof(T));
      for (int i = 0; i < vectors; ++i, at += kLanes) store(to + at, Exact{load(y + at)});
    });
  }
}

template <typename T>
bool repeat_cells(const Call& call, float divisor, const T* x, T* y) {
  const Index inner = call.geometry.inner, cells = call.geometry.input_cells();
  parallel(call, call.geometry.outer * cells, [&](Range share) {
    for_each_box({1, 1, cells}, share, [&](Index outer, const Box& box) {
      fill_cells(x + outer * inner, divisor, inner, box.w.size(),
                 y + (outer * cells + box.w.begin) * inner);
    });
  });
  return true;
}

}  // namespace
}  // namespace poolgrad::cpu
