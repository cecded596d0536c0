// `select` for the maxima of common square windows, straight from the input. These kernels know
// nothing of NaN: at the first sign of one they decline, and leave all the work to another.
#pragma once

#include "select_stacks.h"
#include "select_strips.h"

namespace poolgrad::cpu {
namespace {

// One thread's work. Windows with depth take two steps: each input layer is pooled once, into
// scratch, and the layers of a window then meet.
template <typename T, typename Code>
class SquareSelector {
 public:
  using Band = BandOfWindows<T, Code>;
  using Kernel = std::function<bool(const Band&)>;

  SquareSelector(const Geometry& g, const CodedRow* rows, RowBands bands, Index margin,
                 const Kernel& kernel, const T* x)
      : g_(g),
        rows_(rows),
        bands_(bands),
        kernel_(kernel),
        x_(x, g.outer * g.input_cells() * g.inner, margin, margin),
        band_size_(bands.height() * g.w.output * g.inner),
        held_(g.d.kernel > 1 ? g.d.kernel : 0, -1),
        values_(held_.size() * band_size_ + kLanes),
        codes_(held_.size() * band_size_ + kLanes) {}

  // Gives false if there may have been a NaN.
  bool select(Index outer, Index number, Index d, T* y, Code* code) {
    const Range band = bands_[number], taps = g_.d.taps(d);
    const Index at = (outer * g_.output_cells() + g_.output_cell({d, band.begin, 0})) * g_.inner;
    const Index first = outer * g_.d.input + g_.d.position(d, taps.begin);
    y += at;
    if constexpr (kCoded<Code>) code += at;
    if (held_.empty()) return select_in_layer(first, band, y, code);

    Index slots[kMaxDepth];
    for (Index i = 0; i < taps.size(); ++i) {
      const Index slot = (first + i) % g_.d.kernel, name = (first + i) * bands_.count() + number;
      slots[i] = slot * band_size_;
      if (std::exchange(held_[slot], name) == name) continue;
      if (!select_in_layer(first + i, band, values_.data() + slots[i], codes_.data() + slots[i])) {
        return false;
      }
    }
    meet_layers(slots, taps, band.size() * g_.w.output * g_.inner, y, code);
    return true;
  }

  static constexpr Index kMaxDepth = 8;

 private:
  bool select_in_layer(Index layer, Range band, T* y, Code* code) {
    const Axis& h = g_.h;
    const Index row_size = g_.w.input * g_.inner, layer_size = h.input * row_size;
    const CodedRow* const rows = rows_ + band.begin * h.stride;
    const Index size =
        rows[(band.size() - 1) * h.stride + h.reach()].offset + row_size - rows->offset;
    const Index ahead = held_.empty() ? size : layer_size;
    return kernel_({x_.at(layer * layer_size + rows->offset, size), rows,
                    static_cast<int32_t>(h.origin(band.begin) * g_.w.kernel), band.size(), y, code,
                    ahead});
  }

  void meet_layers(const Index* slots, Range taps, Index length, T* y, Code* code) const {
    const T* const values = values_.data();
    const Code* const codes = codes_.data();
    const int32_t step = static_cast<int32_t>(g_.code_of({1, 0, 0}));
    for_each_vector(length, [&](Index start, auto vectors) POOLGRAD_INLINE_LAMBDA {
      Best best[vectors];
      Ints layer_code = splat(static_cast<int32_t>(taps.begin) * step);
      const auto tap = [&](Index layer, int i) POOLGRAD_INLINE_LAMBDA {
        const Index at = slots[layer] + start + i * kLanes;
        if constexpr (kCoded<Code>)
          return Best{load(values + at), load_ints(codes + at) + layer_code};
        return Best{load(values + at), Ints{}};
      };
      for (int i = 0; i < vectors; ++i) best[i] = tap(0, i);
      for (Index layer = 1; layer < taps.size(); ++layer) {
        layer_code += step;
        for (int i = 0; i < vectors; ++i) {
          const Best other = tap(layer, i);
          best[i].template meet<Max, false>(other.value, other.code);
        }
      }
      prefetch_ahead(y + start, vectors * kLanes * sizeof(T));
      for (int i = 0; i < vectors; ++i) {
        store_in_row(y + start + i * kLanes, Exact{best[i].value}, length);
        if constexpr (kCoded<Code>) store_in_row(code + start + i * kLanes, best[i].code, length);
      }
    });
  }

  const Geometry& g_;
  const CodedRow* const rows_;
  const RowBands bands_;
  const Kernel& kernel_;
  Overread<T> x_;
  const Index band_size_;
  std::vector<Index> held_;  // the band and layer in each slot of the scratch
  const Scratch<T> values_;
  const Scratch<Code> codes_;
};

template <typename T, typename Code>
bool select_bands(const Call& call, RowBands bands, Index margin,
                  const typename SquareSelector<T, Code>::Kernel& kernel, const T* x, T* y,
                  Code* code) {
  const Geometry& g = call.geometry;
  std::vector<CodedRow> rows((bands.count() * bands.height() - 1) * g.h.stride + g.h.kernel);
  const Index row_size = g.w.input * g.inner;
  for (size_t i = 0; i < rows.size(); ++i) {
    const Index h = clamped<Index>(g.h.position(0, i), 0, g.h.input - 1);
    const bool moves = g.h.position(0, i) >= 0 && h + 1 < g.h.input;
    rows[i] = {h * row_size, moves ? row_size : 0, static_cast<int32_t>(h * g.w.kernel)};
  }
  // Layers come fastest only where they share work.
  const bool deep = g.d.kernel > 1;
  const Point order =
      deep ? Point{bands.count(), g.d.output, 1} : Point{g.d.output, bands.count(), 1};
  std::atomic<bool> clean{true};
  parallel(call, g.outer * order.d * order.h, [&](Range tasks) {
    SquareSelector<T, Code> selector(g, rows.data(), bands, margin, kernel, x);
    for_each_row(order, tasks, [&](Index, Index outer, Index slow, Index fast) {
      if (clean && !selector.select(outer, deep ? slow : fast, deep ? fast : slow, y, code)) {
        clean = false;
      }
    });
  });
  return clean;
}

template <typename T, typename Code>
bool select_squares(const Call& call, const T* x, T* y, Code* code) {
  const Geometry& g = call.geometry;
  if (g.d.kernel > SquareSelector<T, Code>::kMaxDepth || g.d.dilation > 1) return false;
  const auto run = [&](const auto& columns) {
    return select_bands(
        call, columns.bands(call), columns.kMargin,
        [&](const BandOfWindows<T, Code>& band) { return columns.select(band); }, x, y, code);
  };
  return with_square(g, [&](auto square) {
    using Stacks = SelectStacks<decltype(square)>;
    using Strips = SelectStrips<decltype(square), T>;
    if (g.w.output < square.kKernel - 1) return false;  // too few for NanWatch
    return Stacks::suits(g) ? run(Stacks(g)) : Strips::suits(g) && run(Strips(g));
  });
}

}  // namespace
}  // namespace poolgrad::cpu
