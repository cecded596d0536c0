#include "families/pools/cpu/reference/reference.h"

#include <algorithm>
#include <utility>

#include "cpu/runtime/parallel.h"
#include "cpu/runtime/prefetch.h"
#include "cpu/runtime/scratch.h"
#include "families/pools/cpu/band_table.h"
#include "families/pools/cpu/reference/flat.h"
#include "families/pools/cpu/reference/select_one.h"
#include "families/pools/cpu/reference/winners.h"
#include "families/pools/pools.h"

namespace poolgrad::cpu {
namespace {

template <typename Policy, typename T>
void select_each(const Call& call, const T* x, T* y, void* code) {
  const Geometry& g = call.geometry;
  parallel_boxes(call, [&](Index outer, const Box& box) {
    const T* slice = x + outer * g.input_cells() * g.inner;
    const Index first = g.output_cell({box.d.begin, box.h.begin, box.w.begin});
    Index at = (outer * g.output_cells() + first) * g.inner;
    for (Index h = box.h.begin; h < box.h.end; ++h) {
      for (Index w = box.w.begin; w < box.w.end; ++w) {
        for (Index c = 0; c < g.inner; ++c, ++at) {
          const Winner<T> winner = select_one<Policy>(g, slice + c, {box.d.begin, h, w});
          y[at] = winner.value;
          if (code) store_code(code, call.code_type, at, winner.code);
        }
      }
    }
  });
}

// Writes result(slice, cell, channel) for every output, from the cell that its code names.
template <typename Code, typename T, typename F>
void follow_codes(const Call& call, const Code* code, T* out, const F& result) {
  const Geometry& g = call.geometry;
  const Winners<Code> winners(g);
  parallel_boxes(call, [&](Index outer, const Box& box) {
    const Index first = outer * g.output_cells() * g.inner;
    const Index slice = outer * g.input_cells() * g.inner;
    winners.for_each(code + first, box, [=, to = out + first](Index at, Index cell, Index c) {
      to[at] = result(slice, cell, c);
    });
  });
}

template <typename T>
struct Pick {
  const T* x;
  Index inner;

  T operator()(Index slice, Index cell, Index c) const {
    return cell < 0 ? T{} : x[slice + cell * inner + c];
  }
};

// Adds each value where its code points, in ascending order. A task owns a run of input cells, and
// goes through all the outputs that can reach it; its cost does not grow with the window.
template <typename T, typename Code>
void scatter_serial(const Call& call, const T* values, const Code* code, T* result) {
  constexpr Index kCachedElements = 16384;
  const bool small = call.geometry.input_cells() * call.geometry.inner < kCachedElements;
  const Geometry g = small ? call.geometry.with_planes_stacked() : call.geometry;
  // Runs are cut along the first axis that has a length, to stay in cache and to feed every thread,
  // but are kept longer than a window: outputs that straddle two runs are read twice.
  const auto cut = g.d.input > 1 ? &Box::d : g.h.input > 1 ? &Box::h : &Box::w;
  const Axis& axis = g.d.input > 1 ? g.d : g.h.input > 1 ? g.h : g.w;
  const Index layer = g.input_cells() / axis.input;
  Index thickness = greater(kCachedElements / (layer * g.inner), 8 * axis.reach() + 1);
  thickness = lesser(thickness, ceil_div(axis.input, even_pieces(g.outer, threads_for(call))));
  const Index runs = ceil_div(axis.input, thickness);

  const bool sums = g.shares_inputs();
  const Winners<Code> winners(g);
  parallel(call, g.outer * runs, [&](Range tasks) {
    const Scratch<float> scratch(kIsHalf<T> && sums ? thickness * layer * g.inner : 0);
    for (Index task = tasks.begin; task < tasks.end; ++task) {
      const Index outer = task / runs, start = task % runs * thickness;
      const Range layers{start, lesser(start + thickness, axis.input)};
      const Index first = start * layer, cells = layers.size() * layer, inner = g.inner;
      Box outputs{{0, g.d.output}, {0, g.h.output}, {0, g.w.output}};
      if (runs > 1) outputs.*cut = axis.readers(layers);

      T* const out = result + (outer * g.input_cells() + first) * inner;
      clear_ahead(out, cells * inner);
      const Index slice = outer * g.output_cells() * inner;
      const T* const in = values + slice;
      const auto for_each_winner = [&](const auto& f) {
        winners.for_each(code + slice, outputs, [=](Index at, Index cell, Index c) {
          if (static_cast<size_t>(cell - first) < static_cast<size_t>(cells))
            f(at, (cell - first) * inner + c);
        });
      };
      if constexpr (!kIsHalf<T>) {
        for_each_winner([=](Index at, Index to) { out[to] = add(out[to], in[at]); });
      } else if (!sums) {
        for_each_winner([=](Index at, Index to) { out[to] = sum_of_one(in[at]); });
      } else {  // Most sums stay zero, and need no rounding.
        float* const wide = scratch.data();
        std::fill_n(wide, cells * inner, 0.f);
        for_each_winner([=](Index at, Index to) { wide[to] += widen(in[at]); });
        for_each_winner([=](Index, Index to) { out[to] = narrow<T>(wide[to]); });
      }
    }
  });
}

// Integer sums are exact: their weights are all 1, and their divisors whole.
template <typename T>
void resample_each(const Call& call, const Resampling& r, const T* x, T* y) {
  using Table = BandTable<Weight<T>>;
  using Sum = std::conditional_t<std::is_integral_v<T>, int64_t, double>;
  const Geometry& g = call.geometry;
  Table ds(r.bands<Weight<T>>(g, 0), r.transposed), hs(r.bands<Weight<T>>(g, 1), r.transposed),
      ws(r.bands<Weight<T>>(g, 2), r.transposed);
  ds.tabulate(), hs.tabulate(), ws.tabulate();
  const Point results{ds.results(), hs.results(), ws.results()};
  x += ((ds.reach().begin * hs.sources() + hs.reach().begin) * ws.sources() + ws.reach().begin) *
       g.inner;
  parallel(call, g.outer * results.d * results.h * results.w, [&](Range cells) {
    T* to = y + cells.begin * g.inner;
    for_each_box(results, cells, [&](Index outer, const Box& box) {
      for (Index cell = 0; cell < box.h.size() * box.w.size(); ++cell) {
        const typename Table::Row &d = ds[box.d.begin], &h = hs[box.h.begin + cell / box.w.size()],
                                  &w = ws[box.w.begin + cell % box.w.size()];
        for (Index c = 0; c < g.inner; ++c) {
          Sum sum = 0;
          for (Index i = 0; i < d.count; ++i) {
            for (Index j = 0; j < h.count; ++j) {
              const Index row =
                  (outer * ds.sources() + d.position(i)) * hs.sources() + h.position(j);
              const T* const from = x + row * ws.sources() * g.inner + c;
              for (Index k = 0; k < w.count; ++k) {
                const double weight = double(d.weight(i)) * h.weight(j) * w.weight(k);
                sum = add(sum, weighted<Sum>(widen(from[w.position(k) * g.inner]), weight));
              }
            }
          }
          *to++ = narrow<T>(Wide<T>(divided(sum, double(d.divisor) * h.divisor * w.divisor)));
        }
      }
    });
  });
}

bool select(const Call& call, const Buffers& b) {
  return with_elements(call, b, [&](auto* x, auto* y) {
    with_extreme(call.minimum,
                 [&](auto policy) { select_each<decltype(policy)>(call, x, y, b.result_code); });
    return true;
  });
}

bool scatter(const Call& call, const Buffers& b) {
  return with_elements(call, b, [&](auto* values, auto* result) {
    with_code(call.code_type, [&](auto code_element) {
      using Code = decltype(code_element);
      const Code* const code = static_cast<const Code*>(b.code);
      if constexpr (kIsFlat<Code>) {
        flat::scatter(call, call.distinct, values, code, result);
      } else {
        scatter_serial(call, values, code, result);
      }
    });
    return true;
  });
}

bool gather(const Call& call, const Buffers& b) {
  with_element(call.dtype, [&](auto element) {
    with_code(call.code_type, [&](auto code_element) {
      using T = Bits<decltype(element)>;
      using Code = decltype(code_element);
      const T* const x = static_cast<const T*>(b.source);
      const Code* const code = static_cast<const Code*>(b.code);
      if constexpr (kIsFlat<Code>) {
        flat::gather(call, x, code, static_cast<T*>(b.result));
      } else {
        follow_codes(call, code, static_cast<T*>(b.result), Pick<T>{x, call.geometry.inner});
      }
    });
  });
  return true;
}

bool locate(const Call& call, const Buffers& b) {
  with_tap_code(call.code_type, [&](auto code_element) {
    follow_codes(call, static_cast<const decltype(code_element)*>(b.code),
                 static_cast<int64_t*>(b.result), [](Index, Index cell, Index) { return cell; });
  });
  return true;
}

bool keep_last(const Call& call, const Buffers& b) {
  with_flat_code(call.code_type, [&](auto code_element) {
    flat::keep_last(call, static_cast<const int64_t*>(b.code),
                    static_cast<decltype(code_element)*>(b.result));
  });
  return true;
}

bool resample(const ResampleCall& call, const Buffers& b) {
  return with_elements(
      call, b, [&](auto* x, auto* y) { return resample_each(call, call.settings, x, y), true; });
}

constexpr Kernel kKernels[] = {
    kSelect.kernel<always, select>("select.reference"),
    kScatter.kernel<always, scatter>("scatter.reference"),
    kGather.kernel<always, gather>("gather.reference"),
    kLocate.kernel<always, locate>("locate.reference"),
    kKeepLast.kernel<always, keep_last>("keep_last.reference"),
    kResample.kernel<always, resample>("resample.reference"),
};
[[maybe_unused]] const bool offered = offer(kKernels, "");

}  // namespace

void check_codes(const Call& call, const void* codes) {
  const Geometry& g = call.geometry;
  with_tap_code(call.code_type, [&](auto element) {
    using Code = decltype(element);
    const Winners<Code> winners(g);
    parallel_boxes(call, [&](Index outer, const Box& box) {
      const Code* const code = static_cast<const Code*>(codes) + outer * g.output_cells() * g.inner;
      winners.for_each(code, box, [=](Index at, Index cell, Index) {
        if (cell < 0 && code[at] != static_cast<Code>(-1)) refuse_code(code[at]);
      });
    });
  });
}

}  // namespace poolgrad::cpu
