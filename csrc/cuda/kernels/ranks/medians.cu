// `quantile` for the medians of 3x3 and 5x5 squares at stride 1. A thread has some windows, one
// below another, which share a selection network in its registers.

#include "core/ranks_network.h"
#include "cuda/kernels/ranks/ranked.h"

namespace poolgrad::cuda {

template <int kSide>
struct SquareMedian {
  using Key = int32_t;
  static constexpr int kRegisters = kSide == 3 ? 80 : 128;
  static constexpr int kRows = kSide == 3 ? 4 : 2, kHeld = kRows + kSide - 1, kTaps = kSide * kSide;
  static constexpr uint32_t kFirstRow = (1u << kSide) - 1;
  static constexpr uint32_t kFirstColumn = ((1u << kHeld * kSide) - 1) / kFirstRow;

  Ranked<Key, int32_t> p;

  POOLGRAD_DEVICE void operator()(Item<int32_t> item) const {
    const GeometryOf<int32_t>& g = p.g;
    const char* const plane = p.plane(item.slice, item.channel);
    item.at.h *= kRows;
    int32_t rows[kHeld], columns[kSide];  // offsets, or negative
    uint32_t uncounted = 0;               // a bit for each key
    POOLGRAD_UNROLL
    for (int j = 0; j < kSide; ++j) {
      columns[j] = offset_of(g, {0, 0, input_at(p.rule.border, g.w, item.at.w - g.w.low + j)});
      uncounted |= columns[j] == kUncounted ? kFirstColumn << j : 0;
    }
    POOLGRAD_UNROLL
    for (int i = 0; i < kHeld; ++i) {
      rows[i] = offset_of(g, {item.at.d, input_at(p.rule.border, g.h, item.at.h - g.h.low + i), 0});
      uncounted |= rows[i] == kUncounted ? kFirstRow << i * kSide : 0;
    }
    const auto offset = [&](int cell) {
      const int32_t row = rows[cell / kSide], column = columns[cell % kSide];
      return (row | column) < 0 ? -1 : row + column;
    };
    Key keys[kHeld * kSide];
    p.load(plane, offset, keys);
    bool has_nan = false;
    if (p.order.floating()) {
      POOLGRAD_UNROLL
      for (Key& key : keys) has_nan |= p.order.is_nan(key = p.order.key_of(key));
    } else {
      POOLGRAD_UNROLL
      for (Key& key : keys) key = p.order.key_of(key);
    }

    int32_t medians[kRows];
    SquareMedians<kSide, kRows>::find([&](int cell) { return keys[cell]; }, medians);
    POOLGRAD_UNROLL
    for (int r = 0; r < kRows; ++r, ++item.at.h) {
      if (item.at.h >= g.h.output) break;
      const uint32_t missing = uncounted >> r * kSide & ((1u << kTaps) - 1);
      finish(item, keys + r * kSide, missing, has_nan, medians[r]);
    }
  }

  POOLGRAD_DEVICE void finish(const Item<int32_t>& window, const int32_t* taps, uint32_t missing,
                              bool may_have_nan, int32_t median) const {
    if (missing) median = clipped_median(taps, missing);
    if (may_have_nan) {
      POOLGRAD_UNROLL
      for (int t = 0; t < kTaps; ++t) median = taps[t] == Order<Key>::kNan ? taps[t] : median;
    }
    const bool loses_bits = p.order.floating() && (median == 0 || median == Order<Key>::kNan);
    int32_t winner = 0;
    if (p.code || loses_bits) {
      uint32_t holders = 0;
      POOLGRAD_UNROLL
      for (int t = 0; t < kTaps; ++t) holders |= taps[t] == median ? 1u << t : 0;
      winner = lowest_bit(holders & ~missing);
    }
    loses_bits ? p.put_tap(window, winner) : p.put(window, p.order.bits_of(median), winner);
  }

  // The missing taps become the lowest and the highest key by turns, which keeps the lower median
  // of the others in the middle.
  POOLGRAD_DEVICE static int32_t clipped_median(const int32_t* taps, uint32_t missing) {
    int32_t filled[kTaps], filler = INT32_MIN, median[1];
    POOLGRAD_UNROLL
    for (int t = 0; t < kTaps; ++t) {
      const bool fills = missing >> t & 1;
      filled[t] = fills ? filler : taps[t], filler = fills ? ~filler : filler;
    }
    SquareMedians<kSide, 1>::find([&](int t) { return filled[t]; }, median);
    return median[0];
  }
};

namespace {

bool supports(const Call& call) {
  const Quantile& rule = call.settings<Quantile>();
  return has_32_bit_offsets(call) && rule.encoding.bytes <= 4 &&
         call.code_type == CodeType::kByte &&
         (is_square_median(call.geometry, rule, 3) || is_square_median(call.geometry, rule, 5));
}

template <typename Body>
void launch_medians(const Call& call, const Buffers& b) {
  const Geometry& g = call.geometry;
  const Point size{g.d.output, ceil_div<Index>(g.h.output, Body::kRows), g.w.output};
  launch(Machine(call.services), g.outer, Grid<int32_t>(size, g.inner), Body{{call, b}});
}

bool run(const Call& call, const Buffers& b) {
  call.geometry.w.kernel == 3 ? launch_medians<SquareMedian<3>>(call, b)
                              : launch_medians<SquareMedian<5>>(call, b);
  return true;
}

constexpr Kernel kKernels[] = {{"quantile.fixed", supports, run}};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda
