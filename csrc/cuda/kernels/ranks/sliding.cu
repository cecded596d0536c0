// `quantile` for long windows and for footprints, on a sorted tile. A thread slides a window over a
// run of outputs. It keeps a pivot among the ranks, and counts the taps below that from the
// window's edge alone; the next answer is a short walk from there.

#include "cuda/kernels/ranks/sorted_tiles.h"

namespace poolgrad::cuda {

struct SlidingRuns {
  explicit SlidingRuns(const SortedShape& tile) {
    const BlockAxis &d = tile.d, &h = tile.h, &w = tile.w;
    // Windows slide where their edge is smallest; if they can, not along W, so that neighbouring
    // threads write neighbouring results.
    const auto gain = [](const BlockAxis& a) {
      return a.windows > 1 ? a.axis.kernel * 16 / a.shift : 0;
    };
    const BlockAxis* along = &h;
    for (const BlockAxis* a : {&d, &w}) along = gain(*a) > gain(*along) ? a : along;
    direction = {along == &d, along == &h, along == &w};
    const Index lines = d.windows * h.windows * w.windows / along->windows;
    length = int32_t(ceil_div(along->windows, greater<Index>(kSortThreads / lines, 1)));
    move = int32_t(along->shift) * tile.cell_of(direction);
    const auto runs = [&](const BlockAxis& a) {
      return ceil_div<Index>(a.windows, &a == along ? length : 1);
    };
    count = {runs(d), runs(h), runs(w)};
  }

  PointOf<int32_t> direction;
  int32_t length, move;  // a thread's windows, and the cells from one to the next
  Point count;
};

template <typename Key>
struct SlideOverRanks : SortedTiles<Key> {
  using Base = SortedTiles<Key>;
  using Base::p, Base::tile, Base::cells;
  static constexpr int kRegisters = 96;
  static constexpr uint16_t kNoRank = 0xffff;

  struct Counts {
    int32_t nans, leaving, entering;
  };

  struct Shared : SortedCells<Key> {
    POOLGRAD_DEVICE Shared(const SortedCells<Key>& sorted, int32_t size, int32_t taps)
        : SortedCells<Key>(sorted),
          counts(*reinterpret_cast<Counts*>(sorted.end(size))),
          ranks(reinterpret_cast<uint16_t*>(&counts + 1)),
          leaving(ranks + size),
          entering(leaving + taps),
          is_tap(reinterpret_cast<uint8_t*>(entering + taps)) {}

    Counts& counts;
    uint16_t* ranks;               // by cell
    uint16_t *leaving, *entering;  // the edges of the tile's first window, in any order
    uint8_t* is_tap;               // of that window, by cell
  };

  SlidingRuns plan;
  Cells<int32_t> runs;

  Index own_bytes() const { return sizeof(Counts) + 3 * tile.sorted + 4 * p.g.taps(); }

  POOLGRAD_DEVICE void index(int32_t thread, const Shared& s) const {
    if (thread == 0) s.counts = {};
    for (int32_t i = thread; i < tile.sorted; i += kSortThreads) {
      int32_t number = i;
      const PointOf<int32_t> at = cells.pop(number);
      s.is_tap[i] = i < tile.cells && at.d < p.g.d.kernel && at.h < p.g.h.kernel &&
                    at.w < p.g.w.kernel && p.rule.footprint.has(at.d, at.h, at.w);
      s.ranks[s.cells[i] % kUncountedCell] = s.cells[i] < kUncountedCell ? uint16_t(i) : kNoRank;
    }
    barrier();
    const auto is_nan = [&](int32_t rank) {
      return rank < tile.sorted && p.order.is_nan(s.keys[rank]);
    };
    const auto is_tap = [&](int32_t cell) {
      return cell >= 0 && cell < tile.cells && s.is_tap[cell];
    };
    for (int32_t i = thread; i < tile.sorted; i += kSortThreads) {
      if (is_nan(i) && !is_nan(i + 1)) s.counts.nans = i + 1;
      if (!is_tap(i)) continue;
      if (!is_tap(i - plan.move)) s.leaving[atomic_increment(&s.counts.leaving)] = uint16_t(i);
      if (!is_tap(i + plan.move))
        s.entering[atomic_increment(&s.counts.entering)] = uint16_t(i + plan.move);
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
    int32_t pivot = static_cast<int32_t>(p.rule.rank_among(tile.cells));
    int32_t below = 0, counted = 0, nans = 0;  // of the window's taps
    const auto change = [&](int32_t cell, int32_t by) {
      const int32_t rank = s.ranks[origin + cell];
      below += rank < pivot ? by : 0, counted += rank != kNoRank ? by : 0;
      nans += rank < all.nans ? by : 0;
    };
    const auto holds = [&](int32_t rank) {
      const int32_t cell = s.cells[rank];
      return cell >= origin && cell < kUncountedCell && s.is_tap[cell - origin];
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
            return rank != kNoRank && s.keys[rank] == key;
          });
        }
      }
      int32_t number = greater(winner, 0);
      p.put_tap(window, winner < 0 ? -1 : p.g.code_of(cells.pop(number)));
      if (--count == 0) return;
      for (int32_t i = 0; i < all.leaving; ++i) change(s.leaving[i], -1), change(s.entering[i], 1);
      origin += plan.move;
      window.at.d += plan.direction.d * int32_t(tile.d.step);
      window.at.h += plan.direction.h * int32_t(tile.h.step);
      window.at.w += plan.direction.w * int32_t(tile.w.step);
    }
  }

  POOLGRAD_DEVICE void operator()(Thread thread) const {
    const Item<int32_t> start = this->first_window(thread.block);
    const Shared s(this->sort(thread.id, start), tile.sorted, p.g.taps());
    index(thread.id, s);
    barrier();

    const PointOf<int32_t> to = plan.direction;
    const PointOf<int32_t> held = this->held(start);
    for (int32_t n = thread.id;; n += kSortThreads) {
      int32_t beyond = n;
      const PointOf<int32_t> run = runs.pop(beyond);
      if (beyond) return;
      const int32_t d = run.d * (to.d ? plan.length : 1), h = run.h * (to.h ? plan.length : 1),
                    w = run.w * (to.w ? plan.length : 1);
      if (d >= held.d || h >= held.h || w >= held.w) continue;
      const int32_t left = to.d ? held.d - d : to.h ? held.h - h : held.w - w;
      slide(s, this->window(start, {d, h, w}), this->first_cell({d, h, w}),
            lesser(left, plan.length));
    }
  }
};

namespace {

bool run(const Call& call, const Buffers& b) {
  const SortedShape tile(call, [](const SortedShape&) { return true; });
  const SlidingRuns plan(tile);
  return with_key(call, [&](auto key) {
    launch_sorted(call,
                  SlideOverRanks<decltype(key)>{{call, b, tile}, plan, Cells<int32_t>(plan.count)});
    return true;
  });
}

constexpr Kernel kKernels[] = {{"quantile.sliding", fits_a_sorted_tile, run}};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda
