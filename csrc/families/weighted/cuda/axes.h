// What the tiles know of an axis. A small launch tabulates it first, since the weights are on the
// GPU. Borders then cost a tile nothing but a look at the tables: padding is a slot that names its
// source, and a window that is clipped or folded is one with weights of its own.
#pragma once

#include "cuda/runtime/pack.h"
#include "families/weighted/cuda/device.h"

namespace poolgrad::cuda::weighted {

// Whether the tables can describe a sweep.
inline bool can_tabulate(const Sweep& s) {
  const Axis& a = s.axis;
  if (a.stride > 1) return false;
  if (!s.folds()) return true;
  if (s.border == Border::kCircular) return a.output == a.input;
  // The windows that read a copy in the padding must read its original too.
  return repeats_once(s.border, a) && a.dilation == 1 && 2 * greater(a.low, a.high) <= a.reach();
}

// A slot's source, and where the inputs hold that cell's pivot. Negative numbers mean zeros.
struct alignas(8) Slot {
  int32_t source, pivot;
};

// Results come in *runs*, one to a thread. Each run near an edge has its own weights, and all the
// others share the first.
struct AxisTable {
  int32_t results, slots, taps = 1, dilation = 1;
  int32_t low_runs = 0, first_high_run = INT32_MAX;
  float* weights = nullptr;      // [kind of run, tap, result in the run]
  float* plain = nullptr;        // [tap]
  int32_t* sources = nullptr;    // of each slot; for a zero, the complement of the nearest source
  int32_t* pivots = nullptr;     // of each window; null if the cells that are read are not windows
  int32_t* pivot_tap = nullptr;  // in the sweep's order
  float* scales = nullptr;       // of each result, if that is a clipped window

  // For a launch that makes the pass along this axis.
  AxisTable swept(bool has_windows) const {
    AxisTable table = *this;
    if (!has_windows) table.pivots = nullptr;
    return table;
  }

  // For one that only carries its cells.
  AxisTable idle(Index size, bool has_windows) const {
    AxisTable table{int32_t(size), int32_t(size)};
    if (has_windows) table.pivots = pivots, table.scales = scales;
    return table;
  }

  POOLGRAD_DEVICE Slot slot(int32_t i) const {
    const int32_t source = i >= slots ? -1 : sources ? read(sources + i) : i;
    return {source, pivots ? read(pivots + (source < 0 ? ~source : source)) : source};
  }

  POOLGRAD_DEVICE float scale(int32_t result) const {
    return scales && result < results ? read(scales + result) : 1;
  }

  POOLGRAD_DEVICE bool is_at_edge(int32_t run) const {
    return run < low_runs || run >= first_high_run;
  }

  POOLGRAD_DEVICE int32_t kind_of(int32_t run) const {
    const int32_t beyond = run - first_high_run;
    return (1 + lesser(run, low_runs) + greater(beyond, 0)) * ((run < low_runs) | (beyond >= 0));
  }

  POOLGRAD_DEVICE int32_t run_of(int32_t kind) const {
    return kind <= low_runs ? kind - 1 : kind - 1 - low_runs + first_high_run;
  }
};

struct TabulateAxes {
  struct Job {
    Sweep sweep;
    AxisTable table;
    int32_t weights;
  };

  Job jobs[3];
  const float* all_weights;
  const void* scales;
  int32_t run_shift;
  int32_t row = 0, step = 0;  // from sample to sample: in the weights, and in their tables

  // Of tap t of result r.
  POOLGRAD_DEVICE float edge_weight(const Sweep& s, const float* weights, Index r, Index t) const {
    float weight = s.weight(weights, t);
    if (s.clipped && !s.transposed) {
      return (s.counted_taps(r).contains(t) ? weight : 0) * s.scale<float>(scales, r);
    }
    if (s.clipped) {
      const Index window = r + t + s.axis.low - s.axis.reach();
      return window < 0 ? weight : weight * s.scale<float>(scales, window);
    }
    POOLGRAD_NO_UNROLL
    for (int side = 0; side < 2; ++side) {
      const Range copies = copies_of(s.border, s.axis, r, side == 0);
      POOLGRAD_NO_UNROLL
      for (Index copy = copies.begin; copy < copies.end; ++copy) {
        const Index tap = t - (copy - r);
        if (tap >= 0 && tap < s.axis.kernel) weight += s.weight(weights, tap);
      }
    }
    return weight;
  }

  POOLGRAD_DEVICE static int32_t source(const Sweep& s, int32_t slot) {
    const AxisOf<Index>& a = s.axis;
    if (!s.transposed) return source_of(s.border, slot - int32_t(a.low), int32_t(a.input));
    const int32_t window = slot + int32_t(a.low - a.reach()), count = int32_t(a.output);
    if (s.folds() && s.border == Border::kCircular) return source_of(s.border, window, count);
    return window < 0 ? ~0 : window < count ? window : ~(count - 1);
  }

  POOLGRAD_DEVICE void operator()(Item<int32_t> item) const {
    const auto& [s, table, count] = jobs[item.at.h];
    const int32_t i = item.at.w, own = int32_t(item.slice) * step + i;
    const float* const weights = all_weights + item.slice * row;
    if (i < table.slots && item.slice == 0) write(table.sources + i, source(s, i));
    if (s.active && i < table.taps) write(table.plain + own, s.weight(weights, i));
    if (i < count) {
      const int32_t line = i >> run_shift, kind = line / table.taps, t = line % table.taps;
      const int32_t r = ((kind > 0 ? table.run_of(kind) : 0) - line) * (1 << run_shift) + i;
      write(table.weights + own, kind > 0 ? edge_weight(s, weights, r, t) : s.weight(weights, t));
    }
    if (!table.pivots || i >= s.axis.output) return;
    const Index tap = s.profile(weights).pivot;
    if (i == 0) write(table.pivot_tap, int32_t(tap));
    write(table.pivots + i,
          source_of(s.border, int32_t(i + s.tap(tap) - s.axis.low), int32_t(s.axis.input)));
    if (table.scales) write(table.scales + i, s.scale<float>(scales, i));
  }
};

struct AxisTables {
  AxisTable d, h, w;
  int32_t step;  // from one sample's weights to the next
};

// How many results at each end may have weights of their own.
inline Range edges_of(const Sweep& s) {
  const Axis& a = s.axis;
  if (s.clipped) return s.transposed ? Range{a.reach(), a.reach()} : Range{a.low, a.high};
  return s.folds() && s.border != Border::kCircular ? Range{a.low + 1, a.high + 1} : Range{0, 0};
}

// A table, as yet without its arrays.
inline TabulateAxes::Job job_for(const Sweep& s, Index run) {
  const Axis& a = s.axis;
  const Index results = s.results(), runs = ceil_div(results, run);
  const auto [low, high] = edges_of(s);
  const Index low_runs = lesser(ceil_div(low, run), runs);
  const Index first_high_run = high > 0 ? greater((results - high) / run, low_runs) : INT32_MAX;
  const Index kinds = 1 + low_runs + greater<Index>(runs - first_high_run, 0);
  return {s,
          {int32_t(results), int32_t(results + a.reach()), int32_t(a.kernel), int32_t(a.dilation),
           int32_t(low_runs), int32_t(first_high_run)},
          int32_t(kinds * a.kernel * run)};
}

inline AxisTables tabulate(const WeightedCall& call, const Ends<float>& op, int run,
                           bool has_pivots) {
  TabulateAxes body{{}, op.weights(), op.b.scales, ceil_log2(run)};
  const int first = 3 - op.settings.rank;
  for (int i = first; i < 3; ++i) body.jobs[i] = job_for(op.sweeps[i], run);
  const auto for_each_array = [&](const auto& f) {
    for (int i = first; i < 3; ++i) {
      auto& [s, table, weights] = body.jobs[i];
      f(table.weights, weights), f(table.plain, table.taps), f(table.sources, table.slots);
      if (has_pivots) f(table.pivots, s.axis.output), f(table.pivot_tap, 1);
      if (s.clipped && !s.transposed) f(table.scales, s.axis.output);
    }
  };
  Index words = 0, longest = 0;
  for_each_array([&](auto*, Index count) {
    words += round_up(count, kPerPack<float>), longest = greater(longest, count);
  });
  const Index samples = op.settings.samples;
  body.row = int32_t(op.sweeps.weights()), body.step = int32_t(words);
  int32_t* next = allocate<int32_t>(call, samples * words);
  for_each_array([&](auto*& array, Index count) {
    array = reinterpret_cast<std::remove_reference_t<decltype(array)>>(next);
    next += round_up(count, kPerPack<float>);
  });
  launch(Machine(call.services), samples, Grid<int32_t>({1, 3, longest}, 1), body);
  return {body.jobs[0].table, body.jobs[1].table, body.jobs[2].table, body.step};
}

}  // namespace poolgrad::cuda::weighted
