// A ReLU that keeps a bit for each element: whether its gradient passes. `relu_pack` gives the
// values and the bits, and `relu_unpack` clears the elements of a gradient whose bit is 0.
//
// The geometry is one axis of windows of eight. Element i has bit i % 8 of byte i / 8, and spare
// bits are 0. The result may be the source itself.
#pragma once

#include <limits>

#include "core/kernel.h"

namespace poolgrad {

inline constexpr Op<> kReluPack{"relu_pack"};
inline constexpr Op<> kReluUnpack{"relu_unpack"};

namespace relu {

// Floats are handled as the signed integers of their bits, so only their width needs its own code.
// In that order, the negative numbers and -0 come up to -inf, and every NaN after it.
template <typename S>
struct Rule {
  S minus_infinity;

  POOLGRAD_SHARED bool passes(S x) const { return (x > minus_infinity) & (x != 0); }

  // As in torch, -0 stays.
  POOLGRAD_SHARED S value(S x) const { return (x > minus_infinity) | (x == kMinusZero) ? x : S{0}; }

  static constexpr S kMinusZero = std::numeric_limits<S>::min();
};

// One direction of a call.
template <typename S>
struct Pass {
  const S* source;
  S* result;
  const uint8_t* bits;  // of an unpack
  uint8_t* result_bits;
  Index count;
  Rule<S> rule;

  // These take the elements of one byte.
  POOLGRAD_SHARED void pack(Index byte) const {
    uint32_t passing = 0;
    for (int i = 0; i < 8 && 8 * byte + i < count; ++i) {
      const S x = source[8 * byte + i];
      result[8 * byte + i] = rule.value(x);
      passing |= uint32_t{rule.passes(x)} << i;
    }
    result_bits[byte] = static_cast<uint8_t>(passing);
  }

  POOLGRAD_SHARED void unpack(Index byte) const {
    const uint32_t passing = bits[byte];
    for (int i = 0; i < 8 && 8 * byte + i < count; ++i) {
      result[8 * byte + i] = static_cast<S>(source[8 * byte + i] & -S(passing >> i & 1));
    }
  }

  template <bool kPacks>
  POOLGRAD_SHARED void run(Index byte) const {
    kPacks ? pack(byte) : unpack(byte);
  }
};

template <typename S>
Pass<S> pass_of(const Call& call, const Buffers& b, Bits<S> minus_infinity) {
  return {static_cast<const S*>(b.source),
          static_cast<S*>(b.result),
          static_cast<const uint8_t*>(b.code),
          static_cast<uint8_t*>(b.result_code),
          call.geometry.w.input,
          {static_cast<S>(minus_infinity)}};
}

// Calls f(pass), for a call that has floats.
template <typename F>
void with_narrow_pass(const Call& call, const Buffers& b, const F& f) {
  call.dtype == Dtype::kFloat32
      ? f(pass_of<int32_t>(call, b, 0xff800000))
      : f(pass_of<int16_t>(call, b, call.dtype == Dtype::kFloat16 ? 0xfc00 : 0xff80));
}

// The same, in float64 too.
template <typename F>
void with_pass(const Call& call, const Buffers& b, const F& f) {
  call.has_floats() ? with_narrow_pass(call, b, f)
                    : f(pass_of<int64_t>(call, b, 0xfff0000000000000));
}

}  // namespace relu
}  // namespace poolgrad
