#include "core/table.h"

static const poolgrad::Rows kRows({{"constant.any"}});
