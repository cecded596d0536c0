// `select` for the maxima of common square windows, straight from the input. These kernels know
// nothing of NaN: at the first sign of one they decline, and leave all the work to another.
//
// Built for: avx512 avx2 neon

#include "families/pools/cpu/fixed/select_channels.h"
#include "families/pools/cpu/fixed/select_planes.h"

namespace poolgrad::cpu {
namespace {

constexpr Index kMaxDepth = 8;

// One thread's work. Windows with depth take two steps: each input layer is pooled once, into
// scratch, and the layers of a window then meet.
template <typename T, typename Code>
class FixedSelector {
 public:
  using Block = BlockOfWindows<T, Code>;
  using Kernel = std::function<bool(const Block&)>;

  FixedSelector(const Geometry& g, const CodedRow* rows, RowBlocks blocks, Index margin,
                const Kernel& kernel, const T* x)
      : g_(g),
        rows_(rows),
        blocks_(blocks),
        kernel_(kernel),
        x_(x, g.outer * g.input_cells() * g.inner, margin, margin),
        block_size_(blocks.height() * g.w.output * g.inner),
        held_(g.d.kernel > 1 ? g.d.kernel : 0, -1),
        values_(held_.size() * block_size_ + kLanes),
        codes_(held_.size() * block_size_ + kLanes) {}

  // Gives false if there may have been a NaN.
  bool select(Index outer, Index number, Index d, T* y, Code* code) {
    const Range block = blocks_[number], taps = g_.d.taps(d);
    const Index at = (outer * g_.output_cells() + g_.output_cell({d, block.begin, 0})) * g_.inner;
    const Index first = outer * g_.d.input + g_.d.position(d, taps.begin);
    y += at;
    if constexpr (kCoded<Code>) code += at;
    if (held_.empty()) return select_in_layer(first, block, y, code);

    Index slots[kMaxDepth];
    for (Index i = 0; i < taps.size(); ++i) {
      const Index slot = (first + i) % g_.d.kernel, name = (first + i) * blocks_.count() + number;
      slots[i] = slot * block_size_;
      if (std::exchange(held_[slot], name) == name) continue;
      if (!select_in_layer(first + i, block, values_.data() + slots[i], codes_.data() + slots[i])) {
        return false;
      }
    }
    update_over_layers(slots, taps, block.size() * g_.w.output * g_.inner, y, code);
    return true;
  }

 private:
  bool select_in_layer(Index layer, Range block, T* y, Code* code) {
    const Axis& h = g_.h;
    const Index row_size = g_.w.input * g_.inner, layer_size = h.input * row_size;
    const CodedRow* const rows = rows_ + block.begin * h.stride;
    const Index size =
        rows[(block.size() - 1) * h.stride + h.reach()].offset + row_size - rows->offset;
    const Index ahead = held_.empty() ? size : layer_size;
    return kernel_({x_.at(layer * layer_size + rows->offset, size), rows,
                    static_cast<int32_t>(h.origin(block.begin) * g_.w.kernel), block.size(), y,
                    code, ahead});
  }

  void update_over_layers(const Index* slots, Range taps, Index length, T* y, Code* code) const {
    const T* const values = values_.data();
    const Code* const codes = codes_.data();
    const int32_t step = static_cast<int32_t>(g_.code_of({1, 0, 0}));
    for_each_vector(length, [&](Index start, auto vectors) POOLGRAD_INLINE_LAMBDA {
      Argmax best[vectors];
      Ints layer_code = splat(static_cast<int32_t>(taps.begin) * step);
      const auto tap = [&](Index layer, int i) POOLGRAD_INLINE_LAMBDA {
        const Index at = slots[layer] + start + i * kLanes;
        if constexpr (kCoded<Code>)
          return Argmax{load(values + at), load_ints(codes + at) + layer_code};
        return Argmax{load(values + at), Ints{}};
      };
      for (int i = 0; i < vectors; ++i) best[i] = tap(0, i);
      for (Index layer = 1; layer < taps.size(); ++layer) {
        layer_code += step;
        for (int i = 0; i < vectors; ++i) {
          const Argmax other = tap(layer, i);
          best[i].template update<Max, false>(other.value, other.code);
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
  const RowBlocks blocks_;
  const Kernel& kernel_;
  Overread<T> x_;
  const Index block_size_;
  std::vector<Index> held_;  // the block and layer in each slot of the scratch
  const Scratch<T> values_;
  const Scratch<Code> codes_;
};

template <typename T, typename Code>
bool select_blocks(const Call& call, RowBlocks blocks, Index margin,
                   const typename FixedSelector<T, Code>::Kernel& kernel, const T* x, T* y,
                   Code* code) {
  const Geometry& g = call.geometry;
  std::vector<CodedRow> rows((blocks.count() * blocks.height() - 1) * g.h.stride + g.h.kernel);
  const Index row_size = g.w.input * g.inner;
  for (size_t i = 0; i < rows.size(); ++i) {
    const Index h = clamped<Index>(g.h.position(0, i), 0, g.h.input - 1);
    const bool moves = g.h.position(0, i) >= 0 && h + 1 < g.h.input;
    rows[i] = {h * row_size, moves ? row_size : 0, static_cast<int32_t>(h * g.w.kernel)};
  }
  // Layers come fastest only where they share work.
  const bool deep = g.d.kernel > 1;
  const Point order =
      deep ? Point{blocks.count(), g.d.output, 1} : Point{g.d.output, blocks.count(), 1};
  std::atomic<bool> clean{true};
  parallel(call, g.outer * order.d * order.h, [&](Range tasks) {
    FixedSelector<T, Code> selector(g, rows.data(), blocks, margin, kernel, x);
    for_each_row(order, tasks, [&](Index, Index outer, Index slow, Index fast) {
      if (clean && !selector.select(outer, deep ? slow : fast, deep ? fast : slow, y, code)) {
        clean = false;
      }
    });
  });
  return clean;
}

template <typename T, typename Code>
bool select_fixed(const Call& call, const T* x, T* y, Code* code) {
  const Geometry& g = call.geometry;
  const auto run = [&](const auto& columns) {
    return select_blocks(
        call, columns.blocks(call), columns.kMargin,
        [&](const BlockOfWindows<T, Code>& block) { return columns.select(block); }, x, y, code);
  };
  return with_square(g, [&](auto square) {
    using InChannels = SelectInChannels<decltype(square)>;
    return InChannels::suits(g) ? run(InChannels(g)) : run(SelectInPlanes<decltype(square), T>(g));
  });
}

bool supports(const Call& call) {
  const Geometry& g = call.geometry;
  if (!is_selectable(call) || !has_narrow_codes(call) || call.minimum) return false;
  if (g.d.kernel > kMaxDepth || g.d.dilation > 1) return false;
  return with_square(g, [&](auto square) {
    using S = decltype(square);
    if (g.w.output < S::kKernel - 1) return false;  // too few for NanWatch
    return SelectInChannels<S>::suits(g) || SelectInPlanes<S, float>::suits(g);
  });
}

bool run(const Call& call, const Buffers& b) {
  return with_selectable<false>(call, b,
                                [&](auto*... tensors) { return select_fixed(call, tensors...); });
}

constexpr Kernel kKernels[] = {kSelect.kernel<supports, run>("select.fixed")};

}  // namespace
}  // namespace poolgrad::cpu
