// `resample` on vectors. A row of results takes two steps: the source rows are summed down D and H
// into one, which is then summed across W. Channels-last, the second step's vectors run along the
// channels. Channels-first, they run along W where a stencil is cheap; otherwise a block of rows is
// transposed, so that they run across the rows.
#pragma once

#include "stencil.h"

namespace poolgrad::cpu {
namespace {

using Table = BandTable<float>;

// Sums a band of `length`-wide cells, and calls put(start, vector) with the sums.
template <typename Put>
POOLGRAD_INLINE void sum_across(const Table::Row row, const float* cells, Index first_cell,
                                Index length, const Put& put) {
  // Long bands are summed in blocks, which keeps the rounding error from growing with them.
  constexpr Index kBlock = 64;
  for_each_vector(length, [&](Index start, auto vectors) POOLGRAD_INLINE_LAMBDA {
    const auto sum_block = [&](Index begin, Floats* sums) POOLGRAD_INLINE_LAMBDA {
      for (Index j = begin; j < lesser(begin + kBlock, row.count); ++j) {
        const float* cell = cells + (row.position(j) - first_cell) * length + start;
        for (int i = 0; i < vectors; ++i) sums[i] += row.weight(j) * load(cell + i * kLanes);
      }
    };
    Floats total[vectors] = {};
    sum_block(0, total);
    for (Index begin = kBlock; begin < row.count; begin += kBlock) {
      Floats sums[vectors] = {};
      sum_block(begin, sums);
      for (int i = 0; i < vectors; ++i) total[i] += sums[i];
    }
#pragma GCC unroll 4
    for (int i = 0; i < decltype(vectors)::value; ++i) put(start + i * kLanes, total[i]);
  });
}

template <typename T>
class Resampler {
 public:
  static constexpr Index kBlockRows = kGroup * kLanes;

  Resampler(const Geometry& g, const Resampling& r, const Table& ds, const Table& hs, const T* x)
      : ds_(ds),
        hs_(hs),
        ws_(r.bands<float>(g, 2), r.transposed),
        inner_(g.inner),
        x_(x),
        end_(x + g.outer * ds.sources() * hs.sources() * ws_.sources() * g.inner) {}

  // Computes some columns of some rows of results, numbered across outer, D and H.
  void run(Range rows, Range columns, T* y) {
    if (ws_.tabulate(columns))
      has_stencil_ = inner_ == 1 && stencil_.build(ws_, columns, kLanes / 2);
    y += (rows.begin * ws_.results() + columns.begin) * inner_;
    cursor_ = {rows.begin / hs_.results() % ds_.results(), rows.begin % hs_.results(), 0};
    outer_ = rows.begin / hs_.results() / ds_.results();
    if (has_stencil_) return along_rows(rows.size(), y);
    if (inner_ == 1 && rows.size() >= kLanes / 2) return across_rows(rows.size(), columns, y);
    for (Index row = 0; row < rows.size(); ++row) {
      along_channels(columns, y + row * ws_.results() * inner_);
    }
  }

 private:
  struct Term {
    const T* row;
    float weight;
  };

  static Index whole_vectors(Index count) { return ceil_div<Index>(count, kLanes) * kLanes; }

  float* scratch(Index floats) {
    if (floats > capacity_) scratch_ = Scratch<float>(capacity_ = floats);
    return scratch_.data();
  }

  // Sums the source rows of the next row of results into whole vectors, and gives their divisor.
  POOLGRAD_INLINE float sum_down(float* sums) {
    // Few rows are read at a time, so that the processor's prefetcher can follow them all.
    constexpr int kStreams = 8;
    const Table::Row &d = ds_[cursor_.d], &h = hs_[cursor_.h];
    const Index row_size = ws_.sources() * inner_;
    const T* const slice = x_ + outer_ * ds_.sources() * hs_.sources() * row_size;
    Term terms[kStreams];
    int count = 0;
    bool fresh = true;
    for (Index i = 0; i < d.count; ++i) {
      for (Index j = 0; j < h.count; ++j) {
        if (count == kStreams) add_rows(terms, std::exchange(count, 0), fresh, sums);
        const Index row = d.position(i) * hs_.sources() + h.position(j);
        terms[count++] = {slice + row * row_size + ws_.reach().begin * inner_,
                          d.weight(i) * h.weight(j)};
      }
    }
    add_rows(terms, count, fresh, sums);

    if (++cursor_.h == hs_.results()) cursor_.h = 0, ++cursor_.d;
    if (cursor_.d == ds_.results()) cursor_.d = 0, ++outer_;
    return d.divisor * h.divisor;
  }

