// Sums across W within a row, for bands that are short and move on slowly. A vector of results is
// then a few shuffles of sources, times weights.
#pragma once

#include "families/pools/cpu/general/result_rows.h"

namespace poolgrad::cpu {
namespace {

class Stencil {
 public:
  // A fixed pitch spares the rows' addresses. As an odd number of lines, it spreads them over the
  // cache's sets.
  static constexpr Index kPitch = 71 * 16;

  // Gives false where the bands need more terms than the limit.
  template <typename Band>
  bool build(const std::vector<Band>& row, size_t limit) {
    terms_.clear(), vectors_.clear();
    const Index width = row.size(), lanes = lesser<Index>(width, kLanes);
    divides_ = false;
    vectors_.reserve(ceil_div<Index>(width, kLanes)), terms_.reserve(2 * vectors_.capacity());
    for (Index next = 0; next < width; next += kLanes) {
      const Index start = lesser(next, width - lanes);
      const Band* const bands = &row[start];
      const size_t first = terms_.size();
      Lanes<Band> left(bands, lanes);
      while (left.any()) {
        terms_.push_back(left.take());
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

  // The sources that a vector of results has yet to add.
  template <typename Band>
  class Lanes {
   public:
    Lanes(const Band* bands, Index count) : bands_(bands) {
      for (int lane = 0; lane < count; ++lane) aim(lane);
    }

    bool any() const { return cpu::any(next_ != kNone); }

    // Takes the next source of every lane that has one among the four from its quad's earliest.
    Term take() {
      Term term{};
      Ints earliest{};
      for (int quad = 0; quad < kQuads; ++quad) {
        const int32_t least = std::min(
            {next_[4 * quad], next_[4 * quad + 1], next_[4 * quad + 2], next_[4 * quad + 3]});
        term.quads[quad] = least == kNone ? 0 : least;
        for (int i = 0; i < 4; ++i) earliest[4 * quad + i] = static_cast<int32_t>(term.quads[quad]);
      }
      const Ints taken = next_ - earliest < 4;
      term.picks = blend(taken, pick_of((next_ - earliest) & 3), splat(kPickNone));
      term.plain = !cpu::any(next_ != earliest[0] + kLaneNumbers);
      for (unsigned bits = lane_bits(taken); bits != 0; bits &= bits - 1) {
        const int lane = __builtin_ctz(bits);
        term.weights[lane] = bands_[lane].weight(done_[lane]++);
        aim(lane);
      }
      return term;
    }

   private:
    static constexpr int32_t kNone = INT32_MAX;

    void aim(int lane) {
      const bool more = done_[lane] < bands_[lane].count;
      next_[lane] = more ? static_cast<int32_t>(bands_[lane].position(done_[lane])) : kNone;
    }

    const Band* const bands_;
    Index done_[kLanes] = {};
    Ints next_ = splat(kNone);
  };

  std::vector<Term> terms_;
  std::vector<Vector> vectors_;
  bool divides_;
};

}  // namespace
}  // namespace poolgrad::cpu
