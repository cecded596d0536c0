// `resample` takes two steps for a row of results: its source rows are summed down D and H into
// one, which is then summed across W. This is the first step, the same in both layouts.
#pragma once

#include "simd.h"

namespace poolgrad::cpu {
namespace {

using Table = BandTable<float>;

inline Index round_up(Index count, Index multiple) { return ceil_div(count, multiple) * multiple; }

// The sources of one row of results after another.
template <typename T>
class SourceRows {
 public:
  // Starts at a row that is numbered across outer, D and H, and covers what `ws` reaches.
  SourceRows(const Geometry& g, const Table& ds, const Table& hs, const Table& ws, const T* x,
             Index row)
      : ds_(ds),
        hs_(hs),
        d_(&ds[row / hs.results() % ds.results()]),
        h_(&hs[row % hs.results()]),
        length_(ws.reach().size() * g.inner),
        row_size_(ws.sources() * g.inner),
        layer_size_(hs.sources() * row_size_),
        slice_size_(ds.sources() * layer_size_),
        x_(x),
        slice_(row / hs.results() / ds.results() * slice_size_ + ds.reach().begin * layer_size_ +
               hs.reach().begin * row_size_ + ws.reach().begin * g.inner),
        last_safe_(g.outer * slice_size_ - pitch()) {}

  // The floats that `sum` may write.
  Index pitch() const { return round_up(length_ + 1, kGroup * kLanes); }

  Index count() const { return d_->count * h_->count; }
  float divisor() const { return d_->divisor * h_->divisor; }

  // Calls f(row, weight).
  template <typename F>
  POOLGRAD_INLINE void for_each(const F& f) const {
    for (Index i = 0; i < d_->count; ++i) {
      for (Index j = 0; j < h_->count; ++j) f(x_ + offset(i, j), d_->weight(i) * h_->weight(j));
    }
  }

  // Adds a few rows in each pass, which the prefetchers can follow.
  POOLGRAD_INLINE void sum(float* sums) const {
    if (count() == 0) return void(std::fill_n(sums, pitch(), 0.f));
    for (Index i = 0; i < d_->count; ++i) {
      for (Index j = 0; j < h_->count; j += kStreams) {
        const Range rows{j, lesser(j + kStreams, h_->count)};
        if (offset(i, rows.end - 1) > last_safe_) {
          add<1>(i, rows, sums);
        } else if (length_ <= 2 * kLanes) {
          add<2>(i, rows, sums);
        } else {
          add<kGroup>(i, rows, sums);
        }
      }
    }
  }

  POOLGRAD_INLINE void next() {
    if (++h_ != hs_.end()) return;
    h_ = hs_.begin();
    if (++d_ != ds_.end()) return;
    d_ = ds_.begin();
    slice_ += slice_size_;
  }

 private:
  static constexpr Index kStreams = 8;

  Index offset(Index i, Index j) const {
    return slice_ + d_->position(i) * layer_size_ + h_->position(j) * row_size_;
  }

  // Vectors read on past their row, but for single ones, which serve near the tensor's end.
  template <int kVectors>
  POOLGRAD_INLINE void add(Index i, Range rows, float* sums) const {
    const Table::Row h = *h_;
    const Floats layer_weight = splat(d_->weight(i));
    const T* const first = x_ + offset(i, rows.begin);
    const Index length = length_, step = h.step * row_size_;
    const bool fresh = i == 0 && rows.begin == 0;
    for (Index start = 0; start < length; start += kVectors * kLanes) {
      Floats total[kVectors] = {};
      for (Index j = rows.begin, at = start; j < rows.end; ++j, at += step) {
        const Floats weight = layer_weight * splat(h.weight(j));
        const T* from = first + at;
        [[maybe_unused]] T spare[kLanes];
        if constexpr (kVectors == 1) from = readable(from, from + (length - start), spare);
        prefetch_ahead(from, kVectors * kLanes * sizeof(T));
        for (int v = 0; v < kVectors; ++v) total[v] += weight * load(from + v * kLanes);
      }
      for (int v = 0; v < kVectors; ++v) {
        float* const to = sums + start + v * kLanes;
        store(to, fresh ? total[v] : total[v] + load(to));
      }
    }
  }

  const Table &ds_, &hs_;
  const Table::Row *d_, *h_;
  const Index length_, row_size_, layer_size_, slice_size_;
  const T* const x_;
  Index slice_;
  const Index last_safe_;
};

}  // namespace
}  // namespace poolgrad::cpu
