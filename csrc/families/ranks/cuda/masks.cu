// `quantile` for windows that overlap, on a sorted tile. Along each axis, each window has a mask
// with a bit for every rank, set if that cell lies within the window's extent. A window's taps, in
// order of rank, are then the bits that its three masks share, and it need only count them. With a
// footprint, it goes through them one by one.

#include "cuda/runtime/bits.h"
#include "cuda/runtime/pack.h"
#include "families/ranks/cuda/sorted_tiles.h"

namespace poolgrad::cuda {

// Masks are an odd number of packs apart, so that neighbouring ones meet in no bank.
inline Index mask_pitch(const SortedShape& tile) { return ceil_div(tile.sorted, 128) * 4 | 4; }

inline Index mask_words(const SortedShape& tile) {
  return mask_pitch(tile) * (tile.d.windows + tile.h.windows + tile.w.windows);
}

// After the masks, a footprint takes its count of taps, and a byte for each cell.
inline Index mask_bytes(const SortedShape& tile, const Quantile& rule) {
  return 4 * mask_words(tile) + (rule.footprint.marks ? 4 + tile.cells : 0);
}

template <typename Key>
struct CountInMasks : SortedTiles<Key> {
  using Base = SortedTiles<Key>;
  using Base::p, Base::tile, Base::cells;
  using Sorted = SortedCells<Key>;
  static constexpr int kRegisters = sizeof(Key) == 8 ? 80 : 64;

  struct Members {
    const uint32_t *d, *h, *w;

    POOLGRAD_DEVICE uint32_t word(int32_t i) const { return d[i] & h[i] & w[i]; }

    POOLGRAD_DEVICE Bytes16 pack(int32_t i) const {
      const auto at = [&](const uint32_t* mask) {
        return *reinterpret_cast<const Bytes16*>(mask + i);
      };
      const Bytes16 a = at(d), b = at(h), c = at(w);
      Bytes16 all;
      POOLGRAD_UNROLL
      for (int j = 0; j < 4; ++j) all.at[j] = a.at[j] & b.at[j] & c.at[j];
      return all;
    }

    // From a rank on, passes `below` of those for which is_tap(rank) holds, and gives the next.
    // There must be one.
    template <typename IsTap>
    POOLGRAD_DEVICE int32_t walk(int32_t rank, int32_t below, const IsTap& is_tap) const {
      int32_t i = rank >> 5;
      POOLGRAD_NO_UNROLL
      for (uint32_t bits = word(i) & ~0u << (rank & 31);; bits &= bits - 1) {
        if (!bits) bits = word(++i);
        rank = 32 * i + (bits ? lowest_bit(bits) : 0);
        if (bits && is_tap(rank) && --below < 0) return rank;
      }
    }

    // The rank of the one that has `below` others before it.
    POOLGRAD_DEVICE int32_t nth(int32_t below) const {
      int32_t i = 0, counts[4];
      Bytes16 words;
      POOLGRAD_NO_UNROLL
      for (;; i += 4) {
        words = pack(i);
        POOLGRAD_UNROLL
        for (int j = 0; j < 4; ++j) counts[j] = count_bits(words.at[j]);
        const int32_t count = counts[0] + counts[1] + counts[2] + counts[3];
        if (count > below) break;
        below -= count;
      }
      int32_t rank = 32 * i;
      uint32_t bits = words.at[0];
      bool passes = true;
      POOLGRAD_UNROLL
      for (int j = 0; j < 3; ++j) {
        passes &= below >= counts[j];
        if (passes) below -= counts[j], bits = words.at[j + 1], rank += 32;
      }
      POOLGRAD_UNROLL
      for (int half = 16; half > 0; half /= 2) {
        const int32_t count = count_bits(bits & ((1u << half) - 1));
        if (below >= count) below -= count, bits >>= half, rank += half;
      }
      return rank;
    }
  };

  // A footprint, by the cells of the tile's first window.
  struct Marks {
    int32_t* count;
    uint8_t* cells;
  };

  Cells<int32_t> windows, shifts;
  int32_t pitch, words;

  // It has a barrier before the count, but none after.
  POOLGRAD_DEVICE void mark(int32_t thread, const Marks& marks) const {
    if (thread == 0) *marks.count = 0;
    barrier();
    POOLGRAD_NO_UNROLL
    for (int32_t code = thread; code < p.g.taps(); code += kSortThreads) {
      const PointOf<int32_t> tap = p.g.tap_of(code);
      const bool is_on = p.rule.footprint.has(tap.d, tap.h, tap.w);
      marks.cells[tile.cell_of(tap)] = is_on;
      if (is_on) atomic_increment(marks.count);
    }
  }

  // A thread makes one word of every mask. A cell flips its bit in the first window that has it,
  // and in the first that has it no more; each mask then takes in the flips of those before it.
  POOLGRAD_DEVICE void make_masks(const Sorted& s, int32_t word, uint32_t* masks) const {
    const int32_t depth = windows.d.radix(), height = windows.h.radix(), width = windows.w.radix();
    uint32_t *const d = masks + word, *const h = d + depth * pitch, *const w = h + height * pitch;
    POOLGRAD_UNROLL_4
    for (int32_t i = 0; i < depth + height + width; ++i) d[i * pitch] = 0;

    uint32_t counted = 0;
    POOLGRAD_NO_UNROLL
    for (int32_t i = 0; i < 32; ++i) {
      const int32_t place = (word + i) & 31, rank = 32 * word + place;  // Each lane has its bank.
      int32_t cell = rank < tile.sorted ? s.cells[rank] : kUncountedCell;
      if (cell >= kUncountedCell) continue;
      const auto flip = [&](uint32_t* axis, int32_t count, int32_t at, int32_t kernel,
                            const Radix<int32_t>& shift) {
        if (count == 1) return;
        int32_t begin = greater(at - kernel + shift.radix(), 0);
        shift.pop(begin), shift.pop(at);
        axis[begin * pitch] ^= 1u << place;
        if (at + 1 < count) axis[(at + 1) * pitch] ^= 1u << place;
      };
      const PointOf<int32_t> at = cells.pop(cell);
      flip(d, depth, at.d, p.g.d.kernel, shifts.d), flip(h, height, at.h, p.g.h.kernel, shifts.h);
      flip(w, width, at.w, p.g.w.kernel, shifts.w);
      counted |= 1u << place;
    }

    const auto accumulate = [&](uint32_t* axis, int32_t count) {
      uint32_t bits = count == 1 ? counted : 0;
      POOLGRAD_UNROLL_4
      for (int32_t i = 0; i < count; ++i) axis[i * pitch] = bits ^= axis[i * pitch];
    };
    accumulate(d, depth), accumulate(h, height), accumulate(w, width);
  }

  POOLGRAD_DEVICE int32_t count_taps(PointOf<int32_t> window, const Marks& marks) const {
    const auto along = [&](AxisOf<int32_t> axis, int32_t o) {
      axis.adaptive = false;
      return counted_taps(p.rule.border, axis, o);
    };
    const auto ds = along(p.g.d, window.d), hs = along(p.g.h, window.h),
               ws = along(p.g.w, window.w);
    int32_t count = ds.size() * hs.size() * ws.size();
    if (!p.rule.footprint.marks) return count;
    if (count == p.g.taps()) return *marks.count;
    count = 0;
    for (int32_t d = ds.begin; d < ds.end; ++d) {
      for (int32_t h = hs.begin; h < hs.end; ++h) {
        const uint8_t* const row = marks.cells + tile.cell_of({d, h, 0});
        POOLGRAD_NO_UNROLL
        for (int32_t w = ws.begin; w < ws.end; ++w) count += row[w];
      }
    }
    return count;
  }

  POOLGRAD_DEVICE void select(const Sorted& s, const Members& members, const Marks& marks,
                              const Item<int32_t>& window, int32_t origin) const {
    const bool is_box = !p.rule.footprint.marks;
    const auto is_tap = [&](int32_t rank) { return is_box || marks.cells[s.cells[rank] - origin]; };
    const int32_t count = count_taps(window.at, marks);
    int32_t winner = -1;
    if (count > 0) {
      int32_t rank = p.order.is_nan(s.keys[0]) ? members.walk(0, 0, is_tap) : -1;
      if (rank < 0 || !p.order.is_nan(s.keys[rank])) {
        const int32_t below = static_cast<int32_t>(p.rule.rank_among(count));
        rank = is_box ? members.nth(below) : members.walk(0, below, is_tap);
      }
      const Key key = s.keys[rank];
      const bool loses_bits = p.order.floating() && (key == 0 || key == Order<Key>::kNan);
      if (p.code || loses_bits) {
        if (rank > 0 && s.keys[rank - 1] == key) rank = members.walk(first_tie(s, rank), 0, is_tap);
        int32_t cell = s.cells[rank] - origin;
        winner = p.g.code_of(cells.pop(cell));
      }
      if (!loses_bits) return p.put(window, p.order.bits_of(key), winner);
    }
    p.put_tap(window, winner);
  }

  POOLGRAD_DEVICE static int32_t first_tie(const Sorted& s, int32_t rank) {
    const Key key = s.keys[rank];
    for (int32_t low = 0; low < rank;) {
      const int32_t guess = (low + rank) >> 1;
      s.keys[guess] < key ? low = guess + 1 : rank = guess;
    }
    return rank;
  }

  POOLGRAD_DEVICE void operator()(Thread thread) const {
    const Item<int32_t> start = this->first_window(thread.block);
    const Sorted s = this->sort(thread.id, start);
    uint32_t* const masks = reinterpret_cast<uint32_t*>(s.end(tile.sorted));
    int32_t* const count = reinterpret_cast<int32_t*>(masks + words);
    const Marks marks{count, reinterpret_cast<uint8_t*>(count + 1)};
    if (p.rule.footprint.marks) mark(thread.id, marks);
    POOLGRAD_NO_UNROLL
    for (int32_t word = thread.id; word < ((tile.sorted + 127) >> 7) * 4; word += kSortThreads) {
      make_masks(s, word, masks);
    }
    barrier();

    const PointOf<int32_t> held = this->held(start);
    const int32_t depth = windows.d.radix(), height = windows.h.radix();
    POOLGRAD_NO_UNROLL
    for (int32_t n = thread.id; n < depth * height * windows.w.radix(); n += kSortThreads) {
      int32_t number = n;
      const PointOf<int32_t> at = windows.pop(number);
      if (at.d >= held.d || at.h >= held.h || at.w >= held.w) continue;
      const Members members{masks + at.d * pitch, masks + (depth + at.h) * pitch,
                            masks + (depth + height + at.w) * pitch};
      select(s, members, marks, this->window(start, at), this->first_cell(at));
    }
  }
};

namespace {

bool run(const QuantileCall& call, const Buffers& b) {
  return with_key(call, [&](auto key) {
    using Key = decltype(key);
    const SortedShape tile(call, [&](const SortedShape& shape) {
      return SortedCells<Key>::bytes(shape.sorted) + mask_bytes(shape, call.settings) <=
             kMaxSharedBytes;
    });
    const CountInMasks<Key> block{{call, b, tile},
                                  Cells<int32_t>({tile.d.windows, tile.h.windows, tile.w.windows}),
                                  Cells<int32_t>({tile.d.shift, tile.h.shift, tile.w.shift}),
                                  int32_t(mask_pitch(tile)),
                                  int32_t(mask_words(tile))};
    // The masks take the place of the sort's second buffer.
    const Index sorted = SortedCells<Key>::bytes(tile.sorted);
    launch_blocks(call, call.geometry.outer * block.tiles.items(),
                  sorted + greater(sorted, mask_bytes(tile, call.settings)), block);
    return true;
  });
}

constexpr Kernel kKernels[] = {kQuantile.kernel<fits_a_sorted_tile, run>("quantile.masks")};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda
