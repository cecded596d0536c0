// The gradient of the loss. One launch works out each cell's softmax again, so that the forward
// saves nothing. In the next, a thread takes four classes of the cells between two input columns,
// and walks down the input rows. So it takes each exponential once, and adds in a fixed order.

#include "families/resize/cuda/softmax.h"

namespace poolgrad::cuda::resize {

// As Slope, in one load. The spread stands apart, since only smoothing has one. Without that, the
// hit is in units of the scale, which the four classes then share.
struct alignas(16) CellSlope {
  float top, scale, hit;
  int32_t label;
};

struct CellSlopes : Softmax {
  POOLGRAD_DEVICE void finish(const State& state, const Column& column) const {
    float grads[kCellsPerThread];
    POOLGRAD_UNROLL
    for (int k = 0; k < kCellsPerThread; ++k) {
      grads[k] = k < column.count && state.label[k] >= 0 ? read(column.cell(grad, k)) : 0;
    }
    for_each_cell(column.count, [&](int k) {
      const float hit = grads[k] * (1 - smoothing) * weight_of(state.label[k]);
      const float spread = smoothing == 0 ? 0 : grads[k] * share;
      const float scale = (hit + rounded_product(spread, state.weights)) / state.sum[k];
      write(column.cell(slopes, k),
            CellSlope{state.top[k], scale, smoothing == 0 ? state.sum[k] : hit, state.label[k]});
      if (smoothing != 0) write(column.cell(spreads, k), spread);
    });
  }

  const float* grad;
  CellSlope* slopes;
  float* spreads;
};

// With a gradient for each class. A cell's tilt takes the place of its spread.
struct TiltedSlopes : CellSlopes {
  struct State : Softmax::State {
    static constexpr bool kIsPlain = false;

    const float* class_grad;
    float tilted[kCellsPerThread];
  };

  POOLGRAD_DEVICE State start(const Column& column) const {
    return {Softmax::start(column), class_grad + column.sample * settings.classes, {}};
  }

  POOLGRAD_DEVICE void finish(const State& state, const Column& column) const {
    for_each_cell(column.count, [&](int k) {
      const bool counts = state.label[k] >= 0;
      const float hit = counts ? read(column.cell(grad, k)) * weight_of(state.label[k]) : 0;
      const float tilt = counts ? 1 / state.sum[k] : 0;
      const float scale = (hit - tilt * state.tilted[k]) * tilt;
      write(column.cell(slopes, k), CellSlope{state.top[k], scale, hit, state.label[k]});
      write(column.cell(spreads, k), tilt);
    });
  }

  const float* class_grad;
};

// What a slope has for each class.
enum class PerClass { kNothing, kWeight, kGradient };

// A block takes some quads of classes, in some columns of a band of rows. It also works out the
// intervals before its first row and column, which its neighbours do too.
struct GradientTiling {
  static constexpr int kThreads = 256;

  GradientTiling(const Machine& machine, const Scores& s) {
    const Index all_quads = ceil_div(s.classes, 4), gaps = greater(s.w.size - 1, 1);
    Index least = 0;
    for (Index count = lesser<Index>(all_quads, 3); count <= lesser<Index>(all_quads, 16);
         ++count) {
      const Index tiles = ceil_div<Index>(gaps, kThreads / count - 1);
      const Index width = ceil_div(gaps, tiles);
      const Index threads = round_up((width + 1) * count, 32);
      // A warp without work still takes its place on the multiprocessor.
      const Index cost = ceil_div(all_quads, count) * tiles * (4 * threads + kThreads);
      if (least == 0 || cost < least) least = cost, quads = count, columns = width;
    }
    class_tiles = ceil_div(all_quads, quads), column_tiles = ceil_div(gaps, columns);
    const Index stacks = class_tiles * column_tiles * s.d.size * s.samples;
    const Index wanted = ceil_div(12 * machine.multiprocessors(), stacks);
    rows = greater<Index>(ceil_div<Index>(s.h.size, wanted), 2);
    bands = ceil_div<Index>(s.h.size, rows), blocks = stacks * bands;
  }

  Index quads = 1, columns = 1, rows;
  Index class_tiles, column_tiles, bands, blocks;
};

template <PerClass kPerClass>
struct SumSlopes {
  static constexpr bool kSmooths = kPerClass == PerClass::kWeight;
  static constexpr bool kTilts = kPerClass == PerClass::kGradient;
  static constexpr int kThreads = GradientTiling::kThreads, kRegisters = 128;
  static constexpr bool kCooperates = true;
  static constexpr Index kSharedBytes = 2 * kThreads * sizeof(Classes);

