// Square windows with vectors along W: channels-first, and at stride 1, cells narrower than a
// vector. Each vector of outputs is a strip, which runs down a band of rows.
#pragma once

#include "open_windows.h"

namespace poolgrad::cpu {
namespace {

template <typename S>
class SelectStrips {
 public:
  static constexpr Index kMargin = S::kMargin;

  static bool suits(const Geometry& g) {
    return S::fits_along_w(g) && g.w.output * g.inner >= kNarrowest;
  }

  explicit SelectStrips(const Geometry& g) : inner_(g.inner), width_(g.w.output * g.inner) {
    const Ints lanes = S::kStride == 1 ? kLaneNumbers : in_order(kLaneNumbers);
    const Range interior = g.w.interior();
    strips_.reserve(ceil_div<Index>(width_, kLanes));
    for (Index next = 0; next < width_; next += kLanes) {
      Strip& strip = strips_.emplace_back();
      strip.to = clamped<Index>(width_ - kLanes, 0, next);
      strip.from = strip.to * S::kStride - g.w.low * inner_;
      if (strip.to >= interior.begin * inner_ && next + kLanes <= interior.end * inner_) continue;
      for (int lane = 0; lane < kLanes; ++lane) {
        const Range taps = g.w.taps((strip.to + lanes[lane]) / inner_);
        strip.first[lane] = static_cast<int32_t>(taps.begin);
        for (int i = 0; i < S::kKernel; ++i) strip.padding[i][lane] = taps.contains(i) ? 0 : -1;
      }
    }
  }

  static RowBands bands(const Call& call) {
    const Geometry& g = call.geometry;
    return RowBands::cached(call, g.h.output, S::kStride * g.w.input * g.inner,
                            2 * (S::kKernel - 1));
  }

  // Gives false if there may have been a NaN.
  template <typename T, typename Code>
  __attribute__((noinline)) bool select(const BandOfWindows<T, Code> band) const {
    const Index inner = inner_, width = width_;
    NanWatch<S, T> nans;
    // The next band is asked for in the order of memory, which strips do not keep to.
    size_t next_x = band.ahead * sizeof(T), next_y = band.height * width * sizeof(T);
    for (const Strip& strip : strips_) {
      const Index from = strip.from - band.rows->offset;
      const CodedRow* row = band.rows;
      const auto next_row = [&]() POOLGRAD_INLINE_LAMBDA {
        Floats taps[S::kKernel];
        load_taps(band.x + (from + row->offset), inner, taps);
        nans.see(taps);
        taps[0] = blend(strip.padding[0], splat(Max::kIdentity<float>), taps[0]);
        for (int i = 1; i < S::kKernel; ++i) taps[i] = Floats(Ints(taps[i]) | strip.padding[i]);
        constexpr size_t kBytes = S::kStride * kLanes * sizeof(T);
        prefetch(band.x, std::exchange(next_x, next_x + kBytes), kBytes);
        return best_in_row(taps, strip.first, row++->code);
      };
      OpenWindows<S> windows(band.origin, next_row);
      for (Index to = strip.to, end = to + band.height * width; to != end; to += width) {
        Best best = windows.next(next_row);
        if (S::kStride == 2) best = {in_order(best.value), in_order(best.code)};
        prefetch(band.y, std::exchange(next_y, next_y + kLanes * sizeof(T)), 1);
        store_in_row(band.y + to, Exact{best.value}, width);
        if constexpr (kCoded<Code>) store_in_row(band.code + to, best.code, width);
      }
    }
    return nans.clean();
  }

 private:
  struct alignas(sizeof(Ints)) Strip {
    Ints first;                // each lane's first tap inside the input
    Ints padding[S::kKernel];  // the lanes in which a tap is outside it
    Index from, to;
  };

  template <typename T>
  POOLGRAD_INLINE static void load_taps(const T* p, Index inner, Floats (&taps)[S::kKernel]) {
    if constexpr (S::kStride == 1) {
      for (int i = 0; i < S::kKernel; ++i) taps[i] = load(p + i * inner);
    } else {
      static_assert(S::kKernel == 3 && S::kStride == 2);
      const Pair both = unzip_halves(load(p), load(p + kLanes));
      taps[0] = both.first, taps[1] = both.second;
      taps[2] = unzip_halves(load(p + 1), load(p + 1 + kLanes)).second;
    }
  }

  const Index inner_, width_;
  std::vector<Strip> strips_;
};

}  // namespace
}  // namespace poolgrad::cpu
