// What the layouts share in the second step of `resample`, the sums across W.
#pragma once

#include "families/pools/cpu/general/source_rows.h"

namespace poolgrad::cpu {
namespace {

// Adds up term(j, sums) over a band. A long one goes in blocks, which keeps the rounding error from
// growing with it.
template <int kVectors, typename F>
POOLGRAD_INLINE void sum_band(Index count, Floats (&total)[kVectors], const F& term) {
  constexpr Index kBlock = 64;
  for (Floats& sum : total) sum = Floats{};
  for (Index j = 0; j < lesser(kBlock, count); ++j) term(j, total);
  for (Index begin = kBlock; __builtin_expect(begin < count, 0); begin += kBlock) {
    Floats sums[kVectors] = {};
    for (Index j = begin; j < lesser(begin + kBlock, count); ++j) term(j, sums);
    for (int i = 0; i < kVectors; ++i) total[i] += sums[i];
  }
}

// Cuts the rows of results into segments of about `cells`, and calls run(rows, columns) on a
// Resampler that each thread keeps. The cut, which decides the order of the sums, does not depend
// on the threads.
template <typename Resampler, typename T>
void resample_segments(const Call& call, const Resampling& r, Index cells, const T* x, T* y) {
  const Geometry& g = call.geometry;
  Table ds(r.bands<float>(g, 0), r.transposed), hs(r.bands<float>(g, 1), r.transposed);
  ds.tabulate(), hs.tabulate();
  const Index results = r.transposed ? g.w.input : g.w.output;
  // Summing down the gaps of a dilated band must not cost more than the segment's own sources.
  cells = greater(cells, 8 * (g.w.reach() + 2 - g.w.kernel));
  const Index segments = lesser(ceil_div(greater(g.w.input, g.w.output), cells), results);
  Index width = ceil_div(results, segments);
  // In whole periods, a segment has the bands of the one before.
  const Index period = r.transposed ? g.w.stride : r.bands<float>(g, 2).exact_factor();
  if (period > 0 && period < width) width = round_up(width, period);
  const Index rows = g.outer * ds.results() * hs.results();
  parallel(call, ceil_div(results, width) * rows, [&](Range tasks) {
    Resampler resampler(g, r, ds, hs, x, y);
    for_each_segment(rows, results, width, tasks,
                     [&](Range share, Range columns) { resampler.run(share, columns); });
  });
}

}  // namespace
}  // namespace poolgrad::cpu
