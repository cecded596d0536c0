// Weighted windows cell by cell, for any call: a stage that loads, one for each axis, and one that
// stores, with whole planes between them. The reference and the general CUDA kernels both run
// these, on a `device` that has each(slices, size, inner, body) and a budget of kStagedCells.
#pragma once

#include "families/weighted/rules.h"
#include "families/weighted/samples.h"

namespace poolgrad {

// The two ends of an op. `load` gives the raw cell of a source, which may not count. `store` takes
// the cell of a result, and gives what that adds to a mean.
template <typename Number>
struct Ends {
  using W = Number;

  Weighted settings;
  WeightedBuffers b;
  Sweeps sweeps;

  POOLGRAD_SHARED const W* weights() const { return static_cast<const W*>(b.weights); }

  POOLGRAD_SHARED Fields<W, 2> pair(const Place& at) const {
    Fields<W, 2> p{{b.input.get<W>(at), b.other.get<W>(at)}};
    if (settings.mixes()) mix(p[0], p[1]);
    return p;
  }
};

template <typename W>
struct Pooling : Ends<W> {
  using First = Sum<W>;
  using Later = First;

  POOLGRAD_SHARED Fields<W, 1> load(const Place& at, bool counts, Point) const {
    return {{counts ? this->b.input.template get<W>(at) : 0}};
  }

  POOLGRAD_SHARED W store(const Place& at, const Fields<W, 1>& cell) const {
    return this->b.results[0].put(at, cell[0]), 0;
  }
};

template <typename W, int N>
struct Measuring : Ends<W> {
  using First = Moments<W, N, true>;
  using Later = Moments<W, N, false>;

  POOLGRAD_SHARED Fields<W, N> load(const Place& at, bool counts, Point) const {
    if (!counts) return {};
    if constexpr (N == 1) {
      return {{this->b.input.template get<W>(at)}};
    } else {
      return this->pair(at);
    }
  }

  POOLGRAD_SHARED W store(const Place& at, const typename Later::Cell& cell) const {
    const Weighted& s = this->settings;
    Results<W> r;
    if constexpr (N == 1) {
      r = moments_of<1>(cell);
    } else {
      r = measured(s.measure, cell, W(s.constants[0]), W(s.constants[1]),
                   this->sweeps.template scale<W>(this->b.scales, at));
    }
    for (int i = 0; i < kMostResults; ++i) {
      const View& result = this->b.results[i];
      if (result.data && (i > 0 || !s.mean)) result.wide<W>(at) = r[i];
    }
    return r[0];
  }
};

template <typename W>
struct Spreading : Ends<W> {
  using First = Slopes<W>;
  using Later = First;

  POOLGRAD_SHARED static Index pivot_of(const Sweep& s, Index o, Index pivot_tap) {
    return s.input_at(s.axis.position(o, s.tap(pivot_tap)));
  }

  POOLGRAD_SHARED Fields<W, 5> load(const Place& at, bool counts, Point pivot_taps) const {
    const WeightedBuffers& b = this->b;
    const Sweeps& s = this->sweeps;
    const Place p{at.outer, pivot_of(s.d, at.d, pivot_taps.d), pivot_of(s.h, at.h, pivot_taps.h),
                  pivot_of(s.w, at.w, pivot_taps.w), at.inner};
    const Fields<W, 2> pivot = (p.d | p.h | p.w) < 0 ? Fields<W, 2>{} : this->pair(p);
    Fields<W, 5> cell{{pivot[0], pivot[1]}};
    if (!counts) return cell;
    const W grad = (b.grad.data ? b.grad.wide<W>(at) : 1) * s.scale<W>(b.scales, at);
    for (int i = 0; i < 3; ++i) cell[2 + i] = grad * b.slopes[i].wide<W>(at);
    if (b.offsets[0].data) {
      cell[2] -= cell[3] * b.offsets[0].wide<W>(at) + cell[4] * b.offsets[1].wide<W>(at);
    }
    return cell;
  }

  // Near an edge, the pivot is a neighbour's.
  POOLGRAD_SHARED W store(const Place& at, const Fields<W, 5>& cell) const {
    W gradient = First::at(cell, this->pair(at))[0];
    if (!this->b.grad.data && !this->b.offsets[0].data) gradient /= W(this->sweeps.windows());
    return this->b.results[0].put(at, gradient), 0;
  }
};

template <typename Op>
Op ends_of(const WeightedCall& call, const Weighted& settings, const WeightedBuffers& b) {
  return {{settings, b, sweeps_of(call.geometry, settings)}};
}

// Calls run(op) for each pass of local_gradient.
template <typename W, typename Run>
void for_each_pass(const WeightedCall& call, const WeightedBuffers& b, const Run& run) {
  const GradientPasses<W> passes{call.geometry, call.settings, b};
  void* const maps = call.services.allocate(call.geometry.outer * passes.slice() * sizeof(W));
  const WeightedBuffers first = passes.forward(static_cast<W*>(maps));
  run(ends_of<Measuring<W, 2>>(call, passes.settings, first));
  for (int side = 0; side < 2; ++side) {
    if (!passes.has(side)) continue;
    run(ends_of<Spreading<W>>(call, passes.backward_settings(), passes.backward(first, side)));
  }
}

// Cells as [field, outer, D, H, W, inner].
template <typename W>
struct Staged {
  W* data;
  Index pitch;  // between fields
  Point size;
  Index inner;

  POOLGRAD_SHARED W* at(const Place& p) const {
    return data + (((p.outer * size.d + p.d) * size.h + p.h) * size.w + p.w) * inner + p.inner;
  }

  POOLGRAD_SHARED Index step(int axis) const {
    return inner * (axis < 2 ? size.w : 1) * (axis < 1 ? size.h : 1);
  }
};

template <int kCount, typename W, typename I>
POOLGRAD_SHARED Fields<W, kCount> fields_at(const W* from, I pitch) {
  Fields<W, kCount> fields;
  for (int i = 0; i < kCount; ++i) fields[i] = from[i * pitch];
  return fields;
}

template <int kCount, typename W, typename I>
POOLGRAD_SHARED void put_fields(W* to, I pitch, const Fields<W, kCount>& fields) {
  for (int i = 0; i < kCount; ++i) to[i * pitch] = fields[i];
}

// The weights may be on a GPU, so it is a stage that looks at them.
template <typename W>
struct ProfileStage {
  Sweeps sweeps;
  const W* weights;
  Profile* profiles;

  POOLGRAD_SHARED void operator()(const Place& at) const {
    profiles[at.outer] = sweeps[int(at.outer)].profile(weights);
  }
};

template <typename W>
struct ScaleStage {
  Sweeps sweeps;
  const W* weights;
  W* scales;

  POOLGRAD_SHARED void operator()(const Place& at) const {
    if (at.outer == 0) sweeps.d.write_scales(weights, scales);
    if (at.outer == 1) sweeps.h.write_scales(weights, scales);
    if (at.outer == 2) sweeps.w.write_scales(weights, scales);
  }
};

template <typename Op>
struct LoadStage {
  Op op;
  const Profile* profiles;
  Index first_slice;
  Staged<typename Op::W> to;

  POOLGRAD_SHARED void operator()(const Place& at) const {
    const Place source{first_slice + at.outer, at.d, at.h, at.w, at.inner};
    const Point pivots{profiles[0].pivot, profiles[1].pivot, profiles[2].pivot};
    put_fields(to.at(at), to.pitch, op.load(source, true, pivots));
  }
};

template <typename R>
struct AxisStage {
  using W = typename R::Value;
  // A narrower box is quicker tap by tap.
  static constexpr Index kLeastBox = 8;

  int axis;
  Sweep sweep;
  const W* weights;
  const void* scales;
  const Profile* profile;
  Staged<W> from, to;

  struct Line {
    const AxisStage& stage;
    const W* from;
    W* to;
    Index from_step, to_step;

    POOLGRAD_SHARED typename R::Tap source(Index i) const {
      return fields_at<R::kRead>(from + i * from_step, stage.from.pitch);
    }

    POOLGRAD_SHARED typename R::Tap tap(Index slot) const {
      const Index i = stage.sweep.source(slot);
      if (i >= 0) return source(i);
      if constexpr (R::kAdjoint) {
        const auto pivot = R::pivot(source(stage.sweep.nearest_source(slot)));
        return {{pivot[0], pivot[1]}};
      } else {
        return {};
      }
    }

    POOLGRAD_SHARED W weight(Index t) const { return stage.sweep.weight(stage.weights, t); }
    POOLGRAD_SHARED W scale(Index r) const {
      return stage.sweep.template scale<W>(stage.scales, r);
    }

    POOLGRAD_SHARED bool counts(Index slot) const {
      const Axis& a = stage.sweep.axis;
      return !stage.sweep.clipped || Range{a.low, a.low + a.input}.contains(slot);
    }

    template <int kCount>
    POOLGRAD_SHARED void put(Index r, const Fields<W, kCount>& fields) const {
      put_fields(to + r * to_step, stage.to.pitch, fields);
    }

    POOLGRAD_SHARED typename R::Sums sums(Index r) const {
      return fields_at<R::kSums>(to + r * to_step, stage.to.pitch);
    }
  };

  // An input asks the windows that read it, or a copy of it.
  POOLGRAD_SHARED typename R::Cell gathered(const Line& line, Index i) const {
    const Axis& a = sweep.axis;
    const typename R::Tap own = line.tap(i + profile->pivot * a.dilation);
    const typename R::Pivot pivot = R::pivot(own);
    const Index step = a.reader_step();
    typename R::Sums sums{};
    for_each_copy(sweep.folds() ? sweep.border : Border::kNone, a, i, [&](Index copy) {
      const Range readers = a.exact_readers(copy);
      POOLGRAD_TAP_LOOP
      for (Index o = readers.begin; o < readers.end; o += step) {
        R::add(sums, line.source(o), pivot, weights[sweep.first_weight + a.tap_at(o, copy)]);
      }
    });
    return R::finish(sums, pivot, own);
  }

  POOLGRAD_SHARED void operator()(const Place& at) const {
    const Index r = axis == 0 ? at.d : axis == 1 ? at.h : at.w, k = sweep.axis.kernel;
    const Index from_step = from.step(axis), to_step = to.step(axis);
    const Place start{at.outer, axis == 0 ? 0 : at.d, axis == 1 ? 0 : at.h, axis == 2 ? 0 : at.w,
                      at.inner};
    const Line line{*this, from.at(start), to.at(start), from_step, to_step};
    if (profile->box && k >= kLeastBox && sweep.is_dense() && !sweep.folds()) {
      if (r >= ceil_div(sweep.results(), k)) return;  // The first few take a block each.
      const Range block{r * k, lesser(r * k + k, sweep.results())};
      return box_block<R>(line, block, k, profile->pivot, line.weight(0));
    }
    if constexpr (R::kAdjoint || R::kPivots == 0) {
      if (R::kAdjoint || sweep.transposed) return line.put(r, gathered(line, r));
    }
    line.put(r, correlated<R>(line, r * sweep.step(), counted_of<R, Index>(sweep, scales, r),
                              sweep.axis.dilation, profile->pivot));
  }
};

// Leaves what each cell adds to a mean in its first field.
template <typename Op>
struct StoreStage {
  Op op;
  Index first_slice;
  Staged<typename Op::W> from;

  POOLGRAD_SHARED void operator()(const Place& at) const {
    const Place result{first_slice + at.outer, at.d, at.h, at.w, at.inner};
    const auto term = op.store(result, fields_at<Op::Later::kFields>(from.at(at), from.pitch));
    if (op.settings.mean) *from.at(at) = term;
  }
};

// Adds up rows of terms, [outer, terms, inner], in place. Term w, for each w below `left`, becomes
// the sum of terms w, w + left, w + 2 * left, and so on.
template <typename W>
struct TotalStage {
  Staged<W> terms;
  Index count, left;
  W divisor;
  View result;
  Index first_slice;

  POOLGRAD_SHARED void operator()(const Place& at) const {
    W *const own = terms.at(at), sum = 0;
    for (Index i = 0; at.w + i < count; i += left) sum += own[i * terms.inner];
    *own = sum;
    if (left == 1) result.wide<W>({first_slice + at.outer, 0, 0, 0, at.inner}) = sum / divisor;
  }
};

template <typename Device, typename W>
void add_up(const Device& device, W* terms, Index slices, Index count, Index inner, Index divisor,
            const View& result, Index first_slice = 0) {
  const Staged<W> rows{terms, 0, {1, 1, count}, inner};
  do {
    const Index left = ceil_div<Index>(count, 64);
    device.each(slices, {1, 1, left}, inner,
                TotalStage<W>{rows, count, left, W(divisor), result, first_slice});
    count = left;
  } while (count > 1);
}

// Runs ops of one call, which share their working memory.
template <typename Device>
class Stages {
 public:
  explicit Stages(const WeightedCall& call) : call_(call), device_{call} {}

  static bool pool(const WeightedCall& call, const WeightedBuffers& b) {
    const WeightedCall one = one_sample(call);
    Stages stages(one);
    return with_wide(call, [&](auto w) {
      for (Index i = 0; i < call.settings.samples; ++i) {
        stages.run(ends_of<Pooling<decltype(w)>>(one, one.settings, buffers_of_sample(one, b, i)));
      }
    });
  }

  static bool scales(const WeightedCall& call, const WeightedBuffers& b) {
    return with_wide(call, [&](auto w) {
      using W = decltype(w);
      Device{call}.each(3, {1, 1, 1}, 1,
                        ScaleStage<W>{sweeps_of(call.geometry, call.settings),
                                      static_cast<const W*>(b.weights), static_cast<W*>(b.scales)});
    });
  }

  static bool moments(const WeightedCall& call, const WeightedBuffers& b) {
    return with_wide(call, [&](auto w) {
      using W = decltype(w);
      call.settings.inputs == 1 ? serve<Measuring<W, 1>>(call, b) : serve<Measuring<W, 2>>(call, b);
    });
  }

  static bool gradient(const WeightedCall& call, const WeightedBuffers& b) {
    Stages stages(call);
    return with_wide(call, [&](auto w) {
      for_each_pass<decltype(w)>(call, b, [&](const auto& op) { stages.run(op); });
    });
  }

 private:
  template <typename F>
  static bool with_wide(const WeightedCall& call, const F& f) {
    return call.dtype == Dtype::kFloat64 ? f(double{}) : f(float{}), true;
  }

  template <typename Op>
  static void serve(const WeightedCall& call, const WeightedBuffers& b) {
    Stages(call).run(ends_of<Op>(call, call.settings, b));
  }

  void* reserve(size_t bytes) {
    if (bytes > capacity_) memory_ = call_.services.allocate(capacity_ = bytes);
    return memory_;
  }

  template <typename Op>
  void run(const Op& op) {
    using W = typename Op::W;
    const Geometry& g = call_.geometry;
    const Point from = op.sweeps.sources(), to = op.sweeps.results();
    const Point sizes[] = {from, {to.d, from.h, from.w}, {to.d, to.h, from.w}, to};
    double most = 0;
    for (const Point& p : sizes) most = greater(most, double(p.d) * double(p.h) * double(p.w));
    const Index slice = Index(lesser(most * double(g.inner), 0x1p54));  // too many to allocate
    const Index slices = clamped<Index>(Device::kStagedCells / slice, 1, g.outer);
    const Index pitch = slices * slice, fields = Op::Later::kFields * pitch;
    auto* const profiles = static_cast<Profile*>(reserve(256 + 2 * fields * sizeof(W)));
    W* const memory = reinterpret_cast<W*>(profiles) + 256 / sizeof(W);
    device_.each(3, {1, 1, 1}, 1, ProfileStage<W>{op.sweeps, op.weights(), profiles});

    for (Index first = 0; first < g.outer; first += slices) {
      const Index count = lesser(slices, g.outer - first);
      Staged<W> held{memory, pitch, from, g.inner};
      device_.each(count, from, g.inner, LoadStage<Op>{op, profiles, first, held});
      for (int axis = 3 - op.settings.rank; axis < 3; ++axis) {
        const Staged<W> next{held.data == memory ? memory + fields : memory, pitch, sizes[axis + 1],
                             g.inner};
        const auto pass = [&](auto rule) {
          device_.each(count, next.size, g.inner,
                       AxisStage<decltype(rule)>{axis, op.sweeps[axis], op.weights(), op.b.scales,
                                                 profiles + axis, held, next});
        };
        axis == 3 - op.settings.rank ? pass(typename Op::First{}) : pass(typename Op::Later{});
        held = next;
      }
      device_.each(count, to, g.inner, StoreStage<Op>{op, first, held});
      if (!op.settings.mean) continue;
      add_up(device_, held.data, count, g.output_cells(), g.inner, g.output_cells(),
             op.b.results[0], first);
    }
  }

  const WeightedCall& call_;
  const Device device_;
  void* memory_ = nullptr;
  size_t capacity_ = 0;
};

}  // namespace poolgrad
