// Weighted windows of stride 1 on images and volumes. An image takes one march. A volume takes one
// over its slices, and then one through them.
#include <algorithm>

#include "families/weighted/cuda/march.h"
#include "families/weighted/cuda/means.h"
#include "families/weighted/samples.h"

namespace poolgrad::cuda {
namespace weighted {

constexpr Index kLeastWidth = 16, kMostHeight = 256, kMostDilation = 32, kMostTaps = 1024;

// The host's view of an op's kernel.
struct Pass {
  Sizes sizes;
  bool deep;
  void (*launch)(const Machine&, Index blocks, const Plan&);
};

template <typename Op>
constexpr Pass kPass{Op::kSizes, Op::kDeep,
                     [](const Machine& machine, Index blocks, const Plan& plan) {
                       machine.run(blocks, plan.shape.bytes, March<Op>{plan});
                     }};

struct Passes {
  Pass flat, deep;
  int pivots;

  // The fields of a cell that the first leaves for the second.
  int sums() const { return deep.sizes.later_fields - pivots; }
};

template <int N, bool kMixes>
constexpr Passes kMeasuring{kPass<Measures<N, kMixes, false>>, kPass<Measures<N, kMixes, true>>, N};
constexpr Passes kPooling{kPass<Blur<false>>, kPass<Blur<true>>, 0};
constexpr Passes kSpreading{kPass<Spread<false>>, kPass<Spread<true>>, 2};

const Passes& measuring(const Weighted& s) {
  if (s.inputs == 1) return kMeasuring<1, false>;
  return s.mixes() ? kMeasuring<2, true> : kMeasuring<2, false>;
}

bool fits(const WeightedCall& call, const Passes& passes, bool transposed) {
  const Geometry& g = call.geometry;
  Weighted settings = call.settings;
  settings.transposed = transposed;
  const Sweeps sweeps = sweeps_of(g, settings);
  if (call.dtype == Dtype::kFloat64 || settings.rank == 1 || !fits_32_bits(g)) return false;
  double most_blocks = double(g.outer) * double(g.inner), table = 0;
  for (int i = 0; i < 3; ++i) {
    const Axis& a = sweeps[i].axis;
    if (a.dilation > kMostDilation || a.kernel > kMostTaps) return false;
    if (!can_tabulate(sweeps[i])) return false;
    const Index size = greater(a.input, a.output);
    table += double(job_for(sweeps[i], passes.flat.sizes.run).weights + size + 2 * a.reach() + 16);
    most_blocks *= double(i < 2 ? size + a.dilation - 1 : a.dilation * ceil_div(size, kLeastWidth));
  }
  if (settings.samples > 1 && double(settings.samples) * table > INT32_MAX) return false;
  const auto has_room = [](const Pass& pass, Index down, Index across) {
    return Shape(pass.sizes, pass.deep, down, across, kMostHeight, kLeastWidth, 1).bytes <=
           kMaxSharedBytes;
  };
  return most_blocks <= INT32_MAX && has_room(passes.flat, g.h.kernel, g.w.kernel) &&
         has_room(passes.deep, g.d.kernel, 1);
}

// Runs the ops of one call, which share their working memory.
class Tiles {
 public:
  explicit Tiles(const WeightedCall& call) : call_(call), machine_(call.services) {}

  // Declines a tensor with a step beyond 32 bits.
  bool run(const Passes& passes, const Ends<float>& op) {
    const Geometry& g = call_.geometry;
    const Point from = op.sweeps.sources(), to = op.sweeps.results();
    const bool adjoint = op.settings.transposed;
    const auto [d, h, w, sample_step] =
        tabulate(call_, op, passes.flat.sizes.run, passes.pivots > 0);
    const AxisTable down = h.swept(adjoint), across = w.swept(adjoint);
    const Job whole = job_of(op, sample_step);
    if (op.settings.rank == 2) return march(passes.flat, whole, d.idle(1, false), down, across);

    // Between the two, there is memory for only as many volumes as fill the GPU.
    const Index plane = to.h * to.w, volume = from.d * plane * g.inner;
    const Index slices = clamped<Index>(Machine::max_threads() / 32 / volume, 1, g.outer);
    float* const sums = reserve(passes.sums() * slices * volume);
    const bool planar = passes.flat.sizes.channels == 1;
    const Place step = planar ? Place{volume, plane, to.w, 1, from.d * plane}
                              : Place{volume, plane * g.inner, to.w * g.inner, g.inner, 1};
    for (Index first = 0; first < g.outer; first += slices) {
      Job deep = whole.part(first, lesser(slices, g.outer - first)), flat = deep;
      flat.means = {}, flat.tensors.partial = true, flat.tensors.factor = 1;
      for (int i = 0; i < passes.sums(); ++i) {
        flat.views[kResults + i] = deep.views[(passes.pivots > 0 ? kMaps : kInputs) + i] = {
            sums + i * slices * volume, Dtype::kFloat32, step};
      }
      for (View& view : deep.views) std::swap(view.step.d, view.step.h);
      if (!march(passes.flat, flat, d.idle(from.d, adjoint), down, across) ||
          !march(passes.deep, deep, h.idle(to.h, !adjoint), d.swept(adjoint),
                 w.idle(to.w, !adjoint))) {
        return false;
      }
    }
    return true;
  }

