// The loops over windows that lie side by side inside the input. They touch each element once, so
// they need no packing and no tables.
#pragma once

#include "families/pools/cpu/disjoint/vectors.h"

namespace poolgrad::cpu {
namespace {

// Calls f(input, output, done) for each vector of outputs, with the offsets of its first input and
// output. `done` is how far its layer would have been read, had that been in the order of memory.
template <typename Vectors, typename F>
POOLGRAD_INLINE void for_each_disjoint(const Call& call, const Vectors vectors, const F& f) {
  const Geometry& g = call.geometry;
  const Point size{g.d.output, g.h.output, vectors.parts()};
  parallel(call, g.outer * size.d * size.h * size.w, [&](Range tasks) {
    for_each_box(size, tasks, [&](Index outer, const Box& box) {
      const F body = f;  // copies stay in registers across the stores
      const Vectors row = vectors;
      const Point first{box.d.begin, box.h.begin, 0};
      Index input = (outer * g.input_cells() + g.input_cell(g.position(first, {}))) * g.inner;
      Index output = (outer * g.output_cells() + g.output_cell(first)) * g.inner;
      const Index input_step = g.h.stride * g.w.input * g.inner, output_step = g.w.output * g.inner;
      const Index per_output = Vectors::kWidth * g.h.kernel;
      const Range parts = box.w;
      for (Index left = box.h.size(); left > 0;
           --left, input += input_step, output += output_step) {
        row.for_each(parts, [&](Index from, Index to) POOLGRAD_INLINE_LAMBDA {
          body(input + from, output + to, input + to * per_output);
        });
      }
    });
  });
}

// The offsets of a window's rows, of which there are kRows unless that is 0.
template <int kRows>
struct WindowRows {
  explicit WindowRows(const Geometry& g) : rows(static_cast<int>(g.d.kernel * g.h.kernel)) {
    for (int i = 0; i < rows; ++i) {
      const Index d = i / g.h.kernel, h = i % g.h.kernel;
      offsets[i] = g.input_cell({d, h, 0}) * g.inner;
      ahead[i] = g.input_cell({d, g.h.kernel - 1, 0}) * g.inner + h * g.w.kernel * kLanes;
    }
  }
  int count() const { return kRows ? kRows : rows; }

  template <typename T>
  POOLGRAD_INLINE void prefetch(const T* done, int row, int vectors) const {
    cpu::prefetch(done, ahead[row] * sizeof(T) + kAhead, vectors * kLanes * sizeof(T));
  }

  int rows;
  Index offsets[kRows ? kRows : 16];
  Index ahead[kRows ? kRows : 16];  // from `done`, to the lines that each row asks for
};

// Calls f(vectors, rows) and gives true, if the windows are of a kind that is served.
template <typename F>
bool with_disjoint(const Geometry& g, const F& f) {
  for (const Axis* a : {&g.d, &g.h, &g.w}) {
    const bool abutting = !a->adaptive && a->kernel == a->stride && a->dilation == 1;
    if (!abutting || a->low != 0 || a->output != a->input / a->stride) return false;
  }
  if (g.d.kernel * g.h.kernel > 16) return false;
  const auto pairs = [&](auto vectors) {
    g.taps() == 4 ? f(vectors, WindowRows<2>(g)) : f(vectors, WindowRows<0>(g));
    return true;
  };
  if (g.inner > 1) return g.inner >= kLanes && g.w.kernel == 2 && pairs(AlongChannels(g));
#if POOLGRAD_LANES == 16
  if (InShortRows::suits(g)) return pairs(InShortRows(g));
#endif
  if (g.w.output < kLanes) return false;
  if (g.w.kernel == 4) return f(AlongRows<4>(g), WindowRows<0>(g)), true;
  return g.w.kernel == 2 && pairs(AlongRows<2>(g));
}

inline bool is_disjoint(const Geometry& g) {
  return with_disjoint(g, [](auto, auto) {});
}

// Zeroes the inputs that no window reaches.
template <typename T>
void clear_leftovers(const Call& call, T* result) {
  const Geometry& g = call.geometry;
  const Point covered = g.position(g.output_size(), {});
  if (covered.d * covered.h * covered.w == g.input_cells()) return;
  const Index width = g.w.input * g.inner;
  parallel(call, g.outer * g.d.input, [&](Range layers) {
    for (Index layer = layers.begin; layer < layers.end; ++layer) {
      T* row = result + layer * g.h.input * width;
      const Index rows = layer % g.d.input < covered.d ? covered.h : 0;
      for (Index h = 0; h < rows; ++h, row += width) {
        for (Index w = covered.w * g.inner; w < width; ++w) row[w] = T{};
      }
      std::fill_n(row, (g.h.input - rows) * width, T{});
    }
  });
}

}  // namespace
}  // namespace poolgrad::cpu
