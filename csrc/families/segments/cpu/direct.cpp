// Selects and sums by an index with no sort, one channel at a time: each row goes straight to its
// group's state. A sum closes a piece where the sorted kernels would, and so has their bits.
#include "core/policy.h"
#include "families/segments/cpu/groups.h"

namespace poolgrad::cpu {
namespace {

template <typename T, typename Policy>
struct Best {
  Wide<T> value = 0;
  int32_t code = -1;

  void take(Wide<T> x, int32_t row, PiecesSum<T>*) {
    if (code < 0 || Policy::wins(x, value)) value = x, code = row;
  }
  Wide<T> result(const Segments&, const PiecesSum<T>*) const { return value; }
};

// Few groups ever close a piece, so `closed` lies apart, and is not touched before then.
template <typename T>
struct Sum {
  Wide<T> open = 0;
  int32_t code = 0;  // the count

  void take(Wide<T> x, int32_t, PiecesSum<T>* closed) {
    open = add(open, x);
    if (++code % kPieceRows != 0) return;
    *closed = add<PiecesSum<T>>(code == kPieceRows ? 0 : *closed, std::exchange(open, 0));
  }
  Wide<T> result(const Segments& s, const PiecesSum<T>* closed) const {
    const bool mean = s.reduction == Reduction::kMean;
    if (code < kPieceRows) return mean ? divided(open, Weight<T>(greater(code, 1))) : open;
    return Wide<T>(divided(add<PiecesSum<T>>(*closed, open), mean ? double(code) : 1));
  }
};

template <typename T, typename State>
void reduce_planes(const SegmentsCall& call, const Buffers& b) {
  const Segments& s = call.settings;
  parallel(call, s.samples * s.channels, [&](Range planes) {
    const Index rows = s.rows, size = s.size, step = s.source.row;
    const Scratch<State> scratch(size);
    const Scratch<PiecesSum<T>> closed(size);
    State* const states = scratch.data();
    for (Index plane = planes.begin; plane < planes.end; ++plane) {
      const Index sample = plane / s.channels, c = plane % s.channels;
      const int64_t* const index = static_cast<const int64_t*>(b.code) + sample * rows;
      const T* const source = static_cast<const T*>(b.source) + s.source.at(sample, 0, c);
      std::fill_n(states, size, State{});
      for (Index row = 0; row < rows; ++row) {
        const Index group = index[row];
        if (uint64_t(group) >= uint64_t(size)) refuse_group(group, row, size);
        states[group].take(widen(source[row * step]), int32_t(row), closed.data() + group);
      }
      const Steps out = s.dense(size);
      T* const result = static_cast<T*>(b.result) + out.at(sample, 0, c);
      for (Index group = 0; group < size; ++group) {
        result[group * out.row] = narrow<T>(states[group].result(s, closed.data() + group));
      }
      if (!s.selects() && c > 0) continue;  // The channels share their counts.
      const Steps coded = s.selects() ? out : Steps{size, 1, 0};
      int32_t* const codes = static_cast<int32_t*>(b.result_code) + coded.at(sample, 0, c);
      for (Index group = 0; group < size; ++group) codes[group * coded.row] = states[group].code;
    }
  });
}

bool supports(const SegmentsCall& call) {
  const Segments& s = call.settings;
  return s.by == GroupBy::kIndex && s.rows > 0;
}

bool reduce(const SegmentsCall& call, const Buffers& b) {
  const Segments& s = call.settings;
  // An index that ascends needs no sort either. The others then have vectors for many channels,
  // and registers and all threads for long groups.
  const int64_t* const index = static_cast<const int64_t*>(b.code);
  const bool others_gain = s.channels >= 8 || s.rows >= 32 * s.size;
  if (others_gain && seems_to_ascend(index, s.rows)) return false;
  if (s.sorted) check_sorted(s, index);
  return with_segment_element(call.dtype, [&](auto element) {
    using T = decltype(element);
    s.reduction == Reduction::kMax   ? reduce_planes<T, Best<T, Max>>(call, b)
    : s.reduction == Reduction::kMin ? reduce_planes<T, Best<T, Min>>(call, b)
                                     : reduce_planes<T, Sum<T>>(call, b);
  });
}

constexpr Kernel kKernels[] = {
    kSegmentSelect.kernel<supports, reduce>("segment_select.direct"),
    kSegmentSum.kernel<supports, reduce>("segment_sum.direct"),
};
[[maybe_unused]] const bool offered = offer(kKernels, "");

}  // namespace
}  // namespace poolgrad::cpu
