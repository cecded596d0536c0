// `quantile` for the medians of 3x3, 5x5, 7x7 and 3x3x3 windows at stride 1. A block stages a tile
// of keys. A thread has four windows, one below another, which share a selection network in its
// registers. The few windows that this does not settle are listed, and then done one by one.

#include "cuda/runtime/bordered_tiles.h"
#include "families/ranks/cuda/ranked.h"
#include "families/ranks/network.h"

namespace poolgrad::cuda {

constexpr int kMedianStrip = 4;

template <int kSide, int kDepth>
struct TileMedians {
  using Key = int32_t;
  using Strip = BorderedTiles::Strip;
  static constexpr int kTaps = kDepth * kSide * kSide;
  static constexpr int kThreads = 128, kRegisters = kTaps == 9 ? 64 : kTaps < 49 ? 96 : 128;
  static constexpr bool kCooperates = true;

  // What a tile may hold that the shared network does not see to.
  enum : uint32_t { kHasUncounted = 1, kHasNan = 2, kHasMinusZero = 4 };

  struct Counters {
    uint32_t oddities;
    int32_t listed;
  };

  Ranked<Key, int32_t> p;
  BorderedTiles tiles;

  // The keys of kRows windows, numbered as SquareMedians does.
  template <int kRows>
  struct Cells {
    static constexpr int kLayer = (kRows + kSide - 1) * kSide;

    POOLGRAD_DEVICE Cells(const BorderedTiles& tiles, const Key* first) {
      POOLGRAD_UNROLL
      for (int i = 0; i < kDepth * kLayer; ++i) {
        at[i] = first[i / kLayer * tiles.layer + i % kLayer / kSide * tiles.pitch +
                      i % kSide * tiles.group];
      }
    }

    POOLGRAD_DEVICE Key tap(int row, int t) const {
      return at[t / (kSide * kSide) * kLayer + row * kSide + t % (kSide * kSide)];
    }

    Key at[kDepth * kLayer];
  };

  POOLGRAD_DEVICE void operator()(Thread thread) const {
    Counters& counters = *reinterpret_cast<Counters*>(shared_memory());
    Key* const keys = reinterpret_cast<Key*>(shared_memory() + TileShape::kSpareBytes);
    int32_t* const sources = keys + tiles.cells;
    uint16_t* const list = reinterpret_cast<uint16_t*>(sources + tiles.lines);
    const Item<int32_t> origin = tiles.origin(thread.block);

    if (thread.id == 0) counters = {};
    bool has_uncounted = false, has_nan = false, has_minus_zero = false;
    tiles.stage<kThreads>(thread.id, origin, p.x, sources, [&](int32_t i, Key bits, bool counts) {
      const Key key = keys[i] = p.order.key_of(bits);
      has_uncounted |= !counts, has_nan |= key == Order<Key>::kNan;
      has_minus_zero |= bits == INT32_MIN;
    });
    const uint32_t own = has_uncounted * kHasUncounted |
                         p.order.floating() * (has_nan * kHasNan | has_minus_zero * kHasMinusZero);
    if (own) atomic_or(&counters.oddities, own);
    barrier();

    const uint32_t oddities = counters.oddities;
    POOLGRAD_NO_UNROLL
    for (int32_t n = thread.id; n < tiles.strips; n += kThreads) {
      Strip strip = tiles.strip(origin, n);
      if (strip.count <= 0) continue;
      uint32_t left = ~0u;
      if (!(oddities & kHasNan)) {
        const Cells<kMedianStrip> cells(tiles, keys + strip.cell);
        Key medians[kMedianStrip];
        SquareMedians<kSide, kMedianStrip, kDepth>::find([&](int i) { return cells.at[i]; },
                                                         medians);
        // A large network leaves no registers to keep the strip and its keys in.
        if (kTaps > 25) strip = tiles.strip(tiles.origin(pinned(thread.block)), pinned(n));
        left = put_strip(strip, keys, medians, oddities);
      }
      POOLGRAD_NO_UNROLL
      for (left &= (1u << strip.count) - 1; left; left &= left - 1) {
        list[atomic_increment(&counters.listed)] = uint16_t(n * kMedianStrip + lowest_bit(left));
      }
    }
    if (!oddities) return;
    barrier();

    POOLGRAD_NO_UNROLL
    for (int32_t n = thread.id; n < counters.listed; n += kThreads) {
      Strip strip = tiles.strip(origin, list[n] / kMedianStrip);
      const int32_t row = list[n] % kMedianStrip;
      strip.first.at.h += row;
      do_window(strip.first, keys + strip.cell + row * tiles.pitch);
    }
  }

  // A bit for each of `count` positions from a window's first, if it counts.
  POOLGRAD_DEVICE uint32_t counted_bits(const AxisOf<int32_t>& axis, int32_t window,
                                        int count) const {
    const RangeOf<int32_t> range = counted(tiles.border, axis);
    const int32_t first = window - axis.low;
    return ((1u << clamped(range.end - first, 0, count)) - 1) &
           (~0u << clamped(range.begin - first, 0, count));
  }

  // Gives a bit for each window whose result may be wrong.
  POOLGRAD_DEVICE uint32_t put_strip(const Strip& strip, const Key* keys,
                                     const Key (&medians)[kMedianStrip], uint32_t oddities) const {
    int32_t words[kMedianStrip];
    POOLGRAD_UNROLL
    for (int r = 0; r < kMedianStrip; ++r) words[r] = p.order.bits_of(medians[r]) >> p.spare_bits;
    tiles.put(p.y, tiles.element_bytes, strip, words);
    if (p.code) {
      const Cells<kMedianStrip> cells(tiles, keys + strip.cell);
      POOLGRAD_UNROLL
      for (int r = 0; r < kMedianStrip; ++r) {
        words[r] = kTaps - 1;
        POOLGRAD_UNROLL
        for (int t = kTaps - 2; t >= 0; --t)
          words[r] = cells.tap(r, t) == medians[r] ? t : words[r];
      }
      tiles.put(p.code, 1, strip, words);
    }
    if (!oddities) return 0;

    constexpr uint32_t kRow = (1u << kSide) - 1;
    const PointOf<int32_t> at = strip.first.at;
    const uint32_t rows = counted_bits(tiles.g.h, at.h, kMedianStrip + kSide - 1);
    uint32_t left = 0;
    POOLGRAD_UNROLL
    for (int r = 0; r < kMedianStrip; ++r) {
      if ((rows >> r & kRow) != kRow || (oddities & kHasMinusZero && medians[r] == 0)) {
        left |= 1u << r;
      }
    }
    const bool is_whole = counted_bits(tiles.g.w, at.w, kSide) == kRow &&
                          counted_bits(tiles.g.d, at.d, kDepth) == (1u << kDepth) - 1;
    return is_whole ? left : ~0u;
  }

  // The taps that do not count become the lowest and the highest key by turns, which keeps the
  // lower median of the others in the middle.
  POOLGRAD_DEVICE void do_window(const Item<int32_t>& window, const Key* first) const {
    using Taps = std::conditional_t<kTaps <= 32, uint32_t, uint64_t>;
    const uint32_t layers = counted_bits(tiles.g.d, window.at.d, kDepth),
                   rows = counted_bits(tiles.g.h, window.at.h, kSide),
                   columns = counted_bits(tiles.g.w, window.at.w, kSide);
    Taps counts = 0, nans = 0, holders = 0;
    POOLGRAD_UNROLL
    for (int i = 0; i < kDepth * kSide; ++i) {
      if (layers >> i / kSide & rows >> i % kSide & 1) counts |= Taps{columns} << i * kSide;
    }
    Cells<1> taps(tiles, first);
    Key filler = INT32_MIN, median[1];
    POOLGRAD_UNROLL
    for (int t = 0; t < kTaps; ++t) {
      nans |= taps.at[t] == Order<Key>::kNan ? Taps{1} << t : 0;
      if (!(counts >> t & 1)) taps.at[t] = filler, filler = ~filler;
    }
    SquareMedians<kSide, 1, kDepth>::find([&](int t) { return taps.at[t]; }, median);
    POOLGRAD_UNROLL
    for (int t = 0; t < kTaps; ++t) holders |= taps.at[t] == median[0] ? Taps{1} << t : 0;

    const bool is_nan = p.order.floating() && nans;
    holders = is_nan ? nans : holders & counts;
    const int32_t winner = uint32_t(holders) ? lowest_bit(uint32_t(holders))
                                             : 32 + lowest_bit(uint32_t(uint64_t{holders} >> 32));
    is_nan || median[0] == 0 ? p.put_tap(window, winner)
                             : p.put(window, p.order.bits_of(median[0]), winner);
  }
};

namespace {

bool has_shape(const Geometry& g, Index side, Index depth) {
  return g.d.kernel == depth && g.h.kernel == side && g.w.kernel == side;
}

bool supports(const QuantileCall& call) {
  const Geometry& g = call.geometry;
  const Quantile& rule = call.settings;
  return has_32_bit_offsets(call) && has_dense_windows(g) && rule.encoding.bytes <= 4 &&
         rule.q == 0.5 && !rule.footprint.marks && call.code_type == CodeType::kByte &&
         (rule.border != Border::kNone || !g.has_empty_window()) &&
         (has_shape(g, 3, 1) || has_shape(g, 5, 1) || has_shape(g, 7, 1) || has_shape(g, 3, 3));
}

bool run(const QuantileCall& call, const Buffers& b) {
  const Machine machine(call.services);
  const Quantile& rule = call.settings;
  const Geometry g = with_slices_stacked(call.geometry);
  const auto tiles =
      BorderedTiles::plan(machine, g, rule.border, {kMedianStrip, rule.encoding.bytes, 4, 2});
  if (!tiles) return false;
  const Ranked<int32_t, int32_t> p(call.with(g), b);
  const auto launch = [&](auto block) { machine.run(tiles->blocks, tiles->shared_bytes, block); };
  g.d.kernel == 3   ? launch(TileMedians<3, 3>{p, *tiles})
  : g.w.kernel == 3 ? launch(TileMedians<3, 1>{p, *tiles})
  : g.w.kernel == 5 ? launch(TileMedians<5, 1>{p, *tiles})
                    : launch(TileMedians<7, 1>{p, *tiles});
  return true;
}

constexpr Kernel kKernels[] = {kQuantile.kernel<supports, run>("quantile.fixed")};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda
