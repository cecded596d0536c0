// `keep_last` for the indices of windows that lie side by side, which never repeat. The windows are
// guessed from the sizes, and each index must lead back to its own output. Two equal indices cannot
// both do that, so a wrong guess or a rounding error only makes the kernel decline.
#pragma once

#include "simd.h"

namespace poolgrad::cpu {
namespace {

// The output cell whose window holds an input cell.
class WindowOfCell {
 public:
  static constexpr Index kMostCells = 1 << 22;  // for quotients in floats

  explicit WindowOfCell(const Geometry& g) {
    Index step = 1;
    for (const Axis* a : {&g.w, &g.h, &g.d}) {
      const Index floor = a->input / a->output;
      const Index stride = a->input / floor == a->output ? floor : floor + 1;  // for ceil_mode
      if (a->input > 1)
        axes_[rank_++] = {float(a->input), 1.f / a->input, 1.f / stride, float(step)};
      step *= a->output;
    }
  }

  POOLGRAD_INLINE Words operator()(Ints cell) const {
    Floats rest = __builtin_convertvector(cell, Floats), window{};
    for (int i = 0; i < rank_; ++i) {
      const Guess& a = axes_[i];
      const Floats above = i + 1 < rank_ ? quotient(rest, a.per_input) : Floats{};
      window += quotient(rest - above * a.input, a.per_stride) * a.step;
      rest = above;
    }
    return Words(__builtin_convertvector(window, Ints));
  }

 private:
  struct Guess {
    float input, per_input, per_stride, step;
  };

  POOLGRAD_INLINE static Floats quotient(Floats n, float reciprocal) {
    return __builtin_convertvector(__builtin_convertvector((n + 0.5f) * reciprocal, Ints), Floats);
  }

  Guess axes_[3] = {};
  int rank_ = 0;
};

inline bool keep_distinct(const Call& call, const int64_t* indices, void* kept) {
  constexpr Index kBlock = 4096;
  const Geometry& g = call.geometry;
  // The last block takes what is left over, so that no vector steps back into another's.
  const Index size = g.output_cells() * g.inner, blocks = greater<Index>(size / kBlock, 1);
  if (call.code_type == CodeType::kFlat) return false;
  if (size < kLanes || size > INT32_MAX || g.input_cells() > WindowOfCell::kMostCells) return false;
  if (g.d.output > g.d.input || g.h.output > g.h.input || g.w.output > g.w.input) return false;
  std::atomic<bool> distinct{true};
  parallel(call, g.outer * blocks, [&](Range tasks) {
    const WindowOfCell window_of(g);
    const uint32_t cells = g.input_cells(), inner = g.inner;
    for_each_row({1, blocks, 1}, tasks, [&](Index, Index outer, Index, Index block) {
      if (!distinct) return;
      const int64_t* const from = indices + outer * size;
      int32_t* const to = static_cast<int32_t*>(kept) + outer * size;
      Ints strays{};
      const Index end = block + 1 < blocks ? (block + 1) * kBlock : size;
      for (Index next = block * kBlock; next < end; next += kLanes) {
        const Index at = lesser(next, size - kLanes);
        prefetch_ahead(from + at, kLanes * sizeof *from), prefetch_ahead(to + at, 1);
        const auto [low, high] =
            unzip(read<Floats>(from + at), read<Floats>(from + at + kLanes / 2));
        const Ints outside = (Words(low) >= cells) | (Ints(high) != 0);
        const Words element = Words(kLaneNumbers) + static_cast<uint32_t>(at);
        strays |= outside | (element - window_of(Ints(low) & ~outside) * inner >= inner);
        store(to + at, Ints(low));
      }
      if (any(strays)) distinct = false;
    });
  });
  return distinct;
}

inline void keep_last(const Call& call, const int64_t* indices, void* kept) {
  if (!keep_distinct(call, indices, kept)) scalar::keep_last(call, indices, kept);
}

}  // namespace
}  // namespace poolgrad::cpu
