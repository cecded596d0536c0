// `select` in the types that float lanes do not hold: float64 and signed integers. Each lane takes
// a channel or, channels-first, a plane.
//
// Built for: avx512 avx2 neon

#include "cpu/simd/lanes.h"

namespace poolgrad::cpu {
namespace {

// The planes of a group, and the most lanes of a vector.
constexpr int kPlanes = 16;

// The taps of a window that lie in the input, worked out once for all its planes.
class Window {
 public:
  Window(const Geometry& g, Point o)
      : g_(g),
        d_(g.d.taps(o.d)),
        h_(g.h.taps(o.h)),
        w_(g.w.taps(o.w)),
        origin_(g.position(o, {0, 0, 0})) {}

  Index first_code() const { return g_.code_of({d_.begin, h_.begin, w_.begin}); }

  // Calls f(offset, code) for each.
  template <typename F>
  POOLGRAD_INLINE void for_each_tap(const F& f) const {
    const Index step = g_.w.dilation * g_.inner;
    for (Index d = d_.begin; d < d_.end; ++d) {
      for (Index h = h_.begin; h < h_.end; ++h) {
        const Point row{origin_.d + d * g_.d.dilation, origin_.h + h * g_.h.dilation, origin_.w};
        const Index offset = g_.input_cell(row) * g_.inner, code = g_.code_of({d, h, 0});
        for (Index w = w_.begin; w < w_.end; ++w) f(offset + w * step, code + w);
      }
    }
  }

 private:
  const Geometry& g_;
  const Range d_, h_, w_;
  const Point origin_;
};

template <typename Policy, typename V>
POOLGRAD_INLINE auto wins(V tap, V best) {
  return (std::is_same_v<Policy, Max> ? tap > best : tap < best) | (tap != tap);
}

// Calls f(outer, window, output cell) for each window of some slices.
template <typename F>
void for_each_window(const Call& call, Index slices, const F& f) {
  parallel(call, slices * call.geometry.output_cells(), [&](Range cells) {
    const Geometry g = call.geometry;
    for_each_box(g.output_size(), cells, [&](Index outer, const Box& box) {
      for (Point o{box.d.begin, box.h.begin, 0}; o.h < box.h.end; ++o.h) {
        for (o.w = box.w.begin; o.w < box.w.end; ++o.w) f(outer, Window(g, o), g.output_cell(o));
      }
    });
  });
}

// Lanes of the element's own width, for the codes too. The last vectors step back to end with a
// cell.
template <typename Policy, bool kCodes, typename T>
void select_in_channels(const Call& call, const T* x, T* y, void* code) {
  constexpr Index kBytes = lesser<Index>(4 * kLanes, kPlanes * sizeof(T)),
                  kWidth = kBytes / sizeof(T);
  typedef T Values __attribute__((vector_size(kBytes)));
  typedef Bits<T> Codes __attribute__((vector_size(kBytes)));
  const Geometry& g = call.geometry;
  const Index inner = g.inner, inputs = g.input_cells() * inner, outputs = g.output_cells() * inner;
  for_each_window(call, g.outer, [&](Index outer, const Window& window, Index cell) {
    for (Index next = 0; next < inner; next += kGroup * kWidth) {
      Index at[kGroup];
      Values best[kGroup];
      Codes chosen[kGroup];
      for (int i = 0; i < kGroup; ++i) {
        at[i] = lesser(next + i * kWidth, inner - kWidth);
        best[i] = Values{} + Policy::template kIdentity<T>,
        chosen[i] = Codes{} + Bits<T>(window.first_code());
      }
      window.for_each_tap([&](Index offset, Index number) POOLGRAD_INLINE_LAMBDA {
        for (int i = 0; i < kGroup; ++i) {
          const Values tap = read<Values>(x + outer * inputs + offset + at[i]);
          if constexpr (kCodes)
            chosen[i] = wins<Policy>(tap, best[i]) ? Codes{} + Bits<T>(number) : chosen[i];
          if constexpr (!std::is_integral_v<T>) {
            best[i] = wins<Policy>(tap, best[i]) ? tap : best[i];
          } else if constexpr (std::is_same_v<Policy, Max>) {
            best[i] = tap > best[i] ? tap : best[i];
          } else {
            best[i] = tap < best[i] ? tap : best[i];
          }
        }
      });
      for (int i = 0; i < kGroup; ++i) {
        const Index to = outer * outputs + cell * inner + at[i];
        write(y + to, best[i]);
        if constexpr (!kCodes) continue;
        with_tap_code(call.code_type, [&](auto element) {
          for (int lane = 0; lane < kWidth; ++lane)
            static_cast<decltype(element)*>(code)[to + lane] = chosen[i][lane];
        });
      }
    }
  });
}

// The compiler makes the vectors. The last group of planes steps back to end with them, and is in
// one task with the one before.
template <typename Policy, typename T>
void select_in_planes(const Call& call, const T* x, T* y, void* code) {
  using Lane = std::conditional_t<sizeof(T) == 8, T, int32_t>;
  using Number = std::conditional_t<sizeof(T) == 8, int64_t, int32_t>;
  const Geometry& g = call.geometry;
  const Index groups = g.outer / kPlanes, inputs = g.input_cells(), outputs = g.output_cells();
  for_each_window(call, groups, [&](Index group, const Window& window, Index cell) {
    const Index end = group + 1 == groups ? g.outer : (group + 1) * kPlanes;
    for (Index next = group * kPlanes; next < end; next += kPlanes) {
      const Index first = lesser(next, g.outer - kPlanes), to = first * outputs + cell;
      Lane best[kPlanes];
      Number chosen[kPlanes];
      std::fill_n(best, kPlanes, Lane(Policy::template kIdentity<T>));
      std::fill_n(chosen, kPlanes, Number(window.first_code()));
      window.for_each_tap([&](Index offset, Index number) POOLGRAD_INLINE_LAMBDA {
        const T* const taps = x + first * inputs + offset;
        prefetch_ahead(taps, 1);
#pragma GCC unroll 1
        for (int i = 0; i < kPlanes; ++i) {
          const Lane tap = taps[i * inputs];
          const bool better = wins<Policy>(tap, best[i]);
          chosen[i] = better ? Number(number) : chosen[i];
          best[i] = better ? tap : best[i];
        }
      });
      for (int i = 0; i < kPlanes; ++i) y[to + i * outputs] = best[i];
      for (int i = 0; code && i < kPlanes; ++i)
        store_code(code, call.code_type, to + i * outputs, chosen[i]);
    }
  });
}

bool supports(const Call& call) {
  const Geometry& g = call.geometry;
  const Index bytes = size_of(call.dtype);
  const bool codes_fit = g.inner == 1 || !call.coded || bytes > 2 || g.taps() <= 1 << 8 * bytes;
  return !call.has_floats() && call.dtype != Dtype::kUInt8 && codes_fit &&
         (g.inner == 1 ? g.outer : g.inner) >= kPlanes && !g.has_empty_window();
}

bool run(const Call& call, const Buffers& b) {
  return with_elements(call, b, [&](auto* x, auto* y) {
    using T = std::remove_pointer_t<decltype(y)>;
    if constexpr (!kInFloats<T> && !std::is_same_v<T, uint8_t>) {
      with_extreme(call.minimum, [&](auto policy) {
        using Policy = decltype(policy);
        const auto select = call.geometry.inner == 1 ? select_in_planes<Policy, T>
                            : call.coded             ? select_in_channels<Policy, true, T>
                                                     : select_in_channels<Policy, false, T>;
        select(call, x, y, b.result_code);
      });
    }
    return true;
  });
}

constexpr Kernel kKernels[] = {kSelect.kernel<supports, run>("select.any")};

}  // namespace
}  // namespace poolgrad::cpu
