// The bands of a run of results along one axis, worked out once.
#pragma once

#include <vector>

#include "../bands.h"

namespace poolgrad::cpu {

template <typename W>
class BandTable {
 public:
  // A result is the sum of weight(j) times source position(j), for j below count, over the divisor.
  struct Row {
    Index first, count, step;
    const W* weights;
    Index weight_step;
    W divisor;

    Index position(Index j) const { return first + j * step; }
    W weight(Index j) const { return weights[j * weight_step]; }

    // Whether both are the same multiple of one source, as in the nearest upsampling.
    bool repeats(const Row& other) const {
      return count == 1 && other.count == 1 && first == other.first && divisor == other.divisor &&
             weight(0) == other.weight(0);
    }
  };

  BandTable(const Bands<W>& bands, bool transposed) : bands_(bands), transposed_(transposed) {}

  Index sources() const { return transposed_ ? bands_.axis().output : bands_.axis().input; }
  Index results() const { return transposed_ ? bands_.axis().input : bands_.axis().output; }

  // The sources that the tabulated results read.
  Range reach() const { return reach_; }

  // Whether no two tabulated bands of several sources overlap, and none is long.
  bool disjoint() const { return disjoint_; }

  const Row& operator[](Index result) const { return rows_[result - results_.begin]; }

  // Gives false if the table holds these results already.
  bool tabulate(Range results) {
    if (results.begin == results_.begin && results.end == results_.end) return false;
    results_ = results;
    reach_ = {sources(), 0};
    rows_.clear();
    disjoint_ = true;
    Index total = 0, previous = 0;
    for (Index r = results.begin; r < results.end; ++r) {
      const Band band = transposed_ ? bands_.readers(r, previous) : bands_.reads(r);
      const W divisor = transposed_ ? 1 : bands_.divisor(r);
      const Row& row =
          rows_.emplace_back(Row{band.first, band.count, band.step, nullptr, 0, divisor});
      if (row.count == 0) continue;
      disjoint_ &= row.count == 1 || (row.count <= 8 && row.first >= reach_.end);
      reach_ = {lesser(reach_.begin, row.first),
                greater(reach_.end, row.position(row.count - 1) + 1)};
      total += row.count;
      previous = row.first;
    }
    if (reach_.empty()) reach_ = {0, 0};

    // Transposed, the divisor belongs to the source, and goes into the weight.
    shares_.assign(transposed_ ? reach_.size() : 1, 1);
    for (Index s = 0; transposed_ && s < reach_.size(); ++s) {
      shares_[s] = 1 / bands_.divisor(reach_.begin + s);
    }
    weights_.resize(bands_.uniform() ? 0 : total);
    W* next = weights_.data();
    for (Index r = results.begin; r < results.end; ++r) {
      Row& row = rows_[r - results.begin];
      if (row.count == 0) continue;
      row.weights = &shares_[transposed_ ? row.first - reach_.begin : 0];
      row.weight_step = transposed_ ? row.step : 0;
      if (bands_.uniform()) continue;
      for (Index j = 0; j < row.count; ++j) {
        const Index s = row.position(j);
        next[j] = row.weight(j) * (transposed_ ? bands_.weight(s, r) : bands_.weight(r, s));
      }
      row.weights = next;
      row.weight_step = 1;
      next += row.count;
    }
    return true;
  }

  void tabulate() { tabulate({0, results()}); }

 private:
  const Bands<W> bands_;
  const bool transposed_;
  bool disjoint_ = true;
  Range results_{0, 0}, reach_{0, 0};
  std::vector<Row> rows_;
  std::vector<W> shares_, weights_;
};

}  // namespace poolgrad::cpu
