// `resample` for channels-last: the sums across W run along the channels.
//
// Built for: avx512 avx2 neon

#include "families/pools/cpu/general/channel_offsets.h"
#include "families/pools/cpu/general/resample.h"

namespace poolgrad::cpu {
namespace {

// A band, wherever it lies.
struct BandShape {
  const Table::Row* band;

  bool operator==(const BandShape& other) const { return band->weighs_as(*other.band); }
};

template <typename T>
class ChannelResampler {
 public:
  ChannelResampler(const Geometry& g, const Resampling& r, const Table& ds, const Table& hs,
                   const T* x, T* y)
      : g_(g), ds_(ds), hs_(hs), ws_(r.bands<float>(g, 2), r.transposed), x_(x), y_(y) {}

  void run(Range rows, Range columns) {
    if (ws_.tabulate(columns)) {
      table_ = tabulate_columns<BandShape>({0, columns.size()}, g_.inner, [&](Index w) {
        const Table::Row& band = ws_[columns.begin + w];
        return Reading<BandShape>{{&band}, band.first * g_.inner};
      });
    }
    SourceRows<T> sources(g_, ds_, hs_, ws_, x_, rows.begin);
    float* const sums = scratch_.reserve(sources.pitch());
    const Index row_size = ws_.results() * g_.inner;
    for (Index row = rows.begin; row < rows.end; ++row, sources.next()) {
      T* const y = y_ + row * row_size + columns.begin * g_.inner;
      if (sources.count() == 0) {
        std::fill_n(y, columns.size() * g_.inner, T{});
      } else if (row > rows.begin && sources.repeats()) {
        copy_row(y - row_size, columns.size() * g_.inner, y);
      } else if (reads_directly(sources.count())) {
        Term<T> terms[kMaxDirectRows], *end = terms;
        sources.for_each([&](const T* from, float weight) { *end++ = {from, weight}; });
        sum_across<true>(terms, end, sources.divisor(), y);
      } else {
        sources.sum(sums);
        const Term<float> summed{sums, 1};
        sum_across<false>(&summed, &summed + 1, sources.divisor(), y);
      }
    }
  }

 private:
  static constexpr Index kMaxDirectRows = 4;

  template <typename Source>
  struct Term {
    const Source* row;
    float weight;
  };

  // Quicker than memcpy, since it prefetches.
  static void copy_row(const T* from, Index length, T* to) {
    for_each_vector(length, [=](Index at, auto vectors) POOLGRAD_INLINE_LAMBDA {
      prefetch_ahead(to + at, vectors * kLanes * sizeof(T));
      for (int i = 0; i < vectors; ++i)
        store(to + at + i * kLanes, Exact{load(from + at + i * kLanes)});
    });
  }

  // Where the bands share few sources, summing down first would only add a pass.
  bool reads_directly(Index rows) const {
    if (rows > kMaxDirectRows) return false;
    const Index entries = ws_.entries();
    return rows == 1 ||
           (ws_.longest() <= 8 && rows * entries <= (rows + 2) * ws_.reach().size() + entries);
  }

  template <bool kDirect, typename Source>
  __attribute__((noinline)) void sum_across(const Term<Source>* terms, const Term<Source>* end,
                                            float row_divisor, T* y) const {
    const Index inner = g_.inner;
    for_each_group(table_, kLanes, [&](BandShape shape, auto from, auto to) POOLGRAD_INLINE_LAMBDA {
      const Table::Row& band = *shape.band;
      Floats total[kGroup];
      sum_band(band.count, total, [&](Index j, Floats* sums) POOLGRAD_INLINE_LAMBDA {
        const Term<Source>* term = terms;
        do {
          const Source* const cell = term->row + j * band.step * inner;
          Floats weight = splat(band.weight(j));
          if constexpr (kDirect) {
            weight *= splat(term->weight);
            prefetch_group(cell, from);
          }
          for (int i = 0; i < kGroup; ++i) sums[i] += weight * load(cell + from[i]);
        } while (kDirect && ++term != end);
      });
      if (const float divisor = row_divisor * band.divisor; divisor != 1) {
        for (Floats& sum : total) sum /= divisor;
      }
      prefetch_group(y, to);
      for (int i = 0; i < kGroup; ++i) store(y + to[i], total[i]);
    });
  }

  const Geometry& g_;
  const Table &ds_, &hs_;
  Table ws_;
  const T* const x_;
  T* const y_;
  std::vector<OffsetGroup<BandShape>> table_;
  Scratch<float> scratch_{0};
};

template <typename T>
bool resample_channels(const Call& call, const Resampling& r, const T* x, T* y) {
  const Index inner = call.geometry.inner;
  // A segment fits L2: memory is faster in long runs.
  resample_segments<ChannelResampler<T>>(call, r, lesser<Index>(65536 / inner, 1024), x, y);
  return true;
}

bool supports(const Call& call) {
  const Geometry& g = call.geometry;
  return call.has_floats() && g.inner >= kLanes;
}

bool run(const ResampleCall& call, const Buffers& b) {
  return with_floats(call, b, [&](auto*... tensors) {
    return resample_channels(call, call.settings, tensors...);
  });
}

constexpr Kernel kKernels[] = {kResample.kernel<supports, run>("resample.channels")};

}  // namespace
}  // namespace poolgrad::cpu
