// Weighted windows of images and volumes in one launch, with nothing between the axes in global
// memory. A block takes a tile of one slice. It fills shared memory with the tile and its margins,
// which for a volume are already summed along D, and then makes the passes along H and W there.
#include "cuda/kernels/weighted/device.h"

namespace poolgrad::cuda {
namespace weighted {

constexpr int kRows = 16, kColumns = 32, kWarps = 8;

// Transposed, a result also takes what falls on its copies in the padding. Where the windows that
// read a copy read the result too, that only adds to the weights of its taps.
struct Copies {
  RangeOf<int32_t> low{0, 0}, high{0, 0};  // relative to the result

  static bool are_within_reach(const Sweep& s) {
    const Axis& a = s.axis;
    return s.border != Border::kCircular && repeats_once(s.border, a) && a.dilation == 1 &&
           2 * greater(a.low, a.high) <= a.reach();
  }

  POOLGRAD_SHARED static Copies of(const Sweep& s, Index result) {
    if (!s.folds()) return {};
    const auto side = [&](bool low) {
      const Range copies = copies_of(s.border, s.axis, result, low);
      return RangeOf<int32_t>{int32_t(copies.begin - result), int32_t(copies.end - result)};
    };
    return {side(true), side(false)};
  }

  template <typename Plain>
  POOLGRAD_SHARED float weight(int32_t t, int32_t taps, const Plain& plain) const {
    float sum = plain(t);
    POOLGRAD_TAP_LOOP
    for (int32_t n = 0; n < low.size() + high.size(); ++n) {
      const int32_t tap = t - (n < low.size() ? low.begin + n : high.begin + n - low.size());
      if (tap >= 0 && tap < taps) sum += plain(tap);
    }
    return sum;
  }
};

// A line of cells in shared memory.
template <typename R>
struct SharedLine {
  const float* cells;
  int32_t step, pitch;
  const float* weights;
  int32_t taps;
  Copies copies;

  POOLGRAD_SHARED typename R::Tap tap(int32_t slot) const {
    return fields_at<R::kRead>(cells + slot * step, pitch);
  }

  POOLGRAD_SHARED float weight(int32_t t) const {
    return copies.weight(t, taps, [&](int32_t tap) { return weights[tap]; });
  }
};

// Shared memory: the slots, the rows after the pass along H, the weights, and a sum for each warp.
struct Room {
  Index slots, rows, weights;

  Room(const Geometry& g, Index slot_fields, Index fields)
      : slots(slot_fields * (kRows + g.h.reach()) * (kColumns + g.w.reach())),
        rows(fields * kRows * (kColumns + g.w.reach())),
        weights(g.h.kernel + g.w.kernel) {}

  Index bytes() const { return (slots + rows + weights + kWarps) * Index{sizeof(float)}; }
};

template <typename Op, bool kVolume>
struct WeightedTile {
  static constexpr int kThreads = kWarps * 32, kRegisters = 128;
  static constexpr bool kCooperates = true;
  using First = typename Op::First;
  using Later = typename Op::Later;
  using Down = std::conditional_t<kVolume, Later, First>;

  Op op;
  Grid<int32_t> tiles;
  Room room;
  float* terms;  // of a mean: [outer, tile, inner]

  // A line along D, straight from the tensors.
  struct Beam {
    const Op& op;
    Place at;
    bool counts;
    Point pivots;
    Copies copies;

    POOLGRAD_SHARED typename First::Tap tap(Index slot) const {
      const Sweep& d = op.sweeps.d;
      const Index source = kVolume ? d.source(slot) : 0;
      const Place own{at.outer, source < 0 ? d.nearest_source(slot) : source, at.h, at.w, at.inner};
      return op.load(own, counts && source >= 0, pivots);
    }

    POOLGRAD_SHARED float weight(Index t) const {
      const Sweep& d = op.sweeps.d;
      return copies.weight(int32_t(t), int32_t(d.axis.kernel),
                           [&](int32_t tap) { return d.weight(op.weights(), tap); });
    }
  };

  POOLGRAD_DEVICE Index pivot(const Sweep& sweep) const {
    return Later::kPivots > 0 ? sweep.profile(op.weights()).pivot : 0;
  }

  POOLGRAD_DEVICE static Copies copies(const Sweep& sweep, Index result) {
    return Later::kAdjoint || Later::kPivots == 0 ? Copies::of(sweep, result) : Copies{};
  }

  POOLGRAD_DEVICE void operator()(Thread thread) const {
    const Sweep &d = op.sweeps.d, &h = op.sweeps.h, &w = op.sweeps.w;
    const Item<int32_t> tile = tiles.item(thread.block);
    const int32_t top = tile.at.h * kRows, left = tile.at.w * kColumns;
    const int32_t height = kRows + int32_t(h.axis.reach()),
                  width = kColumns + int32_t(w.axis.reach());
    const int32_t taps_h = int32_t(h.axis.kernel), taps_w = int32_t(w.axis.kernel);
    const Point pivots{pivot(d), pivot(h), pivot(w)};
    float *const slots = reinterpret_cast<float*>(shared_memory()), *const rows =
                                                                        slots + room.slots;
    float *const weights = rows + room.rows, *const sums = weights + room.weights;

    for (int32_t t = thread.id; t < taps_h + taps_w; t += kThreads) {
      weights[t] = t < taps_h ? h.weight(op.weights(), t) : w.weight(op.weights(), t - taps_h);
    }
    POOLGRAD_NO_UNROLL
    for (int32_t i = thread.id; i < height * width; i += kThreads) {
      const Index row = top + i / width, column = left + i % width;
      const Index y = h.source(row), x = w.source(column);
      const Place at{tile.slice, 0, y < 0 ? h.nearest_source(row) : y,
                     x < 0 ? w.nearest_source(column) : x, tile.channel};
      const Beam beam{op, at, y >= 0 && x >= 0, pivots, copies(d, tile.at.d)};
      if constexpr (kVolume) {
        put_fields(slots + i, height * width,
                   correlated<First>(beam, Index{tile.at.d},
                                     counted_of<First, Index>(d, op.b.scales, tile.at.d),
                                     d.axis.dilation, pivots.d));
      } else {
        put_fields(slots + i, height * width, beam.tap(0));
      }
    }
    barrier();

    POOLGRAD_NO_UNROLL
    for (int32_t i = thread.id; i < kRows * width; i += kThreads) {
      const SharedLine<Down> line{slots + i, width,  height * width,
                                  weights,   taps_h, copies(h, top + i / width)};
      put_fields(
          rows + i, kRows * width,
          correlated<Down>(line, 0, counted_of<Down, int32_t>(h, op.b.scales, top + i / width),
                           int32_t(h.axis.dilation), int32_t(pivots.h)));
    }
    barrier();

    const int32_t warp = thread.id / 32, lane = thread.id % 32;
    float sum = 0;
    POOLGRAD_NO_UNROLL
    for (int32_t row = warp; row < kRows; row += kWarps) {
      if (top + row >= h.results() || left + lane >= w.results()) break;
      const SharedLine<Later> line{rows + row * width, 1,      kRows * width,
                                   weights + taps_h,   taps_w, copies(w, left + lane)};
      sum += op.store(
          {tile.slice, tile.at.d, top + row, left + lane, tile.channel},
          correlated<Later>(line, lane, counted_of<Later, int32_t>(w, op.b.scales, left + lane),
                            int32_t(w.axis.dilation), int32_t(pivots.w)));
    }
    if (!terms) return;
    for (int mask = 16; mask > 0; mask /= 2) sum += shuffle_xor(sum, mask);
    if (lane == 0) sums[warp] = sum;
    barrier();
    if (thread.id > 0) return;
    for (int i = 1; i < kWarps; ++i) sum += sums[i];
    write(terms + thread.block, sum);
  }
};

Point tiles_of(const Sweeps& sweeps) {
  const Point results = sweeps.results();
  return {results.d, ceil_div<Index>(results.h, kRows), ceil_div<Index>(results.w, kColumns)};
}

template <typename Op>
Room room_for(const Call& call) {
  const bool volume = call.settings<Weighted>().rank == 3;
  return {call.geometry, volume ? Op::Later::kFields : Op::First::kRead, Op::Later::kFields};
}

template <typename Op>
bool fits(const Call& call) {
  const Geometry& g = call.geometry;
  Weighted settings = call.settings<Weighted>();
  settings.transposed |= Op::Later::kAdjoint;
  const Sweeps sweeps = sweeps_of(g, settings);
  if (call.dtype == Dtype::kFloat64 || settings.rank == 1 || !fits_32_bits(g)) return false;
  for (int i = 0; i < 3; ++i) {
    const Axis& a = sweeps[i].axis;
    if (a.stride > 1 || a.reach() > kMaxSharedBytes) return false;
    if (sweeps[i].folds() && !Copies::are_within_reach(sweeps[i])) return false;
  }
  const Point tiles = tiles_of(sweeps);
  return room_for<Op>(call).bytes() <= kMaxSharedBytes &&
         g.outer * g.inner * tiles.d * tiles.h * tiles.w <= INT32_MAX;
}

template <typename Op>
void run(const Call& call, const Op& op) {
  const Geometry& g = call.geometry;
  const Grid<int32_t> tiles(tiles_of(op.sweeps), g.inner);
  const Room room = room_for<Op>(call);
  const Index blocks = g.outer * tiles.items();
  float* const terms = op.settings.mean ? allocate<float>(call, blocks) : nullptr;
  const Machine machine(call.services);
  if (op.settings.rank == 3) {
    machine.run(blocks, room.bytes(), WeightedTile<Op, true>{op, tiles, room, terms});
  } else {
    machine.run(blocks, room.bytes(), WeightedTile<Op, false>{op, tiles, room, terms});
  }
  if (terms) {
    add_up(Launches{call}, terms, g.outer, tiles.cells.count(), g.inner, g.output_cells(),
           op.b.results[0]);
  }
}

template <typename Op>
bool serve(const Call& call, const Buffers& b) {
  return run(call, ends_of<Op>(call, call.settings<Weighted>(), b.more<WeightedBuffers>())), true;
}

using OfOne = Measuring<float, 1>;
using OfTwo = Measuring<float, 2>;

bool moments_fit(const Call& call) {
  return call.settings<Weighted>().inputs == 1 ? fits<OfOne>(call) : fits<OfTwo>(call);
}

bool moments(const Call& call, const Buffers& b) {
  return call.settings<Weighted>().inputs == 1 ? serve<OfOne>(call, b) : serve<OfTwo>(call, b);
}

bool gradient_fits(const Call& call) { return fits<OfTwo>(call) && fits<Spreading<float>>(call); }

bool gradient(const Call& call, const Buffers& b) {
  return for_each_pass<float>(call, b, [&](const auto& op) { run(call, op); }), true;
}

constexpr Kernel kKernels[] = {{"weighted_pool.tiles", fits<Pooling<float>>, serve<Pooling<float>>},
                               {"local_moments.tiles", moments_fit, moments},
                               {"local_gradient.tiles", gradient_fits, gradient}};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace weighted
}  // namespace poolgrad::cuda
