// `select` and `scatter` for channels-first windows that lie side by side inside the input, 2 or 4
// wide. They read each element once, so they need no packing: vectors run along W, and shuffles
// turn kWidth of them into one per tap, or back.
#pragma once

#include "contest.h"

namespace poolgrad::cpu {
namespace {

inline bool is_disjoint(const Geometry& g) {
  for (const Axis* a : {&g.d, &g.h, &g.w}) {
    const bool abutting = !a->adaptive && a->kernel == a->stride && a->dilation == 1;
    if (!abutting || a->low != 0 || a->output != a->input / a->stride) return false;
  }
  return g.inner == 1 && (g.w.kernel == 2 || g.w.kernel == 4) && g.w.output >= kLanes &&
         g.d.kernel * g.h.kernel <= 16;
}

// Calls f(input, output, done) for each vector of outputs, with the offsets of its first input and
// output. `done` is how far its layer would have been read, had that been in the order of memory.
// A row's last vector steps back to end with the row.
template <int kWidth, typename F>
POOLGRAD_INLINE void for_each_disjoint(const Call& call, const F& f) {
  const Geometry& g = call.geometry;
  const Index vectors = ceil_div<Index>(g.w.output, kLanes);
  const Point size{g.d.output, g.h.output, vectors};
  parallel(call, g.outer * size.d * size.h * vectors, [&](Range tasks) {
    for_each_box(size, tasks, [&](Index outer, const Box& box) {
      const F body = f;  // a copy stays in registers across the stores
      const Point first{box.d.begin, box.h.begin, 0};
      Index input = outer * g.input_cells() + g.input_cell(g.position(first, {}));
      Index output = outer * g.output_cells() + g.output_cell(first);
      const Index input_step = g.h.stride * g.w.input, width = g.w.output, last = width - kLanes;
      const Index height = g.h.kernel;
      const Index begin = box.w.begin * kLanes, end = box.w.end * kLanes;
      for (Index left = box.h.size(); left > 0; --left, input += input_step, output += width) {
        for (Index w = begin; w < end; w += kLanes) {
          body(input + lesser(w, last) * kWidth, output + lesser(w, last),
               input + lesser(w, last) * kWidth * height);
        }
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
      offsets[i] = g.input_cell({d, h, 0});
      ahead[i] = g.input_cell({d, g.h.kernel - 1, h * g.w.kernel * kLanes});
    }
  }
  int count() const { return kRows ? kRows : rows; }

  int rows;
  Index offsets[kRows ? kRows : 16];
  Index ahead[kRows ? kRows : 16];  // from `done`, to the lines that each row asks for
};

// Calls f(Count<width>, rows).
template <typename F>
void with_window(const Geometry& g, const F& f) {
  if (g.w.kernel == 4) return f(Count<4>{}, WindowRows<0>(g));
  g.taps() == 4 ? f(Count<2>{}, WindowRows<2>(g)) : f(Count<2>{}, WindowRows<0>(g));
}

template <typename Policy, typename T, typename Code>
bool select_disjoint(const Call& call, const T* x, T* y, Code* code) {
  if (!is_disjoint(call.geometry)) return false;
  with_window(call.geometry, [&](auto width, auto rows) {
    constexpr int kWidth = width;
    for_each_disjoint<kWidth>(
        call, [=](Index input, Index output, Index done) POOLGRAD_INLINE_LAMBDA {
          Best best{};
          for (int row = 0; row < rows.count(); ++row) {
            Floats taps[kWidth];
            for (int i = 0; i < kWidth; ++i)
              taps[i] = load(x + input + rows.offsets[row] + i * kLanes);
            deal(taps);
            prefetch(x + done, rows.ahead[row] * sizeof(T) + kAhead, kWidth * kLanes * sizeof(T));
            if (row == 0) best.value = taps[0];
            for (int i = row == 0; i < kWidth; ++i) {
              best.meet<Policy, !std::is_integral_v<T>>(taps[i], splat(row * kWidth + i));
            }
          }
          prefetch_ahead(y + output, 1);
          if constexpr (kCoded<Code>) prefetch_ahead(code + output, 1);
          store(y + output, Exact{best.value});
          if constexpr (kCoded<Code>) store(code + output, best.code);
        });
  });
  return true;
}

// Zeroes the inputs that no window reaches.
template <typename T>
void clear_leftovers(const Call& call, T* result) {
  const Geometry& g = call.geometry;
  const Point covered = g.position(g.output_size(), {});
  if (covered.d * covered.h * covered.w == g.input_cells()) return;
  parallel(call, g.outer * g.d.input, [&](Range layers) {
    for (Index layer = layers.begin; layer < layers.end; ++layer) {
      T* row = result + layer * g.h.input * g.w.input;
      const Index rows = layer % g.d.input < covered.d ? covered.h : 0;
      for (Index h = 0; h < rows; ++h, row += g.w.input) {
        for (Index w = covered.w; w < g.w.input; ++w) row[w] = T{};
      }
      std::fill_n(row, (g.h.input - rows) * g.w.input, T{});
    }
  });
}

template <typename T, typename Code>
bool scatter_disjoint(const Call& call, const T* values, const Code* code, T* result) {
  if (!is_disjoint(call.geometry)) return false;
  with_window(call.geometry, [&](auto width, auto rows) {
    constexpr int kWidth = width;
    for_each_disjoint<kWidth>(call, [=](Index input, Index output,
                                        Index done) POOLGRAD_INLINE_LAMBDA {
      const Floats value = load(values + output) + 0.f;  // a sum that starts from +0 is never -0
      prefetch_ahead(values + output, 1), prefetch_ahead(code + output, 1);
      const Ints chosen = load_ints(code + output);
      for (int row = 0; row < rows.count(); ++row) {
        Floats taps[kWidth];
        for (int i = 0; i < kWidth; ++i) taps[i] = keep(chosen == row * kWidth + i, value);
        collect(taps);
        prefetch(result + done, rows.ahead[row] * sizeof(T) + kAhead, kWidth * kLanes * sizeof(T));
        for (int i = 0; i < kWidth; ++i) {
          store(result + input + rows.offsets[row] + i * kLanes, Exact{taps[i]});
        }
      }
    });
  });
  clear_leftovers(call, result);
  return true;
}

}  // namespace
}  // namespace poolgrad::cpu
