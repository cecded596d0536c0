// Channels-last, vectors run along the channels, which share one window. This sorts the vectors of
// a row of results into groups that read their sources alike, across cells where a cell has too few
// channels. A kernel then works on kGroup vectors at a time, with no case for a border or a tail.
#pragma once

#include "cpu/simd/simd.h"

namespace poolgrad::cpu {
namespace {

// How a cell of results reads its sources, and where the first of them lies in its row.
template <typename Pattern>
struct Reading {
  Pattern pattern;
  Index first;
};

// The offsets of a group's vectors from the start of a row, and how many lanes of each count.
struct Adjacent {
  static constexpr Index lanes = kLanes;
  Index first;

  Index operator[](int i) const { return first + i * kLanes; }
};

struct Listed {
  Index offsets[kGroup];
  Index lanes;

  Index operator[](int i) const { return offsets[i]; }
};

template <typename T>
POOLGRAD_INLINE void prefetch_group(const T* row, Adjacent group) {
  prefetch_ahead(row + group.first, kGroup * kLanes * sizeof(T));
}

template <typename T>
POOLGRAD_INLINE void prefetch_group(const T* row, const Listed& group) {
  constexpr int kPerLine = 64 / (kLanes * sizeof(T));
  for (int i = 0; i < kGroup; i += kPerLine) prefetch_ahead(row + group[i], 1);
}

// A vector may be in several table, or twice in one, so a kernel must write its results without
// reading them.
template <typename Pattern>
struct OffsetGroup {
  Pattern pattern;
  Index from[kGroup], to[kGroup];
  Index groups;  // of adjacent vectors, from the first offsets on; 0 for the listed vectors
};

// Calls f(pattern, from, to) for each group.
template <typename Pattern, typename F>
POOLGRAD_INLINE void for_each_group(const std::vector<OffsetGroup<Pattern>>& table, Index inner,
                                    const F& f) {
  for (const OffsetGroup<Pattern>& b : table) {
    const Pattern pattern = b.pattern;  // copies stay in registers across the stores
    Adjacent from{b.from[0]}, to{b.to[0]};
    if (b.groups == 0) {
      f(pattern, Listed{{b.from[0], b.from[1], b.from[2], b.from[3]}, inner},
        Listed{{b.to[0], b.to[1], b.to[2], b.to[3]}, inner});
      continue;
    }
    for (Index left = b.groups; left > 0; --left, from = {from[kGroup]}, to = {to[kGroup]}) {
      f(pattern, from, to);
    }
  }
}

// Covers some columns of a row, in about their order. `reading(w)` gives a column's Reading. With
// fewer channels than lanes, each vector sticks out of its cell.
template <typename Pattern, typename F>
std::vector<OffsetGroup<Pattern>> tabulate_columns(Range columns, Index inner, const F& reading) {
  constexpr size_t kMaxOpen = 8;
  struct Open {
    OffsetGroup<Pattern> group;
    int count;
  };
  std::vector<OffsetGroup<Pattern>> table;
  std::vector<Open> open;
  const auto close = [&](auto it) {
    OffsetGroup<Pattern>& b = table.emplace_back(it->group);
    for (int i = it->count; i < kGroup; ++i) b.from[i] = b.from[0], b.to[i] = b.to[0];
    open.erase(it);
  };

  const Index groups = inner / (kGroup * kLanes), last = greater<Index>(inner - kLanes, 0);
  table.reserve(columns.size());
  for (Index w = columns.begin; w < columns.end; ++w) {
    const Reading<Pattern> cell = reading(w);
    if (groups > 0) table.push_back({cell.pattern, {cell.first}, {w * inner}, groups});
    for (Index next = groups * kGroup * kLanes; next < inner; next += kLanes) {
      auto it = std::find_if(open.begin(), open.end(),
                             [&](const Open& o) { return o.group.pattern == cell.pattern; });
      if (it == open.end()) {
        if (open.size() == kMaxOpen) close(open.begin());
        it = open.insert(open.end(), {{cell.pattern, {}, {}, 0}, 0});
      }
      it->group.from[it->count] = cell.first + lesser(next, last);
      it->group.to[it->count] = w * inner + lesser(next, last);
      if (++it->count == kGroup) close(it);
    }
  }
  while (!open.empty()) close(open.begin());
  return table;
}

// The columns that are tabulated at once, where their results do not depend on the cut.
inline Index tabulated_columns(const Call& call, Index rows, Index columns) {
  return lesser<Index>(ceil_div(columns, ceil_div<Index>(threads_for(call), rows)), 1024);
}

}  // namespace
}  // namespace poolgrad::cpu
