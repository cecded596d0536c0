// `scatter` for common square windows, with vectors along W. A strip of inputs runs down a block of
// rows. Each row of outputs is loaded once, and added to the rows of sums that are open on it.
//
// Built for: avx512 avx2 neon

#include "families/pools/cpu/fixed/squares.h"

namespace poolgrad::cpu {
namespace {

// What one layer of outputs adds to some rows of inputs.
template <typename T>
struct BlockOfSums {
  Range rows, readers;
  const T* values;  // the first reader's
  const uint8_t* code;
  int32_t layer_code;
  // Between the layers that read a block, its sums wait in `partial`.
  bool first, last;
  Floats* partial;
  T* result;
};

template <typename S>
class ScatterInPlanes {
 public:
  static bool suits(const Geometry& g) {
    const bool covered = g.w.overhang() >= -S::kStride;
    return S::fits_along_w(g) && g.w.input * g.inner >= S::kStride * kNarrowest && covered &&
           g.d.dilation == 1;
  }

  explicit ScatterInPlanes(const Geometry& g)
      : h_(g.h), inner_(g.inner), inputs_(g.w.input * inner_), outputs_(g.w.output * inner_) {
    strips_.reserve(ceil_div(inputs_, kWidth));
    for (Index next = 0; next < inputs_; next += kWidth) {
      Strip& strip = strips_.emplace_back();
      strip.to = clamped<Index>(inputs_ - kWidth, 0, next);
      const Index padded = strip.to + g.w.low * inner_;
      strip.early = padded % S::kStride;
      strip.from = ceil_div<Index>(padded, S::kStride) - (kReaders - 1) * inner_;
      for (int tap = 0; tap < S::kKernel; ++tap) {
        const Index reader = kReaders - 1 - (tap + strip.early) / S::kStride;
        const Ints output = kLaneNumbers + static_cast<int32_t>(strip.from + reader * inner_);
        const Ints exists = (output >= 0) & (output < static_cast<int32_t>(outputs_));
        strip.taps[tap] = blend(exists, splat(tap), splat(INT32_MIN));
      }
    }
  }

  Index partial_floats(Index rows) const { return strips_.size() * slots(rows) * kLanes; }

  template <typename T>
  void scatter(const BlockOfSums<T>& block) const {
    for (size_t i = 0; i < strips_.size(); ++i) {
      strips_[i].early ? run<S::kStride - 1>(i, block) : run<0>(i, block);
    }
  }

 private:
  static constexpr int kKernel = S::kKernel, kStride = S::kStride;
  static constexpr Index kWidth = kStride * kLanes;

  // Each lane has kStride neighbouring inputs, and kReaders outputs that may have chosen them.
  static constexpr int kReaders = (kKernel + kStride - 2) / kStride + 1;

  struct alignas(sizeof(Ints)) Strip {
    Ints taps[kKernel];  // each tap's code, or none in the lanes whose output does not exist
    Index from, to;
    bool early;  // whether the lanes start one input before a window does
  };

  static Index slots(Index rows) { return (rows + 3 * kKernel) * kStride; }

  template <typename T>
  POOLGRAD_INLINE static void store_row(T* to, Floats (&sums)[kStride], Index room) {
    if constexpr (kStride > 1 && !kMasks) return store_interleaved<Floats>(to, sums);
    if constexpr (kStride > 1) interleave(sums);
    for (int j = 0; j < kStride; ++j) store_in_row(to + j * kLanes, sums[j], room - j * kLanes);
  }

  template <int kEarly, typename T>
  __attribute__((noinline)) void run(Index number, const BlockOfSums<T> block) const {
    const Strip& strip = strips_[number];
    const Index inner = inner_, inputs = inputs_, outputs = outputs_;
    Ints mine[kKernel][kKernel];
    for (int i = 0; i < kKernel; ++i) {
      for (int j = 0; j < kKernel; ++j)
        mine[i][j] = strip.taps[j] + (block.layer_code + i * kKernel);
    }
    // A row is finished by the last window over it, even where that one does not exist.
    const Range windows{floor_div<Index>(block.rows.begin + h_.low - S::kShared, kStride),
                        (block.rows.end - 1 + h_.low) / kStride + 1};
    // Both count from a little before 0, so one comparison tells whether they exist.
    const Index top = h_.origin(windows.begin) - block.rows.begin;
    size_t row = top, reader_row = windows.begin - block.readers.begin;
    const size_t rows = block.last ? block.rows.size() : 0, readers = block.readers.size();
    const size_t end = reader_row + windows.size();
    Index to = strip.to + top * inputs, from = strip.from + Index(reader_row) * outputs;

    static constexpr Floats kZeros[kStride * kStride] = {};
    const Index slot = number * slots(block.rows.size());
    const Floats* earlier = block.first ? kZeros : block.partial + slot + S::kShared * kStride;
    const Index earlier_step = block.first ? 0 : kStride * kStride;

    // The next block is asked for in the order of memory, which strips do not keep to.
    const Index ahead = number * windows.size() * kLanes, next = readers * outputs + ahead;
    Stream<kLanes * sizeof(T)> next_values(block.values, next * sizeof(T));
    Stream<kLanes> next_code(block.code, next);
    Stream<kStride * kWidth * sizeof(T)> next_result(
        block.result, (block.rows.size() * inputs + ahead * kStride * kStride) * sizeof(T));

    Floats sums[kKernel][kStride] = {};
    for (; reader_row != end; ++reader_row, from += outputs, earlier += earlier_step) {
      next_values.step(), next_code.step(), next_result.step();
      for (int i = 0; i < kStride; ++i) {
        for (int j = 0; j < kStride; ++j) sums[S::kShared + i][j] = earlier[i * kStride + j];
      }
      if (__builtin_expect(reader_row < readers, 1)) {
        const T* value_at = block.values + from;
        const uint8_t* code_at = block.code + from;
#pragma GCC unroll 8
        for (int reader = 0; reader < kReaders; ++reader) {
          const Floats value = load(value_at + reader * inner);
          const Ints chosen = load_ints(code_at + reader * inner);
          for (int j = 0; j < kStride; ++j) {
            const int tap = (kReaders - 1 - reader) * kStride + j - kEarly;
            if (tap < 0 || tap >= kKernel) continue;
            for (int i = 0; i < kKernel; ++i)
              sums[i][j] = add_where(chosen == mine[i][tap], sums[i][j], value);
          }
        }
      }
      for (int i = 0; i < kStride; ++i, ++row, to += inputs) {
        if (__builtin_expect(row < rows, 1)) {
          store_row(block.result + to, sums[i], inputs);
        } else if (!block.last) {
          for (int j = 0; j < kStride; ++j)
            block.partial[slot + (row - top) * kStride + j] = sums[i][j];
        }
      }
      for (int i = 0; i < S::kShared; ++i) {
        for (int j = 0; j < kStride; ++j) sums[i][j] = sums[i + kStride][j];
      }
    }
  }

  const Axis h_;
  const Index inner_, inputs_, outputs_;  // elements in a cell, and in a row on each side
  std::vector<Strip> strips_;
};

template <typename S, typename T>
void scatter_blocks(const Call& call, const T* values, const uint8_t* code, T* result) {
  const Geometry& g = call.geometry;
  const ScatterInPlanes<S> strips(g);
  const Index inputs = g.w.input * g.inner, outputs = g.w.output * g.inner;
  const RowBlocks blocks = RowBlocks::cached(call, g.h.input, inputs, 4 * (S::kKernel - 1));
  parallel(call, g.outer * g.d.input * blocks.count(), [&](Range tasks) {
    const Index size = g.outer * g.output_cells() * g.inner;
    Overread<T> safe_values(values, size, S::kMargin, S::kMargin);
    Overread<uint8_t> safe_code(code, size, S::kMargin, S::kMargin);
    const Scratch<float> partial(g.d.kernel > 1 ? strips.partial_floats(blocks.height()) : 0);
    for_each_row({g.d.input, blocks.count(), 1}, tasks, [&](Index, Index outer, Index d, Index b) {
      const Range rows = blocks[b], readers = g.h.readers(rows), layers = g.d.readers(d);
      T* const to = result + (outer * g.input_cells() + g.input_cell({d, rows.begin, 0})) * g.inner;
      if (layers.empty()) std::fill_n(to, rows.size() * inputs, T{});
      for (Index layer = layers.begin; layer < layers.end; ++layer) {
        const Index at = ((outer * g.d.output + layer) * g.h.output + readers.begin) * outputs;
        const Index count = readers.size() * outputs;
        strips.template scatter<T>(
            {rows, readers, safe_values.at(at, count), safe_code.at(at, count),
             static_cast<int32_t>(g.code_of({g.d.tap_at(layer, d), 0, 0})), layer == layers.begin,
             layer + 1 == layers.end, reinterpret_cast<Floats*>(partial.data()), to});
      }
    });
  });
}

template <typename T>
bool scatter_fixed(const Call& call, const T* values, const uint8_t* code, T* result) {
  return with_square(call.geometry, [&](auto square) {
    return scatter_blocks<decltype(square)>(call, values, code, result), true;
  });
}

bool supports(const Call& call) {
  const Geometry& g = call.geometry;
  return call.has_floats() && call.has_byte_codes() &&
         with_square(g, [&](auto square) { return ScatterInPlanes<decltype(square)>::suits(g); });
}

bool run(const Call& call, const Buffers& b) {
  return with_coded_floats<false>(
      call, b, [&](auto*... tensors) { return scatter_fixed(call, tensors...); });
}

constexpr Kernel kKernels[] = {kScatter.kernel<supports, run>("scatter.fixed")};

}  // namespace
}  // namespace poolgrad::cpu
