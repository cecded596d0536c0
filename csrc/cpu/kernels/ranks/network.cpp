// `quantile` for small windows of any shape, stride and rank. A block of neighbouring windows
// shares one selection network, which is built at run time. Each lane has a block of its own, from
// anywhere in the tensor, so no layout or size leaves lanes idle.
//
// Where taps do not count, they get the highest key, and a second network gives every rank up to
// the usual one, for each lane to pick from.
//
// Built for: avx2 neon

#include "cpu/kernels/ranks/key_lanes.h"
#include "cpu/kernels/ranks/program.h"

namespace poolgrad::cpu {
namespace {

// These keep a program's slots far below 2^16.
constexpr Index kMostTaps = 1024, kMostCells = 8192, kMostWindows = 64;

// What all the threads know of a call's blocks.
struct Plan {
  explicit Plan(const Call& call)
      : g(call.geometry),
        rule(call.settings<Quantile>()),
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
    bool clips = false;
    for (int i = 0; i < 3; ++i) {
      const Axis& a = axes[i].axis;
      block.kernel[i] = int(a.kernel), block.shift[i] = int(axes[i].shift);
      block.windows[i] = int(axes[i].windows);
      clips |= is_clipped(a, 0, a.output - 1);
    }
    whole = Program::cached(block);
    block.lowest = 0;
    if (clips) clipped = Program::cached(block);
  }

  Index cell_count() const { return axes[0].cells() * axes[1].cells() * axes[2].cells(); }
  Index window_count() const { return axes[0].windows * axes[1].windows * axes[2].windows; }

  // Whether some window, from the first to the last, reaches where nothing counts.
  bool is_clipped(const Axis& a, Index first, Index last) const {
    const Range all = counted(rule.border, a);
    return a.origin(first) < all.begin || a.origin(last) + a.reach() >= all.end;
  }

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

// Collects blocks until each lane has one, and then writes their results.
template <typename Key>
class Batch {
 public:
  Batch(const Call& call, const Plan& plan, bool clipped, Order<Key> order, const Buffers& b)
      : plan_(plan),
        program_(clipped ? *plan.clipped : *plan.whole),
        clipped_(clipped),
        lanes_(order),
        x_(static_cast<const Key*>(b.source)),
        y_(static_cast<Key*>(b.result)),
        code_(b.result_code),
        code_type_(call.code_type),
        slots_(program_.slots * kWidth),
        masks_(clipped ? plan.cell_count() * kWidth : 0),
        values_(plan.window_count() * kWidth),
        winners_(plan.window_count() * kWidth) {
    std::fill_n(slots_.data(), plan.cell_count() * kWidth, Key{});
    if (clipped) std::fill_n(masks_.data(), plan.cell_count() * kWidth, Key{});
  }

  // `offsets` has one for each cell that is read. With `padded`, some may name no input.
  void add(Run run, const Index* offsets, bool padded) {
    while (run.count > 0) {
      Run& part = runs_[run_count_++] = run;
      part.count = lesser(run.count, kWidth - filled_);
      padded ? fetch<true>(part, offsets) : fetch<false>(part, offsets);
      run.count -= part.count;
      run.source += part.count * run.source_step, run.result += part.count * run.result_step;
      if ((filled_ += part.count) == kWidth) flush();
    }
  }

  __attribute__((noinline)) void flush() {
    if (filled_ == 0) return;
    const bool unsettled = make_keys();
    int done = 0;
    for (const Program::Result& result : program_.results) {
      compare(done, result.steps);
      done = result.steps;
      clipped_ ? finish<true>(result, unsettled) : finish<false>(result, unsettled);
    }
    for (Index i = 0, lane = 0; i < run_count_; lane += runs_[i++].count) deliver(runs_[i], lane);
    filled_ = run_count_ = 0;
  }

 private:
  using Lanes = KeyLanes<Key>;
  using Keys = typename Lanes::Keys;
  using Counts = typename Lanes::Counts;
  // A slot is a cache line.
  static constexpr Index kWidth = 64 / sizeof(Key), kCount = Lanes::kCount;

  template <bool kPadded>
  void fetch(const Run& run, const Index* offsets) {
    const int* const cells = plan_.cells.data();
    const Index count = plan_.cells.size(), lanes = run.count, step = run.source_step;
    const Key* const from = x_ + run.source;
    Key* const to = slots_.data() + filled_;
    if (step == 1 && lanes >= 4) {
      for (Index i = 0; i < count; ++i) {
        static constexpr Key kZeros[kWidth] = {};
        const Key* const cell = kPadded && offsets[i] < 0 ? kZeros : from + offsets[i];
        copy_few<kWidth>(to + cells[i] * kWidth, cell, lanes);
      }
    } else {
      const auto some = [&](Index lane, auto group) POOLGRAD_INLINE_LAMBDA {
        for (Index i = 0; i < count; ++i) {
          const Index offset = offsets[i];
          Key* const cell = to + cells[i] * kWidth + lane;
          for (int j = 0; j < group; ++j) {
            cell[j] = kPadded && offset < 0 ? Key{} : (from + (lane + j) * step)[offset];
          }
        }
      };
      Index lane = 0;
      for (; lane + 4 <= lanes; lane += 4) some(lane, Count<4>{});
      for (; lane < lanes; ++lane) some(lane, Count<1>{});
    }
    if (!kPadded || !clipped_) return;
    Key all[2][kWidth] = {};
    std::fill_n(all[1], kWidth, Key{-1});
    Key* const masks = masks_.data() + filled_;
    for (Index i = 0; i < count; ++i) {
      copy_few<kWidth>(masks + cells[i] * kWidth, all[offsets[i] != kUncounted], lanes);
    }
  }

  bool make_keys() {
    typename Lanes::Packer packed(lanes_);
    Key *const slots = slots_.data(), *const masks = clipped_ ? masks_.data() : nullptr;
    for (const int cell : plan_.cells) {
      for (Index v = 0; v < kWidth; v += kCount) {
        const Index at = cell * kWidth + v;
        const Keys keys = packed(read<Keys>(slots + at));
        write(slots + at, !masks ? keys : read<Keys>(masks + at) ? keys : Keys{} + Lanes::kHighest);
      }
    }
    return packed.unsettled();
  }

  void compare(int begin, int end) {
    Key* const slots = slots_.data();
    const Program::Step* const steps = program_.steps.data();
    for (int i = begin; i < end; ++i) {
      const Program::Step step = steps[i];
      Keys a[kWidth / kCount], b[kWidth / kCount];
      for (Index v = 0; v < kWidth / kCount; ++v) {
        a[v] = read<Keys>(slots + step.a * kWidth + v * kCount);
        b[v] = read<Keys>(slots + step.b * kWidth + v * kCount);
      }
      for (Index v = 0; v < kWidth / kCount; ++v) {
        write(slots + step.minimum * kWidth + v * kCount, a[v] < b[v] ? a[v] : b[v]);
      }
      for (Index v = 0; v < kWidth / kCount; ++v) {
        write(slots + step.maximum * kWidth + v * kCount, a[v] > b[v] ? a[v] : b[v]);
      }
    }
  }

  template <bool kClipped>
  void finish(const Program::Result& result, bool unsettled) {
    const int* const taps = plan_.taps.data();
    const int count = static_cast<int>(plan_.taps.size());
    for (Index v = 0; v < kWidth; v += kCount) {
      const Key* const slots = slots_.data() + v;
      const Index origin = plan_.origins[result.window] * kWidth;
      const auto tap = [&](int t) POOLGRAD_INLINE_LAMBDA {
        return read<Keys>(slots + origin + taps[t] * kWidth);
      };
      const auto counts = [&](int t) POOLGRAD_INLINE_LAMBDA {
        return kClipped ? read<Keys>(masks_.data() + v + origin + taps[t] * kWidth) : ~Keys{};
      };
      Keys value = read<Keys>(slots + result.ranks[0] * kWidth);
      if constexpr (kClipped) {
        Counts totals{};
        for (int t = 0; t < count; ++t) totals -= Counts(counts(t));
        Key picked[kCount];
#pragma GCC unroll 1
        for (int lane = 0; lane < kCount; ++lane) {
          const Index n = totals[lane];
          picked[lane] =
              n ? slots[result.ranks[plan_.rule.rank_among(n)] * kWidth + lane] : lanes_.zero();
        }
        value = read<Keys>(picked);
      }
      if (unsettled) value = lanes_.settled(value, count, tap, counts);
      const Index at = result.window * kWidth + v;
      write(values_.data() + at, lanes_.ordered(value));
      if (code_) write(winners_.data() + at, Lanes::first_holding(value, count, tap, counts));
    }
  }

  void deliver(const Run run, Index first) const {
    const int* const codes = plan_.codes.data();
    const Index step = run.result_step;
    for (size_t i = 0; i < plan_.windows.size(); ++i) {
      const Point& window = plan_.windows[i];
      if (window.d >= run.held.d || window.h >= run.held.h || window.w >= run.held.w) continue;
      const Index at = run.result + plan_.outputs[i];
      const Key* const values = values_.data() + i * kWidth + first;
      Key* const to = y_ + at;
      if (step == 1) copy_few<kWidth>(to, values, run.count);
      for (Index lane = 0; step != 1 && lane < run.count; ++lane) to[lane * step] = values[lane];
      if (!code_) continue;
      const Bits<Key>* const winners = winners_.data() + i * kWidth + first;
      const auto store_as = [&](auto code) POOLGRAD_INLINE_LAMBDA {
        using Code = decltype(code);
        Code* const out = static_cast<Code*>(code_) + at;
        for (Index lane = 0; lane < run.count; ++lane)
          out[lane * step] = Code(codes[winners[lane]]);
      };
      code_type_ == CodeType::kByte ? store_as(uint8_t{}) : store_as(int32_t{});
    }
  }

  const Plan& plan_;
  const Program& program_;
  const bool clipped_;
  const Lanes lanes_;
  const Key* const x_;
  Key* const y_;
  void* const code_;
  const CodeType code_type_;
  const Scratch<Key> slots_, masks_, values_;
  const Scratch<Bits<Key>> winners_;
  Run runs_[kWidth];
  Index run_count_ = 0, filled_ = 0;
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
      clipped |= plan_.is_clipped(a.axis, firsts[i], firsts[i] + (counts[i] - 1) * a.step);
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

bool supports(const Call& call) {
  const Quantile& rule = call.settings<Quantile>();
  // A lane must be able to count the taps.
  const Index most = rule.encoding.bytes == 1 ? kMaxByteTaps : kMostTaps;
  return rule.taps >= 1 && rule.taps <= most && call.geometry.taps() <= kMostCells;
}

bool run(const Call& call, const Buffers& b) {
  const Plan plan(call);
  const Point size{plan.axes[0].blocks(), plan.axes[1].blocks(), plan.axes[2].blocks()};
  const Index groups = ceil_div(plan.g.outer, Blocks::group_size(plan.g));
  return with_order(call, b, [&](auto order, auto*, auto* y) {
    using Key = std::remove_pointer_t<decltype(y)>;
    parallel(call, groups * size.d * size.h * size.w, [&](Range tasks) {
      Batch<Key> whole(call, plan, false, order, b);
      std::optional<Batch<Key>> clipped;
      if (plan.clipped) clipped.emplace(call, plan, true, order, b);
      Blocks blocks(plan, [&](const Run& run, const Index* offsets, bool padded, bool is_clipped) {
        (is_clipped ? *clipped : whole).add(run, offsets, padded);
      });
      for_each_box(size, tasks, [&](Index group, const Box& box) { blocks.add(group, box); });
      whole.flush();
      if (clipped) clipped->flush();
    });
    return true;
  });
}

constexpr Kernel kKernels[] = {{"quantile.network", supports, run}};

}  // namespace
}  // namespace poolgrad::cpu
