// A separable resample in two passes, with a tile in shared memory between them. The pass down the
// columns is the one beside the larger tensor, so that a warp moves whole rows of that.
#pragma once

#include <optional>

#include "cuda/separable/strips.h"

namespace poolgrad::cuda::separable {

// Four adjacent channels, or else one channel of four slices, which suits any layout and alignment.
template <typename E, bool kAdjacent>
class Planes {
 public:
  // Lanes past the tensor's last slice repeat it.
  POOLGRAD_DEVICE Planes(E* tensor, int32_t size, int32_t group, int32_t slices, int32_t channel) {
    const int32_t first = kAdjacent ? group : 4 * group;
    lanes_[0] = advanced(advanced(tensor, first, size), kAdjacent ? 4 * channel : channel);
    POOLGRAD_UNROLL
    for (int c = 1; !kAdjacent && c < 4; ++c) {
      lanes_[c] = advanced(lanes_[0], lesser(c, slices - 1 - first), size);
    }
  }

  POOLGRAD_DEVICE Quad get(int32_t offset) const {
    Pack<std::remove_const_t<E>, 4> elements;
    if constexpr (kAdjacent) elements = load<4>(advanced(lanes_[0], offset));
    Quad quad;
    POOLGRAD_UNROLL
    for (int c = 0; c < 4; ++c) {
      if constexpr (!kAdjacent) elements.at[c] = read(advanced(lanes_[c], offset));
      quad.at[c] = widen(elements.at[c]);
    }
    return quad;
  }

  POOLGRAD_DEVICE E* address(int32_t offset, int c) const {
    return kAdjacent ? advanced(lanes_[0], offset) + c : advanced(lanes_[c], offset);
  }

  POOLGRAD_DEVICE void put(int32_t offset, const Pack<E, 4>& elements) const {
    if constexpr (kAdjacent) {
      store(advanced(lanes_[0], offset), elements);
    } else {
      POOLGRAD_UNROLL
      for (int c = 0; c < 4; ++c) write(advanced(lanes_[c], offset), elements.at[c]);
    }
  }

 private:
  E* lanes_[kAdjacent ? 1 : 4];
};

// Counts of quads: of a tensor, of a tile, or of the items of a pass.
struct Extent {
  Index size() const { return groups * rows * columns * channels; }

  Index groups, rows, columns, channels;
};

struct Position {
  int32_t group, row, column, channel;
};

// Takes a position off a number. Channels vary fastest.
struct Positions {
  explicit Positions(Extent e)
      : rows(e.rows), columns(e.columns), channels(e.channels), size(int32_t(e.size())) {}

  POOLGRAD_DEVICE Position at(int32_t number) const {
    const int32_t channel = channels.pop(number), column = columns.pop(number);
    const int32_t row = rows.pop(number);
    return {number, row, column, channel};
  }

  Radix<int32_t> rows, columns, channels;
  int32_t size;
};

// How the results are cut into tiles. That has no say in the order of a sum.
struct Tiling {
  static constexpr int kThreads = 256;

  // Nothing if the bands of one strip are too long for shared memory.
  static std::optional<Tiling> plan(const Machine&, const Matrices&, const Geometry&, bool adjacent,
                                    bool down_first);

  Extent whole, tile;  // of results; a row is a strip
  Extent between;      // the passes, in shared memory
  Extent tiles;
  Index depth;
};

// What the two orders share. `Finish` turns the sums into elements of the result, and is told where
// each will go.
template <typename T, typename Finish, bool kAdjacent>
struct Tiles {
  using Result = typename Finish::Element;
  static constexpr int kThreads = Tiling::kThreads, kRegisters = 64;
  static constexpr bool kCooperates = true;

  Tiles(const Call& call, const Matrices& s, const Tiling& t, const T* sources, Result* results,
        const Finish& last_step)
      : tables(tabulate(call, s)),
        from{int32_t(s.axes[0].sources()), int32_t(s.axes[1].sources()),
             int32_t(s.axes[2].sources())},
        to{int32_t(s.axes[0].results()), int32_t(s.axes[1].results()),
           int32_t(s.axes[2].results())},
        slices(int32_t(call.geometry.outer)),
        inner(int32_t(call.geometry.inner)),
        groups(int32_t(t.whole.groups)),
        channels(int32_t(t.whole.channels)),
        tile{int32_t(t.tile.groups), int32_t(t.tile.rows), int32_t(t.tile.columns),
             int32_t(t.tile.channels)},
        tiles(t.tiles),
        depths(t.depth),
        divides(s.divides()),
        x(sources),
        y(results),
        finish(last_step) {}

