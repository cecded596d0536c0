// Sums across W within one row, for bands that are short and move on slowly, as in upsampling. A
// vector of results is then a few shuffles of one vector of sources each, times weights.
#pragma once

#include "simd.h"

namespace poolgrad::cpu {
namespace {

class Stencil {
 public:
  // Gives false where the bands need more than `most` shuffles per vector, on average.
  bool build(const BandTable<float>& table, Range columns, Index most) {
    terms_.clear(), vectors_.clear();
    count_ = lesser<Index>(columns.size(), kLanes);
    divides_ = false;
    const size_t limit = most * ceil_div<Index>(columns.size(), kLanes);
    for (Index next = 0; next < columns.size(); next += kLanes) {
      const Index start = lesser(next, columns.size() - count_);
      const BandTable<float>::Row* const bands = &table[columns.begin + start];
      const size_t first = terms_.size();
      Index done[kLanes] = {};
      while (add_term(bands, done, table.reach().begin)) {
        if (terms_.size() > limit) return false;
      }
      Vector vector{splat(1.f), start, terms_.size() - first};
      for (int lane = 0; lane < count_; ++lane) vector.divisors[lane] = bands[lane].divisor;
      divides_ |= any(vector.divisors != 1.f);
      vectors_.push_back(vector);
    }
    return true;
  }

  // `sources` starts at the table's reach, and may be read for a vector past it. The results go to
  // `copies` rows.
  template <typename T>
  POOLGRAD_INLINE void apply(const float* sources, float divisor, T* results, Index copies,
                             Index row_size) const {
    const Term* term = terms_.data();
    const bool divides = divides_ || divisor != 1;
    const Index count = count_;
    for (const Vector& vector : vectors_) {
      Floats sum{};
      for (const Term* end = term + vector.terms; term != end; ++term) {
        sum += term->weights * keep(term->used, permute(load(sources + term->source), term->picks));
      }
      prefetch_ahead(results + vector.start, 1);
      if (divides) sum /= vector.divisors * divisor;
      for (Index row = 0; row < copies; ++row)
        store(results + row * row_size + vector.start, sum, count);
    }
  }

 private:
  struct alignas(64) Term {
    Floats weights;
    Ints picks, used;
    Index source;
  };
  struct alignas(64) Vector {
    Floats divisors;
    Index start;
    size_t terms;
  };

  // Takes the next source of every lane that has one within a vector of the earliest.
  bool add_term(const BandTable<float>::Row* bands, Index* done, Index first_source) {
    Index earliest = INT64_MAX;
    for (int lane = 0; lane < count_; ++lane) {
      if (done[lane] < bands[lane].count)
        earliest = lesser(earliest, bands[lane].position(done[lane]));
    }
    if (earliest == INT64_MAX) return false;
    Term term{Floats{}, Ints{}, Ints{}, earliest - first_source};
    for (int lane = 0; lane < count_; ++lane) {
      const Index pick = bands[lane].position(done[lane]) - earliest;
      if (done[lane] == bands[lane].count || pick >= kLanes) continue;
      term.weights[lane] = bands[lane].weight(done[lane]++);
      term.picks[lane] = static_cast<int32_t>(pick);
      term.used[lane] = -1;
    }
    terms_.push_back(term);
    return true;
  }

  std::vector<Term> terms_;
  std::vector<Vector> vectors_;
  Index count_;
  bool divides_;
};

}  // namespace
}  // namespace poolgrad::cpu
