// `quantile` for the medians of 3x3 and 5x5 squares at stride 1, with vectors along W. A ring of
// rows, as keys and with their padding, runs down a tile. Four rows of windows share one selection
// network, which is compiled in.
//
// Built for: avx512 avx2 neon

#include "families/ranks/cpu/key_lanes.h"
#include "families/ranks/network.h"

namespace poolgrad::cpu {
namespace {

constexpr int kRows = 4;

// The ring, for a segment of the columns.
template <typename Key>
class KeyRows {
 public:
  using Lanes = KeyLanes<Key>;
  using Keys = typename Lanes::Keys;
  static constexpr int kCount = Lanes::kCount, kMostRows = 8;

  struct Row {
    Key* keys;
    bool counts, unsettled;
  };

  KeyRows(const QuantileCall& call, Order<Key> order, Index width)
      : lanes(order),
        g_(call.geometry),
        border_(call.settings.border),
        held_(kRows + static_cast<int>(g_.h.reach())),
        // An odd number of cache lines keeps the rows in different sets.
        pitch_((ceil_div((width + g_.w.reach()) * g_.inner + kCount, kLine) | 1) * kLine),
        memory_((held_ + 1) * pitch_) {
    std::fill_n(memory_.data(), (held_ + 1) * pitch_, Key{});
    for (int i = 0; i < held_; ++i) rows[i] = {memory_.data() + (i + 1) * pitch_, false, false};
  }

  // Laid out as a row: all the bits of each element that counts.
  const Key* counted_columns() const { return memory_.data(); }

  void aim(Range outputs) {
    columns_ = {g_.w.origin(outputs.begin), g_.w.origin(outputs.end) + g_.w.reach()};
    const auto within = [&](Range r) {
      const Index begin = clamped(r.begin, columns_.begin, columns_.end);
      return Range{begin, clamped(r.end, begin, columns_.end)};
    };
    inside_ = within({0, g_.w.input});
    const Range all = within(counted(border_, g_.w));
    std::fill_n(memory_.data(), elements(columns_.end), Key{});
    std::fill(memory_.data() + elements(all.begin), memory_.data() + elements(all.end), Key{-1});
  }

  // Holds the rows of the windows from `output` down. With `continues`, it held those just above.
  void advance(const Key* slice, Index output, bool continues) {
    if (continues) std::rotate(rows, rows + kRows, rows + held_);
    for (int i = continues ? held_ - kRows : 0; i < held_; ++i) {
      const Index input = input_at(border_, g_.h, g_.h.position(output, i));
      rows[i].counts = input != kUncounted;
      rows[i].unsettled = input >= 0 && pack(slice + input * g_.w.input * g_.inner, rows[i].keys);
      if (input == kPaddedZero) std::fill_n(rows[i].keys, elements(columns_.end), lanes.zero());
    }
  }

  const Lanes lanes;
  Row rows[kMostRows];

 private:
  static constexpr Index kLine = 64 / sizeof(Key);

  Index elements(Index column) const { return (column - columns_.begin) * g_.inner; }

  bool pack(const Key* row, Key* keys) const {
    typename Lanes::Packer packed(lanes);
    // Whole vectors from left to right, so each run overwrites what the last one spilled.
    const auto put = [&](Index column, const Key* from, Index count) POOLGRAD_INLINE_LAMBDA {
      Key* const to = keys + elements(column);
      if (count < kCount) {
        Key few[kCount] = {};
        copy_few<kCount / 2>(few, from, count);
        return write(to, packed(read<Keys>(few)));
      }
      for (Index i = 0; i < count - kCount; i += kCount)
        write(to + i, packed(read<Keys>(from + i)));
      write(to + count - kCount, packed(read<Keys>(from + count - kCount)));
    };
    for (Index w = columns_.begin; w < columns_.end;) {
      const Index cells = inside_.contains(w) ? inside_.size() : 1;
      const Index input = input_at(border_, g_.w, w);
      if (cells * g_.inner == 1) {
        const Key bits = input < 0 ? 0 : row[input];
        write(keys + elements(w), packed(Keys{} + bits));
      } else if (input < 0) {
        std::fill_n(keys + elements(w), g_.inner, lanes.zero());
      } else {
        put(w, row + input * g_.inner, cells * g_.inner);
      }
      w += cells;
    }
    return packed.unsettled();
  }

  const Geometry g_;
  const Border border_;
  const int held_;
  const Index pitch_;
  const Scratch<Key> memory_;
  Range columns_{}, inside_{};
};

template <typename Key, int kSide>
class MedianTiles {
 public:
  MedianTiles(const QuantileCall& call, Order<Key> order, Index width)
      : g_(call.geometry),
        border_(call.settings.border),
        ring_(call, order, width),
        spare_(width * g_.inner + kCount) {}

  void run(const Key* slice, Range rows, Range columns, Key* y, uint8_t* code) {
    ring_.aim(columns);
    const Index inner = g_.inner, length = columns.size() * inner, pitch = g_.w.output * inner;
    // The elements before `left` and from `right` on have taps that do not count.
    const Range all = counted(border_, g_.w);
    const Index first = g_.w.origin(columns.begin);
    const Index left = clamped<Index>((all.begin - first) * inner, 0, length);
    const Index right = clamped<Index>((all.end - first - (kSide - 1)) * inner, left, length);
    for (Index top = rows.begin; top < rows.end; top += kRows) {
      ring_.advance(slice, top, top > rows.begin);
      const Index at = top * pitch + columns.begin * inner;
      // Rows narrower than a vector go by way of a copy.
      const bool narrow = length < kCount;
      Key few[kRows][kCount];
      Key* values[kRows];
      for (int r = 0; r < kRows; ++r) {
        values[r] = narrow ? few[r] : top + r < rows.end ? y + at + r * pitch : spare_.data();
      }
      const Index next = g_.h.position(top + kRows, kSide - 1) * g_.w.input + first;
      find_medians(values, length, slice, next * inner);
      for (int r = 0; r < kRows && top + r < rows.end; ++r) {
        uint8_t few_codes[kCount];
        uint8_t* const codes = !code ? nullptr : narrow ? few_codes : code + at + r * pitch;
        finish_row(ring_.rows + r, length, {left, right}, values[r], codes);
        if (narrow) copy_few<kCount / 2>(y + at + r * pitch, few[r], length);
        if (narrow && code) copy_few<kCount / 2>(code + at + r * pitch, few_codes, length);
      }
    }
  }

 private:
  using Lanes = KeyLanes<Key>;
  using Keys = typename Lanes::Keys;
  using Row = typename KeyRows<Key>::Row;
  static constexpr int kCount = Lanes::kCount, kTaps = kSide * kSide;

  // Covers some elements of a row with vectors, the last of which steps back to end with the row.
  template <typename F>
  POOLGRAD_INLINE static void for_each_start(Range elements, Index length, const F& f) {
    const Index last = greater<Index>(length - kCount, 0);
    for (Index i = elements.begin; i < elements.end; i += kCount) f(lesser(i, last));
  }

  POOLGRAD_INLINE static void store_codes(uint8_t* to, typename Lanes::Counts codes) {
    if constexpr (sizeof(Key) == 1) write(to, codes);
    if constexpr (sizeof(Key) == 2) store(to, Shorts(codes));
    if constexpr (sizeof(Key) == 4) store_ints(to, Ints(codes));
    for (int i = 0; sizeof(Key) == 8 && i < kCount; ++i) to[i] = static_cast<uint8_t>(codes[i]);
  }

  // As if every tap counted, and were settled. The next rows of the slice start at `next`.
  __attribute__((noinline)) void find_medians(Key* const* values, Index length, const Key* slice,
                                              Index next) const {
    const Lanes lanes = ring_.lanes;
    const Index inner = g_.inner, inputs = g_.w.input * inner, outputs = g_.w.output * inner;
    const Key* rows[kRows + kSide - 1];
    for (int i = 0; i < kRows + kSide - 1; ++i) rows[i] = ring_.rows[i].keys;
    for_each_start({0, length}, length, [&](Index at) POOLGRAD_INLINE_LAMBDA {
      const auto cell = [&](int i) POOLGRAD_INLINE_LAMBDA {
        return read<Keys>(rows[i / kSide] + at + i % kSide * inner);
      };
      Keys medians[kRows];
      SquareMedians<kSide, kRows>::find(cell, medians);
      for (int r = 0; r < kRows; ++r) {
        write(values[r] + at, lanes.ordered(medians[r]));
        prefetch(slice, (next + r * inputs + at) * sizeof(Key), 1);
        prefetch(values[r] + at, kRows * outputs * sizeof(Key), 1);
      }
    });
  }

  // All the columns of the windows count for the elements in `whole`.
  void finish_row(const Row* rows, Index length, Range whole, Key* values, uint8_t* codes) const {
    bool unsettled = false;
    for (int i = 0; i < kSide; ++i) {
      unsettled |= rows[i].unsettled;
      if (!rows[i].counts) whole = {0, 0};
    }
    if (!whole.empty() && (unsettled || codes)) {
      find_winners(rows, length, unsettled, values, codes);
    }
    for (const Range clipped : {Range{0, whole.begin}, Range{whole.end, length}}) {
      if (!clipped.empty()) redo_clipped(rows, clipped, length, unsettled, values, codes);
    }
  }

  __attribute__((noinline)) void find_winners(const Row* rows, Index length, bool unsettled,
                                              Key* values, uint8_t* codes) const {
    const Lanes lanes = ring_.lanes;
    const typename Lanes::AllCount all;
    const Key* taps[kTaps];
    for (int t = 0; t < kTaps; ++t) taps[t] = rows[t / kSide].keys + t % kSide * g_.inner;
    for_each_start({0, length}, length, [&](Index at) POOLGRAD_INLINE_LAMBDA {
      const auto tap = [&](int t) POOLGRAD_INLINE_LAMBDA { return read<Keys>(taps[t] + at); };
      Keys value = lanes.ordered(read<Keys>(values + at));
      if (unsettled)
        write(values + at, lanes.ordered(value = lanes.settled(value, kTaps, tap, all)));
      if (codes) store_codes(codes + at, Lanes::first_holding(value, kTaps, tap, all));
    });
  }

  // The taps that do not count become the lowest and the highest key by turns, which keeps the
  // lower median of the others in the middle.
  __attribute__((noinline)) void redo_clipped(const Row* rows, Range elements, Index length,
                                              bool unsettled, Key* values, uint8_t* codes) const {
    const Lanes lanes = ring_.lanes;
    for_each_start(elements, length, [&](Index at) POOLGRAD_INLINE_LAMBDA {
      Keys taps[kTaps], masks[kTaps], filler = Keys{} + Lanes::kLowest, value[1];
      for (int i = 0, t = 0; i < kSide; ++i) {
        for (Index j = 0, from = at; j < kSide; ++j, ++t, from += g_.inner) {
          masks[t] = read<Keys>(ring_.counted_columns() + from) & Key(-rows[i].counts);
          taps[t] = (read<Keys>(rows[i].keys + from) & masks[t]) | (filler & ~masks[t]);
          filler ^= ~masks[t];
        }
      }
      const auto tap = [&](int t) POOLGRAD_INLINE_LAMBDA { return taps[t]; };
      const auto counts = [&](int t) POOLGRAD_INLINE_LAMBDA { return masks[t]; };
      SquareMedians<kSide, 1>::find(tap, value);
      if (unsettled) value[0] = lanes.settled(value[0], kTaps, tap, counts);
      write(values + at, lanes.ordered(value[0]));
      if (codes) store_codes(codes + at, Lanes::first_holding(value[0], kTaps, tap, counts));
    });
  }

  const Geometry g_;
  const Border border_;
  KeyRows<Key> ring_;
  const Scratch<Key> spare_;  // for the rows past a tile's end
};

template <int kSide, typename Key>
void select_tiles(const QuantileCall& call, Order<Key> order, const Key* x, Key* y, uint8_t* code) {
  constexpr Index kTileRows = 32 * kRows, kRowBytes = 4096, kFewestColumns = 16;
  const Geometry& g = call.geometry;
  const Index most = greater(kRowBytes / Index{sizeof(Key)} / g.inner, kFewestColumns);
  const Index segments = ceil_div(g.w.output, most), width = ceil_div(g.w.output, segments);
  const Index planes = g.outer * g.d.input;
  const Index pieces =
      greater(ceil_div(g.h.output, kTileRows), even_pieces(planes * segments, threads_for(call)));
  const Index height = round_up(ceil_div(g.h.output, pieces), kRows);
  const Index bands = ceil_div(g.h.output, height);
  parallel(call, planes * bands * segments, [&](Range tasks) {
    MedianTiles<Key, kSide> tiles(call, order, width);
    for_each_row({bands, segments, 1}, tasks, [&](Index, Index plane, Index band, Index segment) {
      const Index at = plane * g.h.output * g.w.output * g.inner;
      tiles.run(x + plane * g.h.input * g.w.input * g.inner,
                {band * height, lesser((band + 1) * height, g.h.output)},
                part_of(g.w.output, segments, segment), y + at, code ? code + at : nullptr);
    });
  });
}

bool supports(const QuantileCall& call) {
  const Quantile& rule = call.settings;
  return call.code_type == CodeType::kByte &&
         (is_square_median(call.geometry, rule, 3) || is_square_median(call.geometry, rule, 5));
}

bool run(const QuantileCall& call, const Buffers& b) {
  return with_order(call, b, [&](auto order, auto* x, auto* y) {
    uint8_t* const code = static_cast<uint8_t*>(b.result_code);
    call.geometry.w.kernel == 3 ? select_tiles<3>(call, order, x, y, code)
                                : select_tiles<5>(call, order, x, y, code);
    return true;
  });
}

constexpr Kernel kKernels[] = {kQuantile.kernel<supports, run>("quantile.fixed")};

}  // namespace
}  // namespace poolgrad::cpu
