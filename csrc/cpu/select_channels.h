// `select` for channels-last, straight from the input. Any windows will do, adaptive ones too.
#pragma once

#include "contest.h"
#include "window_rows.h"

namespace poolgrad::cpu {
namespace {

// Without kNans, gives false at the first sign of one, with the row unfinished.
template <typename Policy, bool kNans, typename T, typename Code>
__attribute__((noinline)) bool select_row(WindowRow row, const T* x, T* y, Code* code) {
  bool clean = true;
  for_each_group(
      row.bundles, row.inner, [&](TapRun run, auto from, auto to) POOLGRAD_INLINE_LAMBDA {
        if (!clean) return;
        Best best[kGroup];
        for (Best& b : best)
          b = {splat(Policy::template kIdentity<float>), splat(row.rows->code + run.first)};
        Floats sum{};  // the cheapest sign of a NaN
        row.ahead.step();
        row.for_each_tap(x, run, [&](const T* cell, Ints tap_code) POOLGRAD_INLINE_LAMBDA {
          Floats taps[kGroup];
          for (int i = 0; i < kGroup; ++i) {
            taps[i] = load(cell + from[i]);
            best[i].meet<Policy, kNans>(taps[i], tap_code);
          }
          sum += sum_of(taps);
        });
        clean = kNans || std::is_integral_v<T> || !any(sum != sum);
        prefetch_group(y, to);
#pragma GCC unroll 4
        for (int i = 0; i < kGroup; ++i) {
          store(y + to[i], Exact{best[i].value}, to.lanes);
          if constexpr (kCoded<Code>) store(code + to[i], best[i].code, to.lanes);
        }
      });
  return clean;
}

template <typename Policy, typename T, typename Code>
bool select_channels(const Call& call, const T* x, T* y, Code* code) {
  const Geometry& g = call.geometry;
  if (g.inner == 1 || g.has_empty_window()) return false;
  parallel_window_rows(call, x, [&](const WindowRow& row) {
    T* const values = y + row.at;
    Code* const codes = kCoded<Code> ? code + row.at : code;
    const Index last = lesser(g.w.origin(row.columns.end - 1) + g.w.reach(), g.w.input - 1);
    const Index last_cell = row.slice + row.end[-1].offset + last * g.inner;
    if (last_cell + kLanes <= g.outer * g.input_cells() * g.inner) {
      if (select_row<Policy, false>(row, x, values, codes)) return;
      select_row<Policy, !std::is_integral_v<T>>(row, x, values, codes);
      return;
    }
    // With fewer channels than lanes, the last vectors would pass the tensor's end.
    for (Index i = row.columns.begin * g.inner; i < row.columns.end * g.inner; ++i) {
      const Point o{row.d, row.h, i / g.inner};
      const Winner<T> winner = select_one<Policy>(g, x + row.slice + i % g.inner, o);
      values[i] = winner.value;
      if constexpr (kCoded<Code>) codes[i] = static_cast<Code>(winner.code);
    }
  });
  return true;
}

}  // namespace
}  // namespace poolgrad::cpu
