// Cuts a call's windows into blocks, each of which one selection network serves.
#pragma once

#include "families/ranks/cpu/program.h"
#include "families/ranks/ranks.h"

namespace poolgrad::cpu {
namespace {

// These keep a program's slots far below 2^16.
constexpr Index kMostTaps = 1024, kMostCells = 8192, kMostWindows = 64;

// Whether some window, from the first to the last, reaches where nothing counts.
bool clips(const Axis& a, Border border, Index first, Index last) {
  const Range all = counted(border, a);
  return a.origin(first) < all.begin || a.origin(last) + a.reach() >= all.end;
}

bool clips(const Geometry& g, Border border) {
  const auto along = [&](const Axis& a) { return clips(a, border, 0, a.output - 1); };
  return along(g.d) || along(g.h) || along(g.w);
}

// What all the threads know of a call's blocks.
struct Plan {
  explicit Plan(const QuantileCall& call)
      : g(call.geometry),
        rule(call.settings),
        axes{BlockAxis(g.d), BlockAxis(g.h), BlockAxis(g.w)} {
    size_blocks();
    const auto& [d, h, w] = axes;
    const auto cell_of = [h = h.cells(), w = w.cells()](Point p) {
      return int((p.d * h + p.h) * w + p.w);
    };
    std::vector<uint8_t> footprint(g.taps());
    for (int code = 0; code < g.taps(); ++code) {
      const Point t = g.tap_of(code);
      footprint[code] = rule.footprint.has(t.d, t.h, t.w);
      if (footprint[code]) taps.push_back(cell_of(t)), codes.push_back(code);
    }
    codes.push_back(-1);

    std::vector<uint8_t> is_read(cell_count());
    for (Index i = 0; i < window_count(); ++i) {
      const Point at{i / w.windows / h.windows, i / w.windows % h.windows, i % w.windows};
      origins.push_back(cell_of({at.d * d.shift, at.h * h.shift, at.w * w.shift}));
      windows.push_back(at);
      outputs.push_back(g.output_cell({at.d * d.step, at.h * h.step, at.w * w.step}) * g.inner);
      for (const int tap : taps) is_read[origins.back() + tap] = true;
    }
    for (int i = 0; i < cell_count(); ++i) {
      if (!is_read[i]) continue;
      cells.push_back(i);
      places.push_back({i / w.cells() / h.cells(), i / w.cells() % h.cells(), i % w.cells()});
    }

    const int rank = static_cast<int>(rule.rank_among(rule.taps));
    WindowBlock block{
        {}, {}, {}, rule.footprint.marks ? footprint.data() : nullptr, int(rule.taps), rank, rank};
    for (int i = 0; i < 3; ++i) {
      const Axis& a = axes[i].axis;
      block.kernel[i] = int(a.kernel), block.shift[i] = int(axes[i].shift);
      block.windows[i] = int(axes[i].windows);
    }
    whole = Program::cached(block);
    block.lowest = 0;
    if (clips(g, rule.border)) clipped = Program::cached(block);
  }

  Index cell_count() const { return axes[0].cells() * axes[1].cells() * axes[2].cells(); }
  Index window_count() const { return axes[0].windows * axes[1].windows * axes[2].windows; }

  const Geometry g;
  const Quantile rule;
  BlockAxis axes[3];
  std::vector<int> taps, codes;  // each tap's cell in the first window, and its code; then "none"
  std::vector<int> cells;        // those that are read
  std::vector<Point> places;     // and where they lie in the block
  std::vector<int> origins;      // each window's first cell
  std::vector<Point> windows;    // where it lies in the block
  std::vector<Index> outputs;    // and its result's offset
  std::shared_ptr<const Program> whole, clipped;

 private:
  // Doubles the windows along each axis in turn, while all of them still have some taps in common.
  void size_blocks() {
    for (bool grown = true; grown;) {
      grown = false;
      for (int i = 2; i >= 0; --i) {
        BlockAxis& a = axes[i];
        const Index before = a.windows;
        a.windows = lesser(2 * before, a.most_windows());
        const bool pays = 5 * (a.windows - 1) * a.shift <= 3 * a.axis.kernel;
        if (!pays || window_count() > kMostWindows || cell_count() > kMostCells) a.windows = before;
        grown |= a.windows > before;
      }
    }
  }
};

// Some blocks that are alike but for where they start, such as those of neighbouring channels.
struct Run {
  Index count;
  Index source, source_step, result, result_step;
  Point held;  // their windows that exist
};

// Goes through the blocks, and says where the cells of each are.
class Blocks {
 public:
  // Takes a run, its offsets, whether it is padded, and whether it is clipped.
  using Sink = std::function<void(const Run&, const Index*, bool, bool)>;

  // Small slices go in groups, which then share the work of finding a block's padding.
  static Index group_size(const Geometry& g) {
    constexpr Index kCachedElements = 1 << 16, kMostSlices = 64;
    const Index slices = lesser(kCachedElements / (g.input_cells() * g.inner), g.outer);
    return slices < 4 ? 1 : lesser(slices, kMostSlices);
  }

  Blocks(const Plan& plan, Sink sink)
      : plan_(plan),
        g_(plan.g),
        sink_(std::move(sink)),
        group_(group_size(g_)),
        inside_(plan.places.size()),
        padded_(plan.places.size()) {
    bool fits = true;
    for (int i = 0; i < 3; ++i) {
      const BlockAxis& a = plan.axes[i];
      inputs_[i].resize(a.cells());
      fits &= (a.cells() - 1) * a.axis.dilation < a.axis.input;
    }
    for (size_t i = 0; fits && i < inside_.size(); ++i) {
      const Point& p = plan.places[i];
      inside_[i] = offset_of(g_, {p.d * g_.d.dilation, p.h * g_.h.dilation, p.w * g_.w.dilation});
    }
  }

  void add(Index group, const Box& box) {
    const auto& [d, h, w] = plan_.axes;
    const Range slices{group * group_, lesser((group + 1) * group_, g_.outer)};
    // Without channels or a group, a run goes along W, up to the last block that is inside.
    const bool along_w = group_ == 1 && g_.inner == 1 && w.step == 1;
    const Index end = lesser(box.w.end, g_.w.interior().end / w.windows);
    for (Index row = box.h.begin; row < box.h.end; ++row) {
      for (Index column = box.w.begin; column < box.w.end; ++column) {
        const Point first{d.first(box.d.begin), h.first(row), w.first(column)};
        const Point held{d.held(first.d), h.held(first.h), w.held(first.w)};
        if (held.d == 0 || held.h == 0 || held.w == 0) continue;
        const Index source = slices.begin * g_.input_cells() * g_.inner;
        const Index result = (slices.begin * g_.output_cells() + g_.output_cell(first)) * g_.inner;
        Run run{slices.size(), source, g_.input_cells(), result, g_.output_cells(), held};
        const bool padded =
            !is_inside(d, first.d) || !is_inside(h, first.h) || !is_inside(w, first.w);
        const bool clipped = padded && find_padding(first, held);
        if (!padded) run.source += offset_of(g_, g_.position(first, {}));
        if (!padded && along_w && column < end) {
          run.count = end - column, column = end - 1;
          run.source_step = w.windows * g_.w.stride, run.result_step = w.windows;
        }
        if (g_.inner > 1) run.count = g_.inner, run.source_step = run.result_step = 1;
        for (Index i = 0; i < (g_.inner > 1 ? slices.size() : 1); ++i) {
          sink_(run, (padded ? padded_ : inside_).data(), padded, clipped);
          run.source += g_.input_cells() * g_.inner, run.result += g_.output_cells() * g_.inner;
        }
      }
    }
  }

 private:
  static bool is_inside(const BlockAxis& a, Index first) {
    return a.axis.origin(first) >= 0 && a.axis.position(first, a.cells() - 1) < a.axis.input;
  }

  // Gives whether the block is clipped.
  bool find_padding(Point first, Point held) {
    const Index firsts[] = {first.d, first.h, first.w}, counts[] = {held.d, held.h, held.w};
    bool clipped = false;
    for (int i = 0; i < 3; ++i) {
      const BlockAxis& a = plan_.axes[i];
      for (Index j = 0; j < a.cells(); ++j)
        inputs_[i][j] = a.input(plan_.rule.border, firsts[i], j);
      clipped |= clips(a.axis, plan_.rule.border, firsts[i], firsts[i] + (counts[i] - 1) * a.step);
    }
    for (size_t i = 0; i < padded_.size(); ++i) {
      const Point& p = plan_.places[i];
      padded_[i] = offset_of(g_, {inputs_[0][p.d], inputs_[1][p.h], inputs_[2][p.w]});
    }
    return clipped;
  }

  const Plan& plan_;
  const Geometry g_;
  const Sink sink_;
  const Index group_;
  std::vector<Index> inside_, padded_;  // offsets: from a block's first cell, and in the slice
  std::vector<Index> inputs_[3];
};

}  // namespace
}  // namespace poolgrad::cpu
