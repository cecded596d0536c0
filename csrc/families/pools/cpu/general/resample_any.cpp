// `resample` for any floating-point type, in loops that the compiler makes vectors of. As in the
// other general kernels, a row's sources are summed down into one line, and that across. The long
// rows of a pool are summed across with no table of bands.
//
// Built for: avx2 neon sse2

#include "cpu/simd/lanes.h"

namespace poolgrad::cpu {
namespace {

// One thread's work.
template <typename T>
class AnyResampler {
 public:
  using W = Weight<T>;
  using Table = BandTable<W>;
  using Band = typename Table::Row;

  AnyResampler(const ResampleCall& call, const Table& ds, const Table& hs, const T* x, T* y)
      : g_(call.geometry),
        transposed_(call.settings.transposed),
        bands_(call.settings.bands<W>(g_, 2)),
        ds_(ds),
        hs_(hs),
        ws_(bands_, transposed_),
        x_(x),
        y_(y) {}

  // Some columns of the rows of results, which are numbered across outer, D and H.
  void run(Range rows, Range columns) {
    const bool walks = bands_.pools() && g_.w.dilation == 1 && g_.w.input >= 4096 && g_.inner < 8;
    if (!walks) ws_.tabulate(columns);
    const Range reach =
        !walks ? ws_.reach()
        : transposed_
            ? g_.w.readers(columns)
            : Range{clamped<Index>(g_.w.origin(columns.begin), 0, g_.w.input),
                    clamped<Index>(g_.w.origin(columns.end - 1) + g_.w.kernel, 0, g_.w.input)};
    const Index together = g_.inner == 1 && !walks ? kRows : 1;
    const Index length = reach.size() * g_.inner, pitch = ws_.results() * g_.inner;
    W* const lines = lines_.reserve(together * length);
    for (Index row = rows.begin; row < rows.end; row += together) {
      Line sums[kRows];
      T* to[kRows];
      for (Index i = 0; i < together; ++i) {  // Past the last row, that one comes again.
        const Index number = lesser(row + i, rows.end - 1);
        sums[i] = sum_down(number, reach, lines + i * length);
        to[i] = y_ + number * pitch + columns.begin * g_.inner;
      }
      if (walks) {
        transposed_ ? spread_windows(sums[0], reach, columns, to[0])
                    : sum_windows(sums[0], reach, columns, to[0]);
      } else {
        g_.inner == 1 ? across_planes(sums, to) : across_channels(sums[0], to[0]);
      }
    }
  }

 private:
  // In channels-first, kRows rows share the cost of reading each band.
  static constexpr Index kRows = 4;

  struct Line {
    const W* sums;
    W divisor;
  };

  Line sum_down(Index row, Range reach, W* line) const {
    const Index layer = row / hs_.results(), outer = layer / ds_.results();
    const Band &d = ds_[layer % ds_.results()], &h = hs_[row % hs_.results()];
    const Index length = reach.size() * g_.inner;
    const auto source = [&](Index i, Index j) {
      const Index layer = outer * ds_.sources() + ds_.reach().begin + d.position(i);
      const Index number = layer * hs_.sources() + hs_.reach().begin + h.position(j);
      return x_ + (number * ws_.sources() + reach.begin) * g_.inner;
    };
    const W divisor = d.divisor * h.divisor;
    if constexpr (std::is_same_v<T, W>) {
      if (d.count * h.count == 1 && d.weight(0) * h.weight(0) == 1) return {source(0, 0), divisor};
    }
    if (d.count == 0 || h.count % 2 == 1 || h.count == 0) std::fill_n(line, length, W{});
    for (Index i = 0; i < d.count; ++i) {
      for (Index j = 0; j < h.count;
           j += 2) {  // Two rows at a time halve the passes over the line.
        const Index k = lesser(j + 1, h.count - 1);
        const T *const a = source(i, j), *const b = source(i, k);
        const W u = d.weight(i) * h.weight(j), v = d.weight(i) * h.weight(k);
        if (j == k) {
          for (Index n = 0; n < length; ++n) line[n] += u * widen(a[n]);
        } else if (i + j == 0) {
          for (Index n = 0; n < length; ++n) line[n] = u * widen(a[n]) + v * widen(b[n]);
        } else {
          for (Index n = 0; n < length; ++n) line[n] += u * widen(a[n]) + v * widen(b[n]);
        }
      }
    }
    return {line, divisor};
  }

  void across_planes(const Line (&lines)[kRows], T* const (&to)[kRows]) const {
    using Rows [[gnu::vector_size(kRows * sizeof(W))]] = W;
    const Rows divisors{lines[0].divisor, lines[1].divisor, lines[2].divisor, lines[3].divisor};
    const bool plain =
        std::all_of(lines, lines + kRows, [](const Line& l) { return l.divisor == 1; });
    Index column = 0;
    if (!transposed_ && bands_.uniform() && !bands_.pools()) {  // Each result is one source.
      for (Index i = 0; i < kRows; ++i) {
        const W* const line = lines[i].sums;
        std::transform(ws_.begin(), ws_.end(), to[i],
                       [=](const Band& band) { return narrow<T>(line[band.first]); });
      }
      return;
    }
    for (const Band band : ws_) {
      Rows sums{};
      for (Index j = 0, at = band.first; j < band.count; ++j, at += band.step) {
        sums += band.weight(j) *
                Rows{lines[0].sums[at], lines[1].sums[at], lines[2].sums[at], lines[3].sums[at]};
      }
      if (!plain || band.divisor != 1) sums /= divisors * band.divisor;
      for (Index i = 0; i < kRows; ++i) to[i][column] = narrow<T>(sums[i]);
      ++column;
    }
  }

  // V is a vector of channels, or one channel.
  template <typename V, int kCount>
  POOLGRAD_INLINE static void sum_band(const Band& band, const W* first, Index step, W divisor,
                                       T* to) {
    constexpr int kEach = sizeof(V) / sizeof(W);
    V sums[kCount] = {};
    for (Index j = 0; j < band.count; ++j, first += step) {
      for (int i = 0; i < kCount; ++i) sums[i] += band.weight(j) * read<V>(first + i * kEach);
    }
    for (int i = 0; i < kCount; ++i) {
      W lanes[kEach];
      write(lanes, divisor == 1 ? sums[i] : sums[i] / divisor);
      if constexpr (kIsHalf<T>) std::transform(lanes, lanes + kEach, to + i * kEach, narrow<T>);
      if constexpr (!kIsHalf<T>) write(to + i * kEach, read<V>(lanes));
    }
  }

  void across_channels(Line line, T* to) const {
    using Vector [[gnu::vector_size(sizeof(Floats))]] = W;
    constexpr Index kChannels = kGroup * sizeof(Floats) / sizeof(W);
    const Index inner = g_.inner;
    for (const Band band : ws_) {
      const W *const first = line.sums + band.first * inner, divisor = line.divisor * band.divisor;
      Index c = 0;
      for (; c + kChannels <= inner; c += kChannels) {
        prefetch_ahead(to + c, kChannels * sizeof(T));
        sum_band<Vector, kGroup>(band, first + c, band.step * inner, divisor, to + c);
      }
      for (; c < inner; ++c) sum_band<W, 1>(band, first + c, band.step * inner, divisor, to + c);
      to += inner;
    }
  }

  POOLGRAD_INLINE W divisor(Index window, Range inputs) const {
    return bands_.counts_inputs() ? W(greater<Index>(inputs.size(), 1)) : bands_.divisor(window);
  }

  void sum_windows(Line line, Range reach, Range columns, T* to) const {
    const Index inner = g_.inner;
    g_.w.for_each_window(columns, [&](Index o, Range inputs) {
      for (Index c = 0; c < inner; ++c) {
        const W* const from = line.sums + (inputs.begin - reach.begin) * inner + c;
        // In double, which keeps the rounding error from growing with the window.
        double total = 0;
        Index n = 0;
        if (inner == 1 && inputs.size() >= 32) {
          double lanes[16] = {};
          for (; n + 16 <= inputs.size(); n += 16) {
            for (int i = 0; i < 16; ++i) lanes[i] += from[n + i];
          }
          for (const double lane : lanes) total += lane;
        }
        for (; n < inputs.size(); ++n) total += from[n * inner];
        *to++ = narrow<T>(W(total) / (line.divisor * divisor(o, inputs)));
      }
    });
  }

  // Windows start in order, so the inputs before `done` have a sum, and the others none yet.
  void spread_windows(Line line, Range readers, Range columns, T* to) {
    const Index inner = g_.inner, length = columns.size() * inner;
    W* sums = reinterpret_cast<W*>(to);
    if constexpr (kIsHalf<T>) sums = wide_.reserve(length);
    Index done = 0;
    g_.w.for_each_window(readers, [&](Index o, Range inputs) {
      const Index begin =
          (clamped(inputs.begin, columns.begin, columns.end) - columns.begin) * inner;
      const Index end = (clamped(inputs.end, columns.begin, columns.end) - columns.begin) * inner;
      for (; done < begin; ++done) sums[done] = 0;
      for (Index c = 0; c < inner; ++c) {
        const W share = 0 + line.sums[(o - readers.begin) * inner + c] / divisor(o, inputs);
        for (Index n = begin + c; n < lesser(done, end); n += inner) sums[n] += share;
        for (Index n = done + c; n < end; n += inner) sums[n] = share;
      }
      done = greater(done, end);
    });
    std::fill(sums + done, sums + length, W{});
    if constexpr (kIsHalf<T>) std::transform(sums, sums + length, to, narrow<T>);
  }

  const Geometry& g_;
  const bool transposed_;
  const Bands<W> bands_;
  const Table &ds_, &hs_;
  Table ws_;
  const T* const x_;
  T* const y_;
  Scratch<W> lines_{0}, wide_{0};
};

template <typename T>
void resample_any(const ResampleCall& call, const T* x, T* y) {
  constexpr Index kSegment = 16384;  // elements, which stay in L2
  using Resampler = AnyResampler<T>;
  const Geometry& g = call.geometry;
  const Resampling& r = call.settings;
  typename Resampler::Table ds(r.bands<Weight<T>>(g, 0), r.transposed),
      hs(r.bands<Weight<T>>(g, 1), r.transposed);
  ds.tabulate(), hs.tabulate();
  const Index results = r.transposed ? g.w.input : g.w.output;
  // Summing down the gaps of a dilated band must not cost more than the segment's own sources.
  const Index cells = greater(ceil_div(kSegment, g.inner), 8 * (g.w.reach() + 2 - g.w.kernel));
  const Index width =
      ceil_div(results, lesser(ceil_div(greater(g.w.input, g.w.output), cells), results));
  const Index rows = g.outer * ds.results() * hs.results();
  parallel(call, ceil_div(results, width) * rows, [&](Range tasks) {
    Resampler resampler(call, ds, hs, x, y);
    for_each_segment(rows, results, width, tasks,
                     [&](Range share, Range columns) { resampler.run(share, columns); });
  });
}

bool supports(const Call& call) { return call.has_floats() || call.dtype == Dtype::kFloat64; }

bool run(const ResampleCall& call, const Buffers& b) {
  return with_elements(call, b, [&](auto* x, auto* y) {
    if constexpr (!std::is_integral_v<std::remove_pointer_t<decltype(y)>>) resample_any(call, x, y);
    return true;
  });
}

constexpr Kernel kKernels[] = {kResample.kernel<supports, run>("resample.any")};

}  // namespace
}  // namespace poolgrad::cpu
