// Cuts fixed windows into tiles that fit the cache, and lays out the floats that hold one.
#pragma once

#include "cpu/simd/simd.h"

namespace poolgrad::cpu {
namespace {

// Outputs that are computed together.
struct Tile {
  Index outer;
  Box box;
  Range channels;
  int shape = 0;  // tiles with the same number have the same sizes

  Point first() const { return {box.d.begin, box.h.begin, box.w.begin}; }

  Index first_element(Point size, Index inner) const {
    const Index cell =
        ((outer * size.d + box.d.begin) * size.h + box.h.begin) * size.w + box.w.begin;
    return cell * inner + channels.begin;
  }
};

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

  // A thread holds `copies` arrays of a tile's size.
  Tiling(const Geometry& geometry, int threads, int copies) : g(geometry) {
    // A row of whole cells is one run. Wide cells are cut, to keep tiles small.
    unit = g.inner < 2 * kChannels ? g.inner : kChannels;
    phases = g.inner == 1 ? g.w.stride : 1;
    shift_ = (phases - g.w.low % phases) % phases;
    size = {g.d.output, g.h.output, g.w.output};
    measure();
    // Outer axes shrink first, so that a tile is read from memory in few long runs.
    const Index others = g.outer * ceil_div(g.inner, unit);
    shrink(size.d, g.d, 1, ceil_div<Index>(threads, others));
    const Index slabs = others * ceil_div(g.d.output, size.d);
    shrink(size.h, g.h, 1, ceil_div<Index>(threads, slabs));
    shrink(size.w, g.w, ceil_div<Index>(512, unit * g.w.stride), 1);
    count_ = {ceil_div(g.d.output, size.d), ceil_div(g.h.output, size.h),
              ceil_div(g.w.output, size.w)};
    // A fifth is left for the tables that go with a tile.
    const Index share = g.outer * g.inner * g.output_cells() / threads / copies / 5 * 4;
    while (phases * volume > greater<Index>(share, 8 * kBudget) && cut_finer()) measure();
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

  // Calls f(tile, next) for a range of tiles; the last is its own next.
  template <typename F>
  void for_each(Range numbers, const F& f) const {
    Tile next = tile(numbers.begin);
    for (Index i = numbers.begin; i < numbers.end; ++i) {
      const Tile now = std::exchange(next, tile(lesser(i + 1, numbers.end - 1)));
      f(now, next);
    }
  }

  // Where an input lies in the packed tile, given its distance from the first window's origin.
  int32_t offset(Point p) const {
    const Index x = p.w + shift_;
    return static_cast<int32_t>(x % phases * phase_size + (p.d * height + p.h) * pitch +
                                x / phases * unit);
  }

  // The offset of each tap of some windows, by its code. The table goes on with `none`, for at
  // least one code and for every byte.
  std::vector<int32_t> tap_offsets(const Geometry& windows, Index none) const {
    std::vector<int32_t> offsets(greater<Index>(windows.taps() + 1, 256),
                                 static_cast<int32_t>(none));
    const Point step{windows.d.dilation, windows.h.dilation, windows.w.dilation};
    for (Index code = 0; code < windows.taps(); ++code) {
      const Point tap = windows.tap_of(code);
      offsets[code] = offset({tap.d * step.d, tap.h * step.h, tap.w * step.w});
    }
    return offsets;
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

  // From the innermost out.
  std::array<std::pair<const Axis*, Index Point::*>, 3> axes() const {
    return {{{&g.w, &Point::w}, {&g.h, &Point::h}, {&g.d, &Point::d}}};
  }

  const Geometry g;
  Point size;    // outputs in a full tile
  Index unit;    // channels in a full tile
  Index phases;  // rows are deinterleaved by stride only where vectors run along W
  Index height, pitch;
  Index volume;      // floats in use in each phase
  Index phase_size;  // the same, with room for vectors that stick out

 private:
  static constexpr double kBudget = 4096;  // floats: half of a small L1
  static constexpr Index kChannels = 32;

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
  void shrink(Index& length, const Axis& a, Index least, Index parts) {
    const Index shared = greater<Index>(a.reach() + 1 - a.stride, 0);
    least = greater(least, ceil_div((shared < 16 ? 4 : 2) * shared, a.stride));
    const double excess = double(phases * volume) / kBudget;
    const Index inputs = static_cast<Index>(double(inputs_for(a, length)) / greater(excess, 1.0));
    const Index fitting = greater(floor_div(inputs - a.reach() - 1, a.stride) + 1, least);
    length = ceil_div(a.output, greater(ceil_div(a.output, fitting), lesser(parts, a.output)));
    measure();
  }

  // Large windows' tiles give up some speed to stay under the result's size: cuts the axis whose
  // parts are longest beside the window into one more. Gives false if they would be shorter than
  // it.
  bool cut_finer() {
    Index Point::* best = nullptr;
    Index best_length = 0;
    double most = 1;
    for (const auto& [a, along] : axes()) {
      const Index length = ceil_div(a->output, count_.*along + 1);
      const double windows = double(length * a->stride) / double(a->reach() + 1);
      if (length < size.*along && windows > most)
        best = along, best_length = length, most = windows;
    }
    if (best) size.*best = best_length, count_.*best = ceil_div(g.output_size().*best, best_length);
    return best;
  }

  Index shift_;
  Point count_;
};

}  // namespace
}  // namespace poolgrad::cpu
