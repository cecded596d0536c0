// `quantile` for boxes of any size, on a sorted tile. Along each axis, each window has a mask with
// a bit for every rank, set if that cell lies within the window's extent. A window's taps, in order
// of rank, are then the bits that its three masks share, and it need only count them.

#include "cuda/kernels/ranks/sorted_tiles.h"
#include "cuda/runtime/bits.h"
#include "cuda/runtime/pack.h"

namespace poolgrad::cuda {

// Masks are an odd number of packs apart, so that neighbouring ones meet in no bank.
inline Index mask_pitch(const SortedShape& tile) { return ceil_div(tile.sorted, 128) * 4 | 4; }

inline Index mask_bytes(const SortedShape& tile) {
  return 4 * mask_pitch(tile) * (tile.d.windows + tile.h.windows + tile.w.windows);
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

    // There must be one.
    POOLGRAD_DEVICE int32_t first_from(int32_t rank) const {
      int32_t i = rank >> 5;
      uint32_t bits = word(i) & ~0u << (rank & 31);
      while (!bits) bits = word(++i);
      return 32 * i + lowest_bit(bits);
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

  Cells<int32_t> windows, shifts;
  int32_t pitch;

  Index own_bytes() const { return mask_bytes(tile); }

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

  POOLGRAD_DEVICE int32_t count_taps(PointOf<int32_t> window) const {
    const auto along = [&](AxisOf<int32_t> axis, int32_t o) {
      axis.adaptive = false;
      return counted_taps(p.rule.border, axis, o).size();
    };
    return along(p.g.d, window.d) * along(p.g.h, window.h) * along(p.g.w, window.w);
  }

  POOLGRAD_DEVICE void select(const Sorted& s, const Members& members, const Item<int32_t>& window,
                              int32_t origin) const {
    const int32_t count = count_taps(window.at);
    int32_t winner = -1;
    if (count > 0) {
      int32_t rank = p.order.is_nan(s.keys[0]) ? members.first_from(0) : -1;
      if (rank < 0 || !p.order.is_nan(s.keys[rank])) {
        rank = members.nth(static_cast<int32_t>(p.rule.rank_among(count)));
      }
      const Key key = s.keys[rank];
      const bool loses_bits = p.order.floating() && (key == 0 || key == Order<Key>::kNan);
      if (p.code || loses_bits) {
        if (rank > 0 && s.keys[rank - 1] == key) rank = members.first_from(first_tie(s, rank));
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
      select(s, members, this->window(start, at), this->first_cell(at));
    }
  }
};

namespace {

bool supports(const Call& call) {
  return fits_a_sorted_tile(call) && !call.settings<Quantile>().footprint.marks;
}

bool run(const Call& call, const Buffers& b) {
  return with_key(call, [&](auto key) {
    using Key = decltype(key);
    const SortedShape tile(call, [](const SortedShape& shape) {
      return SortedCells<Key>::bytes(shape.sorted) + mask_bytes(shape) <= kMaxSharedBytes;
    });
    launch_sorted(
        call, CountInMasks<Key>{{call, b, tile},
                                Cells<int32_t>({tile.d.windows, tile.h.windows, tile.w.windows}),
                                Cells<int32_t>({tile.d.shift, tile.h.shift, tile.w.shift}),
                                int32_t(mask_pitch(tile))});
    return true;
  });
}

constexpr Kernel kKernels[] = {{"quantile.masks", supports, run}};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda
