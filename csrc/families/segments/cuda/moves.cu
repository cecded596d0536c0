// The segment ops that do little but move: a mask's, and the derivatives of the selects and sums.
#include "families/segments/cuda/groups.h"

namespace poolgrad::cuda {
namespace {

template <typename T>
struct ReadMask {
  const T* entries;
  uint8_t* kept;

  POOLGRAD_DEVICE void operator()(Item<int32_t> item) const {
    const Wide<T> value = widen(read(entries + item.slice));
    if (!is_mask_entry(value)) {
      POOLGRAD_REFUSE("mask must hold 1 and 0, and neither weights nor terms to add", value);
    }
    write(kept + item.slice, uint8_t(value != 0));
  }
};

bool read_mask(const Call& call, const Buffers& b) {
  return with_element(call.dtype, [&](auto element) {
    using T = decltype(element);
    launch(Machine(call.services), call.geometry.w.input, Grid<int32_t>({1, 1, 1}, 1),
           ReadMask<T>{static_cast<const T*>(b.source), static_cast<uint8_t*>(b.result)});
    return true;
  });
}

// Writes each row's group by offsets, or -1, so that it is found once for all the channels.
struct FindGroups {
  const int64_t* offsets;
  Index size, rows;
  int32_t* found;

  POOLGRAD_DEVICE void operator()(Item<Index> item) const {
    const Index group = group_around(offsets + item.slice * (size + 1), size, item.channel);
    write(found + item.slice * rows + item.channel, int32_t(group));
  }
};

// The items of the bodies below have a sample as their slice, and the planes of a channels-first
// tensor as their H. Places are counted in elements, or in packs of them.
template <typename I>
struct Places {
  I planes, inner;

  POOLGRAD_DEVICE Index at(const Item<I>& item, Index cells, Index cell) const {
    return ((item.slice * planes + item.at.h) * cells + cell) * inner + item.channel;
  }
};

// A thread that fills rows takes up to so many, a step apart.
constexpr int kRowsPerThread = 8;

inline Index step_between_rows(const Segments& s) {
  return ceil_div<Index>(s.rows, kRowsPerThread);
}

// Gives each row its group's values, or for a mean, its share of them.
template <typename T, int kCount, typename I>
struct Spread {
  Places<I> places;
  I size, rows, step;
  GroupBy by;
  const void* groups;  // For offsets, what FindGroups found.
  const int32_t* counts;
  const T* values;
  T* result;

  // Or -1.
  POOLGRAD_DEVICE int32_t group_of(Index at) const {
    if (by == GroupBy::kMask) return read(static_cast<const uint8_t*>(groups) + at) ? 0 : -1;
    if (by == GroupBy::kOffsets) return read(static_cast<const int32_t*>(groups) + at);
    const int64_t group = read(static_cast<const int64_t*>(groups) + at);
    if (uint64_t(group) < uint64_t(size)) return int32_t(group);
    POOLGRAD_REFUSE("index must be from 0 to size - 1", group);
    return -1;
  }

  POOLGRAD_DEVICE Pack<T, kCount> share(const Pack<T, kCount>& whole, int32_t count) const {
    Pack<Wide<T>, kCount> shares;
    POOLGRAD_UNROLL
    for (int c = 0; c < kCount; ++c) {
      shares.at[c] = divided(widen(whole.at[c]), Weight<T>(greater(count, 1)));
    }
    return rounded<T>(shares);
  }

  POOLGRAD_DEVICE void operator()(Item<I> item) const {
    const T* const from = values + places.at(item, size, 0) * kCount;
    T* const to = result + places.at(item, rows, 0) * kCount;
    const I pitch = places.inner * kCount;
    Pack<T, kCount> held{};
    int32_t held_group = -1;
    POOLGRAD_NO_UNROLL
    for (I row = item.at.w; row < rows; row += step) {
      const int32_t group = group_of(item.slice * rows + row);
      if (group >= 0 && group != held_group) {
        held = load<kCount>(from + group * pitch), held_group = group;
        if (counts) held = share(held, read(counts + item.slice * size + group));
      }
      store(to + row * pitch, group < 0 ? Pack<T, kCount>{} : held);
    }
  }
};

template <typename U, typename I>
struct GetWinners {
  Places<I> places;
  I size, rows;
  const U* input;
  const int32_t* winners;
  U* result;

  POOLGRAD_DEVICE void operator()(Item<I> item) const {
    const Index at = places.at(item, size, item.at.w);
    const int32_t row = read(winners + at);
    write(result + at, row >= 0 && row < rows ? read(input + places.at(item, rows, row)) : U{});
  }
};

// With one group, each row can see whether it has won. So the result need not be cleared first.
template <typename U, int kCount>
struct FillFromWinners {
  Places<int32_t> places;
  int32_t rows, step;
  const U* values;
  const int32_t* winners;
  U* result;

  POOLGRAD_DEVICE void operator()(Item<int32_t> item) const {
    const Index at = places.at(item, 1, 0) * kCount;
    const Pack<U, kCount> own = load<kCount>(values + at);
    const Pack<int32_t, kCount> won = load<kCount>(winners + at);
    U* const to = result + places.at(item, rows, 0) * kCount;
    POOLGRAD_NO_UNROLL
    for (int32_t row = item.at.w; row < rows; row += step) {
      Pack<U, kCount> pack;
      POOLGRAD_UNROLL
      for (int c = 0; c < kCount; ++c) pack.at[c] = won.at[c] == row ? own.at[c] : U{};
      store(to + row * places.inner * kCount, pack);
    }
  }
};

template <typename U, typename I>
struct PutWinners {
  Places<I> places;
  I size, rows;
  const U* values;
  const int32_t* winners;
  U* result;

  POOLGRAD_DEVICE void operator()(Item<I> item) const {
    const Index at = places.at(item, size, item.at.w);
    const int32_t row = read(winners + at);
    if (row >= 0 && row < rows) write(result + places.at(item, rows, row), read(values + at));
  }
};

// A fresh result is aligned. A slice is 16 bytes of it, or what is left.
struct ClearPacks {
  uint16_t* result;
  Index count;

