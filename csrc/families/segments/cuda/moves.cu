// The segment ops that only move elements: a mask's, and the derivatives of the selects and sums.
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

// Writes each row's group, or -1, so that it is found once for all the channels.
struct FindGroups {
  Segments s;
  const void* groups;
  int32_t* found;

  POOLGRAD_DEVICE void operator()(Item<Index> item) const {
    const Index at = item.slice * s.rows + item.channel;
    const int64_t* const numbers = static_cast<const int64_t*>(groups);
    Index group;
    if (s.by == GroupBy::kMask) {
      group = read(static_cast<const uint8_t*>(groups) + at) ? 0 : -1;
    } else if (s.by == GroupBy::kOffsets) {
      group = group_around(numbers + item.slice * (s.size + 1), s.size, item.channel);
    } else {
      group = read(numbers + at);
      if (group < 0 || group >= s.size) {
        POOLGRAD_REFUSE("index must be from 0 to size - 1", group);
        group = -1;
      }
    }
    write(found + at, int32_t(group));
  }
};

// The items of the bodies below have a sample as their slice, and the planes of a channels-first
// tensor as their H. U is an element, or a pack of them.
template <typename I>
struct Places {
  I planes, inner;

  POOLGRAD_DEVICE Index at(const Item<I>& item, Index cells, Index cell) const {
    return ((item.slice * planes + item.at.h) * cells + cell) * inner + item.channel;
  }
};

// Each result reads the cell that a code names: one for all of a row's channels, or its own.
template <typename U, typename I>
struct FollowCodes {
  Places<I> places;
  I sources, results;
  bool shared;
  const U* source;
  const int32_t* codes;
  U* result;

  POOLGRAD_DEVICE void operator()(Item<I> item) const {
    const Index at = places.at(item, results, item.at.w);
    const int32_t code = read(codes + (shared ? item.slice * results + item.at.w : at));
    U value{};
    if (code >= 0 && code < sources) value = read(source + places.at(item, sources, code));
    write(result + at, value);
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

// Launches make(places) over `cells` rows or groups, of `channels` units each.
template <typename Make>
void launch_cells(const SegmentsCall& call, Index cells, Index channels, const Make& make) {
  const Segments& s = call.settings;
  const auto run = [&](auto index) {
    using I = decltype(index);
    const Places<I> places{I(s.channels_last ? 1 : channels), I(s.channels_last ? channels : 1)};
    launch(Machine(call.services), s.samples, Grid<I>({1, places.planes, cells}, places.inner),
           make(places));
  };
  if (cells == 0) return;
  greater(s.rows, s.size) * channels <= Machine::max_offset() ? run(int32_t{}) : run(int64_t{});
}

template <typename U>
void follow(const SegmentsCall& call, const Buffers& b, const int32_t* codes, bool spreads) {
  const Segments& s = call.settings;
  const Index sources = spreads ? s.size : s.rows, results = spreads ? s.rows : s.size;
  launch_cells(call, results, s.channels * size_of(call.dtype) / sizeof(U), [&](auto places) {
    using I = decltype(places.inner);
    return FollowCodes<U, I>{places,
                             I(sources),
                             I(results),
                             spreads,
                             static_cast<const U*>(b.source),
                             codes,
                             static_cast<U*>(b.result)};
  });
}

const int32_t* find_groups(const SegmentsCall& call, const void* groups) {
  const Segments& s = call.settings;
  if (s.by == GroupBy::kOffsets) CheckOffsets::run(call, groups);
  int32_t* const found = allocate<int32_t>(call, s.samples * s.rows);
  launch_per_sample(call, s.samples, s.rows, FindGroups{s, groups, found});
  return found;
}

bool has_rows_of_packs(const SegmentsCall& call) {
  const Segments& s = call.settings;
  return s.channels_last && s.channels * size_of(call.dtype) % 16 == 0;
}

bool spread_packs(const SegmentsCall& call, const Buffers& b) {
  if (reinterpret_cast<uintptr_t>(b.source) % 16) return false;
  return follow<Bytes16>(call, b, find_groups(call, b.code), true), true;
}

bool spread(const SegmentsCall& call, const Buffers& b) {
  return with_segment_bits(call.dtype, [&](auto element) {
    follow<decltype(element)>(call, b, find_groups(call, b.code), true);
  });
}

bool gather(const SegmentsCall& call, const Buffers& b) {
  return with_segment_bits(call.dtype, [&](auto element) {
    follow<decltype(element)>(call, b, static_cast<const int32_t*>(b.code), false);
  });
}

bool scatter(const SegmentsCall& call, const Buffers& b) {
  const Segments& s = call.settings;
  const Index count = s.samples * s.channels * s.rows * size_of(call.dtype) / 2;
  launch(Machine(call.services), ceil_div<Index>(count, 8), Grid<int32_t>({1, 1, 1}, 1),
         ClearPacks{static_cast<uint16_t*>(b.result), count});
  return with_segment_bits(call.dtype, [&](auto element) {
    using U = decltype(element);
    launch_cells(call, s.size, s.channels, [&](auto places) {
      using I = decltype(places.inner);
      return PutWinners<U, I>{places,
                              I(s.size),
                              I(s.rows),
                              static_cast<const U*>(b.source),
                              static_cast<const int32_t*>(b.code),
                              static_cast<U*>(b.result)};
    });
  });
}

constexpr Kernel kKernels[] = {
    kSegmentMask.kernel<always, read_mask>("segment_mask.any"),
    kSegmentSpread.kernel<has_rows_of_packs, spread_packs>("segment_spread.packs"),
    kSegmentSpread.kernel<always, spread>("segment_spread.any"),
    kSegmentScatter.kernel<always, scatter>("segment_scatter.any"),
    kSegmentGather.kernel<always, gather>("segment_gather.any"),
};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda
