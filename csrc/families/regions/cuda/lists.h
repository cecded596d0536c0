// RoIAlign is separable. So each row or column on one side of it blends a short list of rows or
// columns on the other, which a first launch works out for all channels.
#pragma once

#include "cuda/runtime/address.h"
#include "cuda/runtime/pack.h"
#include "families/regions/cuda/list_sizes.h"

namespace poolgrad::cuda::regions {

// A row's offset and a column's add up to that of an element of the source. A list's first entry
// has only the count of the others, as its offset.
struct alignas(8) Tap {
  uint32_t offset;
  float weight;
};

struct Lists {
  Lists(const RegionsCall& call, const ListSizes& sizes)
      : taps(allocate<Tap>(call, call.settings.boxes * sizes.per_box())),
        per_box(sizes.per_box()),
        first_column(sizes.rows * sizes.row_pitch),
        row_pitch(sizes.row_pitch),
        column_pitch(sizes.column_pitch) {}

  POOLGRAD_DEVICE Tap* row(uint32_t box, uint32_t h) const {
    return taps + (box * per_box + h * row_pitch);
  }

  POOLGRAD_DEVICE Tap* column(uint32_t box, uint32_t w) const {
    return taps + (box * per_box + first_column + w * column_pitch);
  }

  Tap* taps;
  uint32_t per_box, first_column, row_pitch, column_pitch;
};

constexpr int kChannels = 8;

// The channels of a cell, as packs of kPack that are dealt out to threads in turn. So neighbouring
// threads touch neighbouring memory, and each has kChannels, which share their taps.
template <int kPack>
struct Deal {
  static constexpr int kPacks = kChannels / kPack;

  explicit Deal(Index channels)
      : packs(channels / kPack), threads(ceil_div<Index>(channels, kChannels)) {}

  POOLGRAD_DEVICE bool has(int32_t thread, int i) const { return thread + i * threads < packs; }

  // The first of a thread's i-th pack. One that it does not have is the last again.
  POOLGRAD_DEVICE uint32_t channel(int32_t thread, int i) const {
    return lesser(thread + i * threads, packs - 1) * kPack;
  }

  int32_t packs, threads;
};

// A thread's sums.
template <typename T, int kPack>
struct Blend {
  static constexpr int kPacks = Deal<kPack>::kPacks;

  POOLGRAD_DEVICE Blend(Deal<kPack> deal, int32_t thread, const T* source, uint32_t channel_step) {
    POOLGRAD_UNROLL
    for (int i = 0; i < kPacks; ++i) {
      sources[i] = advanced(source, deal.channel(thread, i) * channel_step);
    }
  }

  POOLGRAD_DEVICE void add(const Tap* rows, const Tap* columns) {
    const uint32_t row_count = read(rows).offset, column_count = read(columns).offset;
    POOLGRAD_NO_UNROLL
    for (uint32_t i = 1; i <= row_count; ++i) {
      const Tap row = read(advanced(rows, i));
      POOLGRAD_NO_UNROLL
      for (uint32_t j = 1; j <= column_count; ++j) {
        const Tap column = read(advanced(columns, j));
        add(row.offset + column.offset, row.weight * column.weight);
      }
    }
  }

  POOLGRAD_DEVICE void add(uint32_t offset, float weight) {
    POOLGRAD_UNROLL
    for (int i = 0; i < kPacks; ++i) {
      const Pack<T, kPack> values = load<kPack>(advanced(sources[i], offset));
      POOLGRAD_UNROLL
      for (int c = 0; c < kPack; ++c) sums[i].at[c] += weight * widen(values.at[c]);
    }
  }

  POOLGRAD_DEVICE void save(Deal<kPack> deal, int32_t thread, T* result, uint32_t offset,
                            uint32_t channel_step) const {
    POOLGRAD_UNROLL
    for (int i = 0; i < kPacks; ++i) {
      T* const to = advanced(result, offset + deal.channel(thread, i) * channel_step);
      if (deal.has(thread, i)) store(to, narrowed<T>(sums[i]));
    }
  }

  const T* sources[kPacks];
  Pack<float, kPack> sums[kPacks] = {};
};

// Whether the tensors, the lists and the counts of threads fit 32 bits.
inline bool fits_32_bits(const Regions& r, const ListSizes& lists) {
  const double most = Machine::max_offset(), cells = r.cells(), bins = r.bin_count();
  return greater(cells, bins) * r.channels <= most && r.channels <= most / 2 &&
         greater(r.images * cells, r.boxes * bins) * r.channels < 4 * most &&
         (double(lists.per_box()) + r.images) * r.boxes <= most;
}

}  // namespace poolgrad::cuda::regions
