// Splits a loop over torch's OpenMP threads.
#pragma once

#include <atomic>
#include <exception>
#include <vector>

#ifdef _OPENMP
#include <omp.h>
#endif

#include "../kernels.h"

namespace poolgrad::cpu {

// Below this many elements per thread, waking a thread costs more than it saves.
constexpr Index kGrain = 16384;

// Large calls are cut into more shares than threads, so that a slowed core holds up no other. A
// share of this many elements still pays for its set-up, and spans several huge pages.
constexpr Index kShare = 1 << 20;

inline Index elements_of(const Call& call) {
  const Geometry& g = call.geometry;
  return g.outer * g.inner * greater(g.input_cells(), g.output_cells());
}

inline int threads_for(const Call& call) {
  if (elements_of(call) < 2 * kGrain) return 1;
  return static_cast<int>(lesser<Index>(call.services.threads(), elements_of(call) / kGrain));
}

// The fewest pieces to cut each of some items into, so that threads get about equal shares.
inline Index even_pieces(Index items, Index threads) {
  Index pieces = ceil_div(threads, items);
  while (5 * round_up(items * pieces, threads) > 6 * items * pieces) ++pieces;
  return pieces;
}

// One of some nearly equal parts of [0, total). Each starts at a multiple, and the last takes what
// is left over.
inline Range part_of(Index total, Index parts, Index part, Index multiple = 1) {
  const Index units = total / multiple;
  const auto start = [&](Index i) {
    return (i * (units / parts) + lesser(i, units % parts)) * multiple;
  };
  return {start(part), part + 1 < parts ? start(part + 1) : total};
}

// Calls body(Range) for shares of the tasks. An exception must not leave an OpenMP region, so it is
// carried out of it.
template <typename Body>
void parallel([[maybe_unused]] const Call& call, Index tasks, const Body& body) {
#ifdef _OPENMP
  if (const Index threads = lesser<Index>(threads_for(call), tasks); threads > 1) {
    const Index rounds = clamped<Index>(elements_of(call) / kShare / threads, 1, 16);
    const Index shares = lesser(threads * rounds, tasks);
    std::vector<std::atomic<bool>> taken(shares);
    std::exception_ptr error;
    // The team always has torch's size, since a smaller one would make the runtime end threads.
    // Left unsaid, the size would ignore set_num_threads in a new Python thread.
#pragma omp parallel num_threads(call.services.threads())
    try {
      // A thread goes through its own run of shares, which it may still have in its cache, and
      // where it meets no other at a fresh huge page. Then it helps the others, from the ends of
      // theirs.
      const Index me = omp_get_thread_num();
      const Index first = me * shares / threads, own = (me + 1) * shares / threads - first;
      for (Index i = 0; me < threads && i < shares; ++i) {
        const Index s = i < own ? first + i : (first + shares - 1 - (i - own)) % shares;
        if (!taken[s] && !taken[s].exchange(true)) body(part_of(tasks, shares, s));
      }
    } catch (...) {
#pragma omp critical
      error = std::current_exception();
    }
    if (error) std::rethrow_exception(error);
    return;
  }
#endif
  body(Range{0, tasks});
}

// Calls f(rows, columns) for a range of tasks, each of which is a segment of `width` columns in one
// row. A segment goes down all the rows before the next, so that little is worked out per column.
template <typename F>
void for_each_segment(Index rows, Index columns, Index width, Range tasks, const F& f) {
  for (Index task = tasks.begin; task < tasks.end;) {
    const Index top = task % rows, left = task / rows * width;
    const Range share{top, lesser(rows, top + tasks.end - task)};
    f(share, Range{left, lesser(left + width, columns)});
    task += share.size();
  }
}

template <typename F>
void parallel_segments(const Call& call, Index rows, Index columns, Index width, const F& f) {
  parallel(call, ceil_div(columns, width) * rows,
           [&](Range tasks) { for_each_segment(rows, columns, width, tasks, f); });
}

// Calls f(row, outer, d, h) for rows that are numbered across outer, D and H.
template <typename F>
POOLGRAD_SHARED void for_each_row(Point size, Range rows, const F& f) {
  Index h = rows.begin % size.h, d = rows.begin / size.h % size.d;
  for (Index row = rows.begin, outer = row / size.h / size.d; row < rows.end; ++row) {
    f(row, outer, d, h);
    if (++h == size.h) h = 0, ++d;
    if (d == size.d) d = 0, ++outer;
  }
}

struct Box {
  Range d, h, w;
};

// Calls f(outer, box) for boxes, one deep, that cover a range of cells counted across outer.
template <typename F>
void for_each_box(Point size, Range cells, const F& f) {
  Index row = cells.begin / size.w, w = cells.begin % size.w;
  Index outer = row / size.h / size.d, d = row / size.h % size.d, h = row % size.h;
  for (Index left = cells.size(); left > 0; w = 0) {
    Box box{{d, d + 1}, {h, h + 1}, {w, lesser(size.w, w + left)}};
    if (box.w.size() == size.w)
      box.h.end = left >= (size.h - h) * size.w ? size.h : h + left / size.w;
    f(outer, box);
    left -= box.h.size() * box.w.size();
    if ((h = box.h.end) == size.h) h = 0, ++d;
    if (d == size.d) d = 0, ++outer;
  }
}

// The same, in parallel, for all outputs.
template <typename F>
void parallel_boxes(const Call& call, const F& f) {
  const Geometry& g = call.geometry;
  parallel(call, g.outer * g.output_cells(),
           [&](Range cells) { for_each_box(g.output_size(), cells, f); });
}

}  // namespace poolgrad::cpu
