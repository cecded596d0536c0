// The op that brings a small tensor from the host to a device. Buffers::source is on the host.
#pragma once

#include "core/kernel.h"

namespace poolgrad {

struct Constant {
  Index bytes;
};

using ConstantCall = CallWith<Constant>;
inline constexpr Op<ConstantCall> kConstant{"constant"};

}  // namespace poolgrad
