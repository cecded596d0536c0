// `select` and `scatter` for any windows and any type.

#include "families/pools/cuda/general/lanes.h"
#include "families/pools/pools.h"

namespace poolgrad::cuda {

template <typename T, typename Code, typename Lanes, typename I>
struct SelectAny {
  static constexpr int kCount = Lanes::kCount;

  GeometryOf<I> g;
  Lanes lanes;
  bool minimum;
  const T* x;
  T* y;
  Code* code;

  POOLGRAD_DEVICE void operator()(Item<I> item) const {
    const RangeOf<I> ds = g.d.taps(item.at.d), hs = g.h.taps(item.at.h), ws = g.w.taps(item.at.w);
    const bool empty = ds.empty() || hs.empty() || ws.empty();
    Pack<T, kCount> best;
    Pack<Code, kCount> chosen;
    POOLGRAD_UNROLL
    for (int i = 0; i < kCount; ++i) {
      best.at[i] = narrow<T>(minimum ? Wide<T>{Min::kIdentity<T>} : Wide<T>{Max::kIdentity<T>});
      chosen.at[i] = static_cast<Code>(empty ? -1 : g.code_of({ds.begin, hs.begin, ws.begin}));
    }

    const Index inputs = g.input_cells() * g.inner, outputs = g.output_cells() * g.inner;
    const T* const plane = x + lanes.plane(item, inputs);
    const PointOf<I> origin = g.position(item.at, {0, 0, 0});
    for (I d = ds.begin; d < ds.end; ++d) {
      for (I h = hs.begin; h < hs.end; ++h) {
        const I row = g.input_cell({origin.d + d * g.d.dilation, origin.h + h * g.h.dilation, 0});
        for (I w = ws.begin; w < ws.end; ++w) {
          const I cell = row + origin.w + w * g.w.dilation;
          const Pack<T, kCount> taps = lanes.get(plane + cell * g.inner, item, inputs);
          POOLGRAD_UNROLL
          for (int i = 0; i < kCount; ++i) {
            const Wide<T> tap = widen(taps.at[i]), leader = widen(best.at[i]);
            if (minimum ? Min::wins(tap, leader) : Max::wins(tap, leader)) {
              best.at[i] = taps.at[i];
              chosen.at[i] = static_cast<Code>(g.code_of({d, h, w}));
            }
          }
        }
      }
    }

    const Index at = lanes.plane(item, outputs) + g.output_cell(item.at) * g.inner;
    lanes.put(y + at, item, outputs, best);
    if (code) lanes.put(code + at, item, outputs, chosen);
  }
};

// Each input sums the outputs that chose it, in ascending order, and is written once.
template <typename T, typename Code, typename Lanes, typename I>
struct ScatterAny {
  static constexpr int kCount = Lanes::kCount;

  GeometryOf<I> g;
  PointOf<I> steps;  // between an input's readers
  Lanes lanes;
  const T* values;
  const Code* code;
  T* result;

  POOLGRAD_DEVICE void operator()(Item<I> item) const {
    const Index inputs = g.input_cells() * g.inner, outputs = g.output_cells() * g.inner;
    const Index plane = lanes.plane(item, outputs);
    const PointOf<I> me = item.at;
    const RangeOf<I> ds = g.d.exact_readers(me.d), hs = g.h.exact_readers(me.h),
                     ws = g.w.exact_readers(me.w);
    Wide<T> sums[kCount] = {};
    for (I d = ds.begin; d < ds.end; d += steps.d) {
      for (I h = hs.begin; h < hs.end; h += steps.h) {
        const I tap_d = g.d.tap_at(d, me.d), tap_h = g.h.tap_at(h, me.h);
        for (I w = ws.begin; w < ws.end; w += steps.w) {
          const I tap_w = g.w.tap_at(w, me.w);
          const Index at = plane + g.output_cell({d, h, w}) * g.inner;
          const Pack<Code, kCount> chosen = lanes.get(code + at, item, outputs);
          const Pack<T, kCount> value = lanes.get(values + at, item, outputs);
          const I mine = g.code_of({tap_d, tap_h, tap_w});
          POOLGRAD_UNROLL
          for (int i = 0; i < kCount; ++i) {
            if (chosen.at[i] == mine) sums[i] = add(sums[i], widen(value.at[i]));
          }
        }
      }
    }
    Pack<T, kCount> rounded;
    POOLGRAD_UNROLL
    for (int i = 0; i < kCount; ++i) rounded.at[i] = narrow<T>(sums[i]);
    lanes.put(result + lanes.plane(item, inputs) + g.input_cell(me) * g.inner, item, inputs,
              rounded);
  }
};

namespace {

// Gives f(source, result, a value of the code's type).
template <typename F>
bool with_types(const Call& call, const Buffers& b, const F& f) {
  return with_elements(call, b, [&](auto* x, auto* y) {
    with_tap_code(call.code_type, [&](auto code) { f(x, y, code); });
    return true;
  });
}

bool select(const Call& call, const Buffers& b) {
  const Machine machine(call.services);
  const Geometry& g = call.geometry;
  return with_types(call, b, [&](auto* x, auto* y, auto code_element) {
    using T = std::remove_pointer_t<decltype(y)>;
    using Code = decltype(code_element);
    Code* const code = static_cast<Code*>(b.result_code);
    const auto run = [&](auto lanes, auto index) {
      using I = decltype(index);
      launch(machine, lanes.slices(), Grid<I>(g.output_size(), lanes.channels()),
             SelectAny<T, Code, decltype(lanes), I>{geometry_in<I>(g), lanes, call.minimum, x, y,
                                                    code});
    };
    with_lanes<T>(g, run, x, y, code);
  });
}

bool scatter(const Call& call, const Buffers& b) {
  const Machine machine(call.services);
  const Geometry& g = call.geometry;
  return with_types(call, b, [&](auto* values, auto* result, auto code_element) {
    using T = std::remove_pointer_t<decltype(result)>;
    using Code = decltype(code_element);
    const Code* const code = static_cast<const Code*>(b.code);
    const auto run = [&](auto lanes, auto index) {
      using I = decltype(index);
      const PointOf<I> steps{I(g.d.reader_step()), I(g.h.reader_step()), I(g.w.reader_step())};
      launch(machine, lanes.slices(), Grid<I>(g.input_size(), lanes.channels()),
             ScatterAny<T, Code, decltype(lanes), I>{geometry_in<I>(g), steps, lanes, values, code,
                                                     result});
    };
    with_lanes<T>(g, run, values, code, result);
  });
}

bool supports(const Call& call) { return call.has_tap_codes(); }

constexpr Kernel kKernels[] = {
    kSelect.kernel<supports, select>("select.any"),
    kScatter.kernel<supports, scatter>("scatter.any"),
};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda
