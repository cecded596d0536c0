// `resample` on vectors. A row of results takes two steps: the source rows are summed down D and H
// into one, which is then summed across W. Channels-last, the second step's vectors run along the
// channels. Channels-first, they run along W where a stencil is cheap; otherwise a block of rows is
// transposed, so that they run across the rows.
#pragma once

#include "stencil.h"

namespace poolgrad::cpu {
namespace {

using Table = BandTable<float>;

// Sums a band of `length`-wide cells, and calls put(start, vectors) with the sums.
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
    put(start, total);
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
    for (Index row = 0; row < rows.size();) {
      const Index copies = skip_repeats(rows.size() - row);
      along_channels(columns, copies, y + row * ws_.results() * inner_);
      row += copies;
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

  // Gives how many of the next rows of results are the same, and moves on to the last of them.
  POOLGRAD_INLINE Index skip_repeats(Index most) {
    const Index first = cursor_.h, last = lesser(first + most, hs_.results()) - 1;
    while (cursor_.h < last && hs_[cursor_.h + 1].repeats(hs_[first])) ++cursor_.h;
    return cursor_.h - first + 1;
  }

  // Lists the source rows of the next row of results, and gives their divisor.
  POOLGRAD_INLINE float list_terms() {
    const Table::Row &d = ds_[cursor_.d], &h = hs_[cursor_.h];
    const Index row_size = ws_.sources() * inner_;
    const T* const slice =
        x_ + outer_ * ds_.sources() * hs_.sources() * row_size + ws_.reach().begin * inner_;
    terms_.resize(d.count * h.count);
    Term* term = terms_.data();
    for (Index i = 0; i < d.count; ++i) {
      for (Index j = 0; j < h.count; ++j, ++term) {
        term->row = slice + (d.position(i) * hs_.sources() + h.position(j)) * row_size;
        term->weight = d.weight(i) * h.weight(j);
      }
    }
    if (++cursor_.h == hs_.results()) cursor_.h = 0, ++cursor_.d;
    if (cursor_.d == ds_.results()) cursor_.d = 0, ++outer_;
    return d.divisor * h.divisor;
  }

  // Sums the listed rows into whole vectors: a few at a time, which the prefetchers can follow.
  POOLGRAD_INLINE void sum_down(float* sums) const {
    constexpr Index kStreams = 8;
    const Index length = whole_vectors(ws_.reach().size() * inner_), total = terms_.size();
    const bool near_end = total > 0 && end_ - terms_.back().row < length;
    Index done = 0;
    do {
      const int count = static_cast<int>(lesser(kStreams, total - done));
      near_end ? add_rows<true>(terms_.data() + done, count, length, done == 0, sums)
               : add_rows<false>(terms_.data() + done, count, length, done == 0, sums);
      done += count;
    } while (done < total);
  }

  template <bool kNearEnd>
  POOLGRAD_INLINE void add_rows(const Term* terms, int count, Index length, bool first,
                                float* sums) const {
    for_each_vector(length, [&](Index start, auto vectors) POOLGRAD_INLINE_LAMBDA {
      Floats total[vectors] = {};
      for (int t = 0; t < count; ++t) {
        prefetch_ahead(terms[t].row + start, vectors * kLanes * sizeof(T));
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
    float divisor = 1;
    // The rows in [row, next) have been summed down.
    for (Index row = 0, next = 0, turn = 0; row < rows; turn ^= 1) {
      const Index copies = next - row;
      const float last_divisor = divisor;
      if (next < rows) {
        next += skip_repeats(rows - next);
        divisor = list_terms();
        sum_down(sums + turn * pitch);
      }
      if (copies == 0) continue;
      stencil_.apply(sums + (turn ^ 1) * pitch, last_divisor, y + row * row_size, copies, row_size);
      row += copies;
    }
  }

  void along_channels(Range columns, Index copies, T* y) {
    const Index inner = inner_, first = ws_.reach().begin, row_size = ws_.results() * inner;
    const float row_divisor = list_terms();
    // Where windows share nothing, summing down first would only add a pass.
    const bool direct = inner >= kLanes && terms_.size() <= 4 && ws_.disjoint();
    float* const sums = scratch(whole_vectors(ws_.reach().size() * inner) + kLanes);
    if (!direct) sum_down(sums);
    for (Index w = columns.begin; w < columns.end; ++w, y += inner) {
      const Table::Row band = ws_[w];
      const float divisor = row_divisor * band.divisor;
      // A vector that sticks out covers later results, which are written afterwards.
      const Index room = (columns.end - w) * inner;
      const auto put = [&](Index c, const auto& total) POOLGRAD_INLINE_LAMBDA {
        constexpr int kVectors = sizeof total / sizeof(Floats);
        Floats results[kVectors];
        for (int i = 0; i < kVectors; ++i) results[i] = total[i];
        if (divisor != 1) {
          for (Floats& result : results) result /= divisor;
        }
        T* to = y + c;
        for (Index left = copies; left > 0; --left, to += row_size) {
          if (copies == 1) prefetch_ahead(to, sizeof(T) * kVectors * kLanes);  // else it is a loss
          for (int i = 0; i < kVectors; ++i) {
            store(to + i * kLanes, results[i], kVectors > 1 ? kLanes : room - c);
          }
        }
      };
      direct ? sum_both_ways(band, first, put) : sum_across(band, sums, first, inner, put);
    }
  }

  template <typename Put>
  POOLGRAD_INLINE void sum_both_ways(const Table::Row band, Index first, const Put& put) const {
    const Index inner = inner_;
    const Term *const begin = terms_.data(), *const end = begin + terms_.size();
    for_each_vector(inner, [&](Index c, auto vectors) POOLGRAD_INLINE_LAMBDA {
      Floats total[vectors] = {};
      for (Index j = 0; j < band.count; ++j) {
        for (const Term* term = begin; term != end; ++term) {
          const T* const from = term->row + (band.position(j) - first) * inner + c;
          const float weight = term->weight * band.weight(j);
          prefetch_ahead(from, sizeof(T) * vectors * kLanes);
          for (int i = 0; i < vectors; ++i) total[i] += weight * load(from + i * kLanes);
        }
      }
      put(c, total);
    });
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
        terms_.clear();
        divisors[row] = row < rows ? list_terms() : 1;
        sum_down(sum);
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
      sum_across(band, sources, first, lanes,
                 [&](Index top, const auto& total) POOLGRAD_INLINE_LAMBDA {
                   for (const Floats& sum : total) {
                     store(results + w * lanes + top,
                           divides ? sum / (load(divisors + top) * band.divisor) : sum);
                     top += kLanes;
                   }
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
  std::vector<Term> terms_;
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
  const Index block = g.inner == 1 ? Resampler<T>::kBlockRows : lesser<Index>(hs.results(), 4);
  const Index blocks = ceil_div(rows, block);

  // Rows are cut into segments that fit the cache, but stay longer than a band. Channels-last, the
  // cache is L2: memory is faster in long runs.
  const Index budget =
      g.inner == 1 ? 8192 / lesser(block, rows) : lesser<Index>(65536 / g.inner, 2048);
  const Index cells = greater(budget, 8 * g.w.reach() + 8);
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
        for (Index i = 0; i < whole; i += kLanes) {
          prefetch_ahead(to + i, 1);
          store(to + i, share);
        }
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
          prefetch_ahead(from + begin + w, vectors * kLanes * sizeof(T));
          for (int i = 0; i < vectors; ++i) sums[i] += load(from + begin + w + i * kLanes);
        });
        total += sum_of_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
      }
      y[plane] = narrow<T>(static_cast<float>(total) / divisor);
    }
  });
  return true;
}

}  // namespace
}  // namespace poolgrad::cpu
