// The bands of a run of results along one axis, worked out once.
#pragma once

#include <vector>

#include "../bands.h"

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
  // Away from the borders, the bands of a fixed pool or a blur repeat with every stride.
  bool slide(Range results) {
    const Axis& a = bands_.axis();
    const Index shift = results.begin - results_.begin;
    if (results.size() != results_.size() || !(bands_.pools() || bands_.blurs())) return false;
    Range steady = a.interior();
    if (steady.empty() || (transposed_ && shift % a.stride != 0)) return false;
    if (transposed_) {
      // A blur folds its padding back onto as many inputs.
      steady = {greater(a.origin(steady.begin) + a.reach(), a.low + 1),
                lesser(a.origin(steady.end), a.input - a.overhang() - 1)};
    }
    if (lesser(results.begin, results_.begin) < steady.begin) return false;
    if (greater(results.end, results_.end) > steady.end) return false;
    const Index moved = transposed_ ? shift / a.stride : shift * a.stride;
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
