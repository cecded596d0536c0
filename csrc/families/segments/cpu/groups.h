// Turns a mask, an index or offsets into a list of each group's rows, and checks them.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstring>
#include <numeric>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "cpu/runtime/parallel.h"
#include "cpu/runtime/scratch.h"
#include "families/segments/cpu/reference.h"

namespace poolgrad::cpu {

// _ops.py knows these errors by their first words.
[[noreturn]] inline void refuse_group(Index group, Index row, Index size) {
  throw std::runtime_error("poolgrad: index is out of bounds: it must hold groups from 0 to " +
                           std::to_string(size - 1) + "; got " + std::to_string(group) +
                           " for row " + std::to_string(row));
}

inline void check_sorted(const Segments& s, const int64_t* index) {
  for (Index sample = 0; sample < s.samples; ++sample, index += s.rows) {
    const Index row = std::is_sorted_until(index, index + s.rows) - index;
    if (row == s.rows) continue;
    throw std::runtime_error("poolgrad: index must not decrease if is_sorted is True; got " +
                             std::to_string(index[row]) + " for row " + std::to_string(row) +
                             ", after " + std::to_string(index[row - 1]));
  }
}

inline void check_offsets(const Segments& s, const int64_t* offsets) {
  for (Index sample = 0; sample < s.samples; ++sample, offsets += s.size + 1) {
    for (Index i = 0, least = 0; i <= s.size; least = offsets[i++]) {
      if (offsets[i] >= least && offsets[i] <= s.rows) continue;
      throw std::runtime_error(
          "poolgrad: offsets must not decrease, and must be from 0 to the number of rows, " +
          std::to_string(s.rows) + "; got " + std::to_string(offsets[i]) + " at position " +
          std::to_string(i) + (i ? ", after " + std::to_string(least) : ""));
    }
    if (s.covering && (offsets[0] != 0 || offsets[s.size] != s.rows)) {
      throw std::runtime_error(
          "poolgrad: offsets must run from 0 to the number of rows, " + std::to_string(s.rows) +
          "; got " + std::to_string(offsets[0]) + " to " + std::to_string(offsets[s.size]) +
          ". Add the last group's end, or give size too if rows are to be left out");
    }
  }
}

// The members of all groups of all samples, in one list: compressed sparse rows.
class Members {
 public:
  Members(const SegmentsCall& call, const void* groups)
      : s_(call.settings),
        call_(call.with({s_.samples, 1, {}, {}, call.geometry.w})),
        starts_(s_.samples * s_.size + 1) {
    starts_.data()[0] = 0;
    std::iota(std::begin(consecutive_), std::end(consecutive_), 0);
    if (s_.by == GroupBy::kMask) compact(static_cast<const uint8_t*>(groups));
    if (s_.by == GroupBy::kIndex) {
      const int64_t* const index = static_cast<const int64_t*>(groups);
      ascends(index) ? find_starts(index) : sort(index);
    }
    if (s_.by == GroupBy::kOffsets) join(static_cast<const int64_t*>(groups));
  }

  // Where a group, counted across the samples, starts in the list.
  Index start(Index group) const { return starts_.data()[group]; }

  // Points a piece at the members from some position on.
  void aim(Piece& piece, Index sample, Index position) const {
    piece.order = order_.data() ? order_.data() + position : consecutive_;
    const Index first_row = offsets_ ? offsets_[sample * (s_.size + 1)] : 0;
    piece.base = order_.data() ? 0 : int32_t(first_row + position - start(sample * s_.size));
  }

 private:
  int32_t* make_order() {
    const Index count = start(s_.samples * s_.size);
    int32_t* order = order_.reserve(count + Piece::kLookahead);
    std::fill_n(order + count, Piece::kLookahead, 0);
    return order;
  }

  // Calls f(task, sample, rows) for each of the parts of each sample.
  template <typename F>
  void for_each_part(Index parts, const F& f) const {
    parallel(call_, s_.samples * parts, [&](Range tasks) {
      for (Index t = tasks.begin; t < tasks.end; ++t) {
        f(t, t / parts, part_of(s_.rows, parts, t % parts));
      }
    });
  }

