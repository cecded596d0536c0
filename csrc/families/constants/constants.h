// The op that brings a small tensor from the host to a device. Buffers::source is on the host.
#pragma once

#include "core/kernel.h"

namespace poolgrad {

// The settings of a call named "constant".
struct Constant {
  Index bytes;
};

}  // namespace poolgrad
