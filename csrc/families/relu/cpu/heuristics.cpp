#include "core/table.h"

static const poolgrad::Rows kRows({
    {"relu_pack.words"},
    {"relu_pack.reference"},
    {"relu_unpack.words"},
    {"relu_unpack.reference"},
});
