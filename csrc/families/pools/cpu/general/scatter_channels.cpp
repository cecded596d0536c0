// `scatter` for channels-last. Each input sums the outputs that chose it, and is written once.
//
// Built for: avx512 avx2 neon

#include "families/pools/cpu/general/channel_offsets.h"

namespace poolgrad::cpu {
namespace {

// The readers of an input along W, with offsets from the first of them.
struct ReaderRun {
  const Reader *begin, *end;

  bool operator==(const ReaderRun& other) const {
    return std::equal(begin, end, other.begin, other.end, [](const Reader& a, const Reader& b) {
      return a.code == b.code && a.offset == b.offset;
    });
  }
};

inline std::vector<OffsetGroup<ReaderRun>> tabulate_readers(const Readers& ws, Range columns,
                                                            Index inner) {
  return tabulate_columns<ReaderRun>(columns, inner, [&](Index w) {
    return Reading<ReaderRun>{{ws.begin(w), ws.end(w)}, ws.first(w)};
  });
}

// The sums of a group's vectors.
template <typename T, typename Code, typename Offsets>
struct GroupSums {
  Floats sums[kGroup] = {};

  // Adds the values whose code is `mine`.
  POOLGRAD_INLINE void add(const T* values, const Code* code, Offsets from, int32_t mine) {
    for (int i = 0; i < kGroup; ++i) {
      const Index at = from[i] - from[0];
      sums[i] = add_where(load_ints(code + at) == splat(mine), sums[i], load(values + at));
    }
  }

  POOLGRAD_INLINE void store_to(T* result, Offsets to) {
    for (int i = 0; i < kGroup; ++i) store(result + to[i], sums[i]);
  }
};

// Adjacent bfloat16 is compared and masked in 16-bit lanes, two vectors at a time, and summed as
// its even and odd channels, which takes no shuffle. Float16 gains nothing this way.
template <>
struct GroupSums<BFloat16, uint8_t, Adjacent> {
  Floats sums[kGroup / 2][2] = {};

  POOLGRAD_INLINE void add(const BFloat16* values, const uint8_t* code, Adjacent, int32_t mine) {
    for (int i = 0; i < kGroup / 2; ++i) {
      const Shorts chosen = load_shorts(code + 2 * i * kLanes) == static_cast<int16_t>(mine);
      const Pair both = split_bfloat16(Words(chosen & read<Shorts>(values + 2 * i * kLanes)));
      sums[i][0] += both.first, sums[i][1] += both.second;
    }
  }

  POOLGRAD_INLINE void store_to(BFloat16* result, Adjacent to) {
    for (int i = 0; i < kGroup / 2; ++i) store_interleaved<Floats>(result + to[2 * i], sums[i]);
  }
};

template <typename T, typename Code>
__attribute__((noinline)) void scatter_row(const std::vector<Reader>& row_readers,
                                           const std::vector<OffsetGroup<ReaderRun>>& table,
                                           const T* values, const Code* code, T* result) {
  const Reader *const rows = row_readers.data(), *const end = rows + row_readers.size();
  for_each_group(table, kLanes, [&](ReaderRun run, auto from, auto to) POOLGRAD_INLINE_LAMBDA {
    GroupSums<T, Code, decltype(from)> sums;
    // The last row is the one that no row before has read.
    prefetch_group(values + end[-1].offset, from);
    prefetch_ahead(code + end[-1].offset + from[0], 1);
    for (const Reader* row = rows; row != end; ++row) {
      const T* const row_values = values + from[0] + row->offset;
      const Code* const row_codes = code + from[0] + row->offset;
      for (const Reader* column = run.begin; column != run.end; ++column) {
        sums.add(row_values + column->offset, row_codes + column->offset, from,
                 row->code + column->code);
      }
    }
    prefetch_group(result, to);
    sums.store_to(result, to);
  });
}

template <typename T, typename Code>
bool scatter_channels(const Call& call, const T* values, const Code* code, T* result) {
  const Geometry& g = call.geometry;
  const RowReaders row_readers(g);
  const Readers ws(g.w, g.inner, 1);
  const Index slice = g.output_cells() * g.inner, rows = g.outer * g.d.input * g.h.input;
  const Index width = tabulated_columns(call, rows, g.w.input);
  parallel_segments(call, rows, g.w.input, width, [&](Range share, Range columns) {
    const std::vector<OffsetGroup<ReaderRun>> table = tabulate_readers(ws, columns, g.inner);
    std::vector<Reader> readers;
    for_each_row(g.input_size(), share, [&](Index row, Index outer, Index d, Index h) {
      row_readers.list(d, h, readers);
      T* const to = result + row * g.w.input * g.inner;
      if (readers.empty())
        return std::fill(to + columns.begin * g.inner, to + columns.end * g.inner, T{});
      scatter_row(readers, table, values + outer * slice, code + outer * slice, to);
    });
  });
  return true;
}

bool supports(const Call& call) {
  const Geometry& g = call.geometry;
  const Index longest = greater(g.w.input, greater(g.h.input, g.d.input));
  return call.has_floats() && call.has_tap_codes() && g.inner >= kLanes &&
         longest <= Readers::kMaxLength;
}

bool run(const Call& call, const Buffers& b) {
  return with_coded_floats<true>(
      call, b, [&](auto*... tensors) { return scatter_channels(call, tensors...); });
}

constexpr Kernel kKernels[] = {kScatter.kernel<supports, run>("scatter.channels")};

}  // namespace
}  // namespace poolgrad::cpu