  SumSlopes(const Scores& s, const GradientTiling& t, const TiltedSlopes& first_pass,
            void* gradient)
      : scores(s),
        slopes(first_pass.slopes),
        spreads(first_pass.spreads),
        class_weights(kTilts ? first_pass.class_grad : first_pass.class_weights),
        result(gradient),
        quads(t.quads),
        class_tiles(t.class_tiles),
        tiles({s.d.size, t.bands, t.column_tiles}),
        rows(int32_t(t.rows)),
        columns(int32_t(t.columns)) {}

  Scores scores;
  const CellSlope* slopes;
  const float *spreads, *class_weights;
  void* result;
  Radix<int32_t> quads, class_tiles;
  Cells<int32_t> tiles;
  int32_t rows, columns;

  // What the cells between four inputs add to each.
  struct Corners {
    Classes at[2][2];
  };

  // Those cells, in one output slice.
  struct Interval {
    Pack<Classes, 4> inputs;
    float share;  // of the input slice
    Index first_cell;
    RangeOf<int32_t> columns;
    int32_t first_class;
    Classes class_weights;
  };

  POOLGRAD_DEVICE static void add(Classes& sum, float weight, const Classes& term) {
    POOLGRAD_UNROLL
    for (int c = 0; c < 4; ++c) sum.at[c] = std::fma(weight, term.at[c], sum.at[c]);
  }

  POOLGRAD_DEVICE void operator()(Thread thread) const {
    const Scores& s = scores;
    int32_t sample = thread.block, column = thread.id;
    const int32_t first = 4 * (class_tiles.pop(sample) * quads.radix() + quads.pop(column));
    const PointOf<int32_t> tile = tiles.pop(sample);
    const int32_t j = tile.w * columns + column, d = tile.d, top = tile.h * rows;
    const bool exists = column <= columns && first < s.classes && j < s.w.size;
    const RangeOf<int32_t> ws = s.w.outputs_of(exists ? j : -1);
    const RangeOf<int32_t> ds{read(s.d.starts + greater(d - 1, 0)), read(s.d.starts + d + 1)};
    const int32_t right = ws.empty() ? 0 : read(s.w.inputs + ws.begin).second - j;
    Classes weights{};
    POOLGRAD_UNROLL
    for (int c = 0; (kSmooths || kTilts) && c < 4; ++c) {
      const float* const own = class_weights + (kTilts ? Index{sample} * s.classes : 0);
      weights.at[c] = read(own + lesser(first + c, s.classes - 1));
    }

    Corners sums{};
    POOLGRAD_NO_UNROLL
    for (int32_t i = top - 1; i < lesser(top + rows, s.h.size); ++i) {
      sums = {{{sums.at[1][0], sums.at[1][1]}, {}}};
      const RangeOf<int32_t> hs = s.h.outputs_of(ws.empty() ? -1 : i);
      const int32_t down = hs.empty() ? 0 : read(s.h.inputs + hs.begin).second - i;
      POOLGRAD_NO_UNROLL
      for (int32_t o = ds.begin; o < ds.end && !hs.empty(); ++o) {
        const Inputs inputs = read(s.d.inputs + o);
        if (inputs.first != d && inputs.second != d) continue;
        const Scores::Slice slice = s.slice(sample, o);
        const float share = slice.blend(inputs.first == d, inputs.second == d);
        Interval own{{}, share, s.first_cell(sample, o), ws, first, weights};
        s.with_type([&](auto element) {
          const int32_t at = i * s.step.h + j * s.step.w, beside = right * s.step.w;
          const int32_t under = down * s.step.h;
          own.inputs =
              s.at<decltype(element), 4>(slice, at, {0, beside, under, under + beside}, first);
        });
        int32_t h = hs.begin;
        POOLGRAD_NO_UNROLL
        for (; h + 8 <= hs.end; h += 8) add_rows<8>(sums, own, h);
        if (h + 4 <= hs.end) add_rows<4>(sums, own, h), h += 4;
        if (hs.end - h == 3) add_rows<3>(sums, own, h);
        if (hs.end - h == 2) add_rows<2>(sums, own, h);
        if (hs.end - h == 1) add_rows<1>(sums, own, h);
      }
      POOLGRAD_UNROLL
      for (int n = 0; n < 2; ++n) {
        if (!down) add(sums.at[0][n], 1, sums.at[1][n]), sums.at[1][n] = {};
      }
      if (i < top) continue;

      if (!right) add(sums.at[0][0], 1, sums.at[0][1]), sums.at[0][1] = {};
      // With two places in turn, one barrier will do.
      Classes* const place =
          reinterpret_cast<Classes*>(shared_memory()) + i % 2 * kThreads + thread.id;
      *place = sums.at[0][1];
      barrier();
      if (!exists || (column == 0 && j > 0)) continue;
      if (j > 0) add(sums.at[0][0], 1, place[-quads.radix()]);
      put(sample * s.sample_step + (d * s.step.d + i * s.step.h + j * s.step.w), first,
          sums.at[0][0]);
    }
  }

  template <int kRows>
  POOLGRAD_DEVICE void add_rows(Corners& sums, const Interval& own, int32_t top) const {
    const Scores& s = scores;
    const Index start = own.first_cell + (top * s.w.outputs + own.columns.begin);
    const CellSlope* column = slopes + start;
    const Blend* blend = advanced(s.w.blends, own.columns.begin);
    Blend down[kRows];
    POOLGRAD_UNROLL
    for (int n = 0; n < kRows; ++n) down[n] = read(advanced(s.h.blends, top) + n);
    POOLGRAD_NO_UNROLL
    for (int32_t w = 0; w < own.columns.size(); ++w, ++column, ++blend) {
      const Blend across = read(blend);
      const Classes above = across(own.inputs.at[0], own.inputs.at[1]);
      const Classes below = across(own.inputs.at[2], own.inputs.at[3]);
      Classes upper{}, lower{};
      POOLGRAD_UNROLL
      for (int n = 0; n < kRows; ++n) {
        const CellSlope cell = read(column + n * s.w.outputs);
        Classes terms = down[n](above, below);
        POOLGRAD_UNROLL
        for (int c = 0; c < 4; ++c) {
          const bool hits = cell.label == own.first_class + c;
          float& term = terms.at[c];
          term = exponential(term - cell.top);
          if constexpr (kSmooths) {
            const float spread = read(spreads + start + (n * s.w.outputs + w));
            const float smoothed = rounded_product(spread, own.class_weights.at[c]);
            term = std::fma(cell.scale, term, -((hits ? cell.hit : 0) + smoothed));
          } else if constexpr (kTilts) {
            const float tilt = read(spreads + start + (n * s.w.outputs + w));
            term *= std::fma(tilt, own.class_weights.at[c], cell.scale);
            if (hits) term -= cell.hit;
          } else if (hits) {
            term -= cell.hit;
          }
        }
        const float scale = kSmooths || kTilts ? 1 : cell.scale;
        add(upper, scale * down[n].first, terms), add(lower, scale * down[n].second, terms);
      }
      const float left = own.share * across.first, right = own.share * across.second;
      add(sums.at[0][0], left, upper), add(sums.at[0][1], right, upper);
      add(sums.at[1][0], left, lower), add(sums.at[1][1], right, lower);
    }
  }

  POOLGRAD_DEVICE void put(Index at, int32_t first, const Classes& sums) const {
    scores.with_type([&](auto element) {
      using T = decltype(element);
      POOLGRAD_UNROLL
      for (int c = 0; c < 4; ++c) {
        T* const to = advanced(static_cast<T*>(result) + at, first + c, scores.class_step);
        if (first + c < scores.classes) write(to, narrow<T>(sums.at[c]));
      }
    });
  }
};

namespace {

bool run(const ResizeCall& call, const LossBuffers& b) {
  const Geometry& g = call.geometry;
  const auto columns = ColumnTiling::plan(call, CellSlopes::kThreads);
  // No block has less than an input.
  if (!columns || g.outer * g.inner * g.input_cells() / 4 > Machine::max_offset()) return false;
  const Machine machine(call.services);
  const Scores scores(call, b);
  const Softmax softmax(call, b);
  const Index cells = scores.samples * g.output_cells();
  const float* const class_grad = static_cast<const float*>(b.loss.class_grad);
  const bool is_plain = softmax.smoothing == 0 && !class_grad;
  const TiltedSlopes first_pass{
      {softmax, static_cast<const float*>(b.loss.grad), allocate<CellSlope>(call, cells),
       is_plain ? nullptr : allocate<float>(call, cells)},
      class_grad};
  class_grad ? run_columns(call, scores, *columns, first_pass)
             : run_columns<CellSlopes>(call, scores, *columns, first_pass);
  const GradientTiling t(machine, scores);
  const auto sum = [&](const auto& block) { machine.run(t.blocks, block.kSharedBytes, block); };
  if (is_plain) {
    sum(SumSlopes<PerClass::kNothing>(scores, t, first_pass, b.result));
  } else if (class_grad) {
    sum(SumSlopes<PerClass::kGradient>(scores, t, first_pass, b.result));
  } else {
    sum(SumSlopes<PerClass::kWeight>(scores, t, first_pass, b.result));
  }
  return true;
}

constexpr Kernel kKernels[] = {
    kResizeLossBackward.kernel<Scores::supports, run>("resize_loss_backward.columns")};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda::resize
