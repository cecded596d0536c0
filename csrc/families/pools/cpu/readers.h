// For the kernels in which each input sums the outputs that chose it: who those outputs can be.
#pragma once

#include <vector>

#include "cpu/runtime/parallel.h"

namespace poolgrad::cpu {

// An output that reads an input, as some axes' share of its offset and of the code that would
// choose the input.
struct Reader {
  Index offset;
  int32_t code;
};

// The readers of each input along one axis, in ascending order. Their offsets count from `first`.
class Readers {
 public:
  // The tables must stay small beside the tensors.
  static constexpr Index kMaxLength = 1 << 16;

  Readers(const Axis& axis, Index offset_step, Index code_step) : starts_{0} {
    firsts_.reserve(axis.input), starts_.reserve(axis.input + 1);
    readers_.reserve(axis.input * static_cast<Index>(axis.overlap() + 1));
    const Index step = axis.reader_step();
    for (Index i = 0; i < axis.input; ++i) {
      const Range outputs = axis.exact_readers(i);
      firsts_.push_back(outputs.empty() ? 0 : outputs.begin * offset_step);
      for (Index o = outputs.begin; o < outputs.end; o += step) {
        readers_.push_back({(o - outputs.begin) * offset_step,
                            static_cast<int32_t>(axis.tap_at(o, i) * code_step)});
      }
      starts_.push_back(readers_.size());
    }
  }

  Index first(Index i) const { return firsts_[i]; }
  const Reader* begin(Index i) const { return readers_.data() + starts_[i]; }
  const Reader* end(Index i) const { return begin(i + 1); }

 private:
  std::vector<Reader> readers_;
  std::vector<Index> firsts_;
  std::vector<size_t> starts_;
};

// The rows of outputs that read each row of inputs.
class RowReaders {
 public:
  explicit RowReaders(const Geometry& g)
      : ds_(g.d, g.output_cell({1, 0, 0}) * g.inner, g.code_of({1, 0, 0})),
        hs_(g.h, g.output_cell({0, 1, 0}) * g.inner, g.code_of({0, 1, 0})) {}

  POOLGRAD_SHARED void list(Index d, Index h, std::vector<Reader>& rows) const {
    rows.clear();
    const Index first = ds_.first(d) + hs_.first(h);
    for (const Reader* a = ds_.begin(d); a != ds_.end(d); ++a) {
      for (const Reader* b = hs_.begin(h); b != hs_.end(h); ++b) {
        Reader& row = rows.emplace_back();
        row.offset = first + a->offset + b->offset, row.code = a->code + b->code;
      }
    }
  }

 private:
  Readers ds_, hs_;
};

}  // namespace poolgrad::cpu
