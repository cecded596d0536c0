// The soft skeleton and its gradient for any shape, with a launch for each pass. A thread marches
// through eight slices.
#include "families/morphology/cuda/marching.h"

namespace poolgrad::cuda {

constexpr int kSkeletonRun = 8;

// Where a thread's cells lie.
template <typename I>
struct SkeletonColumn {
  POOLGRAD_DEVICE SkeletonColumn(const GeometryOf<I>& g, const Item<I>& item)
      : march{item.at.d * kSkeletonRun, g.d.input, Sides::of(item.at.h, g.h.input),
              Sides::of(item.at.w, g.w.input)},
        slice(item.slice * (g.input_cells() * g.inner)),
        top(g.input_cell({0, item.at.h, item.at.w}) * g.inner + item.channel),
        steps{g.h.input * g.w.input * g.inner, g.w.input * g.inner, g.inner} {}

  template <typename E>
  POOLGRAD_DEVICE E* at(E* tensor, I d, int h = 0, int w = 0) const {
    const I offset = d * steps.d + (top + h * steps.h + w * steps.w);
    return sizeof(I) == 4 ? advanced(tensor + slice, uint32_t(offset)) : tensor + slice + offset;
  }

  March<kSkeletonRun, 3, I> march;
  Index slice;
  I top;
  PointOf<I> steps;
};

template <typename W, typename I, bool kCoded>
struct SkeletonLevel {
  GeometryOf<I> g;
  skeleton::Level<W> level;
  float slack;

  POOLGRAD_DEVICE void operator()(Item<I> item) const {
    const SkeletonColumn<I> column(g, item);
    const auto tap = [&](I d, int h, int w) { return read(column.at(level.image, d, h, w)); };
    column.march.template level<W, kCoded>(tap, [&](int n, W least, W most, int code) {
      const I d = column.march.begin + n;
      if (level.outer) {
        const W ridge = skeleton::relu(*column.at(level.outer, d) - most);
        W& to = *column.at(kCoded ? level.ridge : level.skeleton, d);
        to = kCoded || level.starts ? ridge : to + skeleton::gain(to, ridge);
      }
      if (level.eroded) write(column.at(level.eroded, d), least);
      if (kCoded) write(column.at(level.code, d), static_cast<uint8_t>(code));
    });
    const I end = lesser<I>(column.march.begin + kSkeletonRun, g.d.input);
    POOLGRAD_NO_UNROLL
    for (I d = column.march.begin; !kCoded && !level.outer && d < end; ++d) {
      check_range(tap(d, 0, 0), slack);
    }
  }
};

template <typename W, typename I>
struct SkeletonAdjoint {
  GeometryOf<I> g;
  skeleton::Adjoint<W> pass;

  POOLGRAD_DEVICE void operator()(Item<I> item) const {
    const SkeletonColumn<I> column(g, item);
    const auto reader = [&](const W* tensor) {
      return [&column, tensor](I d, int h = 0, int w = 0) {
        return tensor ? read(column.at(tensor, d, h, w)) : 0;
      };
    };
    column.march.template adjoint<W>(
        reader(pass.own), [&](I d, int h, int w) { return read(column.at(pass.code, d, h, w)); },
        reader(pass.opened), reader(pass.eroded),
        [&](int n, W sum) { write(column.at(pass.result, column.march.begin + n), sum); });
  }
};

template <typename W, typename I>
struct SkeletonSlopes {
  GeometryOf<I> g;
  skeleton::Slopes<W> pass;

  POOLGRAD_DEVICE void operator()(Item<I> item) const {
    skeleton::Cell<I>(g, item.slice, item.at, item.channel)(pass);
  }
};

namespace {

template <typename W, typename I>
struct LaunchPass {
  const Machine& machine;
  const Geometry& g;
  float slack;

  template <typename Body>
  void march(const Body& body) const {
    const Point size{ceil_div<Index>(g.d.input, kSkeletonRun), g.h.input, g.w.input};
    launch(machine, g.outer, Grid<I>(size, g.inner), body);
  }

  void operator()(const skeleton::Level<W>& level) const {
    level.code ? march(SkeletonLevel<W, I, true>{geometry_in<I>(g), level, slack})
               : march(SkeletonLevel<W, I, false>{geometry_in<I>(g), level, slack});
  }

  void operator()(const skeleton::Adjoint<W>& pass) const {
    march(SkeletonAdjoint<W, I>{geometry_in<I>(g), pass});
  }

  void operator()(const skeleton::Slopes<W>& pass) const {
    launch(machine, g.outer, Grid<I>(g.input_size(), g.inner),
           SkeletonSlopes<W, I>{geometry_in<I>(g), pass});
  }
};

bool soft_skeleton(const SkeletonCall& call, const Buffers& b) {
  const Machine machine(call.services);
  Geometry g = call.geometry;
  if (g.d.input == 1) std::swap(g.d, g.h);  // The taps keep their order.
  const float slack = float(call.settings.slack);
  if (call.dtype == Dtype::kFloat64) {
    skeleton::run_on_cells<double>(call, b, LaunchPass<double, Index>{machine, g, slack});
    return true;
  }
  with_index(g, [&](auto index) {
    skeleton::run_on_cells<float>(call, b, LaunchPass<float, decltype(index)>{machine, g, slack});
  });
  return true;
}

constexpr Kernel kKernels[] = {
    kSkeleton.kernel<always, soft_skeleton>("skeleton.levels"),
    kSkeletonBackward.kernel<always, soft_skeleton>("skeleton_backward.levels"),
};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda
