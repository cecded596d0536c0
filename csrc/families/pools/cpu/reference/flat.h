// The kernels for flat indices, which can point anywhere in their plane. Those that come from a
// pool mostly ascend, so each access also asks for the memory a little further on.
#pragma once

#include <algorithm>
#include <stdexcept>
#include <string>
#include <utility>

#include "cpu/runtime/parallel.h"
#include "cpu/runtime/prefetch.h"
#include "cpu/runtime/scratch.h"

namespace poolgrad::cpu::flat {

[[noreturn]] inline void refuse_index(Index index, Index cells) {
  throw std::runtime_error("poolgrad: indices must be from 0 to " + std::to_string(cells - 1) +
                           ", or -1 for none; got " + std::to_string(index));
}

// Calls found(at, target) or none(at) for the elements of some output cells, in order or in
// reverse. `at` counts from `indices`, and `target` from the start of a slice of the input.
template <bool kReverse = false, typename Code, typename Found, typename None>
void follow(const Geometry& g, const Code* indices, Range cells, Found found, None none) {
  constexpr Index kLine = 8, kStep = kReverse ? -1 : 1;
  const Index limit = g.input_cells();
  const auto visit = [&](auto inner) {
    const Index first = kReverse ? inner - 1 : 0, last = inner - 1 - first;
    Index at = (kReverse ? cells.end - 1 : cells.begin) * inner + first, c = first;
    const auto next = [&] {
      const Index index = flat_index(indices[at]);
      if (__builtin_expect(static_cast<size_t>(index) < static_cast<size_t>(limit), 1)) {
        found(at, index * inner + c);
      } else {
        index == -1 ? none(at) : refuse_index(index, limit);
      }
      at += kStep, c = c == last ? first : c + kStep;
    };
    Index left = cells.size() * inner;
    for (; left >= kLine; left -= kLine) {
      prefetch(indices + at, kStep * kAhead, 1);
#pragma GCC unroll 4
      for (Index i = 0; i < kLine; ++i) next();
    }
    for (; left > 0; --left) next();
  };
  g.inner == 1 ? visit(std::integral_constant<Index, 1>{}) : visit(g.inner);
}

template <typename T, typename Code>
void gather(const Call& call, const T* x, const Code* indices, T* y) {
  const Geometry& g = call.geometry;
  const Index cells = g.output_cells();
  parallel(call, g.outer * cells, [&](Range share) {
    for (Index outer = share.begin / cells; outer * cells < share.end; ++outer) {
      const T* const slice = x + outer * g.input_cells() * g.inner;
      const Range part{greater(share.begin, outer * cells), lesser(share.end, (outer + 1) * cells)};
      const auto pick = [=](Index at, Index target) {
        prefetch_ahead(slice + target, 1);
        y[at] = slice[target];
      };
      follow(g, indices, part, pick, [=](Index at) { y[at] = T{}; });
    }
  });
}

// Calls add(sum, at) for each index of a slice. The sums are cleared just ahead of the furthest
// index, so that they go through the cache once.
template <typename Code, typename Sum, typename F>
void accumulate(const Geometry& g, const Code* indices, Index outer, Sum* sums, F add) {
  constexpr Index kBlock = 2048;
  const Index size = g.input_cells() * g.inner;
  Index cleared = 0;
  const auto found = [=, &cleared](Index at, Index target) {
    if (__builtin_expect(target >= cleared, 0)) {
      const Index end = lesser(target + kBlock, size);
      clear_ahead(sums + cleared, end - cleared);
      cleared = end;
    }
    add(sums[target], at);
  };
  follow(g, indices, {outer * g.output_cells(), (outer + 1) * g.output_cells()}, found,
         [](Index) {});
  clear_ahead(sums + cleared, size - cleared);
}

template <typename T, typename Code>
void scatter(const Call& call, bool distinct, const T* values, const Code* indices, T* result) {
  const Geometry& g = call.geometry;
  const Index size = g.input_cells() * g.inner;
  // Halves are summed in floats, and rounded once.
  parallel(call, g.outer, [&](Range slices) {
    const Scratch<Wide<T>> scratch(kIsHalf<T> && !distinct ? size : 0);
    for (Index outer = slices.begin; outer < slices.end; ++outer) {
      T* const to = result + outer * size;
      if constexpr (!kIsHalf<T>) {
        accumulate(g, indices, outer, to, [=](T& sum, Index at) { sum = add(sum, values[at]); });
      } else if (distinct) {
        accumulate(g, indices, outer, to, [=](T& sum, Index at) { sum = sum_of_one(values[at]); });
      } else if constexpr (std::is_same_v<Code, int64_t>) {
        float* const sums = scratch.data();
        accumulate(g, indices, outer, sums,
                   [=](float& sum, Index at) { sum += widen(values[at]); });
        // Most sums are still zero, and need no rounding.
        accumulate(g, indices, outer, to, [=](T& sum, Index) { sum = narrow<T>(sums[&sum - to]); });
      }
    }
  });
}

template <typename Code>
void keep_last(const Call& call, const int64_t* indices, Code* kept) {
  const Geometry& g = call.geometry;
  const Index size = g.input_cells() * g.inner, cells = g.output_cells();
  parallel(call, g.outer, [&](Range slices) {
    const Scratch<bool> scratch(size);
    bool* const seen = scratch.data();
    for (Index outer = slices.end - 1; outer >= slices.begin; --outer) {
      std::fill_n(seen, size, false);
      // Repeats come at random, so a branch on them would be mispredicted.
      const auto found = [=](Index at, Index target) {
        kept[at] = static_cast<Code>(indices[at] | -Index{std::exchange(seen[target], true)});
      };
      follow<true>(g, indices, {outer * cells, (outer + 1) * cells}, found,
                   [=](Index at) { kept[at] = static_cast<Code>(-1); });
    }
  });
}

}  // namespace poolgrad::cpu::flat
