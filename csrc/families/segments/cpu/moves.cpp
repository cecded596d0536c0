// The derivatives of the selects and the sums, which do little but move elements.
#include <cstring>

#include "cpu/runtime/prefetch.h"
#include "families/segments/cpu/groups.h"

namespace poolgrad::cpu {
namespace {

// Writes the group of each of some rows, or -1.
void find_groups(const Segments& s, const void* groups, Index sample, Range rows, int32_t* found) {
  if (s.by == GroupBy::kMask) {
    const uint8_t* mask = static_cast<const uint8_t*>(groups) + sample * s.rows;
    for (Index row = rows.begin; row < rows.end; ++row) *found++ = mask[row] ? 0 : -1;
  } else if (s.by == GroupBy::kIndex) {
    const int64_t* index = static_cast<const int64_t*>(groups) + sample * s.rows;
    for (Index row = rows.begin; row < rows.end; ++row) {
      if (uint64_t(index[row]) >= uint64_t(s.size)) refuse_group(index[row], row, s.size);
      *found++ = int32_t(index[row]);
    }
  } else {
    const int64_t* offsets = static_cast<const int64_t*>(groups) + sample * (s.size + 1);
    Index next = std::upper_bound(offsets, offsets + s.size + 1, rows.begin) - offsets;
    for (Index row = rows.begin; row < rows.end; ++next) {
      const Index end = next > s.size ? rows.end : lesser(offsets[next], rows.end);
      found = std::fill_n(found, end - row, next > s.size ? -1 : int32_t(next - 1));
      row = end;
    }
  }
}

// The rows of one channel.
template <typename T>
void spread_along(const T* values, Index size, const int32_t* groups, Index count, T* to) {
  if (size <= 1) {
    const T only = size ? *values : 0;
    for (Index i = 0; i < count; ++i) to[i] = groups[i] < 0 ? 0 : only;
  } else {
    for (Index i = 0; i < count; ++i) to[i] = groups[i] < 0 ? 0 : values[groups[i]];
  }
}

template <typename T>
void spread_rows(const T* values, Index channels, const int32_t* groups, Index count, T* to) {
  if (channels <= 4) {  // Too few to pay for a call of memcpy.
    for (Index c = 0; c < channels; ++c) {
      for (Index i = 0; i < count; ++i) {
        to[i * channels + c] = groups[i] < 0 ? 0 : values[groups[i] * channels + c];
      }
    }
    return;
  }
  const size_t bytes = channels * sizeof(T);
  for (Index i = 0; i < count; ++i, to += channels) {
    prefetch_ahead(to, bytes);
    groups[i] < 0 ? std::memset(to, 0, bytes)
                  : std::memcpy(to, values + groups[i] * channels, bytes);
  }
}

// Divides each group's values by its count.
template <typename T>
void write_shares(const SegmentsCall& call, const T* values, T* shares) {
  const Segments& s = call.settings;
  const Index planes = s.channels_last ? 1 : s.channels, inner = call.geometry.inner;
  parallel(call, s.samples * planes * s.size, [&](Range cells) {
    Index plane = cells.begin / s.size, group = cells.begin % s.size;
    const int32_t* counts = s.counts + plane / planes * s.size;
    for (Index cell = cells.begin; cell < cells.end; ++cell) {
      const Weight<T> count = Weight<T>(greater(counts[group], 1));
      for (Index at = cell * inner; at < (cell + 1) * inner; ++at) {
        shares[at] = narrow<T>(divided(widen(values[at]), count));
      }
      if (++group == s.size) group = 0, counts = s.counts + ++plane / planes * s.size;
    }
  });
}

bool spread(const SegmentsCall& call, const Buffers& b) {
  constexpr Index kRows = 4096;
  const Segments& s = call.settings;
  if (s.by == GroupBy::kOffsets) check_offsets(s, static_cast<const int64_t*>(b.code));
  const Scratch<char> shares(s.counts ? s.samples * s.source.sample * size_of(call.dtype) : 0);
  if (s.counts) {
    with_segment_element(call.dtype, [&](auto element) {
      using T = decltype(element);
      write_shares(call, static_cast<const T*>(b.source), reinterpret_cast<T*>(shares.data()));
    });
  }
  const void* const source = s.counts ? shares.data() : b.source;
  // A task is a run of rows in one plane; the planes of a sample share the groups of that run.
  const Index length = greater<Index>(kRows / call.geometry.inner, 1);
  const Index runs = ceil_div(s.rows, length), planes = s.channels_last ? 1 : s.channels;
  return with_segment_bits(call.dtype, [&](auto element) {
    using T = decltype(element);
    parallel(call, s.samples * runs * planes, [&](Range tasks) {
      int32_t groups[kRows];
      for (Index run = tasks.begin / planes; run * planes < tasks.end; ++run) {
        const Index sample = run / runs, first = run % runs * length;
        const Index count = lesser(length, s.rows - first);
        find_groups(s, b.code, sample, {first, first + count}, groups);
        const Index end = lesser(planes, tasks.end - run * planes);
        for (Index c = greater<Index>(tasks.begin - run * planes, 0); c < end; ++c) {
          const T* values = static_cast<const T*>(source) + s.source.at(sample, 0, c);
          T* to = static_cast<T*>(b.result) + s.dense(s.rows).at(sample, first, c);
          s.channels_last ? spread_rows(values, s.channels, groups, count, to)
                          : spread_along(values, s.size, groups, count, to);
        }
      }
    });
  });
}

// Calls f(at, target) for each winner: its place among the groups, and among the rows or -1.
template <typename F>
void parallel_winners(const SegmentsCall& call, const Buffers& b, const F& f) {
  const Geometry& g = call.geometry;
  const Index rows = g.w.input, size = g.w.output, inner = g.inner;
  const int32_t* const winners = static_cast<const int32_t*>(b.code);
  if (size == 0) return;
  parallel(call, g.outer * size, [=](Range cells) {
    Index at = cells.begin * inner, plane = cells.begin / size * rows * inner;
    for (Index left = size - cells.begin % size; at < cells.end * inner;) {
      for (Index c = 0; c < inner; ++c, ++at) {
        const Index row = winners[at];
        f(at, uint64_t(row) < uint64_t(rows) ? plane + row * inner + c : -1);
      }
      if (--left == 0) left = size, plane += rows * inner;
    }
  });
}

bool scatter(const SegmentsCall& call, const Buffers& b) {
  const Segments& s = call.settings;
  parallel(call, s.samples * s.channels * s.rows * size_of(call.dtype), [&](Range bytes) {
    clear_bytes(static_cast<char*>(b.result) + bytes.begin, bytes.size());
  });
  return with_segment_bits(call.dtype, [&](auto element) {
    using T = decltype(element);
    const T* const values = static_cast<const T*>(b.source);
    T* const result = static_cast<T*>(b.result);
    parallel_winners(call, b, [=](Index at, Index target) {
      if (target >= 0) result[target] = values[at];
    });
  });
}

bool gather(const SegmentsCall& call, const Buffers& b) {
  return with_segment_bits(call.dtype, [&](auto element) {
    using T = decltype(element);
    const T* const input = static_cast<const T*>(b.source);
    T* const result = static_cast<T*>(b.result);
    parallel_winners(call, b,
                     [=](Index at, Index target) { result[at] = target < 0 ? 0 : input[target]; });
  });
}

constexpr Kernel kKernels[] = {
    kSegmentSpread.kernel<always, spread>("segment_spread.reference"),
    kSegmentScatter.kernel<always, scatter>("segment_scatter.reference"),
    kSegmentGather.kernel<always, gather>("segment_gather.reference"),
};
[[maybe_unused]] const bool offered = offer(kKernels, "");

}  // namespace
}  // namespace poolgrad::cpu
