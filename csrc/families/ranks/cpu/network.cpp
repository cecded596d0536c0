// `quantile` for small windows of any shape, stride and rank. A block of neighbouring windows
// shares one selection network, which is built at run time. Each lane has a block of its own, from
// anywhere in the tensor, so no layout or size leaves lanes idle.
//
// Where taps do not count, they get the highest key, and a second network gives every rank up to
// the usual one, for each lane to pick from.
//
// Built for: avx2 neon

#include "cpu/runtime/interrupts.h"
#include "families/ranks/cpu/blocks.h"
#include "families/ranks/cpu/key_lanes.h"

namespace poolgrad::cpu {
namespace {

// Collects blocks until each lane has one, and then writes their results.
template <typename Key>
class Batch {
 public:
  Batch(const QuantileCall& call, const Plan& plan, bool clipped, Order<Key> order,
        const Buffers& b)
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
        exchange(a[v], b[v]);
        write(slots + step.minimum * kWidth + v * kCount, a[v]);
      }
      for (Index v = 0; v < kWidth / kCount; ++v) {
        write(slots + step.maximum * kWidth + v * kCount, b[v]);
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

bool supports(const QuantileCall& call) {
  const Quantile& rule = call.settings;
  const bool lanes_count_taps = call.coded || clips(call.geometry, rule.border);
  const Index most = rule.encoding.bytes == 1 && lanes_count_taps ? kMaxByteTaps : kMostTaps;
  return rule.taps >= 1 && rule.taps <= most && call.geometry.taps() <= kMostCells;
}

bool run(const QuantileCall& call, const Buffers& b) {
  const Plan plan(call);
  const Point size{plan.axes[0].blocks(), plan.axes[1].blocks(), plan.axes[2].blocks()};
  const Index groups = ceil_div(plan.g.outer, Blocks::group_size(plan.g));
  return with_order(call, b, [&](auto order, auto*, auto* y) {
    using Key = std::remove_pointer_t<decltype(y)>;
    parallel(weighed(call, 4), groups * size.d * size.h * size.w, [&](Range tasks) {
      Batch<Key> whole(call, plan, false, order, b);
      std::optional<Batch<Key>> clipped;
      if (plan.clipped) clipped.emplace(call, plan, true, order, b);
      Index work = 0;
      Blocks blocks(plan, [&](const Run& run, const Index* offsets, bool padded, bool is_clipped) {
        if ((work += run.count * plan.rule.taps) > 1 << 16) work = 0, heed_interrupts();
        (is_clipped ? *clipped : whole).add(run, offsets, padded);
      });
      for_each_box(size, tasks, [&](Index group, const Box& box) { blocks.add(group, box); });
      whole.flush();
      if (clipped) clipped->flush();
    });
    return true;
  });
}

constexpr Kernel kKernels[] = {kQuantile.kernel<supports, run>("quantile.network")};

}  // namespace
}  // namespace poolgrad::cpu
