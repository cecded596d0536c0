// Square windows with vectors along W: channels-first, and at stride 1, cells narrower than a
// vector. Each vector of outputs is a strip, which runs down a block of rows.
#pragma once

#include "families/pools/cpu/fixed/open_windows.h"
#include "families/pools/cpu/fixed/row_taps.h"

namespace poolgrad::cpu {
namespace {

template <typename S, typename T>
class SelectInPlanes {
 public:
  static constexpr Index kMargin = S::kMargin;

  static bool suits(const Geometry& g) {
    return S::fits_along_w(g) && g.w.output * g.inner >= kNarrowest && Taps::suits(g);
  }

  explicit SelectInPlanes(const Geometry& g) : width_(g.w.output * g.inner) {
    strips_.reserve(ceil_div<Index>(width_, kLanes));
    for (Index next = 0; next < width_; next += kLanes) {
      const Index to = clamped<Index>(width_ - kLanes, 0, next);
      strips_.push_back({Taps(g, to), to});
    }
  }

  static RowBlocks blocks(const Call& call) {
    const Geometry& g = call.geometry;
    return RowBlocks::cached(call, g.h.output, S::kStride * g.w.input * g.inner,
                             2 * (S::kKernel - 1));
  }

  // Gives false if there may have been a NaN.
  template <typename Code>
  __attribute__((noinline)) bool select(const BlockOfWindows<T, Code> block) const {
    const Index width = width_;
    NanWatch<S, T> nans;
    // The next block is asked for in the order of memory, which strips do not keep to.
    constexpr size_t kOutputBytes = OpenWindows<S>::kPerStep * kLanes * sizeof(T);
    Stream<kOutputBytes * S::kStride * S::kStride> next_x(block.x, block.ahead * sizeof(T));
    Stream<kOutputBytes> next_y(block.y, block.height * width * sizeof(T));
    for (const Strip& strip : strips_) {
      const Taps source = strip.taps;  // a copy stays in registers across the stores
      const CodedRow* row = block.rows;
      const T* x = block.x + source.from;
      const auto next_row = [&]() POOLGRAD_INLINE_LAMBDA {
        Floats taps[S::kKernel];
        source.read(x, nans, taps);
        x += row->step;
        return best_in_row(taps, source.first, row++->code);
      };
      Index to = strip.to;
      const Index end = to + block.height * width;
      const auto close = [&](Argmax best) POOLGRAD_INLINE_LAMBDA {
        store_in_row(block.y + to, Exact{Taps::reordered(best.value)}, width);
        if constexpr (kCoded<Code>)
          store_in_row(block.code + to, Taps::reordered(best.code), width);
        return (to += width) != end;
      };
      OpenWindows<S> windows(block.origin, next_row);
      do {
        next_x.step(), next_y.step();
      } while (windows.step(next_row, close));
    }
    return nans.clean();
  }

 private:
  using Taps = RowTaps<S, T>;

  struct alignas(sizeof(Ints)) Strip {
    Taps taps;
    Index to;
  };

  const Index width_;
  std::vector<Strip> strips_;
};

}  // namespace
}  // namespace poolgrad::cpu
