// The soft skeleton of float32 planes and its gradient, several passes to a launch. A block holds
// two images of a tile in shared memory, and treats it as a whole plane. Each pass spoils one more
// cell from its edges, so tiles overlap, and only their middles are written.
//
// The workspace has its planes one after another, whatever the layout of the tensors.
#include "families/morphology/cuda/marching.h"

namespace poolgrad::cuda {

constexpr int kPlaneTile = 64, kPlaneRun = 16, kMostPasses = 7;

// A tensor, or an image of the workspace.
template <typename E>
struct Planes {
  POOLGRAD_DEVICE E* plane(const GeometryOf<int32_t>& g, const Item<int32_t>& tile) const {
    const Index cells = g.input_cells();
    return data + tile.slice * (cells * g.inner) + tile.channel * (step == 1 ? cells : 1);
  }

  E* data;
  int32_t step;  // from cell to cell
};

struct PlaneTiles {
  static constexpr int kThreads = kPlaneTile * kPlaneTile / kPlaneRun, kRegisters = 64;
  static constexpr bool kCooperates = true;
  static constexpr int kCells = kPlaneTile * kPlaneTile;

  static Index count_along(Index size, Index margin) {
    return greater<Index>(ceil_div(size - 2 * margin, kPlaneTile - 2 * margin), 1);
  }

  PlaneTiles(const Geometry& whole, Index passes)
      : g(geometry_in<int32_t>(whole)),
        margin(int32_t(passes)),
        tiles({1, count_along(g.h.input, margin), count_along(g.w.input, margin)}, g.inner) {}

  // A thread's part of a tile.
  struct Column {
    Item<int32_t> tile;
    March<kPlaneRun, 1, int32_t> march;
    int32_t own, cell;  // its column in the tile, and that column's top in the plane
    uint32_t kept;      // a bit for each of its cells that is to be written
    bool exists;

    POOLGRAD_DEVICE int32_t in_tile(int32_t row, int w = 0) const {
      return row * kPlaneTile + own + w;
    }
  };

  POOLGRAD_DEVICE Column column(Thread thread) const {
    const Item<int32_t> tile = tiles.item(thread.block);
    const int32_t step = kPlaneTile - 2 * margin, top = tile.at.h * step, left = tile.at.w * step;
    const auto middle = [&](int32_t first, int32_t size) {
      return RangeOf<int32_t>{first ? margin : 0,
                              size - first <= kPlaneTile ? size - first : kPlaneTile - margin};
    };
    const int32_t w = thread.id % kPlaneTile, begin = thread.id / kPlaneTile * kPlaneRun;
    const int32_t height = lesser(g.h.input - top, kPlaneTile);
    const int32_t width = lesser(g.w.input - left, kPlaneTile);
    const RangeOf<int32_t> rows = middle(top, g.h.input);
    const uint32_t kept = ((1u << clamped(rows.end - begin, 0, kPlaneRun)) - 1) &
                          (~0u << clamped(rows.begin - begin, 0, kPlaneRun));
    return {tile,
            {begin, height, {}, Sides::of(w, width)},
            w,
            top * g.w.input + left + w,
            middle(left, g.w.input).contains(w) ? kept : 0,
            w < width && begin < height};
  }

  POOLGRAD_DEVICE uint32_t in_plane(const Column& c, int32_t row, int w = 0) const {
    return row * g.w.input + c.cell + w;
  }

  POOLGRAD_DEVICE Index in_workspace(const Column& c) const {
    return (c.tile.slice * g.inner + c.tile.channel) * g.input_cells();
  }

  // With zeros for the cells past the plane.
  POOLGRAD_DEVICE void fetch(const Column& c, Planes<const float> from,
                             float (&values)[kPlaneRun]) const {
    const float* const plane = from.plane(g, c.tile);
    POOLGRAD_UNROLL
    for (int n = 0; n < kPlaneRun; ++n) {
      const bool exists = c.exists && c.march.begin + n < c.march.size;
      values[n] = exists ? read(advanced(plane, in_plane(c, c.march.begin + n) * from.step)) : 0;
    }
  }

  POOLGRAD_DEVICE void keep(const Column& c, const float (&values)[kPlaneRun], float* image) const {
    POOLGRAD_UNROLL
    for (int n = 0; n < kPlaneRun; ++n) image[c.in_tile(c.march.begin + n)] = values[n];
  }

  // Calls f(n, element) for the cells that are to be written.
  template <typename F>
  POOLGRAD_DEVICE void for_each_kept(const Column& c, Planes<float> to, const F& f) const {
    float* const plane = to.plane(g, c.tile);
    POOLGRAD_UNROLL
    for (int n = 0; n < kPlaneRun; ++n) {
      if (c.kept >> n & 1) f(n, *advanced(plane, in_plane(c, c.march.begin + n) * to.step));
    }
  }

  POOLGRAD_DEVICE void flush(const Column& c, const float* image, Planes<float> to) const {
    for_each_kept(c, to, [&](int n, float& cell) { cell = image[c.in_tile(c.march.begin + n)]; });
  }

  POOLGRAD_DEVICE static float* image(int32_t number) {
    return reinterpret_cast<float*>(shared_memory()) + number % 2 * kCells;
  }

  GeometryOf<int32_t> g;
  int32_t margin;
  Grid<int32_t> tiles;
};

// As many levels as the margin, of which the first only erodes: the launch before took its ridge.
template <bool kCoded>
struct TileLevels : PlaneTiles {
  bool starts;  // at level 0
  Planes<const float> input;
  Planes<float> last;      // for the last level's image, if another launch needs it
  Planes<float> skeleton;  // of the forward
  float* ridges;           // of the backward, from the first level's
  uint8_t* codes;
  Index pitch;
  float slack;

  POOLGRAD_DEVICE void operator()(Thread thread) const {
    const Column c = column(thread);
    float sums[kPlaneRun];
    fetch(c, input, sums);
    keep(c, sums, image(0));
    if constexpr (!kCoded) {
      POOLGRAD_NO_UNROLL
      for (int n = 0; starts && n < kPlaneRun; ++n) {
        check_range(image(0)[c.in_tile(c.march.begin + n)], slack);
      }
      if (!starts) for_each_kept(c, skeleton, [&](int n, float& sum) { sums[n] = sum; });
    }

    POOLGRAD_NO_UNROLL
    for (int32_t i = 0; i < margin; ++i) {
      barrier();
      if (!c.exists) continue;
      const float* const from = image(i);
      float* const other = image(i + 1);
      float* const ridge = kCoded && i > 0 ? ridges + (i - 1) * pitch + in_workspace(c) : nullptr;
      uint8_t* const code = kCoded ? codes + i * pitch + in_workspace(c) : nullptr;
      const uint32_t ridges_kept = i > 0 ? c.kept : 0, codes_kept = starts ? c.kept : ridges_kept;
      const bool is_first = starts && i == 1;
      const auto tap = [&](int32_t row, int, int w) { return from[c.in_tile(row, w)]; };
      c.march.level<float, kCoded>(tap, [&](int n, float least, float most, int both) {
        const int32_t row = c.march.begin + n;
        float& outer = other[c.in_tile(row)];
        const float rise = i > 0 ? skeleton::relu(outer - most) : 0;
        outer = least;
        if constexpr (kCoded) {
          if (ridges_kept >> n & 1) write(advanced(ridge, in_plane(c, row)), rise);
          if (codes_kept >> n & 1) write(advanced(code, in_plane(c, row)), uint8_t(both));
        } else if (i > 0) {
          sums[n] = is_first ? rise : sums[n] + skeleton::gain(sums[n], rise);
        }
      });
    }
    if (last.data) flush(c, image(margin - 1), last);
    if constexpr (!kCoded) for_each_kept(c, skeleton, [&](int n, float& sum) { sum = sums[n]; });
  }
};

struct PlaneSlopes {
  GeometryOf<int32_t> g;
  skeleton::Slopes<float> pass;

  // An item's depth stands for its channel.
  POOLGRAD_DEVICE void operator()(Item<int32_t> item) const {
    const Index slice = item.slice * (g.input_cells() * g.inner);
    const int32_t cell = item.at.h * g.w.input + item.at.w;
    float* const ridges = pass.ridges + slice + (item.at.d * g.input_cells() + cell);
    skeleton::take_slopes(
        pass.count, read(pass.grad + slice + (cell * g.inner + item.at.d)),
        [&](Index i) { return ridges[i * pass.pitch]; },
        [&](Index i, float value) { ridges[i * pass.pitch] = value; });
  }
};

// The adjoints of as many levels as the margin, from `highest` down.
struct TileAdjoints : PlaneTiles {
  Index highest, count;  // of ridges
  Planes<const float> above;
  Planes<float> result;
  skeleton::Workspace<float> work;

  POOLGRAD_DEVICE void operator()(Thread thread) const {
    const Column c = column(thread);
    float values[kPlaneRun] = {};
    if (highest < count) fetch(c, above, values);
    keep(c, values, image(0));
    const Index plane = in_workspace(c);

    POOLGRAD_NO_UNROLL
    for (int32_t i = 0; i < margin; ++i) {
      barrier();
      if (!c.exists) continue;
      const Index level = highest - i;
      const float* const eroded = image(i);
      float* const to = image(i + 1);
      const uint8_t* const code = work.code(level) + plane;
      const auto slopes = [&](Index ridge) {
        const bool exists = ridge >= 0 && ridge < count;
        const float* const from = work.ridge(exists ? ridge : 0) + plane;
        return [&, exists, from](int32_t row, int = 0, int w = 0) {
          return exists ? read(advanced(from, in_plane(c, row, w))) : 0;
        };
      };
      c.march.adjoint<float>(
          slopes(level),
          [&](int32_t row, int, int w) { return read(advanced(code, in_plane(c, row, w))); },
          slopes(level - 1), [&](int32_t row, int, int w) { return eroded[c.in_tile(row, w)]; },
          [&](int n, float sum) { to[c.in_tile(c.march.begin + n)] = sum; });
    }
    flush(c, image(margin), result);
  }
};

namespace {

bool supports(const SkeletonCall& call) {
  const Geometry& g = call.geometry;
  return call.dtype == Dtype::kFloat32 && g.d.input == 1 && fits_32_bits(g) &&
         g.outer * PlaneTiles(g, kMostPasses).tiles.items() <= Machine::max_offset();
}

template <typename Block>
void launch_tiles(const SkeletonCall& call, const Block& block) {
  Machine(call.services)
      .run(call.geometry.outer * block.tiles.items(), 2 * Block::kCells * sizeof(float), block);
}

// The first of `total` passes that are shared out evenly.
Index next_share(Index total, Index most) { return ceil_div(total, ceil_div(total, most)); }

template <bool kCoded>
void run_levels(const SkeletonCall& call, const Buffers& b,
                const skeleton::Workspace<float>& work) {
  const SkeletonSettings& settings = call.settings;
  const int32_t inner = int32_t(call.geometry.inner);
  Planes<const float> input{static_cast<const float*>(b.source), inner};
  for (Index first = 0, turn = 0; first < settings.ridges; ++turn) {
    const Index count = next_share(settings.ridges - first, kMostPasses - 1);
    float* const last = first + count < settings.ridges ? work.image(turn) : nullptr;
    launch_tiles(call, TileLevels<kCoded>{{call.geometry, count + 1},
                                          first == 0,
                                          input,
                                          {last, 1},
                                          {static_cast<float*>(b.result), inner},
                                          kCoded ? work.ridge(first) : nullptr,
                                          kCoded ? work.code(first) : nullptr,
                                          work.pitch,
                                          float(settings.slack)});
    input = {last, 1}, first += count;
  }
}

// The images lie between launches, so fewer launches need fewer of them.
skeleton::Workspace<float> workspace(const SkeletonCall& call, bool is_backward) {
  const Geometry& g = call.geometry;
  const Index ridges = call.settings.ridges;
  const Index count = g.outer * g.input_cells() * g.inner;
  const Index images = lesser<Index>((ridges - 1) / (kMostPasses - 1), 2);
  return {images ? allocate<float>(call, images * count) : nullptr,
          is_backward ? allocate<float>(call, ridges * count) : nullptr,
          is_backward ? allocate<uint8_t>(call, (ridges + 1) * count) : nullptr, count};
}

bool forward(const SkeletonCall& call, const Buffers& b) {
  run_levels<false>(call, b, workspace(call, false));
  return true;
}

bool backward(const SkeletonCall& call, const Buffers& b) {
  const Geometry& g = call.geometry;
  const Index ridges = call.settings.ridges;
  const skeleton::Workspace<float> work = workspace(call, true);
  run_levels<true>(call, b, work);
  launch(Machine(call.services), g.outer, Grid<int32_t>({g.inner, g.h.input, g.w.input}, 1),
         PlaneSlopes{geometry_in<int32_t>(g),
                     {static_cast<const float*>(b.code), work.ridges, ridges, work.pitch}});
  Planes<const float> above{nullptr, 1};
  for (Index left = ridges + 1, turn = 0; left > 0; ++turn) {
    const Index count = next_share(left, kMostPasses);
    const Planes<float> to = count < left
                                 ? Planes<float>{work.image(turn), 1}
                                 : Planes<float>{static_cast<float*>(b.result), int32_t(g.inner)};
    launch_tiles(call, TileAdjoints{{g, count}, left - 1, ridges, above, to, work});
    above = {to.data, 1}, left -= count;
  }
  return true;
}

constexpr Kernel kKernels[] = {
    kSkeleton.kernel<supports, forward>("skeleton.tiles"),
    kSkeletonBackward.kernel<supports, backward>("skeleton_backward.tiles"),
};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda
