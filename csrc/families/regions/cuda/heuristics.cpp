#include "core/table.h"

static const poolgrad::Rows kRows({
    {"roi_align.bins"},
    {"roi_align_transposed.cells"},
    {"roi_pool.bins"},
    {"roi_scatter.cells"},
    {"roi_gather.bins"},
});
