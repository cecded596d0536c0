// A thread places one window, and finds its winner.
#include "cuda/runtime/launch.h"
#include "families/pools/fractional.h"

namespace poolgrad::cuda {

template <typename T>
struct FractionalWinner {
  Geometry g;
  Fractional places;
  const T* input;
  Index* indices;

  template <typename I>
  POOLGRAD_DEVICE void operator()(Item<I> item) const {
    const Index plane = item.slice * g.inner + item.channel;
    const Point o{item.at.d, item.at.h, item.at.w};
    const Point start{places.start(0, places.phase(plane, 0), o.d),
                      places.start(1, places.phase(plane, 1), o.h),
                      places.start(2, places.phase(plane, 2), o.w)};
    const T* const x = input + item.slice * g.input_cells() * g.inner + item.channel;
    const Index first = g.input_cell(start);
    Winner<T> winner{widen(x[first * g.inner]), first};
    for_each_fractional_tap(
        g, [&](Index tap) { winner.update(x[(first + tap) * g.inner], first + tap); });
    indices[(item.slice * g.output_cells() + g.output_cell(o)) * g.inner + item.channel] =
        winner.cell;
  }
};

namespace {

bool run(const FractionalCall& call, const Buffers& b) {
  const Geometry& g = call.geometry;
  with_element(call.dtype, [&](auto element) {
    using T = decltype(element);
    if constexpr (!std::is_integral_v<T>) {
      with_index(g, [&](auto index) {
        launch(Machine(call.services), g.outer, Grid<decltype(index)>(g.output_size(), g.inner),
               FractionalWinner<T>{g, call.settings, static_cast<const T*>(b.source),
                                   static_cast<Index*>(b.result)});
      });
    }
  });
  return true;
}

constexpr Kernel kKernels[] = {kFractional.kernel<always, run>("fractional.any")};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda
