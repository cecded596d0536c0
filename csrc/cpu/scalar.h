// The kernels that go element by element, built once. They take every type and geometry.
#pragma once

#include "../kernels.h"

namespace poolgrad::cpu::scalar {

void select(const Call&, bool minimum, const void* input, void* values, void* code);
void scatter(const Call&, bool distinct, const void* values, const void* code, void* result);
void gather(const Call&, const void* input, const void* code, void* result);
void locate(const Call&, const void* code, int64_t* indices);
void keep_last(const Call&, const int64_t* indices, void* kept);
void resample(const Call&, const Resampling&, const void* input, void* result);

// Throws unless every tap code is "none" or names an input.
void check(const Call&, const void* code);

}  // namespace poolgrad::cpu::scalar
