// The tiles of local moments, and of their adjoint.
#pragma once

#include "families/weighted/cpu/symmetric.h"
#include "families/weighted/cpu/tiles.h"

namespace poolgrad::cpu {
namespace {

template <typename W>
void mix_rows(W* x, W* y, Index lanes) {
  for (Index i = 0; i < lanes; i += kWidth<W>) {
    Vector<W> a = load(x + i), b = load(y + i);
    mix(a, b);
    store(x + i, a), store(y + i, b);
  }
}

// What the threads of a call have in common.
struct Common {
  std::vector<double> totals;  // of a mean: [outer, inner, tile]
  std::vector<float> centres;  // see shifted.h
  std::atomic<bool> declined{false};
};

// Stores the measures of a row, or adds them to their plane's total.
template <typename W>
class MeasuringTiles : public Tiles<W> {
 public:
  MeasuringTiles(const Plan<W>& plan, Common& common) : Tiles<W>(plan), common(common) {}

 protected:
  ~MeasuringTiles() = default;

  // Calls f with the measure and the count of results, as constants. The compiler then drops the
  // work of the other results.
  template <Measure kMeasure, typename F>
  void with_count(const F& f) const {
    const std::integral_constant<Measure, kMeasure> measure;
    const View* results = this->b.results;
    results[4].data   ? f(measure, Count<7>{})
    : results[1].data ? f(measure, Count<4>{})
                      : f(measure, Count<1>{});
  }

  void put(const Place& at, const W* row) {
    const bool mean = this->plan.settings.mean;
    for (int i = mean; i < kMostResults; ++i) {
      const View& result = this->b.results[i];
      if (result.data) this->store_results(result, at, row + i * this->pitch);
    }
    if (!mean) return;
    W* const sums = sums_.reserve(this->pitch);
    const Index lanes = this->result_lanes();
    for (Index i = 0; i < lanes; i += kWidth<W>) store(sums + i, load(sums + i) + load(row + i));
  }

  Common& common;

 private:
  // The columns' sums are short enough for W. All beyond them is added in double.
  void finish_slice() final {
    if (!this->plan.settings.mean) return;
    W* const sums = sums_.reserve(this->pitch);
    const Index lanes = this->result_lanes(), depth = this->depth;
    for (Index c = 0; c < depth; ++c) {
      double total = 0;
      for (Index i = c; i < lanes; i += depth) total += sums[i];
      const Index plane = this->outer * this->plan.inner + this->channel + c;
      common.totals[plane * this->plan.tiles_per_plane() + this->tile] += total;
    }
    std::fill_n(sums, this->pitch, W(0));
  }

  ZeroedScratch<W> sums_;
};

template <typename W>
class MomentTiles final : public MeasuringTiles<W> {
 public:
  using MeasuringTiles<W>::MeasuringTiles;

  static Method<W> method(const Weighted& s) {
    using V = Vector<W>;
    if (s.inputs == 1 || s.mixes() || s.measure == Measure::kOffsets) {
      return Method<W>::template of<Moments<V, 1, true>, Moments<V, 1, false>>(s.inputs);
    }
    return Method<W>::template of<Moments<V, 2, true>, Moments<V, 2, false>>();
  }

 private:
  void fill(RowOrigin d, RowOrigin h, W* row) override {
    const Weighted& s = this->plan.settings;
    this->load_sources(this->b.input, d, h, row);
    if (s.inputs == 2) this->load_sources(this->b.other, d, h, row + this->pitch);
    if (s.mixes()) mix_rows(row, row + this->pitch, this->slot_lanes());
  }

  void finish(const Place& at, W* row) override {
    const Weighted& s = this->plan.settings;
    const Index pitch = this->pitch, lanes = this->result_lanes();
    const W* const scales = s.clipped ? this->clips[2].scales.data() : nullptr;
    const W common_scale = this->row_scale(at.d, at.h);
    const auto replace = [=, first = W(s.constants[0]), second = W(s.constants[1])](auto measure,
                                                                                    auto count) {
      for (Index i = 0; i < lanes; i += kWidth<W>) {
        const Vector<W> scale = scales ? common_scale * load(scales + i) : Vector<W>{} + 1;
        const auto results =
            measured(measure(), load_fields<7>(row + i, pitch), first, second, scale);
        for (int r = 0; r < count; ++r) store(row + i + r * pitch, results[r]);
      }
    };
    if (s.inputs == 1) {
      for (Index i = 0; i < lanes; i += kWidth<W>) {
        const auto results = moments_of<1>(load_fields<3>(row + i, pitch));
        store(row + i, results[0]), store(row + i + pitch, results[1]);
      }
    } else if (s.measure == Measure::kMoments) {
      replace(std::integral_constant<Measure, Measure::kMoments>{}, Count<5>{});
    } else if (s.measure == Measure::kOffsets) {
      replace(std::integral_constant<Measure, Measure::kOffsets>{}, Count<2>{});
    } else if (s.measure == Measure::kLncc) {
      this->template with_count<Measure::kLncc>(replace);
    } else if (s.measure == Measure::kSsim) {
      this->template with_count<Measure::kSsim>(replace);
    } else {
      this->template with_count<Measure::kContrast>(replace);
    }
    this->put(at, row);
  }
};

// Loads the slopes of a row, and stores its gradient.
template <typename W>
class SpreadingTiles : public Tiles<W> {
 public:
  SpreadingTiles(const Plan<W>& plan, Common& common) : Tiles<W>(plan), common(common) {}

 protected:
  ~SpreadingTiles() = default;

  void load_slopes(RowOrigin d, RowOrigin h, W* slopes) {
    const WeightedBuffers& b = this->b;
    const Index pitch = this->pitch, lanes = this->slot_lanes();
    W* const more = more_.reserve(pitch);
    for (int i = 0; i < 3; ++i) this->load_sources(b.slopes[i], d, h, slopes + i * pitch);
    for (int i = 0; i < 2 && b.offsets[i].data; ++i) {
      this->load_sources(b.offsets[i], d, h, more);
      const W* const by_input = slopes + (1 + i) * pitch;
      for (Index j = 0; j < lanes; j += kWidth<W>) {
        store(slopes + j, load(slopes + j) - load(by_input + j) * load(more + j));
      }
    }
    if (this->plan.settings.clipped && d.source >= 0 && h.source >= 0) {
      const W *const scales = this->clips[2].scales.data(),
                     common_scale = this->row_scale(d.source, h.source);
      for (Index j = 0; j < lanes; j += kWidth<W>) {
        const Vector<W> scale = common_scale * load(scales + j);
        for (W* row = slopes + j; row < slopes + 3 * pitch; row += pitch)
          store(row, load(row) * scale);
      }
    }
    if (!b.grad.data) return;
    this->load_sources(b.grad, d, h, more);
    for (W* row = slopes; row < slopes + 3 * pitch; row += pitch) {
      for (Index j = 0; j < lanes; j += kWidth<W>) store(row + j, load(row + j) * load(more + j));
    }
  }

  // What each window has of the gradient, where nothing else says.
  W share() const {
    const bool of_mean = !this->b.grad.data && !this->b.offsets[0].data;
    return of_mean ? 1 / W(this->plan.sweeps.windows()) : 1;
  }

  Common& common;

 private:
  ZeroedScratch<W> more_;
};

template <typename W>
class SlopeTiles final : public SpreadingTiles<W> {
 public:
  using SpreadingTiles<W>::SpreadingTiles;

  static Method<W> method(const Weighted&) { return Method<W>::template of<Slopes<Vector<W>>>(); }

 private:
  void fill(RowOrigin d, RowOrigin h, W* row) override {
    const Index pitch = this->pitch;
    this->load_columns(this->b.input, d.pivot, h.pivot, this->pivots, row);
    this->load_columns(this->b.other, d.pivot, h.pivot, this->pivots, row + pitch);
    if (this->plan.settings.mixes()) mix_rows(row, row + pitch, this->slot_lanes());
    this->load_slopes(d, h, row + 2 * pitch);
  }

  // A result's pivot is its own input, so the constant is all of its gradient.
  void finish(const Place& at, W* row) override {
    W *const gradient = row + 2 * this->pitch, share = this->share();
    const Index lanes = this->result_lanes();
    for (Index i = 0; i < lanes; i += kWidth<W>) store(gradient + i, share * load(gradient + i));
    this->store_results(this->b.results[0], at, gradient);
  }
};

}  // namespace
}  // namespace poolgrad::cpu
