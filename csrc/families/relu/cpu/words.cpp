// The ReLU that keeps bits, 32 elements at a time. It is bound by memory, as torch's is.
// Built for: avx2 sse2 neon
#include "cpu/simd/simd.h"
#include "families/relu/relu.h"

namespace poolgrad::cpu {
namespace {

constexpr int kWord = 32;

// A half takes the high bits of its lane, where it keeps its order.
POOLGRAD_INLINE Ints load_lanes(const int32_t* p) { return load_ints(p); }
POOLGRAD_INLINE Ints load_lanes(const int16_t* p) {
  return load_high(reinterpret_cast<const uint16_t*>(p));
}
POOLGRAD_INLINE void store_lanes(int32_t* p, Ints v) { store_ints(p, v); }
POOLGRAD_INLINE void store_lanes(int16_t* p, Ints v) {
  store_high(reinterpret_cast<uint16_t*>(p), v);
}

template <typename S>
POOLGRAD_INLINE void pack_word(const relu::Pass<S>& pass, Index word) {
  const Ints minus_infinity = splat(pass.rule.minus_infinity * (sizeof(S) == 2 ? 0x10000 : 1));
  uint32_t bits = 0;
  for (int i = 0; i < kWord; i += kLanes) {
    const Ints x = load_lanes(pass.source + kWord * word + i), above = x > minus_infinity;
    store_lanes(pass.result + kWord * word + i, x & (above | (x == INT32_MIN)));
    bits |= lane_bits(above & (x != 0)) << i;
  }
  write(pass.result_bits + 4 * word, bits);
}

template <typename S>
POOLGRAD_INLINE void unpack_word(const relu::Pass<S>& pass, Index word) {
  const Words bits = Words(splat(read<int32_t>(pass.bits + 4 * word)));
  for (int i = 0; i < kWord; i += kLanes) {
    const Words own = Words(1 << kLaneNumbers) << i;
    const Ints x = load_lanes(pass.source + kWord * word + i);
    store_lanes(pass.result + kWord * word + i, x & ((bits & own) == own));
  }
}

template <bool kPacks, typename S>
void run_words(const relu::Pass<S> pass, Range words) {
  for (Index word = words.begin; word < words.end; ++word) {
    kPacks ? pack_word(pass, word) : unpack_word(pass, word);
  }
}

bool supports(const Call& call) { return call.has_floats() && call.geometry.w.input >= kWord; }

template <bool kPacks>
bool by_words(const Call& call, const Buffers& b) {
  relu::with_narrow_pass(call, b, [&](const auto& pass) {
    const Index words = pass.count / kWord;
    parallel(call, words, [&](Range share) { run_words<kPacks>(pass, share); });
    for (Index byte = 4 * words; byte < call.geometry.w.output; ++byte) {
      pass.template run<kPacks>(byte);
    }
  });
  return true;
}

constexpr Kernel kKernels[] = {
    kReluPack.kernel<supports, by_words<true>>("relu_pack.words"),
    kReluUnpack.kernel<supports, by_words<false>>("relu_unpack.words"),
};

}  // namespace
}  // namespace poolgrad::cpu
