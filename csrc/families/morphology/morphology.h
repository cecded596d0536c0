// Dilation and erosion: `morph` takes the extreme of the taps that a footprint names, each plus its
// weight, and `morph_tap_sums` is the gradient of the weights. Their windows keep the input's size.
#pragma once

#include "core/border.h"
#include "core/kernel.h"
#include "core/policy.h"

namespace poolgrad {

// The settings of both ops.
struct Morphology {
  Border border;
  // Of the footprint, and the geometry's first tap within it: large windows have lost the taps that
  // never reach the input.
  Point size, first;
  bool weighted;

  // Where the footprint and the weights hold one of the geometry's taps.
  POOLGRAD_SHARED Index entry(Point tap) const {
    return ((first.d + tap.d) * size.h + first.h + tap.h) * size.w + first.w + tap.w;
  }

  // The code of the tap that an entry holds, or -1 if the geometry has lost it.
  POOLGRAD_SHARED Index code_at(const Geometry& g, Index entry) const {
    const Point tap{entry / size.w / size.h - first.d, entry / size.w % size.h - first.h,
                    entry % size.w - first.w};
    const bool kept = Range{0, g.d.kernel}.contains(tap.d) &&
                      Range{0, g.h.kernel}.contains(tap.h) && Range{0, g.w.kernel}.contains(tap.w);
    return kept ? g.code_of(tap) : -1;
  }

  POOLGRAD_SHARED Index entries() const { return size.d * size.h * size.w; }
};

// Weights come only with floating-point input, in its Wide type. A sum with one is never -0.
struct StructuringElement {
  const uint8_t* on;
  const void* weight;
};

struct MorphBuffers : Buffers {
  StructuringElement footprint;
};

using MorphologyCall = CallWith<Morphology>;
inline constexpr Op<MorphologyCall, MorphBuffers> kMorph{"morph"};
inline constexpr Op<MorphologyCall> kMorphTapSums{"morph_tap_sums"};

// The best tap so far, by the rule of policy.h.
template <typename T>
struct Leader {
  bool minimum;
  Wide<T> value = minimum ? Wide<T>{Min::kIdentity<T>} : Wide<T>{Max::kIdentity<T>};
  int32_t code = -1;

  POOLGRAD_SHARED void update(Wide<T> tap, int32_t tap_code) {
    if (code < 0 || (minimum ? Min::wins(tap, value) : Max::wins(tap, value))) {
      value = tap, code = tap_code;
    }
  }
};

}  // namespace poolgrad
