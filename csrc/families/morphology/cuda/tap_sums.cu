// The gradient of a footprint's weights, without atomics. A block takes a piece of the values and a
// range of taps. Each thread adds its values into bins of its own in shared memory, and then sums
// one tap's bins. A second launch adds up the pieces.
#include "cuda/runtime/launch.h"
#include "families/morphology/morphology.h"

namespace poolgrad::cuda {

constexpr int kTapBins = 64;

template <typename T, typename Code>
struct BinByTap {
  static constexpr int kThreads = kTapBins, kRegisters = 64;
  static constexpr bool kCooperates = true;
  static constexpr int kPitch = kThreads + 1;  // The final sums then meet in no bank.

  const T* values;
  const Code* code;
  Wide<T>* sums;  // [piece, range, tap]
  Index count, piece;
  int32_t ranges;

  POOLGRAD_DEVICE void operator()(Thread thread) const {
    Wide<T>* const bins = reinterpret_cast<Wide<T>*>(shared_memory());
    for (int tap = 0; tap < kTapBins; ++tap) bins[tap * kPitch + thread.id] = 0;
    const uint32_t first_tap = thread.block % ranges * kTapBins;
    const Index begin = thread.block / ranges * piece, end = lesser(begin + piece, count);
    POOLGRAD_UNROLL_4
    for (Index i = begin + thread.id; i < end; i += kThreads) {
      const uint32_t tap = static_cast<uint32_t>(read(code + i)) - first_tap;
      const Wide<T> value = widen(read(values + i));
      if (tap < kTapBins) bins[tap * kPitch + thread.id] += value;
    }
    barrier();
    Wide<T> sum = 0;
    for (int i = 0; i < kThreads; ++i) sum += bins[thread.id * kPitch + i];
    write(sums + Index{thread.block} * kTapBins + thread.id, sum);
  }
};

template <typename W>
struct AddTapPieces {
  Geometry g;
  Morphology m;
  const W* sums;
  Index pieces, pitch;
  W* result;

  POOLGRAD_DEVICE void operator()(Item<Index> item) const {
    const Index tap = m.code_at(g, item.at.w);
    double sum = 0;
    for (Index i = 0; tap >= 0 && i < pieces; ++i) sum += read(sums + i * pitch + tap);
    write(result + item.at.w, static_cast<W>(sum));
  }
};

namespace {

// The pieces depend on the sizes alone, and so the order of the sums does not depend on the GPU.
template <typename T, typename Code>
void sum_by_tap(const MorphologyCall& call, const T* values, const Code* code, Wide<T>* result) {
  using Block = BinByTap<T, Code>;
  constexpr Index kLeastPiece = 4096, kMostBlocks = 2048;
  const Geometry& g = call.geometry;
  const Morphology& m = call.settings;
  const Index count = g.outer * g.output_cells() * g.inner;
  const Index ranges = ceil_div<Index>(g.taps(), kTapBins);
  const Index piece = round_up(ceil_div(count, ceil_div(kMostBlocks, ranges)), kLeastPiece);
  const Index pieces = ceil_div(count, piece);
  Wide<T>* const sums = allocate<Wide<T>>(call, pieces * ranges * kTapBins);
  const Machine machine(call.services);
  machine.run(pieces * ranges, kTapBins * Block::kPitch * sizeof(Wide<T>),
              Block{values, code, sums, count, piece, static_cast<int32_t>(ranges)});
  launch(machine, 1, Grid<Index>({1, 1, m.entries()}, 1),
         AddTapPieces<Wide<T>>{g, m, sums, pieces, ranges * kTapBins, result});
}

bool tap_sums(const MorphologyCall& call, const Buffers& b) {
  with_element(call.dtype, [&](auto element) {
    using T = decltype(element);
    if constexpr (!std::is_integral_v<T>) {
      with_tap_code(call.code_type, [&](auto code) {
        sum_by_tap(call, static_cast<const T*>(b.source),
                   static_cast<const decltype(code)*>(b.code), static_cast<Wide<T>*>(b.result));
      });
    }
  });
  return true;
}

constexpr Kernel kKernels[] = {kMorphTapSums.kernel<always, tap_sums>("morph_tap_sums.bins")};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda
