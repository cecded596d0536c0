// Tiles of stride-1 windows whose inputs a block stages in shared memory, together with what the
// padding holds. No tap then needs a test, whatever the border and the layout.
//
// A staged row has a group of channels innermost, so neighbouring lanes take neighbouring words. A
// thread takes a strip of windows, one below another.
#pragma once

#include <optional>

#include "core/border.h"
#include "cuda/runtime/address.h"
#include "cuda/runtime/launch.h"

namespace poolgrad::cuda {

inline bool has_dense_windows(const Geometry& g) {
  return has_windows(g.d, g.d.kernel, 1) && has_windows(g.h, g.h.kernel, 1) &&
         has_windows(g.w, g.w.kernel, 1);
}

// The same windows and codes, with the slices along a spare axis, so that a tile can hold many.
inline Geometry with_slices_stacked(const Geometry& g) {
  Geometry stacked = g.with_planes_stacked();
  if (g.d.is_identity() && g.h.is_identity()) {
    stacked.h = {stacked.d.input * g.h.input, stacked.d.input * g.h.input}, stacked.d = {};
  }
  return fits_32_bits(stacked) ? stacked : g;
}

// The largest share of `count` that is needed to cut it into no more pieces than `most` would.
inline Index even_share(Index count, Index most) { return ceil_div(count, ceil_div(count, most)); }

// Calls f with an unsigned integer of 1, 2 or 4 bytes.
template <typename F>
POOLGRAD_DEVICE void with_width(int bytes, const F& f) {
  bytes == 4 ? f(uint32_t{}) : bytes == 2 ? f(uint16_t{}) : f(uint8_t{});
}

// What a kernel asks of its tiles.
struct TileNeeds {
  Index strip;                     // a thread's windows
  Index element_bytes;             // in global memory: 1, 2 or 4
  Index cell_bytes, window_bytes;  // in shared memory
};

struct TileShape {
  static constexpr Index kSpareBytes = 16;  // for a kernel's own counters

  Point windows;
  Index group;

  Point extent(const Geometry& g) const {
    return {windows.d + g.d.reach(), windows.h + g.h.reach(), windows.w + g.w.reach()};
  }

  Index outputs() const { return windows.d * windows.h * windows.w * group; }

  double shared_bytes(const Geometry& g, const TileNeeds& needs) const {
    const Point e = extent(g);
    const double rows = double(e.d) * e.h, pitch = double(e.w) * group;
    return kSpareBytes + 4 * (rows + pitch) + rows * pitch * needs.cell_bytes +
           outputs() * needs.window_bytes;
  }

  // For each output, in instructions. A byte from L2 takes as long as six, and comes in a sector.
  double cost(const Geometry& g, const TileNeeds& needs) const {
    const Point e = extent(g);
    const double bytes = group == g.inner ? needs.element_bytes : 32.0 / group;
    return double(e.d * e.h * e.w * group) / outputs() * (40 + 6 * bytes) + 12 * bytes;
  }

  // Grows along the axis whose margin weighs most. False if not even the least tile fits.
  bool grow(const Geometry& g, const TileNeeds& needs, Index most_outputs) {
    const Index warp = ceil_div<Index>(32, group);
    struct {
      const Axis& axis;
      Index &size, step;
      bool is_done = false;
    } sides[] = {{g.w, windows.w, lesser(warp, g.w.output)},
                 {g.h, windows.h, needs.strip},
                 {g.d, windows.d, 1}};
    for (auto& side : sides) side.size = side.step;
    if (shared_bytes(g, needs) > kMaxSharedBytes) return false;
    for (;;) {
      decltype(&sides[0]) next = nullptr;
      for (auto& side : sides) {
        if (side.is_done || side.size >= side.axis.output) continue;
        if (!next || side.axis.reach() * next->size > next->axis.reach() * side.size) next = &side;
      }
      if (!next) break;
      next->size += next->step;
      next->is_done = outputs() > most_outputs || shared_bytes(g, needs) > kMaxSharedBytes;
      if (next->is_done) next->size -= next->step;
    }
    for (auto& side : sides) {
      side.size = round_up(even_share(side.axis.output, side.size), side.step);
    }
    windows.w = lesser(windows.w, g.w.output);
    return true;
  }
};

class BorderedTiles {
 public:
  struct Strip {
    Item<int32_t> first;  // window
    int32_t cell;         // of its first tap
    int32_t count;        // of its windows that exist, which may be 0 or less
  };

  // The geometry must have dense windows, and fit 32 bits.
  static std::optional<BorderedTiles> plan(const Machine& machine, const Geometry& g, Border border,
                                           const TileNeeds& needs) {
    const Index outputs = g.outer * g.output_cells() * g.inner;
    const Index most = clamped<Index>(outputs / (4 * machine.multiprocessors()), 1024, 4096);
    std::optional<TileShape> best;
    for (Index group = lesser<Index>(32 / needs.element_bytes, 16); group > 0; group /= 2) {
      if (group >= 2 * g.inner) continue;
      TileShape shape{{}, even_share(g.inner, group)};
      if (!shape.grow(g, needs, most)) continue;
      if (!best || shape.cost(g, needs) < best->cost(g, needs)) best = shape;
    }
    if (!best) return {};
    const BorderedTiles tiles(g, border, needs, *best);
    if (tiles.blocks > Machine::max_offset()) return {};
    return tiles;
  }

  // The first window of a block's tile.
  POOLGRAD_DEVICE Item<int32_t> origin(int32_t block) const {
    const Item<int32_t> tile = tiles_.item(block);
    return {tile.slice,
            {tile.at.d * windows_.d, tile.at.h * windows_.h, tile.at.w * windows_.w},
            tile.channel * group};
  }

  // Calls use(cell, bits, counts) for each cell, with an element in the high bits. `sources` takes
  // a word for each row and column. It has a barrier before the first use, but none after the last.
  template <int kThreads, typename Use>
  POOLGRAD_DEVICE void stage(int32_t thread, const Item<int32_t>& origin, const void* input,
                             int32_t* sources, const Use& use) const {
    list_sources<kThreads>(thread, origin, sources);
    barrier();
    with_width(element_bytes, [&](auto element) {
      constexpr int kInFlight = 4;
      const auto* const slice = slice_of<decltype(element)>(input, origin);
      POOLGRAD_NO_UNROLL
      for (int32_t first = thread; first < cells; first += kInFlight * kThreads) {
        Source from[kInFlight];
        uint32_t bits[kInFlight];
        POOLGRAD_UNROLL
        for (int i = 0; i < kInFlight; ++i) {
          from[i] = source(sources, lesser(first + i * kThreads, cells - 1));
          bits[i] = from[i].kind < 0 ? 0 : read(advanced(slice, from[i].offset));
        }
        POOLGRAD_UNROLL
        for (int i = 0; i < kInFlight; ++i) {
          if (i > 0 && first + i * kThreads >= cells) continue;
          use(first + i * kThreads, int32_t(bits[i] << (32 - 8 * sizeof element)),
              from[i].kind != kNothing);
        }
      }
    });
  }

  // What `stage` gave for a cell.
  POOLGRAD_DEVICE int32_t read_again(const Item<int32_t>& origin, const void* input,
                                     const int32_t* sources, int32_t cell) const {
    const Source from = source(sources, cell);
    uint32_t bits = 0;
    with_width(element_bytes, [&](auto element) {
      if (from.kind >= 0) bits = read(slice_of<decltype(element)>(input, origin) + from.offset);
    });
    return int32_t(bits << (32 - 8 * element_bytes));
  }

  POOLGRAD_DEVICE Strip strip(const Item<int32_t>& origin, int32_t number) const {
    const int32_t column = strip_columns_.pop(number);
    const int32_t h = strip_rows_.pop(number) * strip_, d = number;
    int32_t w = column;
    const int32_t channel = origin.channel + channels_.pop(w);
    const PointOf<int32_t> at{origin.at.d + d, origin.at.h + h, origin.at.w + w};
    const bool exists = at.d < g.d.output && at.w < g.w.output && channel < g.inner;
    return {{origin.slice, at, channel},
            d * layer + h * pitch + column,
            exists ? lesser(g.h.output - at.h, strip_) : 0};
  }

  // Writes the low `bytes` of a word for each window of a strip.
  template <int kCount>
  POOLGRAD_DEVICE void put(void* output, int bytes, const Strip& strip,
                           const int32_t (&words)[kCount]) const {
    const Item<int32_t>& first = strip.first;
    const uint32_t offset = g.output_cell(first.at) * g.inner + first.channel;
    const uint32_t down = g.w.output * g.inner;
    with_width(bytes, [&](auto element) {
      using E = decltype(element);
      E* const to = static_cast<E*>(output) + first.slice * slice_outputs_;
      POOLGRAD_UNROLL
      for (int r = 0; r < kCount; ++r) {
        if (r < strip.count) write(advanced(to, offset + r * down), static_cast<E>(words[r]));
      }
    });
  }

  GeometryOf<int32_t> g;
  Border border;
  int32_t element_bytes;
  int32_t group, pitch, layer;  // the cells from one tap to the next, along W, H and D
  int32_t cells, lines, strips;
  Index blocks, shared_bytes;

 private:
  static constexpr int32_t kZero = -1, kNothing = -2;

  struct Source {
    uint32_t offset;
    int32_t kind;  // one of the two above, or else not negative
  };

  BorderedTiles(const Geometry& whole, Border own_border, const TileNeeds& needs,
                const TileShape& shape)
      : g(geometry_in<int32_t>(whole)),
        border(own_border),
        element_bytes(int32_t(needs.element_bytes)),
        group(int32_t(shape.group)),
        pitch(int32_t(shape.extent(whole).w * group)),
        layer(int32_t(shape.extent(whole).h * pitch)),
        cells(int32_t(shape.extent(whole).d * layer)),
        lines(pitch + cells / pitch),
        strips(int32_t(shape.outputs() / needs.strip)),
        shared_bytes(Index(shape.shared_bytes(whole, needs))),
        windows_{int32_t(shape.windows.d), int32_t(shape.windows.h), int32_t(shape.windows.w)},
        strip_(int32_t(needs.strip)),
        slice_inputs_(g.input_cells() * g.inner),
        slice_outputs_(g.output_cells() * g.inner),
        tiles_({ceil_div(g.d.output, windows_.d), ceil_div(g.h.output, windows_.h),
                ceil_div(g.w.output, windows_.w)},
               ceil_div(g.inner, group)),
        channels_(group),
        columns_(pitch),
        rows_(layer / pitch),
        strip_columns_(windows_.w * group),
        strip_rows_(windows_.h / strip_) {
    blocks = whole.outer * tiles_.items();
  }

  template <typename E>
  POOLGRAD_DEVICE const E* slice_of(const void* input, const Item<int32_t>& origin) const {
    return static_cast<const E*>(input) + origin.slice * slice_inputs_;
  }

  POOLGRAD_DEVICE int32_t input_along(const AxisOf<int32_t>& axis, int32_t window) const {
    const int32_t position = window - axis.low;
    return counted(border, axis).contains(position) ? source_of(border, position, axis.input)
                                                    : kNothing;
  }

  // The offsets of the columns, and then of the rows.
  template <int kThreads>
  POOLGRAD_DEVICE void list_sources(int32_t thread, const Item<int32_t>& origin,
                                    int32_t* sources) const {
    POOLGRAD_NO_UNROLL
    for (int32_t i = thread; i < lines; i += kThreads) {
      if (int32_t rest = i; i < pitch) {
        const int32_t channel = origin.channel + channels_.pop(rest);
        const int32_t w = channel < g.inner ? input_along(g.w, origin.at.w + rest) : kNothing;
        sources[i] = w < 0 ? w : w * g.inner + channel;
      } else {
        const int32_t h = input_along(g.h, origin.at.h + rows_.pop(rest -= pitch));
        const int32_t d = input_along(g.d, origin.at.d + rest), least = lesser(d, h);
        sources[i] = least < 0 ? least : g.input_cell({d, h, 0}) * g.inner;
      }
    }
  }

  POOLGRAD_DEVICE Source source(const int32_t* sources, int32_t cell) const {
    const int32_t* const rows = sources + pitch;
    const int32_t column = sources[columns_.pop(cell)], row = rows[cell];
    return {uint32_t(column + row), lesser(column, row)};
  }

  PointOf<int32_t> windows_;
  int32_t strip_, slice_inputs_, slice_outputs_;
  Grid<int32_t> tiles_;
  Radix<int32_t> channels_, columns_, rows_, strip_columns_, strip_rows_;
};

}  // namespace poolgrad::cuda
