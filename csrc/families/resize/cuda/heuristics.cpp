#include "core/table.h"

static const poolgrad::Rows kRows({
    {"resize_argmax.columns"},
    {"resize_argmax.any"},
    {"resize_threshold.separable"},
    {"resize_threshold.any"},
    {"resize_loss.columns"},
    {"resize_loss.any"},
    {"resize_loss_backward.columns"},
    {"resize_loss_backward.any"},
});
