// The system's headers that the kernels use. Parsing them takes longer than compiling most kernels,
// so the build does that once.
#ifndef POOLGRAD_PRELUDE_H
#define POOLGRAD_PRELUDE_H

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#endif
