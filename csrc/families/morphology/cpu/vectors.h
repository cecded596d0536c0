// Vectors of any type of lane, at the target's width.
#pragma once

#include "cpu/simd/simd.h"

namespace poolgrad::cpu {
namespace {

constexpr Index kVectorBytes = sizeof(Floats);

template <typename L, int kBytes>
struct VectorOf {
  typedef L Type __attribute__((vector_size(kBytes)));
};

template <typename L>
using Vector = typename VectorOf<L, kVectorBytes>::Type;

template <typename L>
constexpr int kWidth = kVectorBytes / sizeof(L);

// Codes have lanes as wide as their values, so that one comparison picks both.
template <typename L>
using CodeLane = std::make_signed_t<Bits<L>>;
template <typename L>
using Codes = Vector<CodeLane<L>>;

// As for Floats: b on a tie or a NaN.
template <typename V>
POOLGRAD_INLINE V larger(V a, V b) {
  return a > b ? a : b;
}
template <typename V>
POOLGRAD_INLINE V smaller(V a, V b) {
  return a < b ? a : b;
}

template <typename L, typename Code>
POOLGRAD_INLINE Codes<L> load_codes(const Code* p) {
  if constexpr (sizeof(L) == 4) {
    return load_ints(p);
  } else {
    Codes<L> codes{};
    for (int i = 0; i < kWidth<L>; ++i) codes[i] = p[i];
    return codes;
  }
}

template <typename L, typename Code>
POOLGRAD_INLINE void store_codes(Code* p, Codes<L> codes) {
  if constexpr (sizeof(L) == 4) {
    store_ints(p, codes);
  } else {
    for (int i = 0; i < kWidth<L>; ++i) p[i] = static_cast<Code>(codes[i]);
  }
}

}  // namespace
}  // namespace poolgrad::cpu
