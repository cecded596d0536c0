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

// A long kernel takes log(kernel) steps. Each joins up to `radix` of the runs of taps that the step
// before has left; this gives where those start. They may overlap: meeting a tap twice is harmless.
inline std::vector<std::vector<Index>> steps_of_runs(Index kernel, Index radix) {
  std::vector<std::vector<Index>> steps;
  Index run = 1;
  do {
    std::vector<Index>& starts = steps.emplace_back(lesser(radix, ceil_div(kernel, run)));
    for (size_t i = 0; i < starts.size(); ++i) starts[i] = lesser<Index>(i * run, kernel - run);
    run = lesser(run * radix, kernel);
  } while (run < kernel);
  return steps;
}

}  // namespace
}  // namespace poolgrad::cpu
