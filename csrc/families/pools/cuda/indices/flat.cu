// What takes a caller's flat indices. They can point anywhere in their plane, so an input cannot
// work out who chose it. Planes are one axis here: item.at.w is a cell.

#include "families/pools/cuda/indices/flat_index.h"
#include "families/pools/pools.h"

namespace poolgrad::cuda {

template <typename I>
struct Planes {
  I inputs, outputs, inner;

  POOLGRAD_DEVICE Index input(const Item<I>& item, Index cell) const {
    return (item.slice * inputs + cell) * inner + item.channel;
  }
  POOLGRAD_DEVICE Index output(const Item<I>& item, Index cell) const {
    return (item.slice * outputs + cell) * inner + item.channel;
  }
};

template <typename T, typename I>
struct Clear {
  Planes<I> planes;
  T* result;

  POOLGRAD_DEVICE void operator()(Item<I> item) const {
    result[planes.input(item, item.at.w)] = T{};
  }
};

// With each plane's indices sorted, an input finds its run by bisection, and sums it in order.
template <typename T, typename I>
struct ScatterSorted {
  Planes<I> planes;
  Services::Sorted sorted;
  const T* values;
  T* result;

  POOLGRAD_DEVICE void operator()(Item<I> item) const {
    const auto key = [&](I rank) { return sorted.keys[planes.output(item, rank)]; };
    const I cell = item.at.w;
    if (cell == 0) {
      names_a_cell(key(0), planes.inputs);
      names_a_cell(key(planes.outputs - 1), planes.inputs);
    }
    RangeOf<I> left{0, planes.outputs};
    while (!left.empty()) {
      const I middle = left.begin + left.size() / 2;
      left = key(middle) < cell ? RangeOf<I>{middle + 1, left.end} : RangeOf<I>{left.begin, middle};
    }
    Wide<T> sum{};
    for (I rank = left.begin; rank < planes.outputs && key(rank) == cell; ++rank) {
      sum = add(sum, widen(values[planes.output(item, sorted.order[planes.output(item, rank)])]));
    }
    result[planes.input(item, cell)] = narrow<T>(sum);
  }
};

// Indices that do not repeat need no order; the result has been cleared.
template <typename T, typename Code, typename I>
struct ScatterDistinct {
  Planes<I> planes;
  const T* values;
  const Code* indices;
  T* result;

  POOLGRAD_DEVICE void operator()(Item<I> item) const {
    const Index at = planes.output(item, item.at.w);
    const int64_t index = flat_index(indices[at]);
    if (!names_a_cell(index, planes.inputs)) return;
    result[planes.input(item, index)] = sum_of_one(values[at]);
  }
};

// Two passes: one raises each input's mark to the last output that names it, counted from 1, which
// no order of threads can change; one keeps the indices of those outputs.
template <typename Code, typename I>
struct KeepLast {
  Planes<I> planes;
  const int64_t* indices;
  I* marks;
  Code* kept;  // null in the first pass

  POOLGRAD_DEVICE void operator()(Item<I> item) const {
    const Index at = planes.output(item, item.at.w);
    const int64_t index = indices[at];
    I* const mark =
        names_a_cell(index, planes.inputs) ? marks + planes.input(item, index) : nullptr;
    if (kept) {
      kept[at] = static_cast<Code>(mark && *mark == item.at.w + 1 ? index : -1);
    } else if (mark) {
      atomic_max(mark, item.at.w + 1);
    }
  }
};

// Calls f(planes, inputs, outputs), with a grid over each side's cells.
template <typename F>
void with_planes(const Geometry& g, const F& f) {
  with_index(g, [&](auto index) {
    using I = decltype(index);
    f(Planes<I>{I(g.input_cells()), I(g.output_cells()), I(g.inner)},
      Grid<I>({1, 1, g.input_cells()}, g.inner), Grid<I>({1, 1, g.output_cells()}, g.inner));
  });
}

template <typename T, typename Code>
void scatter_flat(const Machine& machine, const Call& call, bool distinct, const T* values,
                  const Code* indices, T* result) {
  const Geometry& g = call.geometry;
  with_planes(g, [&](auto planes, const auto& inputs, const auto& outputs) {
    using I = decltype(planes.inner);
    if (distinct) {
      launch(machine, g.outer, inputs, Clear<T, I>{planes, result});
      launch(machine, g.outer, outputs,
             ScatterDistinct<T, Code, I>{planes, values, indices, result});
    } else if constexpr (std::is_same_v<Code, int64_t>) {
      const auto sorted = call.services.sort_planes(indices, g.outer, g.output_cells(), g.inner);
      launch(machine, g.outer, inputs, ScatterSorted<T, I>{planes, sorted, values, result});
    }
  });
}

namespace {

bool supports(const Call& call) { return !call.has_tap_codes(); }

bool scatter(const Call& call, const Buffers& b) {
  const Machine machine(call.services);
  return with_elements(call, b, [&](auto* values, auto* result) {
    with_flat_code(call.code_type, [&](auto code) {
      scatter_flat(machine, call, call.distinct, values, static_cast<const decltype(code)*>(b.code),
                   result);
    });
    return true;
  });
}

bool keep_last(const Call& call, const Buffers& b) {
  const Machine machine(call.services);
  const Geometry& g = call.geometry;
  with_planes(g, [&](auto planes, const auto& inputs, const auto& outputs) {
    using I = decltype(planes.inner);
    I* const marks = allocate<I>(call, g.outer * g.input_cells() * g.inner);
    launch(machine, g.outer, inputs, Clear<I, I>{planes, marks});
    with_flat_code(call.code_type, [&](auto code_element) {
      using Code = decltype(code_element);
      for (Code* const to : {static_cast<Code*>(nullptr), static_cast<Code*>(b.result)}) {
        launch(machine, g.outer, outputs,
               KeepLast<Code, I>{planes, static_cast<const int64_t*>(b.code), marks, to});
      }
    });
  });
  return true;
}

constexpr Kernel kKernels[] = {
    kScatter.kernel<supports, scatter>("scatter.flat"),
    kKeepLast.kernel<always, keep_last>("keep_last.flat"),
};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda
