#include "core/table.h"

static const poolgrad::Rows kRows({
    {"morph.chords"},
    {"morph.reference"},
    {"morph_tap_sums.reference"},
    {"skeleton.levels"},
    {"skeleton.reference"},
    {"skeleton_backward.levels"},
    {"skeleton_backward.reference"},
});
