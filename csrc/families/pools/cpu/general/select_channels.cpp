// `select` for channels-last, straight from the input. Any windows will do, adaptive ones too.
//
// Built for: avx512 avx2 neon sse2

#include "cpu/simd/argmax.h"
#include "families/pools/cpu/general/window_rows.h"

namespace poolgrad::cpu {
namespace {

// Without kNans, gives false at the first sign of one, with the row unfinished.
template <bool kNans, typename T, typename Code>
__attribute__((noinline)) bool select_row(WindowRow row, Orientation oriented, const T* x, T* y,
                                          Code* code) {
  bool clean = true;
  for_each_group(row.table, row.inner, [&](TapRun run, auto from, auto to) POOLGRAD_INLINE_LAMBDA {
    if (!clean) return;
    Argmax best[kGroup];
    for (Argmax& b : best) b = {splat(Max::kIdentity<float>), splat(row.rows->code + run.first)};
    Floats sum{};  // the cheapest sign of a NaN
    row.ahead.step();
    row.for_each_tap(x, run, [&](const T* cell, Ints tap_code) POOLGRAD_INLINE_LAMBDA {
      Floats taps[kGroup];
      for (int i = 0; i < kGroup; ++i) {
        taps[i] = oriented(load(cell + from[i]));
        best[i].update<Max, kNans>(taps[i], tap_code);
      }
      sum += sum_of(taps);
    });
    clean = kNans || std::is_integral_v<T> || !any(sum != sum);
    prefetch_group(y, to);
#pragma GCC unroll 4
    for (int i = 0; i < kGroup; ++i) {
      store(y + to[i], Exact{oriented(best[i].value)}, to.lanes);
      if constexpr (kCoded<Code>) store(code + to[i], best[i].code, to.lanes);
    }
  });
  return clean;
}

template <typename T, typename Code>
bool select_channels(const Call& call, const T* x, T* y, Code* code) {
  const Geometry& g = call.geometry;
  const Orientation oriented(call.minimum);
  parallel_window_rows(call, x, [&](const WindowRow& row) {
    T* const values = y + row.at;
    Code* const codes = kCoded<Code> ? code + row.at : code;
    const Index last = lesser(g.w.origin(row.columns.end - 1) + g.w.reach(), g.w.input - 1);
    const Index last_cell = row.slice + row.end[-1].offset + last * g.inner;
    if (last_cell + kLanes <= g.outer * g.input_cells() * g.inner) {
      if (select_row<false>(row, oriented, x, values, codes)) return;
      select_row<!std::is_integral_v<T>>(row, oriented, x, values, codes);
      return;
    }
    // With fewer channels than lanes, the last vectors would pass the tensor's end.
    for (Index i = row.columns.begin * g.inner; i < row.columns.end * g.inner; ++i) {
      const Point o{row.d, row.h, i / g.inner};
      const Winner<T> winner =
          (call.minimum ? select_one<Min, T> : select_one<Max, T>)(g, x + row.slice + i % g.inner,
                                                                   o);
      values[i] = winner.value;
      if constexpr (kCoded<Code>) codes[i] = static_cast<Code>(winner.code);
    }
  });
  return true;
}

// Sixteen lanes are for small windows.
constexpr bool kWideCodes = kLanes < 16;

bool supports(const Call& call) {
  const Geometry& g = call.geometry;
  return is_selectable(call) && (kWideCodes || has_narrow_codes(call)) && g.inner > 1 &&
         !g.has_empty_window();
}

bool run(const Call& call, const Buffers& b) {
  return with_selectable<kWideCodes>(
      call, b, [&](auto*... tensors) { return select_channels(call, tensors...); });
}

constexpr Kernel kKernels[] = {kSelect.kernel<supports, run>("select.channels")};

}  // namespace
}  // namespace poolgrad::cpu
