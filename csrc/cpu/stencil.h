// Sums across W within a row, for bands that are short and move on slowly. A vector of results is
// then a few shuffles of sources, times weights.
#pragma once

#include "result_rows.h"

namespace poolgrad::cpu {
namespace {

class Stencil {
 public:
  // A fixed pitch spares the rows' addresses. As an odd number of lines, it spreads them over the
  // cache's sets.
  static constexpr Index kPitch = 71 * 16;

  // Gives false where the bands need more terms than the limit.
  bool build(const std::vector<BandTable<float>::Row>& row, size_t limit) {
    terms_.clear(), vectors_.clear();
    const Index width = row.size(), lanes = lesser<Index>(width, kLanes);
    divides_ = false;
    for (Index next = 0; next < width; next += kLanes) {
      const Index start = lesser(next, width - lanes);
      const BandTable<float>::Row* const bands = &row[start];
      const size_t first = terms_.size();
      Index done[kLanes] = {};
      while (add_term(bands, lanes, done)) {
        if (terms_.size() > limit || terms_.size() - first > kMaxTerms) return false;
      }
      Vector vector{splat(1.f), start, terms_.size() - first};
      for (int lane = 0; lane < lanes; ++lane) vector.divisors[lane] = bands[lane].divisor;
      divides_ |= any(vector.divisors != 1.f);
      vectors_.push_back(vector);
    }
    return true;
  }

  // For rows of sources that lie kPitch apart, and may be read for a vector past their end.
  template <int kRows, typename T>
  __attribute__((noinline)) void apply(const float* sources, const float* divisors,
                                       const ResultRows<T> results, Lookahead ahead) const {
    bool divides = divides_;
    for (int i = 0; i < kRows; ++i) divides |= divisors[i] != 1;
    const Term* term = terms_.data();
    for (const Vector& vector : vectors_) {
      ahead.step();
      Floats sums[kRows] = {};
      for (const Term* end = term + vector.terms; term != end; ++term) {
        if (term->plain) {
          const float* const from = sources + term->quads[0];
          for (int i = 0; i < kRows; ++i) sums[i] += term->weights * load(from + i * kPitch);
          continue;
        }
        for (int i = 0; i < kRows; ++i) {
          sums[i] += term->weights * pick(sources + i * kPitch, term->quads, term->picks);
        }
      }
      if (divides) {
        for (int i = 0; i < kRows; ++i) sums[i] /= vector.divisors * divisors[i];
      }
      results.store(0, vector.start, sums);
    }
  }

 private:
  // A vector's terms are summed in one chain, whose rounding error grows with it.
  static constexpr size_t kMaxTerms = 64;

  struct alignas(64) Term {
    Floats weights;
    Ints picks;
    Index quads[kQuads];
    bool plain;  // whether every lane takes its own source
  };
  struct alignas(64) Vector {
    Floats divisors;
    Index start;
    size_t terms;
  };

  // Takes the next source of every lane that has one among the four from its quad's earliest.
  bool add_term(const BandTable<float>::Row* bands, Index lanes, Index* done) {
    const auto next = [&](int lane) {
      const bool more = lane < lanes && done[lane] < bands[lane].count;
      return more ? bands[lane].position(done[lane]) : INT64_MAX;
    };
    Term term{Floats{}, splat(kPickNone), {}, true};
    for (int first = 0; first < kLanes; first += 4) {
      const Index earliest =
          std::min({next(first), next(first + 1), next(first + 2), next(first + 3)});
      term.quads[first / 4] = earliest == INT64_MAX ? 0 : earliest;
      for (int lane = first; lane < first + 4; ++lane) {
        const Index source = next(lane);
        term.plain &= source == term.quads[0] + lane;
        if (source == INT64_MAX || source - earliest >= 4) continue;
        term.weights[lane] = bands[lane].weight(done[lane]++);
        term.picks[lane] = pick_of(static_cast<int>(source - earliest));
      }
    }
    if (!any(term.picks != kPickNone)) return false;
    terms_.push_back(term);
    return true;
  }

  std::vector<Term> terms_;
  std::vector<Vector> vectors_;
  bool divides_;
};

}  // namespace
}  // namespace poolgrad::cpu
