// Cuts fixed windows into tiles that fit the cache, and packs a tile's inputs so that every tap is
// one contiguous load at a fixed offset: as floats, with the padding filled in, and with each row
// dealt out by stride. The kernels that use tiles then need no case for a border, a stride, a
// dilation or an element type.
#pragma once

#include "simd.h"

namespace poolgrad::cpu {
namespace {

// Outputs that are computed together.
struct Tile {
  Index outer;
  Box box;
  Range channels;
  int shape;  // tiles with the same number have the same sizes
};

// One tap of a window in a packed tile.
struct Tap {
  int32_t offset, code;
};

// One vector of results: where its windows start in the packed tile, where it goes, counted from
// the tile's first result, and how many results there are room for.
struct Spot {
  int32_t from, count;
  Index to;
};

// Lists hold whole groups of spots: the last spot is repeated.
inline void fill_last_group(std::vector<Spot>& spots) {
  while (spots.size() % kGroup != 0) spots.push_back(spots.back());
}

// Planes with no depth are stacked along D, so that one tile can hold several small ones.
inline Geometry stack_planes(Geometry g) {
  if (g.d.is_identity()) g.d.input = g.d.output = g.d.input * std::exchange(g.outer, 1);
  return g;
}

// A packed tile is [phase][depth][height][pitch]. Input column x is in phase x mod phases.
class Tiling {
 public:
  static constexpr int kShapes = 16;

  // Whether packing pays: the windows must not be mostly padding, nor skip most of the input.
  static bool suits(const Geometry& g) {
    for (const Axis* a : {&g.d, &g.h, &g.w}) {
      const Index span = (a->output - 1) * a->stride + a->reach();
      if (a->adaptive || a->stride > 4 * a->kernel || span > 4 * a->input + 32) return false;
    }
    return true;
  }

  // `budget` is the number of packed floats to aim for.
  Tiling(const Geometry& geometry, Index budget, int threads) : g(geometry) {
    // A row of whole cells is one run. Wide cells are cut to a cache line, to keep tiles small.
    unit = g.inner <= 2 * kLineFloats ? g.inner : kLineFloats;
    phases = g.inner == 1 ? g.w.stride : 1;
    shift_ = (phases - g.w.low % phases) % phases;
    size = {g.d.output, g.h.output, g.w.output};
    measure();
    // Outer axes shrink first, so that a tile is read from memory in few long runs.
    const Index others = g.outer * ceil_div(g.inner, unit);
    shrink(size.d, g.d, 1, budget, ceil_div<Index>(threads, others));
    const Index slabs = others * ceil_div(g.d.output, size.d);
    shrink(size.h, g.h, 1, budget, ceil_div<Index>(threads, slabs));
    shrink(size.w, g.w, ceil_div<Index>(512, unit * g.w.stride), budget, 1);
    count_ = {ceil_div(g.d.output, size.d), ceil_div(g.h.output, size.h),
              ceil_div(g.w.output, size.w)};
  }

  // Huge windows are left to kernels that need no scratch.
  bool fits() const { return phases * phase_size <= Index{1} << 22; }

  Index tiles() const { return g.outer * count_.d * count_.h * count_.w * ceil_div(g.inner, unit); }

  Tile tile(Index number) const {
    Tile tile{};
    const auto next = [&](Index count, Index length, Index total) {
      const Index i = count == 1 ? 0 : number % count;
      if (count > 1) number /= count;
      tile.shape = 2 * tile.shape + ((i + 1) * length > total);
      return Range{i * length, lesser((i + 1) * length, total)};
    };
    tile.channels = next(ceil_div(g.inner, unit), unit, g.inner);
    tile.box.w = next(count_.w, size.w, g.w.output);
    tile.box.h = next(count_.h, size.h, g.h.output);
    tile.box.d = next(count_.d, size.d, g.d.output);
    tile.outer = number;
    return tile;
  }

  // Where an input lies in the packed tile, given its distance from the first window's origin.
  int32_t offset(Point p) const {
    const Index x = p.w + shift_;
    return static_cast<int32_t>(x % phases * phase_size + (p.d * height + p.h) * pitch +
                                x / phases * unit);
  }

  // Where the window of an output starts, given its distance from the tile's first output.
  int32_t start(Point o) const {
    return static_cast<int32_t>((o.d * g.d.stride * height + o.h * g.h.stride) * pitch +
                                o.w * (g.w.stride / phases) * unit);
  }

  // The input column that the packed rows start with: a multiple of `phases`.
  Index first_column(const Tile& tile) const { return g.w.origin(tile.box.w.begin) - shift_; }

  static Index inputs_for(const Axis& a, Index outputs) {
    return (outputs - 1) * a.stride + a.reach() + 1;
  }

  const Geometry g;
  Point size;    // outputs in a full tile
  Index unit;    // channels in a full tile
  Index phases;  // rows are dealt out by stride only where vectors run along W
  Index height, pitch;
  Index volume;      // floats in use in each phase
  Index phase_size;  // the same, with room for vectors that stick out

 private:
  static constexpr Index kLineFloats = 16;

  void measure() {
    const Index columns = ceil_div(inputs_for(g.w, size.w) + shift_, phases);
    pitch = ceil_div<Index>(columns * unit, kLanes) * kLanes;
    height = inputs_for(g.h, size.h);
    const double floats = double(inputs_for(g.d, size.d)) * double(height) * double(pitch);
    volume = static_cast<Index>(lesser(floats, 0x1p58 / double(phases)));
    phase_size = volume + (kGroup + 2) * kLanes;
  }

  // Cuts an axis into equal parts, at least `parts` of them, that fit the budget. A part stays
  // several times longer than the inputs that it shares with the next.
  void shrink(Index& length, const Axis& a, Index least, Index budget, Index parts) {
    const Index shared = greater<Index>(a.reach() + 1 - a.stride, 0);
    least = greater(least, ceil_div((shared < 16 ? 4 : 2) * shared, a.stride));
    const double excess = double(phases * volume) / double(budget);
    const Index inputs = static_cast<Index>(double(inputs_for(a, length)) / greater(excess, 1.0));
    const Index fitting = greater(floor_div(inputs - a.reach() - 1, a.stride) + 1, least);
    length = ceil_div(a.output, greater(ceil_div(a.output, fitting), lesser(parts, a.output)));
    measure();
  }

  Index shift_;
  Point count_;
};

// One thread's packed tile.
class Packed {
 public:
  Packed(const Tiling& tiling, Floats padding)
      : padding_(padding), t_(tiling), memory_(floats() + kLanes) {
    // The first tile's data, after its padding, starts on a whole vector.
    const Index lead = greater<Index>(-t_.first_column(t_.tile(0)), 0) / t_.phases * t_.unit;
    data_ = memory_.data() + (kLanes - lead % kLanes) % kLanes;
  }

  const float* data() const { return data_; }

  // Packs convert(p), the vector made of the elements at p, for all the tile's inputs.
  template <typename T, typename Convert>
  POOLGRAD_INLINE void pack(const Tile& tile, const T* tensor, Convert&& convert) {
    switch (t_.phases) {
      case 1:
        return pack<1>(tile, tensor, convert);
      case 2:
        return pack<2>(tile, tensor, convert);
      case 4:
        return pack<4>(tile, tensor, convert);
      default:
        return pack<0>(tile, tensor, convert);
    }
  }

 private:
  Index floats() const { return t_.phases * t_.phase_size; }

  POOLGRAD_INLINE static void fill(float* to, Index count, Floats value) {
    for (Index i = 0; i < count; i += kLanes) store(to + i, value);
  }

  // kPhases is 0 where it is known only at run time.
  template <int kPhases, typename T, typename Convert>
  __attribute__((noinline)) void pack(const Tile& tile, const T* tensor, Convert& caller_convert) {
    // Local copies, which the compiler can keep in registers across the stores.
    Convert convert = caller_convert;
    const Geometry g = t_.g;
    const Floats padding = padding_;
    const Index phases = kPhases ? kPhases : t_.phases, phase_size = t_.phase_size;
    const Index unit = t_.unit, pitch = t_.pitch;

    const Index first = t_.first_column(tile);
    const Index begin = clamped<Index>(first, 0, g.w.input);
    const Index end = clamped(g.w.origin(tile.box.w.end - 1) + g.w.reach() + 1, begin, g.w.input);
    // The padding at the rows' ends stays in place for as long as the tiles' columns agree.
    const Range columns{begin - first, end - first};
    if (columns.begin != columns_.begin || columns.end != columns_.end) {
      fill(data_, floats(), padding);
      columns_ = columns;
    }
    if (columns.empty()) return;

    const T* const tensor_end = tensor + g.outer * g.input_cells() * g.inner;
    const bool whole_cells = unit == g.inner;
    const Index runs = whole_cells ? 1 : columns.size();
    const Index length = whole_cells ? columns.size() * unit : tile.channels.size();
    const Index whole = length / (phases * kLanes) * kLanes, rest = length - whole * phases;

    // Deals kPhases vectors' worth of elements out to the phases; `put` takes each result.
    const auto deal = [&](const T* from, const auto& put) POOLGRAD_INLINE_LAMBDA {
      if constexpr (kPhases == 1) {
        put(0, convert(from));
      } else if constexpr (kPhases == 2) {
        const Pair both = unzip(convert(from), convert(from + kLanes));
        put(0, both.first), put(1, both.second);
      } else if constexpr (kPhases == 4) {
        const Pair low = unzip(convert(from), convert(from + kLanes));
        const Pair high = unzip(convert(from + 2 * kLanes), convert(from + 3 * kLanes));
        const Pair even = unzip(low.first, high.first), odd = unzip(low.second, high.second);
        put(0, even.first), put(1, odd.first), put(2, even.second), put(3, odd.second);
      }
    };
    const auto copy_run = [&](const T* from, float* to) POOLGRAD_INLINE_LAMBDA {
      if constexpr (kPhases == 0) {
        float* column = to;
        for (Index i = 0, phase = 0; i < length; i += kLanes) {
          T spare[kLanes];
          float lanes[kLanes];
          store(lanes, convert(readable(from + i, tensor_end, spare)));
          for (Index lane = 0; lane < lesser<Index>(kLanes, length - i); ++lane) {
            column[phase * phase_size] = lanes[lane];
            if (++phase == phases) phase = 0, ++column;
          }
        }
      } else {
        for (Index i = 0; i < whole; i += kLanes) {
          deal(from + i * kPhases, [&](int phase, Floats v) POOLGRAD_INLINE_LAMBDA {
            store(to + phase * phase_size + i, v);
          });
        }
        if (rest == 0) return;
        // Lanes past the run become padding. They may spill into the next row, which comes later.
        T spare[kPhases * kLanes];
        deal(readable(from + whole * kPhases, tensor_end, spare),
             [&](int phase, Floats v) POOLGRAD_INLINE_LAMBDA {
               const Ints inside = kLaneNumbers * kPhases + phase < static_cast<int32_t>(rest);
               store(to + phase * phase_size + whole, blend(inside, v, padding));
             });
      }
    };

    const Index d0 = g.d.origin(tile.box.d.begin), h0 = g.h.origin(tile.box.h.begin);
    const Index depth = Tiling::inputs_for(g.d, tile.box.d.size());
    const Index rows = Tiling::inputs_for(g.h, tile.box.h.size());
    const Index row_size = g.w.input * g.inner, lead = columns.begin / phases * unit;
    for (Index d = 0; d < depth; ++d) {
      float* to = data_ + d * t_.height * pitch;
      const Index layer = (tile.outer * g.d.input + d0 + d) * g.h.input;
      const Range inside = Range{0, g.d.input}.contains(d0 + d) ? Range{0, g.h.input} : Range{0, 0};
      for (Index h = h0; h < h0 + rows; ++h, to += pitch) {
        if (!inside.contains(h)) {
          for (Index p = 0; p < phases; ++p) fill(to + p * phase_size, pitch, padding);
          continue;
        }
        const T* from = tensor + (layer + h) * row_size + begin * g.inner + tile.channels.begin;
        if constexpr (kPhases == 1) {
          for (Index run = 0; run < runs; ++run) {
            copy_run(from + run * g.inner, to + lead + run * unit);
          }
        } else {
          copy_run(from, to + lead);
        }
      }
    }
    caller_convert = convert;
  }

  const Floats padding_;
  const Tiling& t_;
  Scratch<float> memory_;
  float* data_;
  Range columns_{0, -1};
};

}  // namespace
}  // namespace poolgrad::cpu
