// Runs a series of stencil passes so that each finds the last one's results in the cache: time
// skewing, with split tiling between threads. A thread takes several passes through its share of
// the cells together, each one a stencil's reach behind the last, and covering that much less at
// both ends. A second round fills the triangles that this leaves between the shares.
#pragma once

#include "cpu/runtime/parallel.h"

namespace poolgrad::cpu {
namespace {

// Passes get whole lines of cells, so that threads share no cache line of bytes.
constexpr Index kLine = 64;

using Pass = std::function<void(Range cells)>;

// A pass may read what earlier ones wrote, and overwrite what they read, within `reach` cells. Each
// keeps about `cell_bytes` in the cache for each cell of that reach.
inline void run_as_wavefront(const Call& call, const std::vector<Pass>& passes, Index cells,
                             Index reach, Index cell_bytes) {
  constexpr Index kCacheBytes = 1 << 20;
  const Index lines = ceil_div(cells, kLine), lag = ceil_div(reach, kLine);
  const Index step = greater<Index>(32, lag / 8);  // A pass may have a halo to pay for.
  const Index shares = threads_for(call), count = static_cast<Index>(passes.size());
  // Neighbouring triangles must not meet.
  const Index most =
      1 + lesser(kCacheBytes / (lag * kLine * cell_bytes), lines / shares / (2 * lag));
  const Index together = ceil_div(count, ceil_div(count, most));

  for (Index first = 0; first < count; first += together) {
    const Index depth = lesser(together, count - first);
    // Each pass covers `growth` more than the last at both ends.
    const auto sweep = [&](Range base, Index growth) {
      for (Index front = base.begin; front < base.end + (depth - 1) * (lag + growth);
           front += step) {
        for (Index i = 0; i < depth; ++i) {
          const Index begin = std::max({front - i * lag, base.begin - i * growth, Index{0}});
          const Index end = std::min({front + step - i * lag, base.end + i * growth, lines});
          if (begin < end) passes[first + i]({begin * kLine, end * kLine});
        }
      }
    };
    parallel(call, shares, [&](Range own) {
      for (Index i = own.begin; i < own.end; ++i) sweep(part_of(lines, shares, i), -lag);
    });
    parallel(call, shares, [&](Range own) {
      for (Index i = own.begin; i < own.end; ++i) {
        const Index border = part_of(lines, shares, i).begin;
        sweep({border, border}, lag);
        if (i == 0) sweep({lines, lines}, lag);  // The two at the ends are half the size.
      }
    });
  }
}

}  // namespace
}  // namespace poolgrad::cpu
