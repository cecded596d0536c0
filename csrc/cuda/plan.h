// For each primitive, which body runs, and over what grid.
#pragma once

#include <utility>

#include "channels.h"
#include "flat.h"
#include "general.h"
#include "global.h"
#include "resample.h"
#include "rows.h"

namespace poolgrad::cuda {

// Calls f(H{}, layout) if the window is kKernel wide with this stride, and as high or one row high.
template <int kKernel, int kStride, typename T, typename F>
bool with_patch_of(const Geometry& g, const T* inputs, const T* outputs, const uint8_t* code,
                   const F& f) {
  const auto with_height = [&](auto layout) {
    // Taller patches pay where windows overlap, as long as they fit the registers.
    constexpr int kHeight = kKernel == kStride ? 1 : kKernel == 3 && kStride == 1 ? 4 : 2;
    using Square = Side<kKernel, kStride, kHeight>;
    using Flat = Side<1, 1, 1>;
    if (Square::matches(g.h)) return f(Square{}, layout), true;
    return Flat::matches(g.h) && (f(Flat{}, layout), true);
  };
  if (!Side<kKernel, kStride, 1>::matches(g.w)) return false;
  if (g.inner == 1) {
    using Packed = Rows<T, kKernel, kStride, true>;
    return Packed::can_pack(g, inputs, outputs, code)
               ? with_height(Packed{})
               : with_height(Rows<T, kKernel, kStride, false>{});
  }
  // With a longer stride, the sums of a patch of channels would not fit the registers.
  if constexpr (kStride <= 2) {
    if (has_whole_packs<T>(g, inputs, outputs, code)) {
      return with_height(Channels<T, kKernel, kStride>{});
    }
  }
  return false;
}

template <typename T, typename F>
bool with_patch(const Call& call, const T* inputs, const T* outputs, const void* codes,
                const F& f) {
  const Geometry& g = call.geometry;
  if (call.code_type != CodeType::kByte || !fits_32_bits(g) || g.has_empty_window()) return false;
  if (g.d.adaptive || g.d.dilation != 1) return false;
  const uint8_t* const code = static_cast<const uint8_t*>(codes);
  return with_patch_of<2, 2>(g, inputs, outputs, code, f) ||
         with_patch_of<3, 2>(g, inputs, outputs, code, f) ||
         with_patch_of<3, 1>(g, inputs, outputs, code, f) ||
         with_patch_of<4, 4>(g, inputs, outputs, code, f) ||
         with_patch_of<5, 1>(g, inputs, outputs, code, f);
}

template <typename T>
bool select_patches(const Machine& machine, const Call& call, bool minimum, const T* x, T* y,
                    void* code) {
  const Geometry& g = call.geometry;
  return with_patch(call, x, y, code, [&](auto height, auto layout) {
    using H = decltype(height);
    using Layout = decltype(layout);
    const Point patches{g.d.output, ceil_div<Index>(g.h.output, H::kOutputs),
                        ceil_div<Index>(g.w.output, Layout::W::kOutputs)};
    launch(machine, g.outer, Grid<int32_t>(patches, g.inner / Layout::kChannels),
           SelectPatch<T, H, Layout>{geometry_in<int32_t>(g), minimum ? Layout::Word::kSigns : 0, x,
                                     y, static_cast<uint8_t*>(code)});
  });
}

template <typename T>
bool scatter_patches(const Machine& machine, const Call& call, const T* values, const void* code,
                     T* result) {
  const Geometry& g = call.geometry;
  return with_patch(call, result, values, code, [&](auto height, auto layout) {
    using H = decltype(height);
    using Layout = decltype(layout);
    const Range hs = H::owners(g.h), ws = Layout::W::owners(g.w);
    launch(machine, g.outer,
           Grid<int32_t>({g.d.input, hs.size(), ws.size()}, g.inner / Layout::kChannels),
           ScatterPatch<T, H, Layout>{geometry_in<int32_t>(g), int32_t(hs.begin), int32_t(ws.begin),
                                      values, static_cast<const uint8_t*>(code), result});
  });
}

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

template <typename T>
void follow(const Call& call, const T* input, const void* code, T* result) {
  const Geometry& g = call.geometry;
  with_code(call.code_type, [&](auto code_element) {
    with_index(g, [&](auto index) {
      using Code = decltype(code_element);
      using I = decltype(index);
      launch(Machine(call.services), g.outer, Grid<I>(g.output_size(), g.inner),
             Follow<T, Code, I>{geometry_in<I>(g), input, static_cast<const Code*>(code), result});
    });
  });
}

template <typename T, typename Code>
void select_typed(const Call& call, bool minimum, const T* x, T* y, Code* code) {
  const Machine machine(call.services);
  const Geometry& g = call.geometry;
  if constexpr (kInFloats<T>) {
    if (reduce_planes(machine, call, x, ExtremeOfPlane<T>{minimum, call.code_type, y, code}))
      return;
    if (select_patches(machine, call, minimum, x, y, code)) return;
  }
  const auto run = [&](auto lanes, auto index) {
    using I = decltype(index);
    launch(machine, lanes.slices(), Grid<I>(g.output_size(), lanes.channels()),
           SelectAny<T, Code, decltype(lanes), I>{geometry_in<I>(g), lanes, minimum, x, y, code});
  };
  with_lanes<T>(g, run, x, y, code);
}

template <typename T, typename Code>
void scatter_typed(const Call& call, bool distinct, const T* values, const Code* code, T* result) {
  const Machine machine(call.services);
  const Geometry& g = call.geometry;
  if constexpr (kIsFlat<Code>) {
    scatter_flat(machine, call, distinct, values, code, result);
  } else {
    if constexpr (kInFloats<T>) {
      if (scatter_patches(machine, call, values, code, result)) return;
    }
    const auto run = [&](auto lanes, auto index) {
      using I = decltype(index);
      launch(
          machine, lanes.slices(), Grid<I>(g.input_size(), lanes.channels()),
          ScatterAny<T, Code, decltype(lanes), I>{geometry_in<I>(g), lanes, values, code, result});
    };
    with_lanes<T>(g, run, values, code, result);
  }
}

template <typename T>
void resample_typed(const Call& call, const Resampling& r, const T* x, T* y) {
  using W = Weight<T>;
  const Machine machine(call.services);
  if constexpr (kInFloats<T>) {
    const bool pools = !r.transposed && is_pool(r.filter);
    if (pools &&
        reduce_planes(machine, call, x, SumOfPlane<T>{r.first_divisor(call.geometry), y})) {
      return;
    }
  }
  Geometry g = call.geometry;
  const auto table = [&](int axis) {
    return tabulate(machine, call, r.bands<W>(call.geometry, axis), r.transposed);
  };
  const BandTable<W> ds = table(0), hs = table(1), ws = table(2);
  for (Axis* a : {&g.d, &g.h, &g.w}) {
    if (r.transposed) std::swap(a->input, a->output);
  }
  const auto run = [&](auto lanes, auto index) {
    using I = decltype(index);
    launch(machine, lanes.slices(), Grid<I>(g.output_size(), lanes.channels()),
           ResampleAny<T, decltype(lanes), I>{geometry_in<I>(g), lanes, ds, hs, ws, x, y});
  };
  with_lanes<T>(call.geometry, run, x, y);
}

inline void select(const Call& call, bool minimum, const void* input, void* values, void* code) {
  with_element(call.dtype, [&](auto element) {
    with_tap_code(call.code_type, [&](auto code_element) {
      using T = decltype(element);
      select_typed(call, minimum, static_cast<const T*>(input), static_cast<T*>(values),
                   static_cast<decltype(code_element)*>(code));
    });
  });
}

inline void scatter(const Call& call, bool distinct, const void* values, const void* code,
                    void* result) {
  with_element(call.dtype, [&](auto element) {
    with_code(call.code_type, [&](auto code_element) {
      using T = decltype(element);
      scatter_typed(call, distinct, static_cast<const T*>(values),
                    static_cast<const decltype(code_element)*>(code), static_cast<T*>(result));
    });
  });
}

inline void gather(const Call& call, const void* input, const void* code, void* result) {
  with_element(call.dtype, [&](auto element) {
    using T = Bits<decltype(element)>;
    follow(call, static_cast<const T*>(input), code, static_cast<T*>(result));
  });
}

inline void locate(const Call& call, const void* code, int64_t* indices) {
  follow<uint64_t>(call, nullptr, code, reinterpret_cast<uint64_t*>(indices));
}

inline void keep_last(const Call& call, const int64_t* indices, void* kept) {
  const Machine machine(call.services);
  const Geometry& g = call.geometry;
  with_planes(g, [&](auto planes, const auto& inputs, const auto& outputs) {
    using I = decltype(planes.inner);
    I* const marks = allocate<I>(call, g.outer * g.input_cells() * g.inner);
    launch(machine, g.outer, inputs, Clear<I, I>{planes, marks});
    with_flat_code(call.code_type, [&](auto code_element) {
      using Code = decltype(code_element);
      for (Code* const to : {static_cast<Code*>(nullptr), static_cast<Code*>(kept)}) {
        launch(machine, g.outer, outputs, KeepLast<Code, I>{planes, indices, marks, to});
      }
    });
  });
}

inline void resample(const Call& call, const Resampling& r, const void* input, void* result) {
  with_element(call.dtype, [&](auto element) {
    using T = decltype(element);
    resample_typed(call, r, static_cast<const T*>(input), static_cast<T*>(result));
  });
}

}  // namespace poolgrad::cuda
