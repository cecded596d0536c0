#include "core/table.h"

static const poolgrad::Rows kRows({
    {"resize_argmax.fixed"},
    {"resize_argmax.any"},
    {"resize_threshold.fixed"},
    {"resize_threshold.any"},
    {"resize_loss.fixed"},
    {"resize_loss.any"},
    {"resize_loss_backward.fixed"},
    {"resize_loss_backward.any"},
});
