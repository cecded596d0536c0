// The op that takes the commonest value of each window, for every device.
//
// Taps count, tie and win as in ranks.h, and a NaN among them gives NaN. Each is a vote for its
// value, unless that is the ignored one. Of the values with the most votes, the least wins.
#pragma once

#include "families/ranks/ranks.h"

namespace poolgrad {

// Its q means nothing.
struct Mode : Quantile {
  bool ignores;
  int64_t ignored;  // an element's bits, in the low bytes
};

using ModeCall = CallWith<Mode>;
inline constexpr Op<ModeCall> kMode{"mode"};

inline QuantileCall as_quantile(const ModeCall& call) { return {call, call.settings}; }

}  // namespace poolgrad
