#include "core/table.h"

static const poolgrad::Rows kRows({
    {"resize_argmax.rows"},
    {"resize_argmax.reference"},
    {"resize_threshold.rows"},
    {"resize_threshold.reference"},
    {"resize_loss.rows"},
    {"resize_loss.reference"},
    {"resize_loss_backward.tiles"},
    {"resize_loss_backward.reference"},
});
