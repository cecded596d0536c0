// The backward of global pooling: all the cells of a plane come from one value.

#include "cuda/runtime/pack.h"
#include "families/pools/pools.h"

namespace poolgrad::cuda {

// A rule loads what kCount adjacent planes need, and from that gives any cell of one.
template <typename T>
struct ShareOfSum {
  template <int kCount>
  using Planes = Pack<T, kCount>;

  template <int kCount>
  POOLGRAD_DEVICE Planes<kCount> planes(Index first) const {
    const Pack<T, kCount> sums = load<kCount>(values + first);
    Pack<float, kCount> shares;
    POOLGRAD_UNROLL
    for (int c = 0; c < kCount; ++c) shares.at[c] = divisor.divide(0.0f + widen(sums.at[c]));
    return narrowed<T>(shares);
  }

  template <int kCount>
  POOLGRAD_DEVICE static T cell(const Planes<kCount>& planes, int c, int32_t /*cell*/) {
    return planes.at[c];
  }

  bool has_packs(Index inner) const { return has_whole_packs<T>(inner, values); }

  const T* values;
  Divisor divisor;
};

template <typename T, typename Code>
struct ValueAtWinner {
  template <int kCount>
  struct Planes {
    Pack<T, kCount> values;
    Pack<Code, kCount> winners;
  };

  template <int kCount>
  POOLGRAD_DEVICE Planes<kCount> planes(Index first) const {
    Planes<kCount> planes{load<kCount>(values + first), load<kCount>(code + first)};
    POOLGRAD_UNROLL
    for (T& value : planes.values.at) value = sum_of_one(value);
    return planes;
  }

  template <int kCount>
  POOLGRAD_DEVICE static T cell(const Planes<kCount>& planes, int c, int32_t cell) {
    return planes.winners.at[c] == cell ? planes.values.at[c] : T{};
  }

  bool has_packs(Index inner) const { return has_whole_packs<T>(inner, values, code); }

  const T* values;
  const Code* code;
};

// Channels-first. A slice is as many planes as a pack has elements, and so whole packs; an item is
// one of those, which may reach into a second plane.
template <typename T, typename Rule>
struct BroadcastInPlanes {
  static constexpr int kCount = kPerPack<T>, kRegisters = 64;

  Rule rule;
  Radix<int32_t> cells;
  Index outer;
  T* result;

  POOLGRAD_DEVICE void operator()(Item<int32_t> item) const {
    int32_t number = item.at.w * kCount;
    const int32_t cell = cells.pop(number), left = cells.radix() - cell;
    const Index plane = item.slice * kCount + number;
    if (plane >= outer) return;
    const bool crosses = left < kCount, cut_short = crosses && plane + 1 == outer;
    const auto first = rule.template planes<1>(plane);
    const auto second = crosses && !cut_short ? rule.template planes<1>(plane + 1) : first;
    Pack<T, kCount> pack;
    POOLGRAD_UNROLL
    for (int i = 0; i < kCount; ++i) {
      pack.at[i] = i < left ? Rule::cell(first, 0, cell + i) : Rule::cell(second, 0, i - left);
    }
    T* const to = result + plane * cells.radix() + cell;
    if (!cut_short) return store(to, pack);
    POOLGRAD_UNROLL
    for (int i = 0; i < kCount; ++i) {
      if (i < left) write(to + i, pack.at[i]);
    }
  }
};

// Channels-last. An item is a pack of channels, in kCells cells that lie `step` apart.
template <typename T, typename Rule>
struct BroadcastInChannels {
  static constexpr int kCount = kPerPack<T>, kCells = 8, kRegisters = 64;

  Rule rule;
  int32_t cells, step, inner;
  T* result;

  POOLGRAD_DEVICE void operator()(Item<int32_t> item) const {
    const auto planes = rule.template planes<kCount>(item.slice * inner + item.channel * kCount);
    T* const to = result + item.slice * (cells * inner) + item.channel * kCount;
    POOLGRAD_UNROLL
    for (int n = 0; n < kCells; ++n) {
      const int32_t cell = item.at.w + n * step;
      Pack<T, kCount> pack;
      POOLGRAD_UNROLL
      for (int c = 0; c < kCount; ++c) pack.at[c] = Rule::cell(planes, c, cell);
      if (cell < cells) store(to + cell * inner, pack);
    }
  }
};

template <typename T, typename Rule>
bool broadcast(const Machine& machine, const Geometry& g, const Rule& rule, T* result) {
  constexpr Index kCount = kPerPack<T>;
  const Index cells = g.input_cells();
  if (!has_whole_packs<T>(kCount, result)) return false;
  if (g.inner == 1) {
    if (cells < kCount || cells * kCount > Machine::max_offset()) return false;
    launch(machine, ceil_div(g.outer, kCount), Grid<int32_t>({1, 1, cells}, 1),
           BroadcastInPlanes<T, Rule>{rule, Radix<int32_t>(cells), g.outer, result});
    return true;
  }
  if (!rule.has_packs(g.inner)) return false;
  using Body = BroadcastInChannels<T, Rule>;
  const Index step = ceil_div<Index>(cells, Body::kCells);
  launch(machine, g.outer, Grid<int32_t>({1, 1, step}, g.inner / kCount),
         Body{rule, int32_t(cells), int32_t(step), int32_t(g.inner), result});
  return true;
}

namespace {

bool is_global(const Call& call) { return has_tuned_types(call) && call.geometry.is_global(); }

bool can_scatter(const Call& call) { return is_global(call) && call.has_tap_codes(); }

bool can_resample(const ResampleCall& call) {
  return is_global(call) && is_pool(call.settings.filter) && call.settings.transposed;
}

bool scatter(const Call& call, const Buffers& b) {
  const Machine machine(call.services);
  return with_coded_floats<true>(call, b, [&](auto* x, auto* code, auto* y) {
    using Rule = ValueAtWinner<std::remove_pointer_t<decltype(y)>, std::decay_t<decltype(*code)>>;
    return broadcast(machine, call.geometry, Rule{x, code}, y);
  });
}

bool resample(const ResampleCall& call, const Buffers& b) {
  const Machine machine(call.services);
  return with_floats(call, b, [&](auto* x, auto* y) {
    using Rule = ShareOfSum<std::remove_pointer_t<decltype(y)>>;
    return broadcast(machine, call.geometry,
                     Rule{x, Divisor::of(call.settings.first_divisor(call.geometry))}, y);
  });
}

constexpr Kernel kKernels[] = {
    kScatter.kernel<can_scatter, scatter>("scatter.broadcast"),
    kResample.kernel<can_resample, resample>("resample.broadcast"),
};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda
