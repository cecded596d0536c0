// The bands of a run of results along one axis, worked out once.
#pragma once

#include <vector>

#include "core/bands.h"

namespace poolgrad::cpu {

template <typename W>
class BandTable {
 public:
  // A result is the sum of weight(j) times source position(j), for j below count, over the divisor.
  // Positions count from the start of the table's reach.
  struct Row {
    Index first, count, step;
    const W* weights;
    Index weight_step;
    W divisor;

    Index position(Index j) const { return first + j * step; }
    W weight(Index j) const { return weights[j * weight_step]; }

    // Whether the two are alike, wherever they lie.
    bool weighs_as(const Row& other) const {
      if (count != other.count || divisor != other.divisor) return false;
      for (Index j = 0; j < count; ++j) {
        if (weight(j) != other.weight(j)) return false;
      }
      return true;
    }
  };

  BandTable(const Bands<W>& bands, bool transposed) : bands_(bands), transposed_(transposed) {}

  Index sources() const { return transposed_ ? bands_.axis().output : bands_.axis().input; }
  Index results() const { return transposed_ ? bands_.axis().input : bands_.axis().output; }

  // Of the tabulated results: the sources that they read, how many they read in all, and the most
  // that one reads.
  Range reach() const { return reach_; }
  Index entries() const { return entries_; }
  Index longest() const { return longest_; }

  const Row* begin() const { return rows_.data(); }
  const Row* end() const { return begin() + rows_.size(); }
  const Row& operator[](Index result) const { return rows_[result - results_.begin]; }

  // Gives false if the rows stay as they are, though the reach may have moved.
  bool tabulate(Range results) {
    if (slide(results)) return false;
    results_ = results;
    reach_ = {sources(), 0};
    rows_.clear();
    rows_.reserve(results.size());
    entries_ = longest_ = 0;
    for (Index r = results.begin, previous = 0; r < results.end; ++r) {
      const Band band = transposed_ ? bands_.readers(r, previous) : bands_.reads(r);
      const W divisor = transposed_ ? 1 : bands_.divisor(r);
      const Row& row =
          rows_.emplace_back(Row{band.first, band.count, band.step, nullptr, 0, divisor});
      if (row.count == 0) continue;
      reach_ = {lesser(reach_.begin, row.first),
                greater(reach_.end, row.position(row.count - 1) + 1)};
      entries_ += row.count;
      longest_ = greater(longest_, row.count);
      previous = row.first;
    }
    if (reach_.empty()) reach_ = {0, 0};
    for (Row& row : rows_) row.first = row.count == 0 ? 0 : row.first - reach_.begin;
    weigh();
    return true;
  }

  void tabulate() { tabulate({0, results()}); }

 private:
  // Away from the borders, bands may repeat: with every so many results, and so many sources on.
  struct Period {
    Range steady;
    Index results, sources;
  };

  Period period() const {
    const Axis& a = bands_.axis();
    if (const Index factor = bands_.exact_factor()) {
      if (transposed_) return {{4, a.input - 4}, 1, factor};
      return {{2 * factor, a.output - 3 * factor}, factor, 1};
    }
    const Range interior = a.interior();
    if (!(bands_.pools() || bands_.blurs()) || interior.empty()) return {{0, 0}, 1, 1};
    if (!transposed_) return {interior, 1, a.stride};
    // A blur folds its padding back onto as many inputs.
    return {{greater(a.origin(interior.begin) + a.reach(), a.low + 1),
             lesser(a.origin(interior.end), a.input - a.overhang() - 1)},
            a.stride,
            1};
  }

  bool slide(Range results) {
    const Index shift = results.begin - results_.begin;
    const Period p = period();
    if (results.size() != results_.size() || shift % p.results != 0) return false;
    if (lesser(results.begin, results_.begin) < p.steady.begin) return false;
    if (greater(results.end, results_.end) > p.steady.end || p.steady.empty()) return false;
    const Index moved = shift / p.results * p.sources;
    if (!reach_.empty()) reach_ = {reach_.begin + moved, reach_.end + moved};
    results_ = results;
    return true;
  }

  void weigh() {
    // Transposed, the divisor belongs to the source, and goes into the weight.
    shares_.assign(transposed_ ? reach_.size() : 1, 1);
    for (Index s = 0; transposed_ && s < reach_.size(); ++s) {
      shares_[s] = 1 / bands_.divisor(reach_.begin + s);
    }
    weights_.resize(bands_.uniform() ? 0 : entries_);
    W* next = weights_.data();
    for (Index r = results_.begin; r < results_.end; ++r) {
      Row& row = rows_[r - results_.begin];
      if (row.count == 0) continue;
      row.weights = &shares_[transposed_ ? row.first : 0];
      row.weight_step = transposed_ ? row.step : 0;
      if (bands_.uniform()) continue;
      for (Index j = 0; j < row.count; ++j) {
        const Index s = reach_.begin + row.position(j);
        next[j] = row.weight(j) * (transposed_ ? bands_.weight(s, r) : bands_.weight(r, s));
      }
      row.weights = next;
      row.weight_step = 1;
      next += row.count;
    }
  }

  const Bands<W> bands_;
  const bool transposed_;
  Range results_{0, 0}, reach_{0, 0};
  Index entries_ = 0, longest_ = 0;
  std::vector<Row> rows_;
  std::vector<W> shares_, weights_;
};

}  // namespace poolgrad::cpu
