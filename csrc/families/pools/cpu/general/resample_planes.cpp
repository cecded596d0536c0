// `resample` for channels-first, and for cells with fewer channels than lanes. In the sums across
// W, vectors run along the results where a stencil is cheap, and along each band where the bands
// are long. Otherwise a block of rows is transposed, so that they run across the rows.
//
// Built for: avx2 neon

#include "families/pools/cpu/general/resample.h"
#include "families/pools/cpu/general/stencil.h"

namespace poolgrad::cpu {
namespace {

template <typename T>
class PlaneResampler {
 public:
  static constexpr Index kElements = 1024;  // in a segment

  PlaneResampler(const Geometry& g, const Resampling& r, const Table& ds, const Table& hs,
                 const T* x, T* y)
      : g_(g), ds_(ds), hs_(hs), ws_(r.bands<float>(g, 2), r.transposed), x_(x), y_(y) {}

  void run(Range rows, Range columns) {
    const Index inner = g_.inner;
    if (ws_.tabulate(columns)) {
      bands_.clear();
      for (Table::Row band : ws_) {
        band.first *= inner, band.step *= inner;
        for (Index c = 0; c < inner; ++c, ++band.first) bands_.push_back(band);
      }
      way_ = choose_way();
    }
    SourceRows<T> sources(g_, ds_, hs_, ws_, x_, rows.begin);
    const ResultRows<T> results{y_ + (rows.begin * ws_.results() + columns.begin) * inner,
                                rows.size(), columns.size() * inner, ws_.results() * inner};
    (this->*way_)(sources, results);
  }

 private:
  using Way = void (PlaneResampler::*)(SourceRows<T>&, ResultRows<T>);

  Way choose_way() {
    // The other ways hold many rows at once.
    const Index sources = ws_.reach().size() * g_.inner;
    if (ws_.longest() >= 128 || sources > 4 * kElements) return &PlaneResampler::along_bands;
    // What transposing costs, counted in a stencil's terms.
    const Index vectors = ceil_div<Index>(sources, kLanes) + ceil_div<Index>(bands_.size(), kLanes);
    const bool cheap = sources + kGroup * kLanes <= Stencil::kPitch &&
                       stencil_.build(bands_, 3 * vectors + ws_.entries() * g_.inner / kLanes / 2);
    return cheap ? &PlaneResampler::along_rows : &PlaneResampler::across_rows;
  }

  // Sums down for some rows, of which those past the last are zeros.
  __attribute__((noinline)) static void sum_down(SourceRows<T>& sources, Index left, Index rows,
                                                 Index pitch, float* sums, float* divisors,
                                                 Lookahead& ahead) {
    for (Index row = 0; row < lesser(left, rows); ++row, sources.next()) {
      ahead.step();
      sources.sum(sums + row * pitch);
      divisors[row] = sources.divisor();
    }
    for (Index row = left; row < rows; ++row) {
      std::fill_n(sums + row * pitch, sources.pitch(), 0.f);
      divisors[row] = 1;
    }
  }

  // Memory is kept busy through both steps, where a block of rows is one run of it.
  Lookahead look_ahead(const ResultRows<T>& results, Index rows, Index steps) const {
    if (results.width != results.pitch) return {};
    const bool reads_all = ds_.longest() == 1 && hs_.entries() >= hs_.sources();
    const Index row_bytes = reads_all ? ws_.sources() * g_.inner * sizeof(T) : 0;
    return {
        Trickle(lesser<Index>(rows * row_bytes * hs_.sources() / hs_.results(), 1 << 17), steps),
        Trickle(rows * results.pitch * sizeof(T), steps)};
  }

  void along_rows(SourceRows<T>& sources, ResultRows<T> results) {
    constexpr int kRows = 8;
    float* const sums = scratch_.reserve(kRows * Stencil::kPitch);
    float divisors[kRows];
    Lookahead ahead = look_ahead(results, kRows, kRows + ceil_div<Index>(results.width, kLanes));
    for (; results.count >= kRows; results.skip(kRows)) {
      ahead.reads.start(sources.first()), ahead.writes.start(results.first);
      sum_down(sources, kRows, kRows, Stencil::kPitch, sums, divisors, ahead);
      stencil_.apply<kRows>(sums, divisors, results, ahead);
    }
    for (ahead = {}; results.count > 0; results.skip(2)) {
      sum_down(sources, results.count, 2, Stencil::kPitch, sums, divisors, ahead);
      stencil_.apply<2>(sums, divisors, results, ahead);
    }
  }

  void along_bands(SourceRows<T>& sources, ResultRows<T> results) {
    float* const sums = scratch_.reserve(sources.pitch());
    for (; results.count > 0; results.skip(1)) {
      float divisor;
      Lookahead none;
      sum_down(sources, 1, 1, 0, sums, &divisor, none);
      T* to = results.first;
      for (const Table::Row band : bands_) {
        const Index vectors = band.step == 1 ? band.count / kLanes : 0;
        Floats lanes[1];
        sum_band(vectors, lanes, [&](Index v, Floats* sum) POOLGRAD_INLINE_LAMBDA {
          const Floats weights =
              band.weight_step == 0 ? splat(band.weight(0)) : load(band.weights + v * kLanes);
          *sum += weights * load(sums + band.first + v * kLanes);
        });
        double total = sum_of_lanes(lanes[0]);
        for (Index j = vectors * kLanes; j < band.count; ++j)
          total += band.weight(j) * sums[band.position(j)];
        *to++ = narrow<T>(static_cast<float>(total) / (divisor * band.divisor));
      }
    }
  }

  void across_rows(SourceRows<T>& sources, ResultRows<T> results) {
    const Lookahead ahead = look_ahead(results, kGroup * kLanes, kGroup * kLanes + results.width);
    while (results.count > 2 * kLanes) across_block<kGroup>(sources, results, ahead);
    while (results.count > 0) across_block<1>(sources, results, {});
  }

  template <int kVectors>
  void across_block(SourceRows<T>& sources, ResultRows<T>& caller_results, Lookahead ahead) {
    constexpr Index kRows = kVectors * kLanes;
    const ResultRows<T> results = caller_results;  // a copy stays in registers across the stores
    const Index pitch = sources.pitch(), length = ws_.reach().size() * g_.inner;
    const Index width = round_up(results.width, kLanes);
    float* const sums = scratch_.reserve(kLanes * pitch + kRows * (pitch + width));
    float* const columns = sums + kLanes * pitch;  // [column][row], as are the totals
    float* const totals = columns + kRows * pitch;

    ahead.reads.start(sources.first()), ahead.writes.start(results.first);
    float divisors[kRows];
    for (Index top = 0; top < kRows; top += kLanes) {
      sum_down(sources, greater<Index>(results.count - top, 0), kLanes, pitch, sums, divisors + top,
               ahead);
      for (Index w = 0; w < length; w += kLanes) {
        Floats block[kLanes];
        load_transposed(sums + w, pitch, block);
        for (int i = 0; i < kLanes; ++i) store(columns + (w + i) * kRows + top, block[i]);
      }
    }

    const bool plain = std::all_of(divisors, divisors + kRows, [](float d) { return d == 1; });
    float* to = totals;
    for (const Table::Row band : bands_) {
      ahead.step();
      Floats total[kVectors];
      sum_band(band.count, total, [&](Index j, Floats* sum) POOLGRAD_INLINE_LAMBDA {
        const float* const column = columns + band.position(j) * kRows;
        for (int i = 0; i < kVectors; ++i) sum[i] += band.weight(j) * load(column + i * kLanes);
      });
      if (!plain || band.divisor != 1) {
        for (int i = 0; i < kVectors; ++i) total[i] /= load(divisors + i * kLanes) * band.divisor;
      }
      for (int i = 0; i < kVectors; ++i, to += kLanes) store(to, total[i]);
    }

    const Index last = greater<Index>(results.width - kLanes, 0);
    for (Index top = 0; top < lesser(kRows, results.count); top += kLanes) {
      for (Index next = 0; next < results.width; next += kLanes) {
        Floats block[kLanes];
        load_transposed(totals + lesser(next, last) * kRows + top, kRows, block);
        results.store(top, lesser(next, last), block);
      }
    }
    caller_results.skip(kRows);
  }

  const Geometry& g_;
  const Table &ds_, &hs_;
  Table ws_;
  const T* const x_;
  T* const y_;
  std::vector<Table::Row> bands_;  // of each element in a segment
  Stencil stencil_;
  Way way_ = nullptr;
  Scratch<float> scratch_{0};
};

template <typename T>
bool resample_planes(const Call& call, const Resampling& r, const T* x, T* y) {
  resample_segments<PlaneResampler<T>>(call, r, PlaneResampler<T>::kElements / call.geometry.inner,
                                       x, y);
  return true;
}

bool supports(const Call& call) {
  const Geometry& g = call.geometry;
  return call.has_floats() && g.inner < kLanes;
}

bool run(const ResampleCall& call, const Buffers& b) {
  return with_floats(
      call, b, [&](auto*... tensors) { return resample_planes(call, call.settings, tensors...); });
}

constexpr Kernel kKernels[] = {kResample.kernel<supports, run>("resample.planes")};

}  // namespace
}  // namespace poolgrad::cpu
