#pragma once

#include <vector>

#include "core/table.h"

namespace poolgrad::cpu {

// A table for each instruction set that this processor runs and this build has, best first.
const std::vector<Table>& tables();

}  // namespace poolgrad::cpu
