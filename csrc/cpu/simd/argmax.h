// The selection rule of policy.h, on vectors.
#pragma once

#include "cpu/simd/simd.h"

namespace poolgrad::cpu {
namespace {

// The code type of a selection that wants no code.
struct NoCode {};

template <typename Code>
constexpr bool kCoded = !std::is_same_v<Code, NoCode>;

// The types that float lanes hold exactly.
inline bool is_selectable(const Call& call) {
  return call.has_floats() || call.dtype == Dtype::kUInt8;
}

// Whether a select writes byte codes, or none.
inline bool has_narrow_codes(const Call& call) { return !call.coded || call.has_byte_codes(); }

// Gives f(input, values, code) for those, with byte codes or none, or with kWide, any tap codes.
template <bool kWide, typename F>
bool with_selectable(const Call& call, const Buffers& b, const F& f) {
  const auto with_any_code = [&](auto* x, auto* y) {
    if (!call.coded) return f(x, y, static_cast<NoCode*>(nullptr));
    if constexpr (kWide) {
      if (!call.has_byte_codes()) return f(x, y, static_cast<int32_t*>(b.result_code));
    }
    return f(x, y, static_cast<uint8_t*>(b.result_code));
  };
  if (call.dtype != Dtype::kUInt8) return with_floats(call, b, with_any_code);
  return with_any_code(static_cast<const uint8_t*>(b.source), static_cast<uint8_t*>(b.result));
}

// Gives f(policy, input, values, code).
template <bool kWide, typename F>
bool with_policy(const Call& call, const Buffers& b, const F& f) {
  return with_selectable<kWide>(call, b, [&](auto*... tensors) {
    return with_extreme(call.minimum, [&](auto policy) { return f(policy, tensors...); });
  });
}

// A minimum is the maximum of the negated taps, negated.
class Orientation {
 public:
  explicit Orientation(bool minimum) : sign_(splat(minimum ? INT32_MIN : 0)) {}
  POOLGRAD_INLINE Floats operator()(Floats v) const { return Floats(Ints(v) ^ sign_); }

 private:
  Ints sign_;
};

// The best tap so far, in each lane. A code that nothing reads costs nothing.
struct Argmax {
  Floats value;
  Ints code;

  // Without kNans, no lane may hold one.
  template <typename Policy, bool kNans>
  POOLGRAD_INLINE void update(Floats tap, Ints tap_code) {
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
