// The selection rule of policy.h, on vectors.
#pragma once

#include "simd.h"

namespace poolgrad::cpu {
namespace {

// The code type of a selection that wants no code.
struct NoCode {};

template <typename Code>
constexpr bool kCoded = !std::is_same_v<Code, NoCode>;

// The best tap so far, in each lane. A code that nothing reads costs nothing.
struct Best {
  Floats value;
  Ints code;

  // Without kNans, no lane may hold one.
  template <typename Policy, bool kNans>
  POOLGRAD_INLINE void meet(Floats tap, Ints tap_code) {
    constexpr bool kMax = std::is_same_v<Policy, Max>;
    const Ints beats = kMax ? tap > value : tap < value;
    // The code goes first, which spares g++ a copy of the value.
    code = blend(kNans ? beats | (tap != tap) : beats, tap_code, code);
    value = kMax ? larger(tap, value) : smaller(tap, value);
    if constexpr (kNans) value = blend(tap != tap, tap, value);
  }
};

}  // namespace
}  // namespace poolgrad::cpu
