// Where each window of an axis lies, worked out once: an adaptive one takes three divisions.
#pragma once

#include <vector>

#include "core/geometry.h"

namespace poolgrad::cpu {

struct Span {
  Index origin;
  Range taps;
};

class Spans {
 public:
  explicit Spans(const Axis& axis) : axis_(axis) {
    table_.resize(axis.adaptive ? lesser(axis.output, kMaxLength) : 0);
    for (size_t o = 0; o < table_.size(); ++o) table_[o] = compute(o);
  }

  POOLGRAD_SHARED Span operator[](Index o) const {
    return static_cast<size_t>(o) < table_.size() ? table_[o] : compute(o);
  }

 private:
  static constexpr Index kMaxLength = 4096;

  Span compute(Index o) const { return {axis_.origin(o), axis_.taps(o)}; }

  const Axis axis_;
  std::vector<Span> table_;
};

}  // namespace poolgrad::cpu