  POOLGRAD_INLINE void add_rows(const Term* terms, int count, bool& fresh, float* sums) const {
    const bool first = std::exchange(fresh, false);
    const Index length = whole_vectors(ws_.reach().size() * inner_);
    if (count > 0 && end_ - terms[count - 1].row < length) {
      return add_rows<true>(terms, count, length, first, sums);
    }
    add_rows<false>(terms, count, length, first, sums);
  }

  template <bool kNearEnd>
  POOLGRAD_INLINE void add_rows(const Term* terms, int count, Index length, bool first,
                                float* sums) const {
    for_each_vector(length, [&](Index start, auto vectors) POOLGRAD_INLINE_LAMBDA {
      Floats total[vectors] = {};
      for (int t = 0; t < count; ++t) {
        for (int i = 0; i < vectors; ++i) {
          const T* from = terms[t].row + start + i * kLanes;
          [[maybe_unused]] T spare[kLanes];
          if constexpr (kNearEnd) from = readable(from, end_, spare);
          total[i] += terms[t].weight * load(from);
        }
      }
      for (int i = 0; i < vectors; ++i) {
        float* const to = sums + start + i * kLanes;
        store(to, first ? total[i] : total[i] + load(to));
      }
    });
  }

  // A row is summed across one turn after it is summed down: loads that straddle fresh stores
  // stall.
  void along_rows(Index rows, T* y) {
    const Index pitch = whole_vectors(ws_.reach().size()) + kLanes, row_size = ws_.results();
    float* const sums = scratch(2 * pitch);
    float divisors[2];
    for (Index row = 0; row <= rows; ++row) {
      const Index now = row % 2, before = 1 - now;
      if (row < rows) divisors[now] = sum_down(sums + now * pitch);
      if (row > 0)
        stencil_.apply(sums + before * pitch, divisors[before], y + (row - 1) * row_size);
    }
  }

  void along_channels(Range columns, T* y) {
    const Index inner = inner_, first = ws_.reach().begin;
    float* const sums = scratch(whole_vectors(ws_.reach().size() * inner) + kLanes);
    const float row_divisor = sum_down(sums);
    for (Index w = columns.begin; w < columns.end; ++w, y += inner) {
      const float divisor = row_divisor * ws_[w].divisor;
      // A vector that sticks out covers later results, which are written afterwards.
      const Index room = (columns.end - w) * inner;
      sum_across(ws_[w], sums, first, inner, [&](Index c, Floats sum) POOLGRAD_INLINE_LAMBDA {
        store(y + c, divisor == 1 ? sum : sum / divisor, room - c);
      });
    }
  }

  void across_rows(Index rows, Range columns, T* y) {
    const Index pitch = whole_vectors(ws_.reach().size()), width = whole_vectors(columns.size());
    float* const sums = scratch(kLanes * pitch + kBlockRows * (pitch + width));
    float* const sources = sums + kLanes * pitch;  // [column][row], as are the results
    float* const results = sources + kBlockRows * pitch;
    const Index lanes = whole_vectors(rows);

    float divisors[kBlockRows];
    for (Index top = 0; top < rows; top += kLanes) {
      for (Index row = top; row < top + kLanes; ++row) {
        float* const sum = sums + (row - top) * pitch;
        divisors[row] = row < rows ? sum_down(sum) : (std::fill_n(sum, pitch, 0.f), 1.f);
      }
      for (Index w = 0; w < pitch; w += kLanes) {
        Floats block[kLanes];
        for (int i = 0; i < kLanes; ++i) block[i] = load(sums + i * pitch + w);
        transpose(block);
        for (int i = 0; i < kLanes; ++i) store(sources + (w + i) * lanes + top, block[i]);
      }
    }

    const bool plain = std::all_of(divisors, divisors + rows, [](float d) { return d == 1; });
    const Index first = ws_.reach().begin;
    for (Index w = 0; w < columns.size(); ++w) {
      const Table::Row band = ws_[columns.begin + w];
      const bool divides = !plain || band.divisor != 1;
      sum_across(band, sources, first, lanes, [&](Index row, Floats sum) POOLGRAD_INLINE_LAMBDA {
        store(results + w * lanes + row,
              divides ? sum / (load(divisors + row) * band.divisor) : sum);
      });
    }

    const Index row_size = ws_.results(), last = greater<Index>(columns.size() - kLanes, 0);
    for (Index top = 0; top < rows; top += kLanes) {
      for (Index next = 0; next < columns.size(); next += kLanes) {
        const Index w = lesser(next, last);
        Floats block[kLanes];
        for (int i = 0; i < kLanes; ++i) block[i] = load(results + (w + i) * lanes + top);
        transpose(block);
#pragma GCC unroll 8
        for (int i = 0; i < kLanes; ++i) {
          if (top + i < rows) store(y + (top + i) * row_size + w, block[i], columns.size());
        }
      }
    }
  }

  const Table &ds_, &hs_;
  Table ws_;
  Stencil stencil_;
  bool has_stencil_ = false;
  const Index inner_;
  const T *const x_, *const end_;
  Index outer_;
  Point cursor_;
  Index capacity_ = 0;
  Scratch<float> scratch_{0};
};

template <typename T>
void resample_rows(const Call& call, const Resampling& r, const T* x, T* y) {
  const Geometry& g = call.geometry;
  Table ds(r.bands<float>(g, 0), r.transposed), hs(r.bands<float>(g, 1), r.transposed);
  ds.tabulate(), hs.tabulate();
  const Index sources = r.transposed ? g.w.output : g.w.input;
  const Index results = r.transposed ? g.w.input : g.w.output;
  const Index rows = g.outer * ds.results() * hs.results();
  const Index block = g.inner == 1 ? Resampler<T>::kBlockRows : 1, blocks = ceil_div(rows, block);

  // Rows are cut into segments that fit the cache, but stay longer than a band.
  const Index cells = greater(8192 / (lesser(block, rows) * g.inner), 8 * g.w.reach() + 8);
  const Index segments = lesser(ceil_div(greater(sources, results), cells), results);
  const Index width = ceil_div(results, segments);
  // A thread takes a segment down many rows, so that it tabulates few bands.
  parallel(call, ceil_div(results, width) * blocks, [&](Range tasks) {
    Resampler<T> resampler(g, r, ds, hs, x);
    for (Index task = tasks.begin; task < tasks.end; ++task) {
      const Index top = task % blocks * block, left = task / blocks * width;
      resampler.run({top, lesser(top + block, rows)}, {left, lesser(left + width, results)}, y);
    }
  });
}

// Global pooling, channels-first: each plane is one run, to be summed or filled.
template <typename T>
bool resample_global(const Call& call, const Resampling& r, const T* x, T* y) {
  const Geometry& g = call.geometry;
  const Index cells = g.input_cells();
  if (g.inner > 1 || r.filter > Filter::kMeanPadded || cells < kLanes) return false;
  if (!g.is_global()) return false;
  const float divisor = r.global_divisor(g);

  parallel(call, g.outer, [&](Range planes) {
    const Index length = cells, whole = length / kLanes * kLanes;
    const Ints tail = kLaneNumbers >= static_cast<int32_t>(kLanes - length % kLanes);
    for (Index plane = planes.begin; plane < planes.end; ++plane) {
      if (r.transposed) {
        const Floats share = splat(widen(x[plane]) / divisor);
        T* const to = y + plane * length;
        for (Index i = 0; i < whole; i += kLanes) store(to + i, share);
        store(to + length - kLanes, share);
        continue;
      }
      constexpr Index kBlock = 2048;
      const T* const from = x + plane * length;
      const Floats rest = keep(tail, load(from + length - kLanes));
      double total = 0;
      for (Index begin = 0; begin < whole; begin += kBlock) {
        Floats sums[kGroup] = {begin == 0 ? rest : Floats{}};
        for_each_vector(lesser(kBlock, whole - begin), [&](Index w, auto vectors) {
          for (int i = 0; i < vectors; ++i) sums[i] += load(from + begin + w + i * kLanes);
        });
        total += sum_of_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
      }
      y[plane] = narrow<T>(static_cast<float>(total / divisor));
    }
  });
  return true;
}

}  // namespace
}  // namespace poolgrad::cpu
