// `quantile` for large windows that overlap. A tile of cells is sorted once, which gives each a
// rank of its own. One window then snakes over the tile as a set of ranks, and each move changes
// only those on its edge: so the cost grows with a window's width, and in 1-D not at all.
//
// Built for: avx2 sse2 neon

#include "cpu/runtime/interrupts.h"
#include "families/ranks/cpu/rank_set.h"
#include "families/ranks/ranks.h"

namespace poolgrad::cpu {
namespace {

// Larger tiles sort fewer cells twice, but spread a window over more ranks.
struct TileShape {
  explicit TileShape(const QuantileCall& call)
      : axes{BlockAxis(call.geometry.d), BlockAxis(call.geometry.h), BlockAxis(call.geometry.w)} {
    constexpr Index kShortestSide[] = {1, 1024, 48, 16};  // by the number of axes that slide
    const int sliding = axes[0].shares() + axes[1].shares() + axes[2].shares();
    for (BlockAxis& a : axes) {
      a.hold_about(
          ceil_div(greater((4 - sliding) * a.axis.kernel, kShortestSide[sliding]), a.shift));
    }
  }

  Index cells() const { return axes[0].cells() * axes[1].cells() * axes[2].cells(); }
  Index windows() const { return axes[0].windows * axes[1].windows * axes[2].windows; }

  BlockAxis axes[3];
};

// What all the threads know of a call's tiles. Cells are numbered row-major.
struct Plan : TileShape {
  // To the next window along an axis.
  struct Move {
    int axis;
    int32_t cells, windows;                  // how far it goes
    std::vector<int32_t> leaving, entering;  // from the first cell of the window that it starts at
  };

  explicit Plan(const QuantileCall& call) : TileShape(call), g(call.geometry), rule(call.settings) {
    const Index pitches[] = {axes[1].cells() * axes[2].cells(), axes[2].cells(), 1};
    codes.assign(cells(), -1);
    for (Index d = 0; d < g.d.kernel; ++d) {
      for (Index h = 0; h < g.h.kernel; ++h) {
        for (Index w = 0; w < g.w.kernel; ++w) {
          if (!rule.footprint.has(d, h, w)) continue;
          taps.push_back(int32_t(d * pitches[0] + h * pitches[1] + w));
          codes[taps.back()] = int32_t(g.code_of({d, h, w}));
        }
      }
    }
    const auto is_tap = [&](Index cell) { return cell >= 0 && cell < cells() && codes[cell] >= 0; };
    for (int i = 2, windows = 1; i >= 0; windows *= int(axes[i--].windows)) {
      Move& move = moves[2 - i] = {i, int32_t(axes[i].shift * pitches[i]), windows, {}, {}};
      if (axes[i].windows == 1) continue;
      for (const int32_t tap : taps) {
        if (!is_tap(tap - move.cells)) move.leaving.push_back(tap);
        if (!is_tap(tap + move.cells)) move.entering.push_back(tap + move.cells);
      }
    }
    // The cheapest move is made most often.
    const auto cost = [](const Move& move) { return move.leaving.size() - 1; };  // none: the most
    for (const int i : {0, 1, 0}) {
      if (cost(moves[i + 1]) < cost(moves[i])) std::swap(moves[i], moves[i + 1]);
    }
  }

  const Geometry g;
  const Quantile rule;
  std::vector<int32_t> taps;   // the first window's cells
  std::vector<int32_t> codes;  // for each cell, its code in that window, or -1
  Move moves[3];
};

// A tile's cells by rank. NaNs come first, and ties keep the order of their taps.
class RankedTile {
 public:
  explicit RankedTile(const Plan& plan)
      : plan_(plan),
        uncounted_(static_cast<uint32_t>(plan.cells() / 64 * 64 + 64)),
        pages_(uncounted_ / kPage + 1),
        places_(plan.cells()),
        cells_(plan.cells()),
        first_ties_(plan.cells()),
        bytes_(pages_ * kPage),
        counts_(pages_) {}

  // Takes the cells that count, in order. With `any_tie`, it does not matter which of those wins.
  template <typename Item>
  void assign(const Item* sorted, Index count, Index nans, bool any_tie) {
    uint32_t *const places = places_.data(), *const cells = cells_.data();
    uint32_t* const ties = first_ties_.data();
    clipped_ = count < plan_.cells(), nans_ = static_cast<uint32_t>(nans);
    if (clipped_) std::fill_n(places, plan_.cells(), uncounted_);
    for (uint32_t rank = 0, tie = 0; rank < count; ++rank) {
      tie = any_tie || sorted[rank].key != sorted[rank - (rank > 0)].key ? rank : tie;
      places[cells[rank] = sorted[rank].cell] = place_of(rank), ties[rank] = tie;
    }
  }

  // Writes each window's winning cell, or -1. A count for each page of ranks lets a search skip
  // empty pages, but slows every move. So pages are counted only if they outnumber a move's cells.
  void find_winners(const Index (&held)[3], int32_t* winners) const {
    const bool paged = pages_ > 2 + Index(plan_.moves[0].leaving.size());
    paged ? slide<true>(held, winners) : slide<false>(held, winners);
  }

 private:
  // Of some ranks that tie, the first in the window that starts at cell `origin`.
  template <typename Set>
  POOLGRAD_INLINE uint32_t first_tie(const Set& set, uint32_t begin, uint32_t end,
                                     Index origin) const {
    const uint32_t* const cells = cells_.data();
    for (uint32_t left = end - begin; left > 128; left -= left / 2) {
      begin += cells[begin + left / 2] <= origin ? left / 2 : 0;
    }
    return set.first_of(begin, end);
  }

  template <bool kPaged>
  __attribute__((noinline)) void slide(const Index (&held)[3], int32_t* winners) const {
    RankSet<kPaged> set(bytes_.data(), counts_.data(), pages_);
    const uint32_t* places = places_.data();  // from the window's first cell
    const Quantile rule = plan_.rule;
    const uint32_t uncounted = uncounted_;
    Index count = 0;
    for (const int32_t tap : plan_.taps) set.insert(places[tap]), count += places[tap] != uncounted;
    Index left[3], wanted = rule.rank_among(count);
    bool backwards[3] = {};
    const bool lengthy = plan_.cells() > 1 << 16;
    for (int i = 0; i < 3; ++i) left[i] = held[plan_.moves[i].axis] - 1;
    for (;;) {
      if (count == 0) {
        *winners = -1;
      } else {
        const Index origin = places - places_.data();
        uint32_t rank = nans_ ? first_tie(set, 0, nans_, origin) : 0;
        if (rank >= nans_) {
          rank = set.nth(static_cast<int32_t>(wanted));
          const uint32_t tie = first_ties_.data()[rank];
          if (tie != rank) rank = first_tie(set, tie, rank, origin);
        }
        *winners = cells_.data()[rank];
      }

      int i = 0;
      for (; left[i] == 0; ++i) {
        if (i == 2) return;
        left[i] = held[plan_.moves[i].axis] - 1, backwards[i] = !backwards[i];
      }
      --left[i];
      if (i > 0 && lengthy) heed_interrupts();
      const Plan::Move& move = plan_.moves[i];
      const int32_t *out = move.leaving.data(), *in = move.entering.data();
      const Index edge = move.leaving.size();
      if (backwards[i]) places -= move.cells, winners -= move.windows, std::swap(out, in);
#pragma GCC unroll 2
      for (Index j = 0; j < edge; ++j) set.erase(places[out[j]]), set.insert(places[in[j]]);
      if (clipped_) {
        for (Index j = 0; j < edge; ++j) {
          count += (places[out[j]] == uncounted) - (places[in[j]] == uncounted);
        }
        wanted = rule.rank_among(count);
      }
      if (!backwards[i]) places += move.cells, winners += move.windows;
    }
  }

  const Plan& plan_;
  const uint32_t uncounted_;  // the place of all such cells
  const Index pages_;
  const Scratch<uint32_t> places_, cells_, first_ties_;  // by cell, and by rank
  const Scratch<uint8_t> bytes_;
  const Scratch<int32_t> counts_;
  uint32_t nans_ = 0;
  bool clipped_ = false;
};

template <typename Key>
class TileSelector {
 public:
  TileSelector(const Plan& plan, Order<Key> order)
      : plan_(plan),
        order_(order),
        ranked_(plan),
        bits_(plan.cells()),
        items_(2 * plan.cells()),
        columns_(plan.axes[2].cells()),
        winners_(plan.windows()) {}

