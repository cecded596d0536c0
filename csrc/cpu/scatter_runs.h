// `scatter` for common square windows, with vectors along the channels. A run of inputs along W
// keeps its sums in registers, so an output is loaded once for all of them that it may have chosen.
#pragma once

#include "squares.h"

namespace poolgrad::cpu {
namespace {

template <typename S, typename T>
struct RowOfRuns {
  static constexpr int kInputs = 8;
  // The windows over a run start before it, or within it.
  static constexpr int kBefore = S::kOverlap - 1, kWithin = kInputs / S::kStride;

  const Axis& w;
  Index inner;
  const Reader *rows, *end;
  const T* values;
  const uint8_t* code;
  T* result;

  void scatter() const {
    // A run starts with a window.
    for (Index first = -(w.low % S::kStride); first < w.input; first += kInputs) {
      const Index window = (first + w.low) / S::kStride;
      const bool inside = first >= 0 && first + kInputs <= w.input && window >= kBefore &&
                          window + kWithin <= w.output;
      inside ? run<true>(*this, first, window) : run<false>(*this, first, window);
    }
  }

 private:
  // Takes a copy, which stays in registers across the stores.
  template <bool kInside>
  __attribute__((noinline)) static void run(const RowOfRuns r, Index first, Index window) {
    const size_t inputs = r.w.input, outputs = r.w.output;
    for (Index next = 0; next < r.inner; next += kLanes) {
      const Index lane = lesser(next, r.inner - kLanes);
      // In the order of memory, and from the last row, which no row before has read.
      const Index fresh = r.end[-1].offset + window * r.inner + next * kWithin;
      prefetch(r.values, fresh * sizeof(T) + 2 * kAhead, kWithin * kLanes * sizeof(T));
      prefetch(r.code, fresh + kAhead, kWithin * kLanes);
      Floats sums[kInputs] = {};
      for (const Reader* row = r.rows; row != r.end; ++row) {
        Ints mine[S::kKernel];
        for (int tap = 0; tap < S::kKernel; ++tap) mine[tap] = splat(row->code) + tap;
        Index from = row->offset + (window - kBefore) * r.inner + lane;
#pragma GCC unroll 16
        for (int o = -kBefore; o < kWithin; ++o, from += r.inner) {
          if (!kInside && static_cast<size_t>(window + o) >= outputs) continue;
          const Floats value = load(r.values + from);
          const Ints chosen = load_ints(r.code + from);
          for (int tap = 0, i = o * S::kStride; tap < S::kKernel; ++tap, ++i) {
            if (i >= 0 && i < kInputs) sums[i] = add_where(chosen == mine[tap], sums[i], value);
          }
        }
      }
      prefetch(r.result, (first * r.inner + next * kInputs) * sizeof(T) + 2 * kAhead,
               kInputs * kLanes * sizeof(T));
      Index to = first * r.inner + lane;
#pragma GCC unroll 8
      for (int i = 0; i < kInputs; ++i, to += r.inner) {
        if (kInside || static_cast<size_t>(first + i) < inputs) store(r.result + to, sums[i]);
      }
    }
  }
};

template <typename T>
bool scatter_runs(const Call& call, const T* values, const uint8_t* code, T* result) {
  const Geometry& g = call.geometry;
  // The cells of a run share their sets in the cache once they are long.
  if (g.inner < kLanes || g.inner * sizeof(T) > 16 * sizeof(Floats)) return false;
  if (g.overlap() > 1.75 * kLanes || g.d.input > Readers::kMaxLength) return false;
  return with_square(g, [&](auto square) {
    using Runs = RowOfRuns<decltype(square), T>;
    const RowReaders row_readers(g);
    const Index slice = g.output_cells() * g.inner, width = g.w.input * g.inner;
    parallel(call, g.outer * g.d.input * g.h.input, [&](Range share) {
      std::vector<Reader> readers;
      for_each_row(g.input_size(), share, [&](Index row, Index outer, Index d, Index h) {
        row_readers.list(d, h, readers);
        T* const to = result + row * width;
        if (readers.empty()) return std::fill(to, to + width, T{});
        const Reader *const first = readers.data(), *const end = first + readers.size();
        Runs{g.w, g.inner, first, end, values + outer * slice, code + outer * slice, to}.scatter();
      });
    });
    return true;
  });
}

}  // namespace
}  // namespace poolgrad::cpu
