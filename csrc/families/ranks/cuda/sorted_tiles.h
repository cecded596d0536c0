// For windows that overlap, a block sorts a tile of cells in shared memory, which gives each
// a rank of its own. The sort is by merging, so ties keep the order of their cells.
#pragma once

#include "families/ranks/cuda/ranked.h"

namespace poolgrad::cuda {

// A thread sorts, and then merges, so many cells at a time. With an odd number they meet in no
// bank.
constexpr int kSortThreads = 128, kSortRun = 9;
constexpr uint16_t kUncountedCell = 0x8000;  // added to a cell

inline bool has_long_keys(const QuantileCall& call) { return call.settings.encoding.bytes == 8; }

// A larger window would leave its tile too few.
inline bool fits_a_sorted_tile(const QuantileCall& call) {
  return has_32_bit_offsets(call) && call.geometry.taps() <= (has_long_keys(call) ? 1024 : 2048);
}

// Cells are numbered row-major.
struct SortedShape {
  // It grows no further than fits(shape) allows.
  template <typename Fits>
  SortedShape(const QuantileCall& call, const Fits& fits)
      : d(call.geometry.d), h(call.geometry.h), w(call.geometry.w) {
    const Index room = kSortRun * clamped<Index>(Index{1} << ceil_log2(call.geometry.taps()),
                                                 kSortThreads, has_long_keys(call) ? 256 : 448);
    for (bool grown = true; grown;) {
      grown = false;
      for (BlockAxis* a : {&w, &h, &d}) {
        const Index before = a->windows;
        a->windows = lesser(before + 1 + before / 16, a->most_windows());
        if (count_cells() > room || !fits(*this)) a->windows = before;
        grown |= a->windows > before;
      }
    }
    for (BlockAxis* a : {&d, &h, &w}) a->hold_about(a->windows);
    count_cells();
  }

  Index count_cells() {
    const Index count = d.cells() * h.cells() * w.cells();
    cells = int32_t(count), sorted = int32_t(round_up(count, 2 * kSortRun));
    return count;
  }

  POOLGRAD_SHARED int32_t cell_of(PointOf<int32_t> at) const {
    return (at.d * int32_t(h.cells()) + at.h) * int32_t(w.cells()) + at.w;
  }

  BlockAxis d, h, w;
  int32_t cells = 0, sorted = 0;  // The latter has a few more, which do not count.
};

// By rank, with NaNs first. The cells that do not count have the highest key.
template <typename Key>
struct SortedCells {
  static Index bytes(Index size) { return round_up(size * (sizeof(Key) + 2), 16); }

  POOLGRAD_DEVICE SortedCells(char* memory, int32_t size)
      : keys(reinterpret_cast<Key*>(memory)), cells(reinterpret_cast<uint16_t*>(keys + size)) {}

  POOLGRAD_DEVICE char* end(int32_t size) const {
    return reinterpret_cast<char*>(keys) + ((size * int32_t(sizeof(Key) + 2) + 15) & -16);
  }

  Key* keys;
  uint16_t* cells;
};

// What lies past the sorted cells in shared memory is the kernel's own, once they are sorted.
template <typename Key>
struct SortedTiles {
  static constexpr int kThreads = kSortThreads;
  static constexpr bool kCooperates = true;
  using Sorted = SortedCells<Key>;

  SortedTiles(const QuantileCall& call, const Buffers& b, const SortedShape& shape)
      : p(call, b),
        tile(shape),
        tiles({shape.d.blocks(), shape.h.blocks(), shape.w.blocks()}, call.geometry.inner),
        cells({shape.d.cells(), shape.h.cells(), shape.w.cells()}),
        merges(ceil_log2(shape.sorted / kSortRun)) {}

  POOLGRAD_DEVICE Item<int32_t> first_window(int32_t block) const {
    const Item<Index> item = tiles.item(first + block);
    return {item.slice,
            {int32_t(tile.d.first(item.at.d)), int32_t(tile.h.first(item.at.h)),
             int32_t(tile.w.first(item.at.w))},
            int32_t(item.channel)};
  }

  POOLGRAD_DEVICE PointOf<int32_t> held(const Item<int32_t>& start) const {
    return {int32_t(tile.d.held(start.at.d)), int32_t(tile.h.held(start.at.h)),
            int32_t(tile.w.held(start.at.w))};
  }

  // Of a window that is counted within its tile.
  POOLGRAD_DEVICE Item<int32_t> window(Item<int32_t> start, PointOf<int32_t> at) const {
    start.at.d += at.d * int32_t(tile.d.step), start.at.h += at.h * int32_t(tile.h.step);
    start.at.w += at.w * int32_t(tile.w.step);
    return start;
  }

  POOLGRAD_DEVICE int32_t first_cell(PointOf<int32_t> at) const {
    return tile.cell_of(
        {at.d * int32_t(tile.d.shift), at.h * int32_t(tile.h.shift), at.w * int32_t(tile.w.shift)});
  }

  // It ends in a barrier.
  POOLGRAD_DEVICE Sorted sort(int32_t thread, const Item<int32_t>& start) const {
    const Sorted result(shared_memory(), tile.sorted);
    const auto buffer = [&](int32_t merges_left) {
      return Sorted(merges_left % 2 ? result.end(tile.sorted) : shared_memory(), tile.sorted);
    };
    const auto for_each_run = [&](const auto& f) {
      POOLGRAD_NO_UNROLL
      for (int32_t run = thread; run * kSortRun < tile.sorted; run += kThreads) f(run);
      barrier();
    };
    fetch(thread, start, buffer(merges));
    barrier();
    for_each_run([&](int32_t run) { sort_run(buffer(merges), run * kSortRun); });
    POOLGRAD_NO_UNROLL
    for (int32_t i = 0; i < merges; ++i) {
      for_each_run([&](int32_t run) { merge(buffer(merges - i), buffer(merges - i - 1), run, i); });
    }
    return result;
  }

  Ranked<Key, int32_t> p;
  SortedShape tile;
  Grid<Index> tiles;
  Cells<int32_t> cells;
  int32_t merges;
  Index first = 0;

 private:
  POOLGRAD_DEVICE void fetch(int32_t thread, const Item<int32_t>& start, const Sorted& to) const {
    constexpr int kInFlight = 3;
    const char* const plane = p.plane(start.slice, start.channel);
    GeometryOf<int32_t> g = p.g;
    g.d.adaptive = g.h.adaptive = g.w.adaptive = false;
    POOLGRAD_NO_UNROLL
    for (int32_t cell = thread; cell < tile.sorted; cell += kInFlight * kThreads) {
      int32_t offsets[kInFlight];
      POOLGRAD_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        int32_t beyond = cell + i * kThreads;
        const PointOf<int32_t> at = g.position(start.at, cells.pop(beyond));
        offsets[i] = beyond ? kUncounted : offset_at(p.rule.border, g, at);
      }
      Key bits[kInFlight];
      p.load(plane, [&](int i) { return offsets[i]; }, bits);
      POOLGRAD_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        const int32_t own = cell + i * kThreads;
        if (own >= tile.sorted) break;
        const bool counts = offsets[i] != kUncounted;
        to.keys[own] = counts ? p.order.key_of(bits[i]) : Key{Order<Key>::kHighest};
        to.cells[own] = static_cast<uint16_t>(counts ? own : own + kUncountedCell);
      }
    }
  }

  // Only neighbours change places, so ties never do.
  POOLGRAD_DEVICE static void sort_run(const Sorted& s, int32_t begin) {
    Key keys[kSortRun];
    int32_t own[kSortRun];
    POOLGRAD_UNROLL
    for (int i = 0; i < kSortRun; ++i) keys[i] = s.keys[begin + i], own[i] = s.cells[begin + i];
    POOLGRAD_UNROLL
    for (int round = 0; round < kSortRun; ++round) {
      POOLGRAD_UNROLL
      for (int i = round % 2; i + 1 < kSortRun; i += 2) {
        const Key a = keys[i], b = keys[i + 1];
        const int32_t of_a = own[i], of_b = own[i + 1];
        keys[i] = b < a ? b : a, keys[i + 1] = b < a ? a : b;
        own[i] = b < a ? of_b : of_a, own[i + 1] = b < a ? of_a : of_b;
      }
    }
    POOLGRAD_UNROLL
    for (int i = 0; i < kSortRun; ++i) {
      s.keys[begin + i] = keys[i], s.cells[begin + i] = static_cast<uint16_t>(own[i]);
    }
  }

  // Makes one run of the merge of two lists, of 2^level runs each. A search finds how much of each
  // list comes before that run.
  POOLGRAD_DEVICE void merge(const Sorted& from, const Sorted& to, int32_t run,
                             int32_t level) const {
    const int32_t out = run * kSortRun, begin = (run & -(2 << level)) * kSortRun;
    const int32_t middle = lesser(begin + (kSortRun << level), tile.sorted);
    const int32_t end = lesser(middle + (kSortRun << level), tile.sorted), sum = out + middle;
    int32_t i = greater(begin, sum - end);
    POOLGRAD_NO_UNROLL
    for (int32_t high = lesser(out, middle); i < high;) {
      const int32_t guess = (i + high) >> 1;
      from.keys[sum - 1 - guess] < from.keys[guess] ? high = guess : i = guess + 1;
    }
    // A key past the end of the last list is read, but not used. The cells follow the keys.
    int32_t j = sum - i;
    Key a = from.keys[i], b = from.keys[j];
    POOLGRAD_UNROLL
    for (int n = 0; n < kSortRun; ++n) {
      const bool takes_b = (j < end) & ((i >= middle) | (b < a));
      const int32_t taken = takes_b ? j : i;
      const Key key = takes_b ? b : a, next = from.keys[taken + 1];
      const uint16_t cell = from.cells[taken];
      to.keys[out + n] = key, to.cells[out + n] = cell;
      a = takes_b ? a : next, b = takes_b ? next : b;
      i += !takes_b, j += takes_b;
    }
  }
};

}  // namespace poolgrad::cuda
