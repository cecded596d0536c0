// Selects and sums by an index with no sort, one channel at a time: each row goes straight to its
// group's state. A sum closes a piece where the sorted kernels would, and so has their bits.
#include "core/policy.h"
#include "cpu/reference/segments_groups.h"

namespace poolgrad::cpu {
namespace {

template <typename T, typename Policy>
struct Best {
  Wide<T> value = 0;
  int32_t code = -1;

  void take(Wide<T> x, int32_t row) {
    if (code < 0 || Policy::wins(x, value)) value = x, code = row;
  }
  Wide<T> result(const Segments&) const { return value; }
};

template <typename T>
struct Sum {
  PiecesSum<T> closed = 0;
  Wide<T> open = 0;
  int32_t code = 0;  // the count

  void take(Wide<T> x, int32_t) {
    open = add(open, x);
    if (++code % kPieceRows == 0) closed = add<PiecesSum<T>>(closed, std::exchange(open, 0));
  }
  Wide<T> result(const Segments& s) const {
    const PiecesSum<T> total = add<PiecesSum<T>>(closed, open);
    if (s.reduction == Reduction::kSum || code == 0) return Wide<T>(total);
    return code > kPieceRows ? Wide<T>(divided(total, double(code)))
                             : divided(Wide<T>(total), Weight<T>(code));
  }
};

template <typename T, typename State>
void reduce_planes(const Call& call, const Buffers& b) {
  const Segments& s = call.settings<Segments>();
  parallel(call, s.samples * s.channels, [&](Range planes) {
    const Index rows = s.rows, size = s.size, step = s.source.row;
    const Scratch<State> scratch(size);
    State* const states = scratch.data();
    for (Index plane = planes.begin; plane < planes.end; ++plane) {
      const Index sample = plane / s.channels, c = plane % s.channels;
      const int64_t* const index = static_cast<const int64_t*>(b.code) + sample * rows;
      const T* const source = static_cast<const T*>(b.source) + s.source.at(sample, 0, c);
      std::fill_n(states, size, State{});
      for (Index row = 0; row < rows; ++row) {
        if (uint64_t(index[row]) >= uint64_t(size)) refuse_group(index[row], row, size);
        states[index[row]].take(widen(source[row * step]), int32_t(row));
      }
      int32_t* const codes = static_cast<int32_t*>(b.result_code);
      for (Index group = 0; group < size; ++group) {
        const Index at = s.dense(size).at(sample, group, c);
        static_cast<T*>(b.result)[at] = narrow<T>(states[group].result(s));
        if (s.selects() || c == 0)
          codes[s.selects() ? at : sample * size + group] = states[group].code;
      }
    }
  });
}

bool supports(const Call& call) {
  const Segments& s = call.settings<Segments>();
  return s.by == GroupBy::kIndex && s.rows > 0;
}

bool reduce(const Call& call, const Buffers& b) {
  const Segments& s = call.settings<Segments>();
  // An index that ascends needs no sort either. The others then have vectors for many channels,
  // and registers and all threads for long groups.
  const int64_t* const index = static_cast<const int64_t*>(b.code);
  const bool others_gain = s.channels >= 8 || s.rows >= 32 * s.size;
  if (others_gain && std::is_sorted(index, index + s.rows)) return false;
  return with_segment_element(call.dtype, [&](auto element) {
    using T = decltype(element);
    s.reduction == Reduction::kMax   ? reduce_planes<T, Best<T, Max>>(call, b)
    : s.reduction == Reduction::kMin ? reduce_planes<T, Best<T, Min>>(call, b)
                                     : reduce_planes<T, Sum<T>>(call, b);
  });
}

constexpr Kernel kKernels[] = {{"segment_select.direct", supports, reduce},
                               {"segment_sum.direct", supports, reduce}};
[[maybe_unused]] const bool offered = offer(kKernels, "");

}  // namespace
}  // namespace poolgrad::cpu