  void compact(const uint8_t* mask) {
    const Index parts = greater<Index>(s_.rows / kGrain, 1);
    std::vector<Index> before(s_.samples * parts + 1);
    for_each_part(parts, [&](Index task, Index sample, Range rows) {
      const uint8_t* own = mask + sample * s_.rows;
      uint16_t count = 0;  // A part is short, and narrow lanes are many.
      static_assert(2 * kGrain <= UINT16_MAX);
      for (Index row = rows.begin; row < rows.end; ++row) count += own[row] != 0;
      before[task + 1] = count;
    });
    std::partial_sum(before.begin(), before.end(), before.begin());
    for (Index i = 1; i <= s_.samples; ++i) starts_.data()[i] = before[i * parts];
    int32_t* const order = make_order();
    for_each_part(parts, [&](Index task, Index sample, Range rows) {
      const uint8_t* own = mask + sample * s_.rows;
      const Index end = before[task + 1];
      Index at = before[task], row = rows.begin;
      for (; at + 8 <= end; row += 8) {  // Padding leaves long runs of ones and of zeros.
        uint64_t eight;
        std::memcpy(&eight, own + row, 8);
        if (eight == 0x0101010101010101) {
          for (int i = 0; i < 8; ++i) order[at + i] = int32_t(row) + i;
          at += 8;
        } else if (eight != 0) {
          for (int i = 0; i < 8; ++i) order[at] = int32_t(row) + i, at += own[row + i] != 0;
        }
      }
      for (; at < end; at += own[row++] != 0) order[at] = int32_t(row);
    });
  }

  // Within bounds, too. If not, the sort finds what is wrong.
  bool ascends(const int64_t* index) const {
    if (s_.rows == 0) return true;
    std::atomic<bool> all{true};
    for_each_part(greater<Index>(s_.rows / kGrain, 1), [&](Index, Index sample, Range rows) {
      const int64_t *own = index + sample * s_.rows, *end = own + lesser(rows.end + 1, s_.rows);
      if (own[rows.begin] < 0 || end[-1] >= s_.size || !std::is_sorted(own + rows.begin, end)) {
        all = false;
      }
    });
    return all;
  }

  void find_starts(const int64_t* index) {
    const Index parts = greater<Index>(s_.rows / kGrain, 1);
    for_each_part(parts, [&](Index, Index sample, Range rows) {
      const int64_t* own = index + sample * s_.rows;
      Index* const ends = starts_.data() + sample * s_.size + 1;
      const Index before = sample * s_.rows;
      Index group = rows.begin ? own[rows.begin - 1] : 0;
      for (Index row = rows.begin; row < rows.end; ++row) {
        while (group < own[row]) ends[group++] = before + row;
      }
      if (rows.end == s_.rows) std::fill(ends + group, ends + s_.size, before + rows.end);
    });
  }

  // A stable counting sort, so its outcome is the same for any number of parts.
  void sort(const int64_t* index) {
    if (s_.sorted) check_sorted(s_, index);
    const Index size = s_.size, wanted = ceil_div<Index>(threads_for(call_), s_.samples);
    const Index parts = clamped<Index>(s_.rows / greater(size, kGrain), 1, wanted);
    const Scratch<int32_t> cursors(s_.samples * parts * size);
    for_each_part(parts, [&, size](Index task, Index sample, Range rows) {
      const int64_t* own = index + sample * s_.rows;
      int32_t* const counts = cursors.data() + task * size;
      std::fill_n(counts, size, 0);
      for (Index row = rows.begin; row < rows.end; ++row) {
        if (uint64_t(own[row]) >= uint64_t(size)) refuse_group(own[row], row, size);
        ++counts[own[row]];
      }
    });
    for (Index sample = 0; sample < s_.samples; ++sample) {
      int32_t* const counts = cursors.data() + sample * parts * size;
      for (Index group = 0, total = 0; group < size; ++group) {
        for (Index p = 0; p < parts; ++p) {
          const Index count = std::exchange(counts[p * size + group], int32_t(total));
          total += count;
        }
        starts_.data()[sample * size + group + 1] = sample * s_.rows + total;
      }
    }
    int32_t* const order = make_order();
    for_each_part(parts, [&](Index task, Index sample, Range rows) {
      const int64_t* own = index + sample * s_.rows;
      int32_t *const next = cursors.data() + task * size, *const to = order + sample * s_.rows;
      for (Index row = rows.begin; row < rows.end; ++row) to[next[own[row]]++] = int32_t(row);
    });
  }

  void join(const int64_t* offsets) {
    check_offsets(s_, offsets_ = offsets);
    Index* starts = starts_.data();
    for (Index sample = 0; sample < s_.samples; ++sample, ++offsets) {
      for (Index i = 0; i < s_.size; ++i, ++starts, ++offsets) {
        starts[1] = starts[0] + offsets[1] - offsets[0];
      }
    }
  }

  const Segments& s_;
  const Call call_;  // with one channel, since that decides how many threads are worth waking
  Scratch<Index> starts_;
  Scratch<int32_t> order_{0};  // stays null where each group's rows are consecutive
  const int64_t* offsets_ = nullptr;
  int32_t consecutive_[kPieceRows + Piece::kLookahead];
};

}  // namespace poolgrad::cpu
