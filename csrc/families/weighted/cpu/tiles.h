// Takes an op through a call, a tile at a time: loads rows, and makes a pass along D, H and W in
// turn. The tiles depend on the shapes alone, so no result depends on the threads.
#pragma once

#include "families/weighted/cpu/passes.h"

namespace poolgrad::cpu {
namespace {

// A tile's width over all its fields, and its size, which for an image leaves room in L2.
constexpr Index kRowBytes = 6 << 10, kImageBytes = 256 << 10, kVolumeBytes = 1 << 20;
constexpr Index kTallest = 64, kSlices = 8, kChannels = 16;
// The narrowest boxes that gain by blocks: down columns, along rows, which must be transposed, and
// along a single row, which leaves all lanes but one idle.
constexpr Index kLeastBox = 7, kLeastBoxAcross = 12, kLeastBoxAlone = 64;
// Planes narrower than this take the place of channels.
constexpr Index kNarrowPlane = 20;

// A tile holds its padding, so that must not dwarf the input.
inline bool fits_tiles(const WeightedCall& call) {
  const Geometry& g = call.geometry;
  for (const Axis* a : {&g.d, &g.h, &g.w}) {
    if (greater(a->low, a->high) > 2 * a->input + 64) return false;
  }
  return true;
}

// An odd number of cache lines, so that rows at this distance fall into different sets.
template <typename W>
Index staggered(Index count) {
  constexpr Index kLine = 64 / sizeof(W);
  return (ceil_div(count, kLine) | 1) * kLine;
}

// What all the threads share.
template <typename W>
struct Plan {
  Plan(const WeightedCall& call, const Weighted& settings, const WeightedBuffers& buffers,
       const Method<W>& method)
      : settings(settings),
        b(buffers),
        sweeps(sweeps_of(call.geometry, settings)),
        method(method),
        outer(call.geometry.outer),
        inner(call.geometry.inner) {
    const W* weights = static_cast<const W*>(b.weights);
    for (int i = 0; i < 3; ++i) {
      const Sweep& s = sweeps[i];
      windows[i] = {{}, s.profile(weights), s.step(), s.axis.dilation, true};
      for (Index t = 0; s.active && t < s.axis.kernel; ++t) {
        windows[i].weights.push_back(s.weight(weights, t));
        windows[i].symmetric &= s.weight(weights, t) == s.weight(weights, s.axis.kernel - 1 - t);
      }
    }
    if (inner == 1 && outer >= kWidth<W> && sweeps.w.axis.input < kNarrowPlane) {
      take_planes_for_channels();
    }
    // A short row takes more channels, so that it is still worth its set-up.
    const Index row =
        (sweeps.w.sources() + sweeps.w.axis.reach()) * method.fields * Index{sizeof(W)};
    depth = clamped<Index>(kRowBytes / row / kChannels, 1, 4) * kChannels;
    if (2 * inner <= 3 * depth && (inner <= depth || depth == kChannels)) depth = inner;
    const bool alone = sweeps.h.results() == 1 && depth % kWidth<W> != 0;
    const Index least[] = {kLeastBox, kLeastBox, alone ? kLeastBoxAlone : kLeastBoxAcross};
    for (int i = 0; i < 3; ++i) {
      boxes[i] = windows[i].profile.box && sweeps[i].is_dense() &&
                 windows[i].kernel() >= greater(least[i], method.least_box);
    }
    choose_tiles();
  }

  void take_planes_for_channels() {
    std::swap(outer, inner);
    const auto turn = [](View& view) { std::swap(view.step.outer, view.step.inner); };
    turn(b.input), turn(b.other), turn(b.grad);
    for (View& view : b.results) turn(view);
    for (View& view : b.slopes) turn(view);
    for (View& view : b.offsets) turn(view);
  }

  // A tile grows with the window, which bounds the share of the work that its margins take.
  void choose_tiles() {
    const auto cut = [&](int i, Index wanted, Index margins, Index multiple) {
      const Sweep& s = sweeps[i];
      wanted = greater<Index>(greater(wanted, margins * s.axis.reach()) / s.step(), 1);
      const Index even = ceil_div(s.results(), ceil_div(s.results(), wanted));
      size[i] = lesser(round_up(even, boxes[i] ? s.axis.kernel : multiple), s.results());
      tiles[i] = ceil_div(s.results(), size[i]);
      return (size[i] - 1) * s.step() + s.axis.reach() + 1;
    };
    const Index cell = depth * sizeof(W);
    const Index row =
        cell * cut(2, kRowBytes / cell / method.fields, 3, sweeps.w.step() > 1 ? 1 : kWidth<W>);
    cut(0, kSlices, 1, 1);
    const Index rows = sweeps.d.active ? kVolumeBytes / (size[0] * method.fields * row)
                                       : kImageBytes / ((method.raw_fields + method.fields) * row);
    cut(1, clamped<Index>(rows, kLanes, kTallest), sweeps.d.active ? 3 : 1, 1);
  }

  Index tiles_per_plane() const { return tiles[0] * tiles[1] * tiles[2]; }
  Index tasks_per_slice() const { return tiles_per_plane() * ceil_div(inner, depth); }

  // Where a task's results begin.
  Place corner(Index task) const {
    const Index groups = ceil_div(inner, depth), tile = task / groups;
    return {tile / tiles_per_plane(), tile / tiles[2] / tiles[1] % tiles[0] * size[0],
            tile / tiles[2] % tiles[1] * size[1], tile % tiles[2] * size[2], task % groups * depth};
  }

  const Weighted settings;
  WeightedBuffers b;
  const Sweeps sweeps;
  const Method<W> method;
  Index outer, inner, depth;
  Window<W> windows[3];
  bool boxes[3];
  Index size[3], tiles[3];
};

// Starts as zeros: lanes past a row's end are computed too, and should not be slow subnormals.
template <typename W>
class ZeroedScratch {
 public:
  W* reserve(Index count) {
    if (count > capacity_) std::fill_n(memory_.reserve(count), capacity_ = count, W(0));
    return memory_.data();
  }

 private:
  Scratch<W> memory_{0};
  Index capacity_ = 0;
};

// A thread's way through its tiles. An op says what is loaded, and what becomes of the results.
template <typename W>
class Tiles {
 public:
  explicit Tiles(const Plan<W>& plan) : plan(plan), b(plan.b), method_(plan.method) {}

  void run(Index task) {
    heed_interrupts();
    const Place at = plan.corner(task), next = plan.corner(task + 1);
    const Index number = task / ceil_div(plan.inner, plan.depth) % plan.tiles_per_plane();
    const Index channels = lesser(plan.depth, plan.inner - at.inner);
    outer = at.outer, channel = at.inner;
    if (number != tile || channels != depth) prepare(at, channels);
    tile = number;
    if (plan.sweeps.d.active) return next_ = {0, 0, 2, 0, 0}, run_volume();
    next_ = {next.outer - at.outer, 0, (next.h - at.h) * plan.sweeps.h.step(),
             (next.w - at.w) * plan.sweeps.w.step(), next.inner - at.inner};
    run_image();
  }

 protected:
  ~Tiles() = default;

  // Fills the raw fields of a row, `pitch` apart.
  virtual void fill(RowOrigin d, RowOrigin h, W* row) = 0;
  // Takes the fields of the results from `at` on, and may overwrite kMostResults of them.
  virtual void finish(const Place& at, W* row) = 0;
  virtual void finish_slice() {}

  void load_columns(const View& view, Index d, Index h, const Columns& columns, W* row) {
    load_row(view, {outer, d, h, 0, channel}, columns, depth, row, next_, upcoming_);
  }

  void load_sources(const View& view, RowOrigin d, RowOrigin h, W* row) {
    load_columns(view, d.source, h.source, sources, row);
  }

  void store_results(const View& view, const Place& at, const W* row) const {
    store_row(view, at, spans_[2].own.size(), depth, row);
  }

  // Of clipped windows, the part of their scale that a row has in common.
  W row_scale(Index d, Index h) const {
    return plan.sweeps.d.template scale<W>(b.scales, d) *
           plan.sweeps.h.template scale<W>(b.scales, h);
  }

  Index slot_lanes() const { return spans_[2].slots * depth; }
  Index result_lanes() const { return spans_[2].own.size() * depth; }

  const Plan<W>& plan;
  const WeightedBuffers& b;
  Index outer = 0, channel = 0, depth = 0, tile = -1, pitch = 0;
  Columns sources, pivots, own;
  Clip<W> clips[3] = {};

 private:
  // How the pass along W gets its lanes: from a row at each tap's offset, from the channels of one
  // cell, or from one column of several rows.
  enum class Across { kShifted, kChannels, kTransposed };

  void prepare(const Place& at, Index channels) {
    depth = channels;
    const Index begin[] = {at.d, at.h, at.w};
    for (int i = 0; i < 3; ++i) {
      spans_[i].cover(plan.sweeps[i],
                      {begin[i], lesser(begin[i] + plan.size[i], plan.sweeps[i].results())});
    }
    for (int i = 0; i < 3 && plan.settings.clipped; ++i) {
      clips[i].cover(plan.sweeps[i], spans_[i], b.scales, i == 2 ? depth : 1);
    }
    own.just(spans_[2].own);
    const Sweep& w = plan.sweeps.w;
    const bool has_pivots = plan.settings.transposed && method_.pivots > 0;
    sources.of_sources(spans_[2], w);
    if (has_pivots) pivots.of_pivots(spans_[2], w, plan.windows[2].profile.pivot);

    pitch = staggered<W>(slot_lanes() + 2 * kWidth<W>);
    raw_row_ = staggered<W>(method_.raw_fields * pitch),
    row_ = staggered<W>(method_.fields * pitch);
    beam_ = staggered<W>(spans_[0].results * row_);
    const Index steps[] = {raw_row_, plan.sweeps.d.active ? beam_ : raw_row_};
    for (int i = 0; i < 2; ++i) {
      const auto pivot = has_pivots ? std::optional(plan.windows[i].profile.pivot) : std::nullopt;
      held_[i].list(spans_[i], plan.sweeps[i], pivot, steps[i]);
    }

    across_ = !plan.boxes[2] && w.step() == 1 ? Across::kShifted
              : depth % kWidth<W> == 0        ? Across::kChannels
                                              : Across::kTransposed;
    const Index unit = across_ == Across::kTransposed ? depth * kWidth<W> : depth;
    columns_.resize(across_ == Across::kShifted ? w.axis.reach() + 1 : spans_[2].slots);
    for (size_t i = 0; i < columns_.size(); ++i) columns_[i] = Index(i) * unit;
  }

  // Null if the tile's windows lose no tap along an axis.
  const Clip<W>* clip(int axis) const {
    const Range whole = clips[axis].whole;
    const bool loses =
        plan.settings.clipped && (whole.begin > 0 || whole.end < spans_[axis].results);
    return loses ? clips + axis : nullptr;
  }

  // The copies of an input have its pivots, so their slopes just add.
  void fold(const Span& span, W* results, Index step, Index lanes) const {
    for (const Span::Fold& fold : span.folds) {
      for (Index field = method_.pivots; field < method_.fields; ++field) {
        W *to = results + fold.to * step + field * pitch, *from = to + (fold.from - fold.to) * step;
        for (Index i = 0; i < lanes; ++i) to[i] += from[i];
      }
    }
  }

  void pass_down(int axis, bool raw, const W* from, W* to) const {
    heed_interrupts();
    method_.run(raw, plan.boxes[axis], plan.windows[axis],
                {from, held_[axis].offsets.data(), pitch, to, row_, pitch, spans_[axis].results,
                 slot_lanes(), false, clip(axis)});
    fold(spans_[axis], to, row_, slot_lanes());
  }

  // A transposition reads a whole square of rows.
  Index spare_rows() const { return across_ == Across::kTransposed ? kWidth<W> : 0; }

  void run_image() {
    const std::vector<RowOrigin>& rows = held_[1].origins;
    W* const raw = raw_.reserve((Index(rows.size()) + spare_rows()) * raw_row_);
    for (size_t i = 0; i < rows.size(); ++i) fill({0, 0}, rows[i], raw + i * raw_row_);
    plan.sweeps.h.active ? run_slice(0, true, raw) : pass_across(0, true, raw, raw_row_);
  }

  void run_volume() {
    const std::vector<RowOrigin>&slices = held_[0].origins, &rows = held_[1].origins;
    W* const raw = raw_.reserve(Index(slices.size()) * raw_row_);
    W* const volume = volume_.reserve(Index(rows.size()) * beam_);
    for (size_t h = 0; h < rows.size(); ++h) {
      for (size_t d = 0; d < slices.size(); ++d) {
        fill(slices[d], rows[h], raw + d * raw_row_);
        upcoming_.fetch(1);  // In one burst for all the slices, the prefetches gain less.
      }
      pass_down(0, true, raw, volume + h * beam_);
    }
    const Span& d = spans_[0];
    for (Index i = 0; i < d.own.size(); ++i) {
      run_slice(d.own.begin + i, false, volume + (d.first + i) * row_);
    }
  }

  void run_slice(Index d, bool raw, const W* from) {
    W* const slice = slice_.reserve((spans_[1].results + spare_rows()) * row_);
    pass_down(1, raw, from, slice);
    pass_across(d, false, slice + spans_[1].first * row_, row_);
  }

  void pass_across(Index d, bool raw, const W* from, Index step) {
    const Span &h = spans_[1], &w = spans_[2];
    const Index together = greater<Index>(spare_rows(), 1), row = kMostResults * pitch;
    W* const results = results_.reserve(together * row + pitch);
    for (Index first = 0; first < h.own.size(); first += together, from += together * step) {
      if (across_ == Across::kTransposed) {
        pass_transposed(raw, from, step, results, row);
      } else {
        const bool shifted = across_ == Across::kShifted;
        method_.run(raw, plan.boxes[2], plan.windows[2],
                    {from, columns_.data(), pitch, results, depth, pitch, shifted ? 1 : w.results,
                     shifted ? w.results * depth : depth, shifted && depth == 1, clip(2), shifted});
      }
      for (Index i = 0; i < lesser(together, h.own.size() - first); ++i) {
        upcoming_.fetch(h.own.size() - first - i);
        fold(w, results + i * row, depth, depth);
        finish({outer, d, h.own.begin + first + i, w.own.begin, channel},
               results + i * row + w.first * depth);
      }
    }
    finish_slice();
  }

  void pass_transposed(bool raw, const W* from, Index from_step, W* to, Index to_step) {
    constexpr Index kSide = kWidth<W>;
    const Index read = slot_lanes(), written = spans_[2].results * depth;
    const Index field = staggered<W>(round_up(read, kSide) * kSide);
    W *const slots = transposed_.reserve(2 * method_.fields * field), *const results =
                                                                          slots +
                                                                          method_.fields * field;
    for (Index f = 0; f < (raw ? method_.raw_fields : method_.fields); ++f) {
      const W* const rows = from + f * pitch;
      for (Index i = 0; i < read; i += kSide) {
        transpose(rows + i, from_step, slots + f * field + i * kSide, kSide);
      }
    }
    method_.run(raw, plan.boxes[2], plan.windows[2],
                {slots, columns_.data(), field, results, depth * kSide, field, spans_[2].results,
                 depth * kSide, false, clip(2)});
    for (Index f = 0; f < method_.fields; ++f) {
      W* const rows = to + f * pitch;
      for (Index i = 0; i < written; i += kSide) {
        transpose(results + f * field + i * kSide, kSide, rows + i, to_step);
      }
    }
  }

  const Method<W>& method_;
  Span spans_[3];
  HeldRows held_[2];
  std::vector<Index> columns_;  // the offset of each slot along W
  Place next_{};                // from a row to one that will soon be loaded
  Upcoming upcoming_;
  Across across_ = Across::kShifted;
  Index raw_row_ = 0, row_ = 0;
  Index beam_ = 0;  // A volume is held as [H, D, field, W]; this is the step along H.
  ZeroedScratch<W> raw_, volume_, slice_, transposed_, results_;
};

}  // namespace
}  // namespace poolgrad::cpu
