// What the vector kernels share that is compiled for the baseline; see cpu/variant.h.
#pragma once

#include "families/pools/cpu/band_table.h"
#include "families/pools/cpu/indirection.h"
#include "families/pools/cpu/readers.h"
#include "families/pools/cpu/reference/select_one.h"
#include "families/pools/cpu/spans.h"
#include "families/pools/pools.h"
