// The kernels for every processor of the architecture: SSE2 on x86-64, NEON on AArch64.
#include "targets.h"

#define POOLGRAD_LANES 4
#include "dispatch.h"

const poolgrad::Kernels poolgrad::cpu::kBaseline = kernels_named("baseline");
