// Weighted pools, local moments and the similarities made of them, on cache-sized tiles.
// Built for: avx512 avx2 neon
#include "families/weighted/cpu/shifted.h"
#include "families/weighted/samples.h"

namespace poolgrad::cpu {
namespace {

template <typename W>
class PoolTiles final : public Tiles<W> {
 public:
  PoolTiles(const Plan<W>& plan, Common&) : Tiles<W>(plan) {}

  static Method<W> method(const Weighted&) { return sums_of<W>(1); }

 private:
  void fill(RowOrigin d, RowOrigin h, W* row) override {
    this->load_sources(this->b.input, d, h, row);
  }

  void finish(const Place& at, W* row) override {
    this->store_results(this->b.results[0], at, row);
  }
};

template <typename W>
void run_tasks(Tiles<W>& tiles, Range tasks, const Common& common) {
  for (Index task = tasks.begin; task < tasks.end && !common.declined; ++task) tiles.run(task);
}

template <typename Op, typename W>
void run_in_parallel(const WeightedCall& call, const Plan<W>& plan, Common& common) {
  parallel(call, plan.outer * plan.tasks_per_slice(), [&](Range tasks) {
    Op tiles(plan, common);
    run_tasks(tiles, tasks, common);
  });
}

// Calls run(), between making room for the totals of a mean and adding them up.
template <typename W, typename Run>
bool with_totals(const Plan<W>& plan, Common& common, const Run& run) {
  const Index planes = plan.settings.mean ? plan.outer * plan.inner : 0;
  const Index tiles = plan.tiles_per_plane();
  common.totals.resize(planes * tiles);
  run();
  for (Index plane = 0; plane < planes; ++plane) {
    double total = 0;
    for (Index i = 0; i < tiles; ++i) total += common.totals[plane * tiles + i];
    plan.b.results[0].template wide<W>({plane / plan.inner, 0, 0, 0, plane % plan.inner}) =
        W(total / double(plan.sweeps.windows()));
  }
  return !common.declined;
}

template <typename W, typename Op>
bool in_one_pass(const WeightedCall& call, const WeightedBuffers& b, Common& common) {
  const Weighted& settings = call.settings;
  const Plan<W> plan(call, settings, b, Op::method(settings));
  return with_totals(plan, common, [&] { run_in_parallel<Op>(call, plan, common); });
}

// A plan depends on the weights, so each sample has its own.
template <typename W>
bool pool(const WeightedCall& call, const WeightedBuffers& b, Common& common) {
  const Index samples = call.settings.samples;
  if (samples == 1) return in_one_pass<W, PoolTiles<W>>(call, b, common);
  const WeightedCall one = one_sample(call);
  const Index pieces = even_pieces(samples, threads_for(call));
  parallel(call, samples * pieces, [&](Range some) {
    for (Index i = some.begin; i < some.end; ++i) {
      const Plan<W> plan(one, one.settings, buffers_of_sample(one, b, i / pieces),
                         PoolTiles<W>::method(one.settings));
      PoolTiles<W> tiles(plan, common);
      run_tasks(tiles, part_of(plan.outer * plan.tasks_per_slice(), pieces, i % pieces), common);
    }
  });
  return true;
}

// With slices enough, a thread takes one through all the passes, and so keeps its maps in cache.
template <typename W, typename Forward, typename Backward>
bool with_gradients(const WeightedCall& call, const WeightedBuffers& b, Common& common) {
  const Weighted& settings = call.settings;
  const GradientPasses<W> passes{call.geometry, settings, b};
  const auto forward = [&](const WeightedBuffers& first) {
    return Plan<W>(call, settings, first, Forward::method(settings));
  };
  const auto backward = [&](const WeightedBuffers& first, int side) {
    return Plan<W>(call, passes.backward_settings(), passes.backward(first, side),
                   Backward::method(settings));
  };
  const Plan<W> whole = forward(passes.b);
  const Index slices = call.geometry.outer, threads = threads_for(call);
  const bool by_slice = whole.outer == slices && (slices % threads == 0 || slices >= 4 * threads);
  W* const maps = static_cast<W*>(
      call.services.allocate((by_slice ? threads : slices) * passes.slice() * sizeof(W)));

  const auto all_at_once = [&] {
    const WeightedBuffers first = passes.forward(maps);
    run_in_parallel<Forward>(call, forward(first), common);
    for (int side = 0; side < 2; ++side) {
      if (passes.has(side)) run_in_parallel<Backward>(call, backward(first, side), common);
    }
  };
  const auto one_by_one = [&](Range thread) {
    const WeightedBuffers first = passes.forward(maps + thread.begin * passes.slice(), true);
    const Plan<W> plans[] = {forward(first), backward(first, 0), backward(first, 1)};
    Forward measuring(plans[0], common);
    Backward spreading[] = {{plans[1], common}, {plans[2], common}};
    Tiles<W>* const tiles[] = {&measuring, spreading, spreading + 1};
    const Index end = part_of(slices, threads, thread.end - 1).end;
    for (Index slice = part_of(slices, threads, thread.begin).begin; slice < end; ++slice) {
      for (int i = 0; i < 3; ++i) {
        const Index tasks = i == 0 || passes.has(i - 1) ? plans[i].tasks_per_slice() : 0;
        run_tasks(*tiles[i], {slice * tasks, (slice + 1) * tasks}, common);
      }
    }
  };
  return with_totals(whole, common,
                     [&] { by_slice ? parallel(call, threads, one_by_one) : all_at_once(); });
}

using Serve = bool (*)(const WeightedCall&, const WeightedBuffers&, Common&);

// Doubles are rare, and not worth a second build on x86-64.
using Widest = std::conditional_t<kLanes == 16, float, double>;

bool is_built_for(const WeightedCall& call) {
  return (call.dtype != Dtype::kFloat64 || std::is_same_v<Widest, double>) && fits_tiles(call);
}

template <Serve kFloats, Serve kWidest>
bool on_tiles(const WeightedCall& call, const WeightedBuffers& b) {
  Common common;
  return (call.dtype == Dtype::kFloat64 ? kWidest : kFloats)(call, b, common);
}

template <Serve kServe>
bool from_centres(const WeightedCall& call, const WeightedBuffers& b) {
  Common common;
  return find_centres(call, b, common.centres) && kServe(call, b, common);
}

constexpr Kernel kKernels[] = {
    kWeightedPool.kernel<is_built_for, on_tiles<pool<float>, pool<Widest>>>("weighted_pool.tiles"),
    kLocalMoments.kernel<is_built_for, on_tiles<in_one_pass<float, MomentTiles<float>>,
                                                in_one_pass<Widest, MomentTiles<Widest>>>>(
        "local_moments.tiles"),
    kLocalGradient.kernel<
        is_built_for, on_tiles<with_gradients<float, MomentTiles<float>, SlopeTiles<float>>,
                               with_gradients<Widest, MomentTiles<Widest>, SlopeTiles<Widest>>>>(
        "local_gradient.tiles"),
    kLocalMoments.kernel<can_shift, from_centres<in_one_pass<float, ShiftedMomentTiles>>>(
        "local_moments.shifted"),
    kLocalGradient.kernel<
        can_shift, from_centres<with_gradients<float, ShiftedMomentTiles, ShiftedSlopeTiles>>>(
        "local_gradient.shifted"),
};

}  // namespace
}  // namespace poolgrad::cpu