 private:
  struct Job {
    Tensors tensors;  // all but their places
    View views[kTensors], means;
    Index outer, inner, first_slice;
    int32_t sample_step;

    Job part(Index first, Index count) const {
      Job job = *this;
      for (View& view : job.views) view = from_slice(view, first);
      job.means = from_slice(means, first), job.outer = count, job.first_slice = first;
      return job;
    }
  };

  Job job_of(const Ends<float>& op, int32_t sample_step) const {
    const Weighted& s = op.settings;
    const WeightedBuffers& b = op.b;
    Job job{};
    job.outer = call_.geometry.outer, job.inner = call_.geometry.inner,
    job.sample_step = sample_step;
    job.views[kInputs] = b.input, job.views[kInputs + 1] = b.other, job.views[kGrad] = b.grad;
    std::copy_n(b.slopes, 3, job.views + kMaps), std::copy_n(b.offsets, 2, job.views + kMaps + 3);
    std::copy_n(b.results, kMostResults, job.views + kResults);
    if (s.mean) std::swap(job.means, job.views[kResults]);
    Tensors& t = job.tensors;
    t.measure = s.measure, t.mixes = s.mixes();
    std::copy_n(s.constants, 2, t.constants);
    t.factor = b.grad.data || b.offsets[0].data ? 1 : float(1 / double(op.sweeps.windows()));
    return job;
  }

  float* reserve(Index count) {
    if (count > capacity_) memory_ = allocate<float>(call_, capacity_ = count);
    return memory_;
  }

  static Index strips(const AxisTable& axis, Index size) {
    return axis.dilation * ceil_div<Index>(ceil_div(axis.results, axis.dilation), size);
  }

  // Of strips that are alike, and at most `most`.
  static Index evened(const AxisTable& axis, Index most, Index unit) {
    return round_up(ceil_div<Index>(axis.results, strips(axis, most)), unit);
  }

  Shape shape_of(const Pass& pass, const Job& job, Index beside, const AxisTable& down,
                 const AxisTable& across) const {
    const Sizes& s = pass.sizes;
    const auto shaped = [&](Index height, Index width, Index channels) {
      return Shape(s, pass.deep, down.taps, across.taps, height, width, channels);
    };
    Index channels = lesser<Index>(job.inner, s.channels);
    Index width = s.lanes / channels / s.run * s.run;
    Index height = clamped<Index>(round_up(12 * (down.taps - 1), kBand), 4 * kBand, kMostHeight);
    while (shaped(height, width, channels).bytes > kMaxSharedBytes) {
      width > kLeastWidth ? width = greater(width - s.run, kLeastWidth) : channels /= 2;
    }
    if (s.lanes > 32) width = evened(across, width, s.run);  // It may save a warp.
    // The order of a mean's terms depends on its plane alone.
    const Index others = job.outer * ceil_div(job.inner, channels) * beside * strips(across, width);
    const Index enough = job.means.data ? 0 : 8 * machine_.multiprocessors();
    while (height > 2 * kBand && others * strips(down, height) < enough) height -= kBand;
    return shaped(evened(down, height, kBand), width, channels);
  }

  bool march(const Pass& pass, Job job, const AxisTable& beside, const AxisTable& down,
             const AxisTable& across) const {
    Sizes sizes = pass.sizes;
    const Index samples = call_.settings.samples;
    // Narrow planes share a block as channels do.
    if (sizes.channels > 1 && job.inner == 1 && 2 * across.results <= sizes.lanes &&
        job.outer <= INT32_MAX && samples == 1) {
      sizes.channels = int(sizes.lanes / round_up(across.results, sizes.run));
      for (View& view : job.views) std::swap(view.step.outer, view.step.inner);
      std::swap(job.outer, job.inner);
    }
    const Shape shape = shape_of({sizes, pass.deep, nullptr}, job, beside.results, down, across);
    Tensors& tensors = job.tensors;
    tensors.input_type = job.views[kInputs].dtype, tensors.result_type = job.views[kResults].dtype;
    for (int i = 0; i < kTensors; ++i) {
      const auto& [data, dtype, step] = job.views[i];
      if (!data) continue;
      const Index size = size_of(dtype), inner = shape.channels > 1 ? step.inner : 0;
      if (greater(greater(step.h, step.w), inner) >= Machine::max_offset()) return false;
      tensors.at[i] = {static_cast<char*>(data), step.outer * size,       step.d * size,
                       step.inner * size,        uint32_t(step.h * size), uint32_t(step.w * size)};
      tensors.present |= 1u << i;
    }
    const Grid<int32_t> grid(
        {beside.results, strips(down, shape.height), strips(across, shape.width)},
        ceil_div<Index>(job.inner, shape.channels));
    const Index blocks = job.outer * grid.items();
    float* const terms = job.means.data ? allocate<float>(call_, blocks * kWarps) : nullptr;
    using By = Radix<int32_t>;
    pass.launch(machine_, blocks,
                {tensors, beside, down, across, shape, grid, int32_t(job.inner), By(down.dilation),
                 By(across.dilation), By(shape.channels), By(shape.slots_across * shape.channels),
                 By(shape.width / sizes.run), By(call_.geometry.outer / samples),
                 int32_t(job.first_slice), job.sample_step, terms});
    if (!terms) return true;
    machine_.run(job.outer * job.inner, kWarps * sizeof(float),
                 PlaneMeans{terms, By(job.inner), int32_t(grid.cells.count()),
                            float(call_.geometry.output_cells()), job.means});
    return true;
  }

  const WeightedCall& call_;
  const Machine machine_;
  float* memory_ = nullptr;
  Index capacity_ = 0;
};

Ends<float> op_of(const WeightedCall& call, const WeightedBuffers& b) {
  const Weighted& settings = call.settings;
  return {settings, b, sweeps_of(call.geometry, settings)};
}

bool pool_fits(const WeightedCall& call) { return fits(call, kPooling, call.settings.transposed); }

bool pool(const WeightedCall& call, const WeightedBuffers& b) {
  return Tiles(call).run(kPooling, op_of(call, b));
}

bool moments_fit(const WeightedCall& call) { return fits(call, measuring(call.settings), false); }

bool moments(const WeightedCall& call, const WeightedBuffers& b) {
  return Tiles(call).run(measuring(call.settings), op_of(call, b));
}

bool gradient_fits(const WeightedCall& call) {
  return moments_fit(call) && fits(call, kSpreading, true);
}

bool gradient(const WeightedCall& call, const WeightedBuffers& b) {
  Tiles tiles(call);
  bool done = true;
  for_each_pass<float>(call, b, [&](Ends<float> op) {
    // A block takes one channel, so the maps between the passes are laid out a channel at a time.
    const bool adjoint = op.settings.transposed, given = op.settings.measure == Measure::kOffsets;
    View* const maps = !adjoint ? op.b.results + !given : given ? op.b.offsets : op.b.slopes;
    std::for_each(maps,
                  maps + (given     ? 2
                          : adjoint ? 3
                                    : 6),
                  [&](View& map) { map.step.w = 1, map.step.inner = call.geometry.w.output; });
    done = done && tiles.run(adjoint ? kSpreading : measuring(op.settings), op);
  });
  return done;
}

constexpr Kernel kKernels[] = {
    kWeightedPool.kernel<pool_fits, pool>("weighted_pool.tiles"),
    kLocalMoments.kernel<moments_fit, moments>("local_moments.tiles"),
    kLocalGradient.kernel<gradient_fits, gradient>("local_gradient.tiles"),
};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace weighted
}  // namespace poolgrad::cuda
