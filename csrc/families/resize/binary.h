// The binary cross-entropy of each resized score, or its derivative by that score. Like a
// threshold, it treats each plane alike. Vector kernels include this after their target's pragma.
#pragma once

#include "families/resize/resize.h"

namespace poolgrad {

// To float32's precision, up to z = 1 / 3. With z = x / (x + 2), it is log(1 + x).
template <typename V>
POOLGRAD_SHARED V twice_atanh(V z) {
  const V s = z * z;
  const V tail = 2.0f / 7 + s * (2.0f / 9 + s * (2.0f / 11 + s * (2.0f / 13)));
  return z * (2 + s * (2.0f / 3 + s * (2.0f / 5 + s * tail)));
}

// What a score, or a vector of them, is held to.
template <typename V>
struct BinaryTarget {
  V target, pos_weight, weight;

  // `Math` has exp, log1p and divide. Only exp(-|score|) is taken, so nothing overflows, and no
  // small loss cancels.
  template <typename Math>
  POOLGRAD_SHARED V term(V score, bool slope) const {
    const V yes = target * pos_weight, no = 1 - target;
    const V above = score > 0 ? score : V{}, below = score > 0 ? V{} : -score;
    const V small = Math::exp(-(above + below));
    if (slope)
      return weight * Math::divide(score > 0 ? no - yes * small : no * small - yes, 1 + small);
    return weight * ((yes + no) * Math::log1p(small) + (yes * below + no * above));
  }
};

// The tensors are laid out as the result is. All but a target of bytes are in the scores' wide
// type.
struct BinaryTerms {
  const void *target, *weight, *pos_weight;  // The weights may be null.
  bool bytes, slopes;

  // `load` gives the like of `one` from a typed tensor.
  template <typename W, typename V, typename Load>
  POOLGRAD_SHARED BinaryTarget<V> read(V one, const Load& load) const {
    return {bytes ? load(static_cast<const uint8_t*>(target)) : load(static_cast<const W*>(target)),
            pos_weight ? load(static_cast<const W*>(pos_weight)) : one,
            weight ? load(static_cast<const W*>(weight)) : one};
  }

  template <typename W>
  struct Exact {
    POOLGRAD_SHARED static W exp(W x) { return std::exp(x); }
    POOLGRAD_SHARED static W log1p(W x) { return std::log1p(x); }
    POOLGRAD_SHARED static W divide(W a, W b) { return a / b; }
  };

  template <typename W>
  POOLGRAD_SHARED W at(Index i, W score) const {
    const auto own = read<W>(W(1), [&](const auto* tensor) { return W(tensor[i]); });
    return own.template term<Exact<W>>(score, slopes);
  }
};

struct BinaryBuffers : Buffers {
  BinaryTerms terms;
};

inline constexpr Op<ResizeCall, BinaryBuffers> kResizeBinary{"resize_binary"};

}  // namespace poolgrad
