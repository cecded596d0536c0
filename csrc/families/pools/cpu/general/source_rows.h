// `resample` takes two steps for a row of results: its source rows are summed down D and H into
// one, which is then summed across W. This is the first step, the same in both layouts.
#pragma once

#include "cpu/simd/overread.h"

namespace poolgrad::cpu {
namespace {

using Table = BandTable<float>;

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
        // The next segment of a row comes much later than the next rows.
        ahead_(3 * length_ > 2 * row_size_ ? kAhead : kStreams * row_size_ * sizeof(T)),
        x_(x),
        slice_(row / hs.results() / ds.results() * slice_size_ + ds.reach().begin * layer_size_ +
               hs.reach().begin * row_size_ + ws.reach().begin * g.inner),
        safe_(x, g.outer * slice_size_, 0, round_up(length_, kStep) - length_) {}

  // The floats that `sum` may write.
  Index pitch() const { return round_up(length_ + 1, kGroup * kLanes); }

  const T* first() const { return x_ + offset(0, 0); }
  Index count() const { return d_->count * h_->count; }
  float divisor() const { return d_->divisor * h_->divisor; }

  // Whether the row of results equals the one above, as in upsampling, and in the backward of
  // windows that lie side by side.
  bool repeats() const {
    return h_ != hs_.begin() && h_->first == h_[-1].first && h_->weighs_as(h_[-1]);
  }

  // Calls f(row, weight).
  template <typename F>
  POOLGRAD_INLINE void for_each(const F& f) const {
    for (Index i = 0; i < d_->count; ++i) {
      for (Index j = 0; j < h_->count; ++j) f(x_ + offset(i, j), d_->weight(i) * h_->weight(j));
    }
  }

  POOLGRAD_INLINE void sum(float* sums) {
    const bool one_pass = d_->count == 1 && h_->count > 0 && h_->count <= kStreams;
    one_pass ? add_some<true>(0, 0, sums) : sum_in_passes(sums);
  }

  POOLGRAD_INLINE void next() {
    if (++h_ != hs_.end()) return;
    h_ = hs_.begin();
    if (++d_ != ds_.end()) return;
    d_ = ds_.begin();
    slice_ += slice_size_;
  }

 private:
  // A pass adds a few rows, which the prefetchers can follow.
  static constexpr Index kStreams = 4;
  static constexpr Index kStep = 2 * kLanes;

  Index offset(Index i, Index j) const {
    return slice_ + d_->position(i) * layer_size_ + h_->position(j) * row_size_;
  }

  __attribute__((noinline)) void sum_in_passes(float* sums) {
    for (Index at = 0; at < round_up(length_, kStep); at += kLanes) store(sums + at, Floats{});
    for (Index i = 0; i < d_->count; ++i) {
      for (Index j = 0; j < h_->count; j += kStreams) add_some<false>(i, j, sums);
    }
  }

  template <bool kFresh>
  POOLGRAD_INLINE void add_some(Index i, Index j, float* sums) {
    const Index left = h_->count - j;
    if (left <= 2) return left == 1 ? add<1, kFresh>(i, j, sums) : add<2, kFresh>(i, j, sums);
    left == 3 ? add<3, kFresh>(i, j, sums) : add<kStreams, kFresh>(i, j, sums);
  }

  template <int kRows, bool kFresh>
  POOLGRAD_INLINE void add(Index i, Index j, float* sums) {
    const Index length = length_, step = h_->step * row_size_;
    const size_t ahead = ahead_;
    const T* const first = safe_.at(offset(i, j), (kRows - 1) * step + length);
    Floats weights[kRows];
    for (int r = 0; r < kRows; ++r) weights[r] = splat(d_->weight(i) * h_->weight(j + r));
    for (Index start = 0; start < length; start += kStep) {
      for (int r = 0; r < kRows; ++r) prefetch(first + r * step + start, ahead, kStep * sizeof(T));
      for (const Index at : {start, start + kLanes}) {
        Floats total{};
        for (int r = 0; r < kRows; ++r) total += weights[r] * load(first + r * step + at);
        store(sums + at, kFresh ? total : total + load(sums + at));
      }
    }
  }

  const Table &ds_, &hs_;
  const Table::Row *d_, *h_;
  const Index length_, row_size_, layer_size_, slice_size_;
  const size_t ahead_;
  const T* const x_;
  Index slice_;
  Overread<T> safe_;
};

}  // namespace
}  // namespace poolgrad::cpu