  // `at` is the offset of the result's plane.
  void select(const Key* plane, Point tile, Key* y, void* code, CodeType type, Index at) {
    const auto& [d, h, w] = plan_.axes;
    const Point first{d.first(tile.d), h.first(tile.h), w.first(tile.w)};
    const Index held[] = {d.held(first.d), h.held(first.h), w.held(first.w)};
    if (held[0] == 0 || held[1] == 0 || held[2] == 0) return;
    heed_interrupts();
    const Index count = fetch(plane, first);
    const Item* const sorted = sort(count);
    Index nans = 0;
    while (order_.floating() && nans < count && sorted[nans].key == 0) ++nans;
    ranked_.assign(sorted, count, nans, !code && !order_.floating());
    ranked_.find_winners(held, winners_.data());

    const Geometry& g = plan_.g;
    for (Index i = 0; i < held[0]; ++i) {
      for (Index j = 0; j < held[1]; ++j) {
        const int32_t* const winners = winners_.data() + (i * h.windows + j) * w.windows;
        Index origin = (i * d.shift * h.cells() + j * h.shift) * w.cells();
        Index to =
            at + g.output_cell({first.d + i * d.step, first.h + j * h.step, first.w}) * g.inner;
        for (Index k = 0; k < held[2]; ++k, origin += w.shift, to += w.step * g.inner) {
          const int32_t cell = winners[k];
          y[to] = cell < 0 ? Key{} : bits_.data()[cell];
          if (code) store_code(code, type, to, cell < 0 ? -1 : plan_.codes[cell - origin]);
        }
      }
    }
  }

 private:
  struct Item {
    Bits<Key> key;  // from 0
    uint32_t cell;
  };

  // Gives the number of cells that count.
  Index fetch(const Key* plane, Point first) {
    const auto& [d, h, w] = plan_.axes;
    const Border border = plan_.rule.border;
    const Order<Key> order = order_;
    const Index width = w.cells(), inner = plan_.g.inner;
    Index* const columns = columns_.data();
    for (Index k = 0; k < width; ++k) columns[k] = w.input(border, first.w, k);
    Key* const bits = bits_.data();
    Item* item = items_.data();
    for (Index i = 0, cell = 0; i < d.cells(); ++i) {
      for (Index j = 0; j < h.cells(); ++j, cell += width) {
        const Index row =
            offset_of(plan_.g, {d.input(border, first.d, i), h.input(border, first.h, j), 0});
        for (Index k = 0; row != kUncounted && k < width; ++k) {
          if (columns[k] == kUncounted) continue;
          const Key value = row < 0 || columns[k] < 0 ? Key{} : plane[row + columns[k] * inner];
          bits[cell + k] = value;
          *item++ = {Bits<Key>(order.key_of(value) ^ Order<Key>::kLowest), uint32_t(cell + k)};
        }
      }
    }
    return item - items_.data();
  }

  // A stable radix sort, which skips the bytes that all keys share.
  const Item* sort(Index count) {
    Item *from = items_.data(), *to = from + plan_.cells();
    const auto digit = [](const Item& item, size_t i) { return uint8_t(item.key >> 8 * i); };
    uint32_t starts[sizeof(Key)][256] = {};
    for (Index n = 0; n < count; ++n) {
      const Item item = from[n];
      for (size_t i = 0; i < sizeof(Key); ++i) ++starts[i][digit(item, i)];
    }
    for (size_t i = 0; count > 0 && i < sizeof(Key); ++i) {
      if (starts[i][digit(*from, i)] == count) continue;
      heed_interrupts();
      uint32_t total = 0;
      for (uint32_t& start : starts[i]) total += std::exchange(start, total);
      for (Index n = 0; n < count; ++n) to[starts[i][digit(from[n], i)]++] = from[n];
      std::swap(from, to);
    }
    return from;
  }

  const Plan& plan_;
  const Order<Key> order_;
  RankedTile ranked_;
  const Scratch<Key> bits_;
  const Scratch<Item> items_;
  const Scratch<Index> columns_;
  const Scratch<int32_t> winners_;
};

bool supports(const QuantileCall& call) {
  return call.settings.taps >= 1 && TileShape(call).cells() < Index{1} << 30;
}

bool run(const QuantileCall& call, const Buffers& b) {
  const Plan plan(call);
  const Geometry& g = plan.g;
  const Point size{plan.axes[0].blocks(), plan.axes[1].blocks(), plan.axes[2].blocks()};
  return with_order(call, b, [&](auto order, auto* x, auto* y) {
    parallel(weighed(call, 16), g.outer * size.d * size.h * size.w * g.inner, [&](Range tasks) {
      TileSelector selector(plan, order);
      for (Index task = tasks.begin; task < tasks.end; ++task) {
        const Index channel = task % g.inner, tile = task / g.inner, row = tile / size.w;
        const Index slice = row / size.h / size.d;
        selector.select(x + slice * g.input_cells() * g.inner + channel,
                        {row / size.h % size.d, row % size.h, tile % size.w}, y, b.result_code,
                        call.code_type, slice * g.output_cells() * g.inner + channel);
      }
    });
    return true;
  });
}

constexpr Kernel kKernels[] = {kQuantile.kernel<supports, run>("quantile.sliding")};

}  // namespace
}  // namespace poolgrad::cpu
