// The soft skeleton and its gradient: a launch for each pass, and a thread for each element. A
// level reads each neighbourhood once, for both its erosion and its dilation. The adjoint is in
// gather form, so it needs no atomics.
#include "core/morphology_skeleton.h"
#include "cuda/runtime/launch.h"

namespace poolgrad::cuda {

template <typename I, typename Pass>
struct SkeletonPass {
  GeometryOf<I> g;
  Pass pass;

  POOLGRAD_DEVICE void operator()(Item<I> item) const {
    skeleton::Cell<I>(g, item.slice, item.at, item.channel)(pass);
  }
};

namespace {

template <typename I>
struct LaunchPass {
  const Machine& machine;
  const Geometry& g;

  template <typename Pass>
  void operator()(const Pass& pass) const {
    launch(machine, g.outer, Grid<I>(g.input_size(), g.inner),
           SkeletonPass<I, Pass>{geometry_in<I>(g), pass});
  }
};

bool soft_skeleton(const Call& call, const Buffers& b) {
  const Machine machine(call.services);
  const Geometry& g = call.geometry;
  if (call.dtype == Dtype::kFloat64) {
    skeleton::run_on_cells<double>(call, b, LaunchPass<Index>{machine, g});
    return true;
  }
  with_index(g, [&](auto index) {
    skeleton::run_on_cells<float>(call, b, LaunchPass<decltype(index)>{machine, g});
  });
  return true;
}

constexpr Kernel kKernels[] = {{"skeleton.levels", always, soft_skeleton},
                               {"skeleton_backward.levels", always, soft_skeleton}};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda
