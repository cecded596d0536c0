// The ReLU that keeps bits. Neighbouring threads move neighbouring packs, so a byte of bits belongs
// to one thread in the 16-bit types, and to two in float32.
#include "cuda/runtime/pack.h"
#include "families/relu/relu.h"

namespace poolgrad::cuda {

template <typename S, bool kPacks>
struct ReluWords {
  static constexpr int kThreads = 128, kRegisters = 48;
  static constexpr int kCount = kPerPack<S>, kPerByte = 8 / kCount;
  static constexpr int kInFlight = 4;  // A thread asks for all its packs before it needs one.
  static constexpr bool kCooperates = kPacks && kPerByte == 2;

  relu::Pass<S> pass;
  Index packs;  // They fill whole bytes.

  POOLGRAD_DEVICE void operator()(Thread thread) const {
    const Index first = Index{thread.block} * (kInFlight * kThreads) + thread.id;
    const int shift = thread.id % kPerByte * kCount;
    Bytes16 loaded[kInFlight] = {};
    uint32_t bits[kInFlight] = {};
    POOLGRAD_UNROLL
    for (int k = 0; k < kInFlight; ++k) {
      const Index at = first + k * kThreads;
      if (at >= packs) continue;
      // `read` is only for memory that the launch does not write, and a pack may be in place.
      const Bytes16* from = reinterpret_cast<const Bytes16*>(pass.source) + at;
      loaded[k] = kPacks ? *from : read(from);
      if constexpr (!kPacks) bits[k] = read(pass.bits + uint64_t(at) / kPerByte);
    }
    POOLGRAD_UNROLL
    for (int k = 0; k < kInFlight; ++k) {
      Pack<S, kCount> x = from_words<S, kCount>(loaded[k]);
      uint32_t own = bits[k] >> shift;
      POOLGRAD_UNROLL
      for (int i = 0; i < kCount; ++i) {
        if constexpr (kPacks) own |= uint32_t{pass.rule.passes(x.at[i])} << i;
        x.at[i] = kPacks ? pass.rule.value(x.at[i]) : own >> i & 1 ? x.at[i] : S{0};
      }
      if constexpr (kCooperates) own |= shuffle_xor(own, 1) << kCount;
      const Index at = first + k * kThreads;
      if (at >= packs) continue;
      store(pass.result + at * kCount, x);
      if (kPacks && shift == 0) write(pass.result_bits + uint64_t(at) / kPerByte, uint8_t(own));
    }
  }
};

template <typename S, bool kPacks>
struct ReluBytes {
  relu::Pass<S> pass;
  Index first;

  POOLGRAD_DEVICE void operator()(Item<int32_t> item) const {
    pass.template run<kPacks>(first + item.slice);
  }
};

namespace {

template <bool kPacks, typename S>
void launch_bytes(const Machine& machine, const relu::Pass<S>& pass, Index first) {
  const Index bytes = ceil_div<Index>(pass.count, 8) - first;
  launch(machine, bytes, Grid<int32_t>({1, 1, 1}, 1), ReluBytes<S, kPacks>{pass, first});
}

template <bool kPacks, typename S>
void launch_words(const Machine& machine, const relu::Pass<S>& pass) {
  using Block = ReluWords<S, kPacks>;
  const Index packs = pass.count / 8 * Block::kPerByte;
  machine.run(ceil_div<Index>(packs, Block::kInFlight * Block::kThreads), 0, Block{pass, packs});
  launch_bytes<kPacks>(machine, pass, pass.count / 8);
}

bool has_a_byte(const Call& call) { return call.has_floats() && call.geometry.w.input >= 8; }

template <bool kPacks>
bool by_words(const Call& call, const Buffers& b) {
  const uintptr_t both = bit_cast<uintptr_t>(b.source) | bit_cast<uintptr_t>(b.result);
  if (both % sizeof(Bytes16)) return false;
  const Machine machine(call.services);
  relu::with_narrow_pass(call, b, [&](const auto& pass) { launch_words<kPacks>(machine, pass); });
  return true;
}

template <bool kPacks>
bool by_bytes(const Call& call, const Buffers& b) {
  const Machine machine(call.services);
  relu::with_pass(call, b, [&](const auto& pass) { launch_bytes<kPacks>(machine, pass, 0); });
  return true;
}

constexpr Kernel kKernels[] = {
    kReluPack.kernel<has_a_byte, by_words<true>>("relu_pack.words"),
    kReluUnpack.kernel<has_a_byte, by_words<false>>("relu_unpack.words"),
    kReluPack.kernel<always, by_bytes<true>>("relu_pack.any"),
    kReluUnpack.kernel<always, by_bytes<false>>("relu_unpack.any"),
};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda
