// `quantile` for large windows that overlap. A block sorts a tile of cells in shared memory, which
// gives each a rank of its own. A thread then slides a window over a run of outputs. It keeps a
// pivot among the ranks, and counts the taps below that from the window's edge alone; the next
// answer is a short walk from there.

#include "cuda/kernels/ranks/ranked.h"

namespace poolgrad::cuda {

constexpr int kTileThreads = 128;

// Cells are numbered row-major.
struct SortedTiles {
  static Index most_cells(const Call& call) {
    return call.settings<Quantile>().encoding.bytes == 8 ? 2048 : 4096;
  }

  explicit SortedTiles(const Call& call)
      : d(call.geometry.d), h(call.geometry.h), w(call.geometry.w) {
    const Index room =
        clamped(Index{8} << ceil_log2(call.geometry.taps()), Index{1024}, most_cells(call));
    for (bool grown = true; grown;) {
      grown = false;
      for (BlockAxis* a : {&w, &h, &d}) {
        const Index before = a->windows;
        a->windows = lesser(before + 1 + before / 16, a->most_windows());
        if (d.cells() * h.cells() * w.cells() > room) a->windows = before;
        grown |= a->windows > before;
      }
    }
    for (BlockAxis* a : {&d, &h, &w}) a->hold_about(a->windows);
    cells = int32_t(d.cells() * h.cells() * w.cells()), sorted = 1 << ceil_log2(cells);

    // Windows slide where their edge is smallest; if they can, not along W, so that neighbouring
    // threads write neighbouring results.
    const auto length = [](const BlockAxis& a) {
      return a.windows > 1 ? a.axis.kernel * 16 / a.shift : 0;
    };
    const BlockAxis* along = &h;
    for (const BlockAxis* a : {&d, &w}) along = length(*a) > length(*along) ? a : along;
    direction = {along == &d, along == &h, along == &w};
    const Index lines = d.windows * h.windows * w.windows / along->windows;
    run = int32_t(ceil_div(along->windows, greater<Index>(kTileThreads / lines, 1)));
    move = int32_t(along->shift) * cell_of(direction);
  }

  POOLGRAD_SHARED int32_t cell_of(PointOf<int32_t> at) const {
    return (at.d * int32_t(h.cells()) + at.h) * int32_t(w.cells()) + at.w;
  }

  Point runs() const {
    const auto count = [&](const BlockAxis& a, bool slides) {
      return ceil_div<Index>(a.windows, slides ? run : 1);
    };
    return {count(d, direction.d), count(h, direction.h), count(w, direction.w)};
  }

  BlockAxis d, h, w;
  int32_t cells, sorted;  // the latter is a power of two
  PointOf<int32_t> direction;
  int32_t run, move;  // a thread's windows, and the cells from one to the next
};

template <typename Key>
struct SlideOverRanks {
  static constexpr int kThreads = kTileThreads, kRegisters = 96;
  static constexpr bool kCooperates = true;
  static constexpr uint16_t kUncountedCell = 0x8000;  // added to a cell, which then sorts last

  struct Counts {
    int32_t counted, nans, leaving, entering;
  };

  struct Shared {
    POOLGRAD_DEVICE Shared(char* memory, int32_t size, int32_t taps)
        : counts(*reinterpret_cast<Counts*>(memory)),
          keys(reinterpret_cast<Key*>(memory + sizeof(Counts))),
          cells(reinterpret_cast<uint16_t*>(keys + size + size % 2)),
          ranks(cells + size),
          leaving(ranks + size),
          entering(leaving + taps),
          is_tap(reinterpret_cast<uint8_t*>(entering + taps)) {}

    Counts& counts;
    Key* keys;                     // by rank, with NaNs first
    uint16_t *cells, *ranks;       // by rank, and by cell
    uint16_t *leaving, *entering;  // the edges of the tile's first window, in any order
    uint8_t* is_tap;               // of that window, by cell
  };

  Ranked<Key, int32_t> p;
  SortedTiles tile;
  Grid<Index> tiles;
  Cells<int32_t> cells, runs;
  Index first = 0;

  Index shared_bytes() const {
    return sizeof(Counts) + (tile.sorted + 1) * (sizeof(Key) + 5) + 4 * p.g.taps();
  }

  POOLGRAD_DEVICE void fetch(int32_t thread, const Shared& s, const char* plane,
                             Point start) const {
    const Border border = p.rule.border;
    for (int32_t cell = thread; cell < tile.sorted; cell += kThreads) {
      int32_t number = cell, offset = kUncounted;
      const PointOf<int32_t> at = cells.pop(number);
      if (cell < tile.cells) {
        offset = offset_of(p.g, {int32_t(tile.d.input(border, start.d, at.d)),
                                 int32_t(tile.h.input(border, start.h, at.h)),
                                 int32_t(tile.w.input(border, start.w, at.w))});
      }
      const bool counts = offset != kUncounted;
      s.keys[cell] = counts ? p.key_at(plane, offset) : Key{Order<Key>::kHighest};
      s.cells[cell] = static_cast<uint16_t>(counts ? cell : cell + kUncountedCell);
      s.is_tap[cell] = cell < tile.cells && at.d < p.g.d.kernel && at.h < p.g.h.kernel &&
                       at.w < p.g.w.kernel && p.rule.footprint.has(at.d, at.h, at.w);
    }
  }

  // A bitonic sort, with ties in the order of their cells.
  POOLGRAD_DEVICE void sort(int32_t thread, const Shared& s) const {
    for (int32_t length = 2; length <= tile.sorted; length *= 2) {
      for (int32_t gap = length / 2; gap > 0; gap /= 2) {
        for (int32_t n = thread; n < tile.sorted / 2; n += kThreads) {
          const int32_t i = 2 * n - (n & (gap - 1)), j = i + gap;
          const Key a = s.keys[i], b = s.keys[j];
          const uint16_t of_a = s.cells[i], of_b = s.cells[j];
          if ((a == b ? of_a > of_b : a > b) != bool(i & length)) {
            s.keys[i] = b, s.keys[j] = a, s.cells[i] = of_b, s.cells[j] = of_a;
          }
        }
        barrier();
      }
    }
  }

  POOLGRAD_DEVICE void index(int32_t thread, const Shared& s) const {
    const auto counts = [&](int32_t rank) {
      return rank < tile.sorted && s.cells[rank] < kUncountedCell;
    };
    const auto is_nan = [&](int32_t rank) {
      return rank < tile.sorted && p.order.is_nan(s.keys[rank]);
    };
    const auto is_tap = [&](int32_t cell) {
      return cell >= 0 && cell < tile.cells && s.is_tap[cell];
    };
    for (int32_t i = thread; i < tile.sorted; i += kThreads) {
      s.ranks[s.cells[i] % kUncountedCell] = static_cast<uint16_t>(i);
      if (counts(i) && !counts(i + 1)) s.counts.counted = i + 1;
      if (is_nan(i) && !is_nan(i + 1)) s.counts.nans = i + 1;
      if (!is_tap(i)) continue;
      if (!is_tap(i - tile.move)) s.leaving[atomic_increment(&s.counts.leaving)] = uint16_t(i);
      if (!is_tap(i + tile.move))
        s.entering[atomic_increment(&s.counts.entering)] = uint16_t(i + tile.move);
    }
  }

  // Calls f(cell) for the first window's taps, in order, until it gives true.
  template <typename F>
  POOLGRAD_DEVICE void for_each_tap(const Shared& s, const F& f) const {
    for (int32_t d = 0; d < p.g.d.kernel; ++d) {
      for (int32_t h = 0; h < p.g.h.kernel; ++h) {
        const int32_t row = tile.cell_of({d, h, 0});
        for (int32_t cell = row; cell < row + p.g.w.kernel; ++cell) {
          if (s.is_tap[cell] && f(cell)) return;
        }
      }
    }
  }

  // `origin` is the first cell of the first of `count` windows.
  POOLGRAD_DEVICE void slide(const Shared& s, Item<int32_t> window, int32_t origin,
                             int32_t count) const {
    const Counts all = s.counts;
    int32_t pivot = static_cast<int32_t>(p.rule.rank_among(all.counted + 1));
    int32_t below = 0, counted = 0, nans = 0;  // of the window's taps
    const auto change = [&](int32_t cell, int32_t by) {
      const int32_t rank = s.ranks[origin + cell];
      below += rank < pivot ? by : 0, counted += rank < all.counted ? by : 0;
      nans += rank < all.nans ? by : 0;
    };
    const auto holds = [&](int32_t rank) {
      return s.cells[rank] >= origin && s.is_tap[s.cells[rank] - origin];
    };
    for_each_tap(s, [&](int32_t cell) { return change(cell, 1), false; });
    for (;;) {
      int32_t winner = -1;  // its cell in the first window
      if (counted > 0) {
        const int32_t wanted = static_cast<int32_t>(p.rule.rank_among(counted));
        while (nans == 0 && below > wanted) below -= holds(--pivot);
        while (nans == 0 && (!holds(pivot) || below < wanted)) below += holds(pivot++);
        const Key key = s.keys[nans ? 0 : pivot];
        if (nans == 0 && (pivot == 0 || s.keys[pivot - 1] != key)) {
          winner = s.cells[pivot] - origin;
        } else {
          for_each_tap(s, [&](int32_t cell) {
            const int32_t rank = s.ranks[origin + (winner = cell)];
            return rank < all.counted && s.keys[rank] == key;
          });
        }
      }
      int32_t number = greater(winner, 0);
      p.put_tap(window, winner < 0 ? -1 : p.g.code_of(cells.pop(number)));
      if (--count == 0) return;
      for (int32_t i = 0; i < all.leaving; ++i) change(s.leaving[i], -1), change(s.entering[i], 1);
      origin += tile.move;
      window.at.d += tile.direction.d * int32_t(tile.d.step);
      window.at.h += tile.direction.h * int32_t(tile.h.step);
      window.at.w += tile.direction.w * int32_t(tile.w.step);
    }
  }

  POOLGRAD_DEVICE void operator()(Thread thread) const {
    const Shared s(shared_memory(), tile.sorted, p.g.taps());
    const Item<Index> item = tiles.item(first + thread.block);
    const int32_t channel = int32_t(item.channel);
    const Point start{tile.d.first(item.at.d), tile.h.first(item.at.h), tile.w.first(item.at.w)};
    if (thread.id == 0) s.counts = {};
    fetch(thread.id, s, p.plane(item.slice, channel), start);
    barrier();
    sort(thread.id, s);
    index(thread.id, s);
    barrier();

    const PointOf<int32_t> to = tile.direction;
    const PointOf<int32_t> held{int32_t(tile.d.held(start.d)), int32_t(tile.h.held(start.h)),
                                int32_t(tile.w.held(start.w))};
    for (int32_t n = thread.id;; n += kThreads) {
      int32_t beyond = n;
      const PointOf<int32_t> run = runs.pop(beyond);
      if (beyond) return;
      const int32_t d = run.d * (to.d ? tile.run : 1), h = run.h * (to.h ? tile.run : 1),
                    w = run.w * (to.w ? tile.run : 1);
      if (d >= held.d || h >= held.h || w >= held.w) continue;
      const PointOf<int32_t> output{int32_t(start.d + d * tile.d.step),
                                    int32_t(start.h + h * tile.h.step),
                                    int32_t(start.w + w * tile.w.step)};
      const int32_t origin = tile.cell_of(
          {d * int32_t(tile.d.shift), h * int32_t(tile.h.shift), w * int32_t(tile.w.shift)});
      const int32_t left = to.d ? held.d - d : to.h ? held.h - h : held.w - w;
      slide(s, {item.slice, output, channel}, origin, lesser(left, tile.run));
    }
  }
};

namespace {

// The edges of a larger window would not fit beside its tile.
bool supports(const Call& call) {
  return has_32_bit_offsets(call) && 2 * call.geometry.taps() <= SortedTiles::most_cells(call);
}

bool run(const Call& call, const Buffers& b) {
  const SortedTiles tile(call);
  const Grid<Index> tiles({tile.d.blocks(), tile.h.blocks(), tile.w.blocks()}, call.geometry.inner);
  const Cells<int32_t> cells({tile.d.cells(), tile.h.cells(), tile.w.cells()}), runs(tile.runs());
  return with_key(call, [&](auto key) {
    const SlideOverRanks<decltype(key)> block{{call, b}, tile, tiles, cells, runs};
    launch_blocks(call, call.geometry.outer * tiles.items(), block.shared_bytes(), block);
    return true;
  });
}

constexpr Kernel kKernels[] = {{"quantile.sliding", supports, run}};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda
