// What a tile holds along one axis. Borders, holes and folds all end here, as lists, so that a pass
// is only ever a plain correlation.
#pragma once

#include "families/weighted/weighted.h"

namespace poolgrad::cpu {
namespace {

// The results that a tile computes, and the slots that they read. Transposed, those are its own and
// the copies of them in the padding. Copies that lie far off, as circular ones do, are set beside
// the others, with results between them that nobody uses.
struct Span {
  struct Fold {
    Index from, to;
  };

  Range own{0, 0};
  Index first = 0;  // where its own results begin, among all
  Index results = 0, slots = 0;
  std::vector<Fold> folds;
  std::vector<Range> stretches;  // of the sweep's slots

  void cover(const Sweep& sweep, Range wanted) {
    own = wanted, slots = 0;
    folds.clear(), stretches.clear();
    const Axis& a = sweep.axis;
    Index start = 0;  // of the last stretch
    const auto place = [&](Range some) {
      const Range read{some.begin * sweep.step(), (some.end - 1) * sweep.step() + a.reach() + 1};
      if (stretches.empty() || read.begin > stretches.back().end) {
        start = slots;
        stretches.push_back(read);
      }
      stretches.back().end = read.end;
      slots = start + stretches.back().size();
      return start + read.begin - stretches.back().begin;
    };
    const auto place_copies = [&](Range padding) {
      for (Index p = padding.begin; sweep.folds() && p < padding.end; ++p) {
        const Index i = sweep.input_at(p);
        if (own.contains(i)) folds.push_back({place({p, p + 1}), i - own.begin});
      }
    };
    place_copies({-a.low, 0});
    first = place(own);
    place_copies({a.input, a.input + a.high});
    for (Fold& fold : folds) fold.to += first;
    results = (slots - a.reach() - 1) / sweep.step() + 1;
  }

  template <typename F>
  void for_each_slot(const F& f) const {
    for (const Range& stretch : stretches) {
      for (Index slot = stretch.begin; slot < stretch.end; ++slot) f(slot);
    }
  }
};

// Where a row comes from, along D or H; -1 stands for zeros. In the adjoint of the moments it also
// has pivots, which are laid out so that a result's pivot is its own input.
struct RowOrigin {
  Index source, pivot;
};

// The rows of a span. All the slots that hold nothing share one, so zero padding costs no work.
struct HeldRows {
  std::vector<RowOrigin> origins;
  std::vector<Index> offsets;  // of each slot's row

  void list(const Span& span, const Sweep& sweep, std::optional<Index> pivot_tap, Index step) {
    origins.clear(), offsets.clear();
    Index blank = -1;
    span.for_each_slot([&](Index slot) {
      const RowOrigin origin{sweep.source(slot),
                             pivot_tap ? sweep.input_at(slot - *pivot_tap) : -1};
      const bool is_blank = origin.source < 0 && origin.pivot < 0;
      if (is_blank && blank >= 0) return offsets.push_back(blank);
      offsets.push_back(Index(origins.size()) * step);
      origins.push_back(origin);
      if (is_blank) blank = offsets.back();
    });
  }
};

// The columns of a span, as runs that are evenly spaced on both sides. The rest are zeros.
struct Columns {
  struct Run {
    Index at, source, count, at_step, source_step;
  };

  std::vector<Run> runs;
  Index count = 0;

  void just(Range sources) { runs.assign(1, {0, sources.begin, count = sources.size(), 1, 1}); }

  template <typename F>
  void list(const Span& span, const F& source_of_slot) {
    runs.clear(), count = 0;
    span.for_each_slot([&](Index slot) {
      const Index at = count++, source = source_of_slot(slot);
      if (source < 0) return;
      if (!runs.empty()) {
        Run& run = runs.back();
        if (run.count == 1) run.at_step = at - run.at, run.source_step = source - run.source;
        if (at == run.at + run.count * run.at_step &&
            source == run.source + run.count * run.source_step) {
          return void(++run.count);
        }
      }
      runs.push_back({at, source, 1, 1, 1});
    });
  }

  // Most spans of a long axis are one run, which takes no search.
  template <typename F>
  void find(const Span& span, const Sweep& sweep, Index shift, Index size,
            const F& source_of_slot) {
    const Range read{span.stretches[0].begin + shift, span.stretches[0].end + shift};
    const bool plain = span.stretches.size() == 1 && sweep.step() == sweep.axis.stride;
    plain&& read.begin >= 0 && read.end <= size ? just(read) : list(span, source_of_slot);
  }

  void of_sources(const Span& span, const Sweep& sweep) {
    const Axis& a = sweep.axis;
    find(span, sweep, sweep.transposed ? a.low - a.reach() : -a.low, sweep.sources(),
         [&](Index slot) { return sweep.source(slot); });
  }

  void of_pivots(const Span& span, const Sweep& sweep, Index pivot_tap) {
    find(span, sweep, -pivot_tap, sweep.axis.input,
         [&](Index slot) { return sweep.input_at(slot - pivot_tap); });
  }
};

}  // namespace
}  // namespace poolgrad::cpu
