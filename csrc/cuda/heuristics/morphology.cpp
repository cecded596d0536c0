#include "core/table.h"

static const poolgrad::Rows kRows({
    {"morph.chords"},
    {"morph_tap_sums.bins"},
    {"skeleton.levels"},
    {"skeleton_backward.levels"},
});