  POOLGRAD_DEVICE void operator()(Item<int32_t> item) const {
    const Index first = item.slice * 8;
    if (first + 8 <= count) return write(reinterpret_cast<Bytes16*>(result + first), Bytes16{});
    for (Index i = first; i < count; ++i) write(result + i, uint16_t{0});
  }
};

// Launches make(places) over some cells, of `channels` elements or packs each.
template <typename I, typename Make>
void launch_cells(const SegmentsCall& call, Index cells, Index channels, const Make& make) {
  const Segments& s = call.settings;
  if (cells == 0) return;
  const Places<I> places{I(s.channels_last ? 1 : channels), I(s.channels_last ? channels : 1)};
  launch(Machine(call.services), s.samples, Grid<I>({1, places.planes, cells}, places.inner),
         make(places));
}

bool has_small_samples(const SegmentsCall& call) {
  const Segments& s = call.settings;
  return greater(s.rows, s.size) * s.channels <= Machine::max_offset();
}

// Calls f with a value of the narrowest type that holds the places within a sample.
template <typename F>
void with_places(const SegmentsCall& call, const F& f) {
  has_small_samples(call) ? f(int32_t{}) : f(int64_t{});
}

template <typename T, int kCount, typename I>
void launch_spread(const SegmentsCall& call, const Buffers& b) {
  const Segments& s = call.settings;
  const void* groups = b.code;
  if (s.by == GroupBy::kOffsets) {
    CheckOffsets::run(call, groups);
    int32_t* const found = allocate<int32_t>(call, s.samples * s.rows);
    launch_per_sample(call, s.samples, s.rows,
                      FindGroups{static_cast<const int64_t*>(groups), s.size, s.rows, found});
    groups = found;
  }
  const Index step = step_between_rows(s);
  launch_cells<I>(call, step, s.channels / kCount, [&](Places<I> places) {
    return Spread<T, kCount, I>{places,
                                I(s.size),
                                I(s.rows),
                                I(step),
                                s.by,
                                groups,
                                s.counts,
                                static_cast<const T*>(b.source),
                                static_cast<T*>(b.result)};
  });
}

bool takes_packs(const SegmentsCall& call) {
  return call.has_floats() && call.settings.channels_last && has_small_samples(call);
}

bool spread_packs(const SegmentsCall& call, const Buffers& b) {
  return with_floats(call, b, [&](auto* values, auto* result) {
    using T = std::decay_t<decltype(*result)>;
    if (!has_whole_packs<T>(call.settings.channels, values)) return false;
    return launch_spread<T, kPerPack<T>, int32_t>(call, b), true;
  });
}

bool spread(const SegmentsCall& call, const Buffers& b) {
  return with_segment_element(call.dtype, [&](auto element) {
    using T = decltype(element);
    with_places(call, [&](auto index) { launch_spread<T, 1, decltype(index)>(call, b); });
  });
}

// Launches a Body over the groups.
template <template <typename, typename> class Body>
bool follow_winners(const SegmentsCall& call, const Buffers& b) {
  const Segments& s = call.settings;
  return with_segment_bits(call.dtype, [&](auto element) {
    using U = decltype(element);
    with_places(call, [&](auto index) {
      using I = decltype(index);
      launch_cells<I>(call, s.size, s.channels, [&](Places<I> places) {
        return Body<U, I>{places,
                          I(s.size),
                          I(s.rows),
                          static_cast<const U*>(b.source),
                          static_cast<const int32_t*>(b.code),
                          static_cast<U*>(b.result)};
      });
    });
  });
}

bool scatter(const SegmentsCall& call, const Buffers& b) {
  const Segments& s = call.settings;
  const Index count = s.samples * s.channels * s.rows * size_of(call.dtype) / 2;
  launch(Machine(call.services), ceil_div<Index>(count, 8), Grid<int32_t>({1, 1, 1}, 1),
         ClearPacks{static_cast<uint16_t*>(b.result), count});
  return follow_winners<PutWinners>(call, b);
}

bool has_one_group(const SegmentsCall& call) {
  return call.has_floats() && call.settings.size == 1 && has_small_samples(call);
}

template <int kCount, typename U>
void launch_fill(const SegmentsCall& call, const U* values, const int32_t* winners, U* result) {
  const Segments& s = call.settings;
  const Index step = step_between_rows(s);
  launch_cells<int32_t>(call, step, s.channels / kCount, [&](Places<int32_t> places) {
    return FillFromWinners<U, kCount>{places, int32_t(s.rows), int32_t(step),
                                      values, winners,         result};
  });
}

bool scatter_one_group(const SegmentsCall& call, const Buffers& b) {
  const Segments& s = call.settings;
  const int32_t* const winners = static_cast<const int32_t*>(b.code);
  return with_bits(call, b, [&](auto* values, auto* result) {
    using U = std::decay_t<decltype(*result)>;
    s.channels_last&& has_whole_packs<U>(s.channels, values, winners)
        ? launch_fill<kPerPack<U>>(call, values, winners, result)
        : launch_fill<1>(call, values, winners, result);
    return true;
  });
}

constexpr Kernel kKernels[] = {
    kSegmentMask.kernel<always, read_mask>("segment_mask.any"),
    kSegmentSpread.kernel<takes_packs, spread_packs>("segment_spread.packs"),
    kSegmentSpread.kernel<always, spread>("segment_spread.any"),
    kSegmentScatter.kernel<has_one_group, scatter_one_group>("segment_scatter.rows"),
    kSegmentScatter.kernel<always, scatter>("segment_scatter.any"),
    kSegmentGather.kernel<always, follow_winners<GetWinners>>("segment_gather.any"),
};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda
