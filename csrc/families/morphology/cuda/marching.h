// The soft skeleton's passes, for a thread that marches along one axis. It reads each section
// across that axis once, and three sections make a box. A section is 3 by 3 in a volume, and has
// one row in a plane. The adjoint is in gather form, so it needs no atomics.
#pragma once

#include "cuda/runtime/address.h"
#include "cuda/runtime/bits.h"
#include "cuda/runtime/launch.h"
#include "families/morphology/skeleton.h"

namespace poolgrad::cuda {

// A code has the box's winner in its low bits and the cross's above them, both counted row-major.
constexpr int kCrossUnit = 32;

POOLGRAD_DEVICE int box_code(int d, int h, int w) { return 13 + 9 * d + 3 * h + w; }
POOLGRAD_DEVICE int cross_code(int d, int h, int w) { return (3 + 3 * d + 2 * h + w) * kCrossUnit; }

template <typename W>
POOLGRAD_DEVICE void check_range(W value, float slack) {
  if (!skeleton::is_outside(value, W(slack))) return;
  POOLGRAD_REFUSE("cldice: input and target must hold probabilities, from 0 to 1", value);
}

// The steps to a cell's neighbours along an axis: -1 and 1, but 0 where it has none.
struct Sides {
  template <typename I>
  POOLGRAD_DEVICE static Sides of(I at, I size) {
    return {at > 0 ? -1 : 0, at + 1 < size};
  }

  POOLGRAD_DEVICE int step(int side) const { return side < 0 ? before : side > 0 ? after : 0; }
  POOLGRAD_DEVICE bool has(int side) const { return side == 0 || step(side) != 0; }

  int before, after;
};

// With kCoded, by the rule of policy.h. Without, only the value counts, and not a zero's sign.
template <typename W, bool kMinimum, bool kCoded>
struct Winner {
  // A tap that does not count must repeat one that does.
  POOLGRAD_DEVICE void meet(Winner later, bool counts = true) {
    if constexpr (kCoded) {
      const W tap = later.value;
      const bool wins = counts & ((kMinimum ? tap < value : tap > value) | (tap != tap));
      value = wins ? tap : value, code = wins ? later.code : code;
    } else {
      value = extreme_of<kMinimum>(value, later.value);
    }
  }

  W value;
  int code;
};

// The thread takes up to kRun cells from `begin`, on an axis of `size`.
template <int kRun, int kRows, typename I>
struct March {
  I begin, size;
  Sides rows, columns;

  // Reads tap(position, h, w), where the steps stay inside. Calls put(n, least, most, code) for
  // cell begin + n, with the extremes of its cross and its box.
  template <typename W, bool kCoded, typename Tap, typename Put>
  POOLGRAD_DEVICE void level(const Tap& tap, const Put& put) const {
    using Least = Winner<W, true, kCoded>;
    using Most = Winner<W, false, kCoded>;
    struct Section {
      W centre;
      Least cross;
      Most box;
    };
    // Past an edge the box repeats a tap, and its code, which changes the order of none. The cross
    // starts from its first tap that counts.
    const auto scan = [&](I position) {
      W taps[kRows][3];
      Section s;
      POOLGRAD_UNROLL
      for (int i = 0; i < 3 * kRows; ++i) {
        const int h = rows.step(i / 3 - kRows / 2), w = columns.step(i % 3 - 1);
        const Most one{taps[i / 3][i % 3] = tap(position, h, w), box_code(0, h, w)};
        i == 0 ? void(s.box = one) : s.box.meet(one);
      }
      const W(&row)[3] = taps[kRows / 2];
      s.centre = row[1], s.cross = {row[0], cross_code(0, 0, columns.before)};
      if constexpr (kRows == 3) {
        const Least left = s.cross;
        if (!kCoded || rows.before) s.cross = {taps[0][1], cross_code(0, -1, 0)};
        s.cross.meet(left);
      }
      s.cross.meet({row[1], cross_code(0, 0, 0)});
      s.cross.meet({row[2], cross_code(0, 0, columns.after)});
      if constexpr (kRows == 3) s.cross.meet({taps[2][1], cross_code(0, 1, 0)}, rows.after);
      return s;
    };

    Section here = scan(begin), before = begin > 0 ? scan(begin - 1) : here;
    POOLGRAD_UNROLL
    for (int n = 0; n < kRun; ++n) {
      const Sides sides{n > 0 || begin > 0 ? -1 : 0, begin + n + 1 < size};
      const Section after = sides.after ? scan(begin + n + 1) : here;
      Most box{before.box.value, before.box.code + 9 * sides.before};
      box.meet(here.box), box.meet({after.box.value, after.box.code + 9 * sides.after});
      Least cross = sides.before ? Least{before.centre, cross_code(-1, 0, 0)} : here.cross;
      cross.meet(here.cross), cross.meet({after.centre, cross_code(1, 0, 0)}, sides.after);
      put(n, cross.value, box.value, box.code + cross.code);
      if (!sides.after) break;
      before = here, here = after;
    }
  }

  // Sums own(position), and of the neighbours whose code(position, h, w) names the cell, minus
  // opened(...) and plus eroded(...), in row-major order. Calls put(n, sum).
  template <typename W, typename Own, typename Code, typename Opened, typename Eroded, typename Put>
  POOLGRAD_DEVICE void adjoint(const Own& own, const Code& code, const Opened& opened,
                               const Eroded& eroded, const Put& put) const {
    W sums[3] = {};  // of the cells before, in and after a section
    POOLGRAD_UNROLL
    for (int n = -1; n <= kRun; ++n) {
      const I position = begin + n;
      sums[0] = sums[1], sums[1] = sums[2];
      sums[2] = n + 1 < kRun && position + 1 < size ? own(position + 1) : 0;
      if ((n >= 0 || begin > 0) && position < size) {
        POOLGRAD_UNROLL
        for (int i = 0; i < 3 * kRows; ++i) {
          const int h = i / 3 - kRows / 2, w = i % 3 - 1;
          const int up = rows.step(h), across = columns.step(w);
          const int read = code(position, up, across);
          const int both = rows.has(h) && columns.has(w) ? read : 255;
          const W by_box = opened(position, up, across);
          const W by_cross = h * w == 0 ? eroded(position, up, across) : 0;
          POOLGRAD_UNROLL
          for (int d = -1; d <= 1; ++d) {
            if ((both & (kCrossUnit - 1)) == box_code(d, -h, -w)) sums[d + 1] -= by_box;
            if (d * d + h * h + w * w > 1) continue;
            if ((both & -kCrossUnit) == cross_code(d, -h, -w)) sums[d + 1] += by_cross;
          }
        }
      }
      if (n > 0) put(n - 1, sums[0]);
      if (n > 0 && position >= size) break;
    }
  }
};

}  // namespace poolgrad::cuda
