// `scatter` for channels-first, on packed tiles. Each input sums the outputs that chose it, in
// ascending order, and is written once.
//
// Write an input's position as stride * q + phase. The outputs that can choose it are q plus a few
// fixed shifts: so over q, the scatter is itself a stride-1 window on the outputs.
#pragma once

#include "tiles.h"

namespace poolgrad::cpu {
namespace {

// That window: its inputs are the axis's outputs, and its outputs are the values of q.
inline Axis reversed(const Axis& a) {
  const Index least = ceil_div(a.low - a.reach(), a.stride);
  const Index most = floor_div(a.stride - 1 + a.low, a.stride);
  return {a.output, ceil_div(a.input, a.stride), most - least + 1, 1, 1, -least, 0};
}

// The outputs that can choose one phase of inputs, in ascending order.
inline std::vector<Tap> readers_of(const Geometry& g, const Tiling& t, Point phase) {
  const auto tap = [](const Axis& a, const Axis& reverse, Index input, Index shift) {
    const Index o = reverse.position(0, shift), distance = input - a.origin(o);
    return distance < 0 || distance > a.reach() ? -1 : a.tap_at(o, input);
  };
  std::vector<Tap> taps;
  for (Index d = 0; d < t.g.d.kernel; ++d) {
    for (Index h = 0; h < t.g.h.kernel; ++h) {
      for (Index w = 0; w < t.g.w.kernel; ++w) {
        const Point p{tap(g.d, t.g.d, phase.d, d), tap(g.h, t.g.h, phase.h, h),
                      tap(g.w, t.g.w, phase.w, w)};
        if (p.d < 0 || p.h < 0 || p.w < 0) continue;
        taps.push_back({t.offset({d, h, w}), static_cast<int32_t>(g.code_of(p))});
      }
    }
  }
  return taps;
}

// kStride is the stride along W, whose phases are zipped together on the way out.
template <int kStride, typename T>
class TileScatterer {
 public:
  TileScatterer(const Geometry& g, const Tiling& tiling)
      : values_(tiling, Floats{}), codes_(tiling, Floats(splat(-1))), g_(g), t_(tiling) {
    for (Index d = 0; d < g.d.stride; ++d) {
      for (Index h = 0; h < g.h.stride; ++h) {
        Rows& rows = rows_.emplace_back();
        rows.d = d, rows.h = h;
        for (int w = 0; w < kStride; ++w) rows.readers[w] = readers_of(g, tiling, {d, h, w});
      }
    }
  }

  void scatter(const Tile& tile, const T* values, const uint8_t* code, T* result) {
    values_.pack(tile, values, Values{});
    codes_.pack(tile, code, Codes{});
    const Point first{tile.box.d.begin * g_.d.stride, tile.box.h.begin * g_.h.stride,
                      tile.box.w.begin * kStride};
    result += tile.outer * g_.input_cells() + g_.input_cell(first);
    // The input's end can cut the last tiles short, even where they are full in q.
    const Point room{g_.d.input - first.d, g_.h.input - first.h, g_.w.input - first.w};
    const Point size{lesser(room.d, t_.size.d * g_.d.stride),
                     lesser(room.h, t_.size.h * g_.h.stride), lesser(room.w, t_.size.w * kStride)};
    const int shape = (size.d == room.d) + 2 * (size.h == room.h) + 4 * (size.w == room.w);
    for (Rows& rows : rows_) {
      if (rows.spots[shape].empty()) rows.spots[shape] = spots(rows, size);
      finish(rows, rows.spots[shape], result);
    }
  }

 private:
  struct Values {
    POOLGRAD_INLINE Floats operator()(const T* p) const { return load(p); }
  };
  struct Codes {
    POOLGRAD_INLINE Floats operator()(const uint8_t* p) const { return Floats(load_ints(p)); }
  };

  // The input rows of one phase in D and H.
  struct Rows {
    Index d, h;
    std::vector<Tap> readers[kStride];
    std::vector<Spot> spots[8];
  };

  std::vector<Spot> spots(const Rows& rows, Point size) const {
    std::vector<Spot> spots;
    const Index last = greater<Index>(ceil_div<Index>(size.w, kStride) - kLanes, 0);
    for (Index d = rows.d; d < size.d; d += g_.d.stride) {
      for (Index h = rows.h; h < size.h; h += g_.h.stride) {
        const int32_t from = t_.start({d / g_.d.stride, h / g_.h.stride, 0});
        for (Index q = 0; q * kStride < size.w; q += kLanes) {
          const Index w = lesser(q, last) * kStride;
          spots.push_back({static_cast<int32_t>(from + w / kStride),
                           static_cast<int32_t>(size.w - w), g_.input_cell({d, h, w})});
        }
      }
    }
    fill_last_group(spots);
    return spots;
  }

  __attribute__((noinline)) void finish(const Rows& rows, const std::vector<Spot>& spots,
                                        T* result) const {
    const float *const values = values_.data(), *const codes = codes_.data();
    for (const Spot *spot = spots.data(), *last = spot + spots.size(); spot != last;
         spot += kGroup) {
      Floats sums[kStride][kGroup];
#pragma GCC unroll 2
      for (int w = 0; w < kStride; ++w) {
        for (int i = 0; i < kGroup; ++i) sums[w][i] = Floats{};
        for (const Tap& tap : rows.readers[w]) {
          const float *const value = values + tap.offset, *const code = codes + tap.offset;
          for (int i = 0; i < kGroup; ++i) {
            const Index from = spot[i].from;
            sums[w][i] += keep(read<Ints>(code + from) == tap.code, load(value + from));
          }
        }
      }
#pragma GCC unroll 4
      for (int i = 0; i < kGroup; ++i) {
        const Spot s = spot[i];
        if constexpr (kStride == 1) {
          store(result + s.to, sums[0][i], s.count);
        } else {
          const Pair both = zip(sums[0][i], sums[1][i]);
          store(result + s.to, both.first, s.count);
          if (s.count > kLanes) store(result + s.to + kLanes, both.second, s.count - kLanes);
        }
      }
    }
  }

  Packed values_, codes_;
  const Geometry& g_;
  const Tiling& t_;
  std::vector<Rows> rows_;
};

template <typename T>
bool scatter_tiles(const Call& call, const T* values, const uint8_t* code, T* result) {
  const Geometry g = stack_planes(call.geometry);
  // With a longer stride there are few outputs to add, and the serial kernel is the faster.
  if (g.inner > 1 || g.w.stride > 2 || !Tiling::suits(g)) return false;
  const Geometry reverse{g.outer, 1, reversed(g.d), reversed(g.h), reversed(g.w)};
  if (reverse.taps() > 4096) return false;
  const Tiling tiling(reverse, 2048, threads_for(call));
  if (!tiling.fits()) return false;
  parallel(call, tiling.tiles(), [&](Range tiles) {
    const auto run = [&](auto&& scatterer) {
      for (Index i = tiles.begin; i < tiles.end; ++i) {
        scatterer.scatter(tiling.tile(i), values, code, result);
      }
    };
    g.w.stride == 1 ? run(TileScatterer<1, T>(g, tiling)) : run(TileScatterer<2, T>(g, tiling));
  });
  return true;
}

}  // namespace
}  // namespace poolgrad::cpu
