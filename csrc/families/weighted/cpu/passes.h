// One axis of a tile. A slot is a run of lanes in each of its fields, and so is a result.
#pragma once

#include "cpu/runtime/interrupts.h"
#include "families/weighted/cpu/rows.h"
#include "families/weighted/rules.h"

namespace poolgrad::cpu {
namespace {

// The weights of an axis, in its sweep's order.
template <typename W>
struct Window {
  std::vector<W> weights;
  Profile profile;
  Index step, dilation;
  bool symmetric;

  Index kernel() const { return Index(weights.size()); }
};

// Of clipped windows, what counts in a tile along one axis. Along W, a slot or a result has several
// lanes, and each has an entry here.
template <typename W>
struct Clip {
  Range slots;            // those inside the input
  Range whole;            // the results that lose no tap
  Index depth;            // the lanes of each
  std::vector<W> marks;   // of the slots: 1 inside, and else 0
  std::vector<W> scales;  // of the results; transposed, of the slots

  void cover(const Sweep& sweep, const Span& span, const void* all, Index lanes) {
    const Axis& a = sweep.axis;
    const Index first = span.own.begin, count = sweep.transposed ? span.slots : span.results;
    slots = {a.low - first, a.low + a.input - first};
    whole = {slots.begin, slots.end - a.reach()}, depth = lanes;
    marks.assign(span.slots * depth + kWidth<W>, 0), scales.assign(marks.size(), 1);
    for (Index i = 0; i < span.slots; ++i) std::fill_n(&marks[i * depth], depth, slots.contains(i));
    for (Index i = 0; i < count; ++i) {
      const Index o = sweep.transposed ? sweep.source(first + i) : first + i;
      if (o >= 0) std::fill_n(&scales[i * depth], depth, sweep.scale<W>(all, o));
    }
  }

  POOLGRAD_INLINE W scale(Index result) const { return scales[result * depth]; }
};

// Whole vectors are read and written, even past `lanes`.
template <typename W>
struct Pass {
  const W* from;
  const Index* slots;  // the offset of each
  Index from_pitch;    // between fields
  W* to;
  Index to_step, to_pitch;
  Index results, lanes;
  bool is_row = false;  // whether there is one result, whose slots are one lane apart
  const Clip<W>* clip = nullptr;
  bool is_shifted = false;  // whether there is one result, whose lanes are those of the clip
};

template <int kCount, typename W>
POOLGRAD_INLINE Fields<Vector<W>, kCount> load_fields(const W* from, Index pitch) {
  Fields<Vector<W>, kCount> fields;
  for (int i = 0; i < kCount; ++i) fields[i] = load(from + i * pitch);
  return fields;
}

template <int kCount, typename W, typename V>
POOLGRAD_INLINE void store_fields(W* to, Index pitch, const Fields<V, kCount>& fields) {
  for (int i = 0; i < kCount; ++i) store(to + i * pitch, fields[i]);
}

// A few vectors of lanes go down all the results, so that the slots that those share are in L1.
template <typename R, int kVectors, typename W>
__attribute__((noinline)) void correlate_strip(const Window<W>& window, const Pass<W>& pass,
                                               Index lane) {
  const W *const from = pass.from + lane, *const weights = window.weights.data();
  const Index kernel = window.kernel(), dilation = window.dilation, pitch = pass.from_pitch;
  const W* fields[R::kRead];
#pragma GCC unroll 8
  for (int i = 0; i < R::kRead; ++i) {
    const W* field = from + i * pitch;
    asm("" : "+r"(field));  // Left to itself, g++ adds the pitch again for every load.
    fields[i] = field;
  }
  for (Index r = 0; r < pass.results; ++r) {
    const Index* slot = pass.slots + r * window.step;
    const W* const own = from + slot[window.profile.pivot * dilation];
    typename R::Pivot pivots[kVectors];
    typename R::Sums sums[kVectors];
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      pivots[v] = R::pivot(load_fields<R::kRead>(own + v * kWidth<W>, pitch));
      for (int i = 0; i < R::kSums; ++i) sums[v][i] = Vector<W>{};
    }
    for (Index t = 0; t < kernel; ++t) {
      const Index at = slot[t * dilation];
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        typename R::Tap tap;
        for (int i = 0; i < R::kRead; ++i) tap[i] = load(fields[i] + at + v * kWidth<W>);
        R::add(sums[v], tap, pivots[v], weights[t]);
      }
    }
    W* const to = pass.to + r * pass.to_step + lane;
    const Index to_pitch = pass.to_pitch;
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      const auto cell =
          R::finish(sums[v], pivots[v], load_fields<R::kRead>(own + v * kWidth<W>, pitch));
      store_fields(to + v * kWidth<W>, to_pitch, cell);
    }
  }
}

// With more taps than this, a single tile can take long.
constexpr Index kLongWindow = 128;

// It takes as many vectors as there are registers for.
template <typename R, typename W, int kVectors = R::kFields == 1 ? 8 : 12 / R::kFields>
void correlate(const Window<W>& window, const Pass<W>& pass) {
  constexpr Index kStrip = kVectors * kWidth<W>;
  const Index lanes = round_up(pass.lanes, kWidth<W>);
  if constexpr (kVectors == 8) {
    if (lanes < kStrip) return correlate<R, W, 4>(window, pass);
  }
  Index lane = 0;
  for (; lane + kStrip <= lanes; lane += kStrip) {
    if (window.kernel() > kLongWindow) heed_interrupts();
    correlate_strip<R, kVectors>(window, pass, lane);
  }
  if (lane > 0 && 2 * (lanes - lane) > kStrip) {
    return correlate_strip<R, kVectors>(window, pass, lanes - kStrip);
  }
  for (; lane < lanes; lane += kWidth<W>) correlate_strip<R, 1>(window, pass, lane);
}

template <typename R, typename W>
struct VectorLine {
  Pass<W> pass;

  POOLGRAD_INLINE typename R::Tap tap(Index slot) const {
    return load_fields<R::kRead>(pass.from + pass.slots[slot], pass.from_pitch);
  }

  template <typename Some>
  POOLGRAD_INLINE void put(Index r, const Some& fields) const {
    store_fields(pass.to + r * pass.to_step, pass.to_pitch, fields);
  }

  POOLGRAD_INLINE typename R::Sums sums(Index r) const {
    return load_fields<R::kSums>(pass.to + r * pass.to_step, pass.to_pitch);
  }

  POOLGRAD_INLINE bool counts(Index slot) const {
    return !pass.clip || pass.clip->slots.contains(slot);
  }
  POOLGRAD_INLINE W scale(Index r) const { return pass.clip ? pass.clip->scale(r) : 1; }
};

// Tap by tap, and then again for the vectors in which some window is clipped.
template <typename R, typename W>
void correlate_clipped(const Window<W>& window, const Pass<W>& pass) {
  correlate<R, W>(window, pass);
  if (!pass.clip) return;
  const Clip<W>& clip = *pass.clip;
  const auto again = [&](Index r, Index lane, const auto& mark, auto scale) POOLGRAD_INLINE_LAMBDA {
    const auto tap = [&](Index t) POOLGRAD_INLINE_LAMBDA {
      return load_fields<R::kRead>(pass.from + lane + pass.slots[r + t], pass.from_pitch);
    };
    const typename R::Pivot pivot = R::pivot(tap(window.profile.pivot));
    typename R::Sums sums{};
    for (Index t = 0; t < window.kernel(); ++t)
      R::add(sums, tap(t), pivot, mark(t) * window.weights[t]);
    for (int i = 0; i < R::kSums; ++i) sums[i] *= scale;
    store_fields(pass.to + r * pass.to_step + lane, pass.to_pitch,
                 R::finish(sums, pivot, tap(window.profile.pivot)));
  };
  for (Index r = 0; r < pass.results; ++r) {
    if (!pass.is_shifted && clip.whole.contains(r)) continue;
    for (Index lane = 0; lane < pass.lanes; lane += kWidth<W>) {
      if (window.kernel() > kLongWindow) heed_interrupts();
      if (!pass.is_shifted) {
        again(r, lane, [&](Index t) { return W(clip.slots.contains(r + t)); }, clip.scale(r));
      } else if (lane < clip.whole.begin * clip.depth ||
                 lane + kWidth<W> > clip.whole.end * clip.depth) {
        again(
            0, lane,
            [&](Index t)
                POOLGRAD_INLINE_LAMBDA { return load(&clip.marks[lane + t * clip.depth]); },
            load(&clip.scales[lane]));
      }
    }
  }
}

template <typename R, typename W>
void sum_boxes(const Window<W>& window, const Pass<W>& whole) {
  const Pass<W> pass = whole;
  const Index kernel = window.kernel(), pivot = window.profile.pivot;
  const W weight = window.weights[0];
  for (Index first = 0; first < pass.results; first += kernel) {
    const Range block{first, lesser(first + kernel, pass.results)};
    VectorLine<R, W> line{pass};
    for (Index lane = 0; lane < pass.lanes; lane += kWidth<W>) {
      line.pass.from = pass.from + lane, line.pass.to = pass.to + lane;
      box_block<R>(line, block, kernel, pivot, weight);
    }
  }
}

// An op's rules, without their types. With several `signals`, they apply to each alone, and the
// signals' fields alternate.
template <typename W>
struct Method {
  using Run = void (*)(const Window<W>&, const Pass<W>&);

  Index signals, pivots, raw_fields, fields;
  Run first[2], later[2];  // tap by tap, and by boxes
  Index least_box = 0;     // where taps are quicker than usual

  template <typename First, typename Later = First>
  static Method of(Index signals = 1) {
    const auto by_taps = [](auto rule) -> Run {
      if constexpr (decltype(rule)::kClips)
        return correlate_clipped<decltype(rule), W>;
      else
        return correlate<decltype(rule), W>;
    };
    return {signals,
            signals * Later::kPivots,
            signals * First::kRead,
            signals * Later::kFields,
            {by_taps(First{}), sum_boxes<First, W>},
            {by_taps(Later{}), sum_boxes<Later, W>}};
  }

  void run(bool raw, bool boxes, const Window<W>& window, Pass<W> pass) const {
    const Index from_pitch = pass.from_pitch, to_pitch = pass.to_pitch;
    pass.from_pitch *= signals, pass.to_pitch *= signals;
    for (Index i = 0; i < signals; ++i, pass.from += from_pitch, pass.to += to_pitch) {
      (raw ? first : later)[boxes](window, pass);
    }
  }
};

}  // namespace
}  // namespace poolgrad::cpu
