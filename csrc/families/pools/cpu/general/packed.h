// Packs a tile's inputs so that every tap is one contiguous load at a fixed offset: as floats, with
// the padding filled in, and with each row deinterleaved by stride. What follows then needs no case
// for a border, a stride, a dilation or an element type.
#pragma once

#include "families/pools/cpu/general/tiling.h"

namespace poolgrad::cpu {
namespace {

// One thread's packed tile.
class Packed {
 public:
  Packed(const Tiling& tiling, Floats padding, Index element_bytes)
      : padding_(padding),
        t_(tiling),
        memory_(floats() + kLanes),
        ahead_(tiling.g,
               {Tiling::inputs_for(tiling.g.d, tiling.size.d),
                Tiling::inputs_for(tiling.g.h, tiling.size.h),
                Tiling::inputs_for(tiling.g.w, tiling.size.w)},
               tiling.unit, element_bytes) {
    // The first tile's data, after its padding, starts on a whole vector.
    const Index lead = greater<Index>(-t_.first_column(t_.tile(0)), 0) / t_.phases * t_.unit;
    data_ = memory_.data() + (kLanes - lead % kLanes) % kLanes;
  }

  const float* data() const { return data_; }

  // Packs convert(p), the vector made of the elements at p, for all the tile's inputs.
  template <typename T, typename Convert>
  POOLGRAD_INLINE void pack(const Tile& tile, const Tile& next, const T* tensor,
                            Convert&& convert) {
    const Geometry& g = t_.g;
    const Point origin = g.position(next.first(), {});
    const Point inside{clamped<Index>(origin.d, 0, g.d.input - 1),
                       clamped<Index>(origin.h, 0, g.h.input - 1),
                       clamped<Index>(origin.w, 0, g.w.input - 1)};
    next_ = tensor + (next.outer * g.input_cells() + g.input_cell(inside)) * g.inner +
            next.channels.begin;
    switch (t_.phases) {
      case 1:
        return pack<1>(tile, tensor, convert);
      case 2:
        return pack<2>(tile, tensor, convert);
      case 3:
        return pack<3>(tile, tensor, convert);
      case 4:
        return pack<4>(tile, tensor, convert);
      default:
        return pack<0>(tile, tensor, convert);
    }
  }

  // Asks for the next tile's inputs, over some steps of the work on this one.
  Prefetcher::Steps prefetch_next(Index steps) const { return ahead_.aim(next_, steps); }

 private:
  Index floats() const { return t_.phases * t_.phase_size; }

  POOLGRAD_INLINE static void fill(float* to, Index count, Floats value) {
    for (Index i = 0; i < count; i += kLanes) store(to + i, value);
  }

  // A row is a matrix with a column per phase, and deinterleaving it is transposing it.
  POOLGRAD_INLINE static void deinterleave_row(const float* row, Index length, Index phases,
                                               Index phase_size, float* to) {
    for (Index start = 0; start < length; start += kLanes * phases, to += kLanes) {
      for (Index phase = 0; phase < phases; phase += kLanes) {
        Floats v[kLanes];
        load_transposed(row + start + phase, phases, v);
#pragma GCC unroll 8
        for (int i = 0; i < kLanes; ++i) {
          if (phase + i < phases) store(to + (phase + i) * phase_size, v[i]);
        }
      }
    }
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

    float* const row = kPhases ? nullptr : row_.reserve(length + (phases + 2) * kLanes);
    if (row) fill(row + length, (phases + 1) * kLanes, padding);

    // Deinterleaves kPhases vectors' worth of elements into the phases; `put` takes each result.
    const auto deinterleave_to = [&](const T* from, const auto& put) POOLGRAD_INLINE_LAMBDA {
      Floats v[greater(kPhases, 1)];
      for (int i = 0; i < kPhases; ++i) v[i] = convert(from + i * kLanes);
      deinterleave(v);
      for (int i = 0; i < kPhases; ++i) put(i, v[i]);
    };
    const auto copy_run = [&](const T* from, float* to) POOLGRAD_INLINE_LAMBDA {
      if constexpr (kPhases == 0) {
        for (Index i = 0; i < length; i += kLanes) {
          T spare[kLanes];
          store(row + i, convert(readable(from + i, tensor_end, spare)));
        }
        store(row + length, padding);
        deinterleave_row(row, length, phases, phase_size, to);
      } else {
        for (Index i = 0; i < whole; i += kLanes) {
          deinterleave_to(from + i * kPhases, [&](int phase, Floats v) POOLGRAD_INLINE_LAMBDA {
            store(to + phase * phase_size + i, v);
          });
        }
        if (rest == 0) return;
        // Lanes past the run become padding. They may spill into the next row, which comes later.
        T spare[kPhases * kLanes];
        deinterleave_to(readable(from + whole * kPhases, tensor_end, spare),
                        [&](int phase, Floats v) POOLGRAD_INLINE_LAMBDA {
                          const Ints inside =
                              kLaneNumbers * kPhases + phase < static_cast<int32_t>(rest);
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
  Scratch<float> memory_, row_{0};
  const Prefetcher ahead_;
  const void* next_;
  float* data_;
  Range columns_{0, -1};
};

}  // namespace
}  // namespace poolgrad::cpu