  // A tile's first strip of results, and the result's slice along D.
  struct Corner : Position {
    int32_t d;
  };

  POOLGRAD_DEVICE Corner corner(int32_t block) const {
    const Position p = tiles.at(block);
    int32_t group = p.group;
    const int32_t d = depths.pop(group);
    return {
        {group * tile.group, p.row * tile.row, p.column * tile.column, p.channel * tile.channel},
        d};
  }

  // Calls f(number, position in the tile) for this thread's share of a pass.
  template <typename F>
  POOLGRAD_DEVICE void for_each(int32_t thread, const Corner& c, const Positions& items,
                                int32_t rows, int32_t columns, const F& f) const {
    POOLGRAD_NO_UNROLL
    for (int32_t number = thread; number < items.size; number += kThreads) {
      const Position p = items.at(number);
      if (c.group + p.group >= groups) return;
      if (p.row < rows && p.column < columns && c.channel + p.channel < channels) f(number, p);
    }
  }

  POOLGRAD_DEVICE Planes<const T, kAdjacent> sources(const Corner& c, Position p) const {
    return {x, from.d * from.h * from.w * inner, c.group + p.group, slices, c.channel + p.channel};
  }

  POOLGRAD_DEVICE Planes<Result, kAdjacent> results(const Corner& c, Position p) const {
    return {y, to.d * to.h * to.w * inner, c.group + p.group, slices, c.channel + p.channel};
  }

  // Writes some results of a column, from `at` down.
  template <int kRows>
  POOLGRAD_DEVICE void put(const Planes<Result, kAdjacent>& planes, PointOf<int32_t> at,
                           Pack<Quad, kRows> sums) const {
    if (divides) {
      const Divisor rest = tables.d.divisors[at.d] * tables.w.divisors[at.w];
      POOLGRAD_UNROLL
      for (int k = 0; k < kRows; ++k) {
        const Divisor divisor = rest * tables.h.divisors[lesser(at.h + k, to.h - 1)];
        POOLGRAD_UNROLL
        for (float& sum : sums.at[k].at) sum = divisor.divide(sum);
      }
    }
    const int32_t top = ((at.d * to.h + at.h) * to.w + at.w) * inner;
    const auto put_rows = [&](int32_t rows) {
      POOLGRAD_UNROLL
      for (int k = 0; k < kRows; ++k) {
        const int32_t offset = top + k * to.w * inner;
        const auto where = [&](int c) { return planes.address(offset, c); };
        if (k < rows) planes.put(offset, finish(sums.at[k], where));
      }
    };
    kRows == 1 || at.h + kRows <= to.h ? put_rows(kRows) : put_rows(to.h - at.h);
  }

  Tables tables;
  PointOf<int32_t> from, to;
  int32_t slices, inner, groups, channels;
  Position tile;
  Positions tiles;
  Radix<int32_t> depths;
  bool divides;
  const T* x;
  Result* y;
  Finish finish;
};

// For more results than sources.
template <typename T, typename Finish, bool kAdjacent>
struct AcrossThenDown : Tiles<T, Finish, kAdjacent> {
  static constexpr bool kDownFirst = false;

  static AcrossThenDown of(const Tiles<T, Finish, kAdjacent>& tiles, const Tiling& t) {
    return {tiles, Positions(t.between), Positions(t.tile)};
  }

  Positions across, down;

  POOLGRAD_DEVICE void operator()(Thread thread) const {
    const Strips &ds = this->tables.d, &hs = this->tables.h, &ws = this->tables.w;
    const auto c = this->corner(thread.block);
    const PointOf<int32_t> from = this->from, to = this->to;
    const int32_t inner = this->inner, columns = to.w - c.column;
    const Sources rows = hs.sources_of(c.row, this->tile.row);
    Quad* const between = reinterpret_cast<Quad*>(shared_memory());

    this->for_each(thread.id, c, across, rows.count, columns, [&](int32_t number, Position p) {
      const auto planes = this->sources(c, p);
      const auto row = [&](int32_t d) {
        const int32_t start = (d * from.h + rows.first + p.row) * from.w;
        const auto source = [&](int32_t w) { return planes.get((start + w) * inner); };
        return ws.template sums<1, 2>(c.column + p.column, source).at[0];
      };
      between[number] = ds.template sums<1, 1>(c.d, row).at[0];
    });
    barrier();

    const int32_t pitch = this->tile.column * this->tile.channel;
    this->for_each(thread.id, c, down, hs.count - c.row, columns, [&](int32_t, Position p) {
      const int32_t strip = c.row + p.row;
      const int32_t column = (p.group * across.rows.radix() - rows.first) * pitch +
                             p.column * this->tile.channel + p.channel;
      const auto sums = hs.template sums<kStrip, 1>(
          strip, [&](int32_t h) { return between[column + h * pitch]; });
      this->put(this->results(c, p), {c.d, strip * kStrip, c.column + p.column}, sums);
    });
  }
};

// For more sources than results.
template <typename T, typename Finish, bool kAdjacent>
struct DownThenAcross : Tiles<T, Finish, kAdjacent> {
  static constexpr bool kDownFirst = true;
  static constexpr int kRegisters = 80;

  static DownThenAcross of(const Tiles<T, Finish, kAdjacent>& tiles, const Tiling& t) {
    const Extent& e = t.between;
    return {tiles, Positions({e.groups, t.tile.rows, e.columns, e.channels}),
            Positions({e.groups, e.rows, t.tile.columns, e.channels})};
  }

  Positions down, across;

  POOLGRAD_DEVICE void operator()(Thread thread) const {
    const Strips &ds = this->tables.d, &hs = this->tables.h, &ws = this->tables.w;
    const auto c = this->corner(thread.block);
    const PointOf<int32_t> from = this->from, to = this->to;
    const int32_t inner = this->inner, step = this->tile.channel;
    const int32_t pitch = down.columns.radix() * step, rows = to.h - c.row * kStrip;
    const Sources columns = ws.sources_of(c.column, this->tile.column);
    const Sources slices = read(ds.sources + c.d);
    Quad* const between = reinterpret_cast<Quad*>(shared_memory());

    this->for_each(thread.id, c, down, hs.count - c.row, columns.count, [&](int32_t, Position p) {
      const auto planes = this->sources(c, p);
      Quad* const own = between + (p.group * across.rows.radix() + p.row * kStrip) * pitch +
                        p.column * step + p.channel;
      POOLGRAD_NO_UNROLL
      for (int32_t d = 0; d < slices.count; ++d) {
        const int32_t top = (slices.first + d) * from.h * from.w + columns.first + p.column;
        const float share = read(ds.weights + d * ds.count + c.d);
        const auto sums = hs.template sums<kStrip, 4>(
            c.row + p.row, [&](int32_t h) { return planes.get((top + h * from.w) * inner); });
        POOLGRAD_UNROLL
        for (int k = 0; k < kStrip; ++k) {
          if (p.row * kStrip + k >= rows) break;
          Quad total = d ? own[k * pitch] : Quad{};
          POOLGRAD_UNROLL
          for (int n = 0; n < 4; ++n) total.at[n] = std::fma(share, sums.at[k].at[n], total.at[n]);
          own[k * pitch] = total;
        }
      }
    });
    barrier();

    this->for_each(thread.id, c, across, rows, to.w - c.column, [&](int32_t, Position p) {
      const int32_t row =
          (p.group * across.rows.radix() + p.row) * pitch + p.channel - columns.first * step;
      const auto source = [&](int32_t w) { return between[row + w * step]; };
      const auto sum =
          slices.count ? ws.template sums<1, 4>(c.column + p.column, source) : Pack<Quad, 1>{};
      this->put(this->results(c, p), {c.d, c.row * kStrip + p.row, c.column + p.column}, sum);
    });
  }
};

// Gives false, and does nothing, if no tile fits.
template <template <typename, typename, bool> class Order, typename T, typename Finish>
bool run_tiles(const Call& call, const Matrices& matrices, const T* x, typename Finish::Element* y,
               const Finish& finish) {
  const Machine machine(call.services);
  const auto run = [&](auto adjacent) {
    using Block = Order<T, Finish, adjacent>;
    const auto t = Tiling::plan(machine, matrices, call.geometry, adjacent, Block::kDownFirst);
    if (!t) return false;
    machine.run(t->tiles.size() * t->depth, t->between.size() * sizeof(Quad),
                Block::of({call, matrices, *t, x, y, finish}, *t));
    return true;
  };
  return has_whole_packs<float>(call.geometry.inner, x, y) ? run(std::true_type{})
                                                           : run(std::false_type{});
}

}  // namespace poolgrad::cuda::separable
