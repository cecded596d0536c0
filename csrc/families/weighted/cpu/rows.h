// Rows of a tile, from and to tensors of any strides and type. A row is cells of `depth` channels.
#pragma once

#include "cpu/simd/simd.h"
#include "families/weighted/cpu/spans.h"

namespace poolgrad::cpu {
namespace {

using Doubles = double __attribute__((vector_size(sizeof(Floats))));

POOLGRAD_INLINE Doubles load(const double* p) { return read<Doubles>(p); }
POOLGRAD_INLINE void store(double* p, Doubles v) { write(p, v); }

template <typename W>
using Vector = decltype(load(static_cast<const W*>(nullptr)));

template <typename W>
constexpr Index kWidth = sizeof(Floats) / sizeof(W);

// Calls f with the view's data, in its type.
template <typename W, typename F>
POOLGRAD_INLINE void with_data(const View& view, const F& f) {
  if constexpr (std::is_same_v<W, float>) {
    if (view.dtype == Dtype::kFloat16) return f(static_cast<Half*>(view.data));
    if (view.dtype == Dtype::kBFloat16) return f(static_cast<BFloat16*>(view.data));
    if (view.dtype == Dtype::kUInt8) return f(static_cast<uint8_t*>(view.data));
  }
  f(static_cast<W*>(view.data));
}

template <typename T, typename V>
POOLGRAD_INLINE V storable(V v) {
  if constexpr (std::is_same_v<T, uint8_t>) {
    return rounded_to_byte(v);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return v == v ? v : V{} + NAN;  // Rounding would carry another NaN's low bits.
  } else {
    return v;
  }
}

template <typename T, typename W>
POOLGRAD_INLINE void store_one(T* to, W value) {
  if constexpr (std::is_same_v<T, uint8_t>) {
    *to = uint8_t(rounded_to_byte(value));
  } else {
    *to = narrow<T>(value);
  }
}

// Lane i of `to`'s rows is row i of `from`, for one square.
template <typename From, typename To>
__attribute__((noinline)) void transpose(const From* from, Index from_step, To* to, Index to_step) {
  Floats v[kLanes];
  if constexpr (kLanes < 16) {
    load_transposed(from, from_step, v);
  } else {
    for (int i = 0; i < kLanes; ++i) v[i] = load(from + i * from_step);
#pragma GCC unroll 4
    for (int round = 1; round < kLanes; round *= 2) {
      Pair pairs[kLanes / 2];
      for (int i = 0; i < kLanes / 2; ++i) pairs[i] = zip(v[i], v[i + kLanes / 2]);
      for (int i = 0; i < kLanes / 2; ++i)
        v[2 * i] = pairs[i].first, v[2 * i + 1] = pairs[i].second;
    }
  }
  for (int i = 0; i < kLanes; ++i) store(to + i * to_step, storable<To>(v[i]));
}

POOLGRAD_INLINE void transpose(const double* from, Index from_step, double* to, Index to_step) {
  for (Index i = 0; i < kWidth<double>; ++i) {
    Doubles v{};
    for (Index j = 0; j < kWidth<double>; ++j) v[j] = from[j * from_step + i];
    store(to + i * to_step, v);
  }
}

// Covers at least one vector's worth of elements; the last vector steps back.
template <typename W, typename F>
POOLGRAD_INLINE void for_each_whole_vector(Index count, const F& f) {
  for (Index i = 0; i + kWidth<W> < count; i += kWidth<W>) f(i);
  f(count - kWidth<W>);
}

// The cells of a tensor that go to or come from a row, in which they are `row_step` apart.
struct Cells {
  Index count, depth, step, channel_step, row_step;

  POOLGRAD_INLINE Index lanes() const { return count * depth; }

  // On both sides.
  POOLGRAD_INLINE bool are_consecutive() const {
    return step == depth && row_step == depth && (depth == 1 || channel_step == 1);
  }
};

// Memory that a later tile will read. Loading and computing take turns, so it is fetched a little
// at a time while this one is computed.
class Upcoming {
 public:
  void add(const void* from, Index bytes) {
    stretches_.emplace_back(static_cast<const char*>(from), bytes);
  }

  // One of so many shares of what is left.
  void fetch(Index shares) {
    for (Index n = ceil_div<Index>(stretches_.size() - next_, shares); n > 0; --n) {
      const auto [from, bytes] = stretches_[next_++];
      for (Index i = 0; i < bytes; i += 64) __builtin_prefetch(from + i, 0, 2);
    }
    if (next_ == stretches_.size()) stretches_.clear(), next_ = 0;
  }

 private:
  std::vector<std::pair<const char*, Index>> stretches_;
  size_t next_ = 0;
};

template <typename T, typename W>
POOLGRAD_INLINE void load_lanes(const T* from, Index count, W* to) {
  for_each_whole_vector<W>(count,
                           [&](Index i) POOLGRAD_INLINE_LAMBDA { store(to + i, load(from + i)); });
}

template <typename T, typename W>
__attribute__((noinline)) void load_cells(const T* from, const Cells& c, W* to) {
  if (c.channel_step == 1 && c.depth >= kWidth<W>) {
    for (Index i = 0; i < c.count; ++i) load_lanes(from + i * c.step, c.depth, to + i * c.row_step);
  } else if (c.step == 0 && c.row_step == c.depth && (c.depth == 1 || c.channel_step == 0)) {
    std::fill_n(to, c.count * c.depth, W(widen(*from)));
  } else {
    for (Index j = 0; j < c.depth; ++j, from += c.channel_step, ++to) {
      for (Index i = 0; i < c.count; ++i) {
        if constexpr (kIsHalf<T>) {
          to[i * c.row_step] = load_one(from + i * c.step);
        } else {
          to[i * c.row_step] = from[i * c.step];
        }
      }
    }
  }
}

// The next row, `ahead` elements on, is fetched meanwhile.
template <typename T, typename W>
__attribute__((noinline)) void store_cells(T* to, const Cells& cells, Index ahead, const W* from) {
  const Cells c = cells.are_consecutive() ? Cells{1, cells.lanes(), 0, 1, 0} : cells;
  if (c.channel_step == 1 && c.depth >= kWidth<W>) {
    for (Index i = 0; i < c.count; ++i, to += c.step, from += c.row_step) {
      for_each_whole_vector<W>(c.depth, [&](Index j) POOLGRAD_INLINE_LAMBDA {
        __builtin_prefetch(to + j + ahead, 1, 2);
        store(to + j, storable<T>(load(from + j)));
      });
    }
  } else {
    for (Index j = 0; j < c.depth; ++j, to += c.channel_step, ++from) {
      for (Index i = 0; i < c.count; ++i) store_one(to + i * c.step, from[i * c.row_step]);
    }
  }
}

// `at` is the row's first channel, in column 0. With a negative d or h, the row is zeros. So is the
// rest of its last vector. The same row, moved by `next`, is upcoming.
template <typename W>
void load_row(const View& view, const Place& at, const Columns& columns, Index depth, W* row,
              const Place& next, Upcoming& upcoming) {
  Index filled = 0;
  const auto zeros_until = [&](Index end) POOLGRAD_INLINE_LAMBDA {
    for (Index i = filled; i < end; i += kWidth<W>) {
      store(row + i, Vector<W>{});
      asm("" : "+r"(i));  // Most gaps are a vector or two, and no work for a call of memset.
    }
  };
  const auto load_runs = [&](const auto* data) POOLGRAD_INLINE_LAMBDA {
    data += view.offset(at);
    for (const Columns::Run& run : columns.runs) {
      const Index begin = run.at * depth, end = begin + ((run.count - 1) * run.at_step + 1) * depth;
      zeros_until(run.at_step == 1 ? begin : end);
      const auto* const from = data + run.source * view.step.w;
      const Cells cells{run.count, depth, run.source_step * view.step.w, view.step.inner,
                        run.at_step * depth};
      if (cells.are_consecutive() && cells.lanes() >= kWidth<W>) {
        load_lanes(from, cells.lanes(), row + begin);
        upcoming.add(from + view.offset(next), cells.lanes() * sizeof *from);
      } else {
        load_cells(from, cells, row + begin);
      }
      filled = end;
    }
  };
  if (at.d >= 0 && at.h >= 0) with_data<W>(view, load_runs);
  zeros_until(round_up(columns.count * depth, kWidth<W>));
}

template <typename W>
void store_row(const View& view, const Place& at, Index count, Index depth, const W* row) {
  const Cells cells{count, depth, view.step.w, view.step.inner, depth};
  with_data<W>(view,
               [&](auto* data) { store_cells(data + view.offset(at), cells, view.step.h, row); });
}

}  // namespace
}  // namespace poolgrad::cpu
