// `gather` for small undilated windows: the double backward of the pools in patches.h.

#include "families/pools/cuda/layouts/layouts.h"
#include "families/pools/pools.h"

namespace poolgrad::cuda {

constexpr int kWidestGather = 5;

// Memory moves in sectors, so following each code would move all of a window anyway.
template <typename T, int kRows>
struct GatherWindow {
  static constexpr Codes kCodes = Codes::kWithResults;
  static constexpr int registers(int /*lanes*/) { return 64; }

  GeometryOf<int32_t> geometry;
  Radix<int32_t> columns, rows;  // of a window

  template <typename X, typename Y, typename Code>
  POOLGRAD_DEVICE void operator()(PointOf<int32_t> item, X x, Y y, Code code) const {
    const GeometryOf<int32_t> g = undilated(geometry);
    POOLGRAD_UNROLL
    for (int m = 0; m < kRows; ++m) {
      const PointOf<int32_t> o{item.d, item.h * kRows + m, item.w};
      if (o.h >= g.h.output) break;
      y.put(y.at(o.d, o.h, o.w), follow(g, o, x, code.get(code.at(o.d, o.h, o.w))));
    }
  }

  // In shared memory, each lane reads its own tap. Else all go through the window together.
  template <typename X, int kLanes>
  POOLGRAD_DEVICE Pack<T, kLanes> follow(const GeometryOf<int32_t>& g, PointOf<int32_t> o, X x,
                                         const Pack<uint8_t, kLanes>& codes) const {
    const RangeOf<int32_t> ds = g.d.taps(o.d), hs = g.h.taps(o.h), ws = g.w.taps(o.w);
    const auto offset = [&](PointOf<int32_t> tap) {
      const PointOf<int32_t> at = g.position(o, tap);
      return x.at(at.d, at.h, at.w);
    };
    Pack<T, kLanes> picked{};
    if constexpr (X::kShared) {
      POOLGRAD_UNROLL
      for (int c = 0; c < kLanes; ++c) {
        int32_t d = codes.at[c];
        const int32_t w = columns.pop(d), h = rows.pop(d);
        if (ds.contains(d) && hs.contains(h) && ws.contains(w)) {
          picked.at[c] = x.element(offset({d, h, w}), c);
        }
      }
    } else {
      POOLGRAD_NO_UNROLL
      for (int32_t d = ds.begin; d < ds.end; ++d) {
        POOLGRAD_NO_UNROLL
        for (int32_t h = hs.begin; h < hs.end; ++h) {
          POOLGRAD_UNROLL
          for (int32_t i = 0; i < kWidestGather; ++i) {
            if (i >= ws.size()) continue;
            const Pack<T, kLanes> taps = x.get(offset({d, h, ws.begin + i}));
            POOLGRAD_UNROLL
            for (int c = 0; c < kLanes; ++c) {
              if (codes.at[c] == g.code_of({d, h, ws.begin + i})) picked.at[c] = taps.at[c];
            }
          }
        }
      }
    }
    return picked;
  }
};

template <typename T>
bool gather_windows(const Machine& machine, const Call& call, const T* x, const void* code, T* y) {
  const Geometry& g = call.geometry;
  return with_layout(g, [&](auto layout) {
    constexpr int kRows = decltype(layout)::kShared ? 2 : 1;
    using Body = GatherWindow<T, kRows>;
    const Body body{geometry_in<int32_t>(g), Radix<int32_t>(g.w.kernel),
                    Radix<int32_t>(g.h.kernel)};
    return layout.run(machine, g, body, windows_footprint(g, kRows),
                      Operands<T, const uint8_t>{x, y, static_cast<const uint8_t*>(code)});
  });
}

namespace {

bool supports(const Call& call) {
  const Geometry& g = call.geometry;
  return has_tuned_types(call) && call.code_type == CodeType::kByte &&
         g.w.kernel <= kWidestGather && g.d.dilation == 1 && g.h.dilation == 1 && g.w.dilation == 1;
}

bool run(const Call& call, const Buffers& b) {
  const Machine machine(call.services);
  return with_bits(call, b,
                   [&](auto* x, auto* y) { return gather_windows(machine, call, x, b.code, y); });
}

constexpr Kernel kKernels[] = {kGather.kernel<supports, run>("gather.fixed")};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda
