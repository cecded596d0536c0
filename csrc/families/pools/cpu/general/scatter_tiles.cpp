// `scatter` for any fixed windows. A task owns a tile of inputs. It follows the code of every
// output that can reach the tile, in ascending order, into sums that stay in the cache, and then
// writes the tile once. The cost does not grow with the window.
//
// The sums have a margin of one window on every side, which takes whatever falls on padding or on
// another tile: so the inner loop checks nothing.
//
// Built for: avx2 neon

#include "families/pools/cpu/general/tiling.h"

namespace poolgrad::cpu {
namespace {

// The inputs as the outputs of stride-1 windows, whose padding is the margin.
inline Axis with_margin(const Axis& a) {
  return {a.input, a.input, 2 * a.reach() + 1, 1, 1, a.reach(), a.reach()};
}

template <typename T, typename Code>
class TileScatterer {
 public:
  // Byte codes are not checked: those that name no tap point into a second copy of the sums, which
  // is never read. The tiles of larger windows are too large for that.
  static constexpr bool kChecked = sizeof(Code) > 1;
  static constexpr int kCopies = kChecked ? 1 : 2;

  TileScatterer(const Geometry& g, const Tiling& tiling)
      : g_(g),
        t_(tiling),
        sums_(kCopies * tiling.phase_size),
        ahead_(g, tiling.size, tiling.unit, sizeof(T)),
        offsets_(tiling.tap_offsets(g, tiling.phase_size)) {
    std::fill_n(sums_.data(), kCopies * t_.phase_size, 0.f);
  }

  void scatter(const Tile& tile, const T* values, const Code* code, T* result) {
    const Box& box = tile.box;
    const Point margin{g_.d.reach(), g_.h.reach(), g_.w.reach()};
    float* const first = sums_.data() + t_.offset(margin);
    result += tile.first_element(g_.input_size(), g_.inner);
    for (Index d = 0; d < box.d.size(); ++d) {
      std::fill_n(first + t_.offset({d, 0, 0}) - margin.w * t_.unit, box.h.size() * t_.pitch, 0.f);
    }

    const Tile readers{
        tile.outer, {g_.d.readers(box.d), g_.h.readers(box.h), g_.w.readers(box.w)}, tile.channels};
    if (!readers.box.d.empty() && !readers.box.h.empty() && !readers.box.w.empty()) {
      const Index at = readers.first_element(g_.output_size(), g_.inner);
      const Point origin = g_.position(readers.first(), {});
      float* const sums = sums_.data() + t_.offset({origin.d - box.d.begin + margin.d,
                                                    origin.h - box.h.begin + margin.h,
                                                    origin.w - box.w.begin + margin.w});
      const bool staggers = g_.w.overlap() >= 16 && readers.box.h.size() > 1 &&
                            readers.box.w.size() / 2 * g_.w.stride >= g_.w.reach();
      const auto add = g_.inner > 1 ? &TileScatterer::add<false>
                       : staggers   ? &TileScatterer::add_staggered
                                    : &TileScatterer::add<true>;
      (this->*add)(readers, values + at, code + at, sums, result);
    }
    write_out(tile, first, result);
  }

 private:
  // A load that follows a store to a place not yet known may have to wait, so places are worked out
  // in batches.
  static constexpr int kBatch = 8;

  template <bool kPlanes>
  void add(const Tile& readers, const T* values, const Code* code, float* sums,
           const T* result) const {
    const Index depth = readers.box.d.size(), height = readers.box.h.size();
    const Index width = readers.box.w.size(), inner = kPlanes ? 1 : g_.inner;
    const Index channels = kPlanes ? 1 : readers.channels.size(), step = g_.w.stride * t_.unit;
    const int32_t* const offsets = offsets_.data();
    const uint32_t taps = static_cast<uint32_t>(g_.taps());
    // Long rows go in pieces, between which the result's lines are asked for.
    const Index piece = kPlanes ? 64 : 1, row_size = g_.w.output * inner;
    Prefetcher::Steps ahead = ahead_.aim(result, depth * height * ceil_div(width, piece));
    for (Index d = 0; d < depth; ++d) {
      Index row = g_.output_cell({d, 0, 0}) * inner;
      float* sums_row = sums + d * g_.d.stride * t_.height * t_.pitch;
      for (Index h = 0; h < height; ++h, row += row_size, sums_row += g_.h.stride * t_.pitch) {
        for (Index w = 0; w < width; w += piece) {
          ahead.step();
          const T* const value = values + row + w * inner;
          const Code* const number = code + row + w * inner;
          const Index count = kPlanes ? lesser(piece, width - w) : channels;
          // Part of each cell is no run that the processor would follow by itself.
          if constexpr (!kPlanes) {
            prefetch(value, row_size * sizeof(T), count * sizeof(T));
            prefetch(number, row_size * sizeof(Code), count * sizeof(Code));
          }
          float* window = sums_row + w * step;
          Index i = 0;
          for (; !kPlanes && !kChecked && i + kBatch <= count; i += kBatch, window += kBatch) {
            Index to[kBatch];
            for (int j = 0; j < kBatch; ++j) to[j] = offsets[number[i + j]];
            for (int j = 0; j < kBatch; ++j) (window + j)[to[j]] += load_one(value + i + j);
          }
#pragma GCC unroll 4
          for (; i < count; ++i, window += kPlanes ? step : 1) {
            const uint32_t tap = number[i];
            if (!kChecked || tap < taps) window[offsets[tap]] += load_one(value + i);
          }
        }
      }
    }
  }

  // Many long windows in a row choose one input, and each addition then waits for the last. So the
  // left half of a row goes beside the right half of the row above. That keeps the order of every
  // sum, as long as a half is no shorter than a window.
  void add_staggered(const Tile& readers, const T* values, const Code* code, float* sums,
                     const T* result) const {
    const Index depth = readers.box.d.size(), height = readers.box.h.size();
    const Index width = readers.box.w.size(), half = width / 2, step = g_.w.stride;
    const Index row_size = g_.w.output, pitch = g_.h.stride * t_.pitch;
    const int32_t* const offsets = offsets_.data();
    const uint32_t taps = static_cast<uint32_t>(g_.taps());
    Prefetcher::Steps ahead = ahead_.aim(result, depth * height);
    for (Index d = 0; d < depth; ++d) {
      const auto row_from = [&](Index h, Index w) {
        const Index at = g_.output_cell({d, 0, w}) + h * row_size;
        float* const first = sums + d * g_.d.stride * t_.height * t_.pitch + h * pitch + w * step;
        return [=, value = values + at, number = code + at](Index i) POOLGRAD_INLINE_LAMBDA {
          const uint32_t tap = number[i];
          if (!kChecked || tap < taps) (first + i * step)[offsets[tap]] += load_one(value + i);
        };
      };
      for (Index w = 0; w < half; ++w) row_from(0, 0)(w);
      for (Index h = 1; h < height; ++h) {
        ahead.step();
        const auto above = row_from(h - 1, half), below = row_from(h, 0);
#pragma GCC unroll 2
        for (Index i = 0; i < half; ++i) above(i), below(i);
        if (width % 2) above(half);
      }
      for (Index w = half; w < width; ++w) row_from(height - 1, 0)(w);
    }
  }

  void write_out(const Tile& tile, const float* sums, T* result) const {
    const Index inner = g_.inner, unit = t_.unit, pitch = t_.pitch, row_size = g_.w.input * inner;
    const Index runs = unit == inner ? 1 : tile.box.w.size(), height = tile.box.h.size();
    const Index length = (unit == inner ? tile.box.w.size() : 1) * tile.channels.size();
    for (Index d = 0; d < tile.box.d.size(); ++d) {
      for (Index h = 0; h < height; ++h) {
        const float* from = sums + (d * t_.height + h) * pitch;
        T* to = result + (d * g_.h.input + h) * row_size;
        for (Index run = 0; run < runs; ++run, from += unit, to += inner) {
          for_each_vector(length, [=](Index start, auto vectors) POOLGRAD_INLINE_LAMBDA {
            for (int i = 0; i < vectors; ++i) {
              store(to + start + i * kLanes, load(from + start + i * kLanes),
                    vectors > 1 ? kLanes : length);
            }
          });
        }
      }
    }
  }

  const Geometry g_;
  const Tiling& t_;
  const Scratch<float> sums_;
  const Prefetcher ahead_;
  const std::vector<int32_t> offsets_;
};

Tiling tiling_of(const Call& call) {
  const Geometry g = call.geometry.with_planes_stacked();
  const Geometry margins{g.outer, g.inner, with_margin(g.d), with_margin(g.h), with_margin(g.w)};
  return {margins, threads_for(call), call.has_byte_codes() ? 2 : 1};  // as TileScatterer::kCopies
}

template <typename T, typename Code>
bool scatter_tiles(const Call& call, const T* values, const Code* code, T* result) {
  const Geometry g = call.geometry.with_planes_stacked();
  const Tiling tiling = tiling_of(call);
  parallel(call, tiling.tiles(), [&](Range tiles) {
    TileScatterer<T, Code> scatterer(g, tiling);
    for (Index i = tiles.begin; i < tiles.end; ++i) {
      scatterer.scatter(tiling.tile(i), values, code, result);
    }
  });
  return true;
}

bool supports(const Call& call) {
  const Geometry& g = call.geometry;
  return call.has_floats() && call.has_tap_codes() && Tiling::suits(g) && tiling_of(call).fits();
}

bool run(const Call& call, const Buffers& b) {
  return with_coded_floats<true>(call, b,
                                 [&](auto*... tensors) { return scatter_tiles(call, tensors...); });
}

constexpr Kernel kKernels[] = {kScatter.kernel<supports, run>("scatter.tiles")};

}  // namespace
}  // namespace poolgrad::cpu
