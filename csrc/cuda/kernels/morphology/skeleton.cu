// The soft skeleton and its gradient: a launch for each pass, and a thread for each element. A
// level reads each neighbourhood once, for both its erosion and its dilation. The adjoint is in
// gather form, so it needs no atomics.
#include "core/morphology_skeleton.h"
#include "cuda/runtime/launch.h"

namespace poolgrad::cuda {

// The first level reads the input.
template <typename W>
POOLGRAD_DEVICE void check_range(const skeleton::Level<W>& level, Index element, float slack) {
  if (level.outer || !skeleton::is_outside(level.image[element], W(slack))) return;
  POOLGRAD_REFUSE("cldice: input and target must hold probabilities, from 0 to 1",
                  level.image[element]);
}

template <typename Pass>
POOLGRAD_DEVICE void check_range(const Pass&, Index, float) {}

template <typename I, typename Pass>
struct SkeletonPass {
  GeometryOf<I> g;
  Pass pass;
  float slack;

  POOLGRAD_DEVICE void operator()(Item<I> item) const {
    const skeleton::Cell<I> cell(g, item.slice, item.at, item.channel);
    check_range(pass, cell.element(), slack);
    cell(pass);
  }
};

namespace {

template <typename I>
struct LaunchPass {
  const Machine& machine;
  const Geometry& g;
  float slack;

  template <typename Pass>
  void operator()(const Pass& pass) const {
    launch(machine, g.outer, Grid<I>(g.input_size(), g.inner),
           SkeletonPass<I, Pass>{geometry_in<I>(g), pass, slack});
  }
};

bool soft_skeleton(const Call& call, const Buffers& b) {
  const Machine machine(call.services);
  const Geometry& g = call.geometry;
  const float slack = float(call.settings<skeleton::Settings>().slack);
  if (call.dtype == Dtype::kFloat64) {
    skeleton::run_on_cells<double>(call, b, LaunchPass<Index>{machine, g, slack});
    return true;
  }
  with_index(g, [&](auto index) {
    skeleton::run_on_cells<float>(call, b, LaunchPass<decltype(index)>{machine, g, slack});
  });
  return true;
}

constexpr Kernel kKernels[] = {{"skeleton.levels", always, soft_skeleton},
                               {"skeleton_backward.levels", always, soft_skeleton}};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda
