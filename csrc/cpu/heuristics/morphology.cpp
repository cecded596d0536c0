#include "core/table.h"

namespace poolgrad::cpu {
namespace {

// Sixteen lanes gain by their masks, which only codes need (disk-dilation-wide), and only on rows
// that fill them.
bool chords_morph(const Call& call, int lanes) {
  return lanes < 16 || (call.coded && call.geometry.w.input * call.geometry.inner >= lanes);
}

const Rows kRows({
    {"morph.chords", chords_morph},
    {"morph.reference"},
    {"morph_tap_sums.reference"},
    {"skeleton.levels"},
    {"skeleton.reference"},
    {"skeleton_backward.levels"},
    {"skeleton_backward.reference"},
});

}  // namespace
}  // namespace poolgrad::cpu
