// The primitives, of which every pool is made.
#pragma once

#include "core/bands.h"
#include "core/kernel.h"

namespace poolgrad {

// Never with flat codes.
inline constexpr Op<> kSelect{"select"};

// Sums in ascending output order, starting from +0.
inline constexpr Op<> kScatter{"scatter"};

inline constexpr Op<> kGather{"gather"};

// Turns tap codes into flat indices.
inline constexpr Op<> kLocate{"locate"};

// Turns int64 indices into codes of the call's type, with -1 for each that comes again later in its
// plane.
inline constexpr Op<> kKeepLast{"keep_last"};

// Integers come only with uniform filters, untransposed, and their division truncates.
using ResampleCall = CallWith<Resampling>;
inline constexpr Op<ResampleCall> kResample{"resample"};

}  // namespace poolgrad
