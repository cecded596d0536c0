// A footprint as chords, its runs of taps along W (Urbach and Wilkinson). With a table of the
// extremes of all runs of some length, a chord costs a lookup or two however long it is. So a disk
// costs its width.
#pragma once

#include "families/morphology/morphology.h"

namespace poolgrad::cpu {
namespace {

struct Chord {
  Point first;
  Index length;
};

// In row-major order. Weighted taps share nothing, so each is a chord.
inline std::vector<Chord> chords_of(const Geometry& g, const Morphology& m, const uint8_t* on) {
  std::vector<Chord> chords;
  for (Index d = 0; d < g.d.kernel; ++d) {
    for (Index h = 0; h < g.h.kernel; ++h) {
      const uint8_t* const row = on + m.entry({d, h, 0});
      for (Index w = 0; w < g.w.kernel; ++w) {
        if (!row[w]) continue;
        if (m.weighted || w == 0 || !row[w - 1]) chords.push_back({{d, h, w}, 0});
        ++chords.back().length;
      }
    }
  }
  return chords;
}

// Calls f(start) for the fewest runs that cover a length. The last two may overlap: meeting a tap
// twice changes no winner.
template <typename F>
void for_each_run(Index length, Index run, const F& f) {
  for (Index start = 0; start < length; start += run) f(lesser(start, length - run));
}

// The lengths to tabulate, ascending from 1, which is the input. Each table is made from the one
// before, and a chord looks in the longest that fits. This is the choice with the fewest lookups,
// if a table costs so many.
inline std::vector<Index> cheapest_lengths(const std::vector<Chord>& chords, Index table_cost) {
  Index longest = 1;
  for (const Chord& chord : chords) longest = greater(longest, chord.length);
  std::vector<Index> count(longest + 1), lengths;
  for (const Chord& chord : chords) ++count[chord.length];
  for (Index n = 1; n <= longest; ++n) {
    if (count[n] > 0 || (n & (n - 1)) == 0) lengths.push_back(n);
  }
  // The cost of all the chords from lengths[i] on, given that table, and the next table to make.
  const size_t end = lengths.size();
  std::vector<Index> cost(end, std::numeric_limits<Index>::max());
  std::vector<size_t> next(end);
  for (size_t i = end; i-- > 0;) {
    Index lookups = 0;
    for (size_t j = i + 1; j <= end; ++j) {
      lookups += count[lengths[j - 1]] * ceil_div(lengths[j - 1], lengths[i]);
      const Index rest = j == end ? 0 : ceil_div(lengths[j], lengths[i]) + table_cost + cost[j];
      if (lookups + rest <= cost[i]) cost[i] = lookups + rest, next[i] = j;
    }
  }
  std::vector<Index> chosen;
  for (size_t i = 0; i < end; i = next[i]) chosen.push_back(lengths[i]);
  return chosen;
}

// The same, with at most so many tables.
inline std::vector<Index> table_lengths(const std::vector<Chord>& chords, Index most) {
  for (Index cost = 4;; cost *= 2) {  // at first, that of a table's stores and its margins
    std::vector<Index> lengths = cheapest_lengths(chords, cost);
    if (Index(lengths.size()) <= most) return lengths;
  }
}

}  // namespace
}  // namespace poolgrad::cpu
