// `gather` for small channels-last windows: each output keeps the one tap that its code names.
//
// Built for: avx512 avx2 neon

#include "families/pools/cpu/general/window_rows.h"

namespace poolgrad::cpu {
namespace {

template <typename T, typename Code>
__attribute__((noinline)) void gather_row(WindowRow row, const T* x, const Code* code, T* y) {
  for_each_group(row.table, kLanes, [&](TapRun run, auto from, auto to) POOLGRAD_INLINE_LAMBDA {
    Ints chosen[kGroup];
    Floats picked[kGroup];
    for (int i = 0; i < kGroup; ++i) chosen[i] = load_ints(code + to[i]), picked[i] = Floats{};
    row.ahead.step();
    row.for_each_tap(x, run, [&](const T* cell, Ints tap_code) POOLGRAD_INLINE_LAMBDA {
      for (int i = 0; i < kGroup; ++i) {
        picked[i] = blend(chosen[i] == tap_code, load(cell + from[i]), picked[i]);
      }
    });
    prefetch_group(y, to);
    for (int i = 0; i < kGroup; ++i) store(y + to[i], Exact{picked[i]});
  });
}

template <typename T, typename Code>
bool gather_channels(const Call& call, const T* x, const Code* code, T* y) {
  parallel_window_rows(
      call, x, [&](const WindowRow& row) { gather_row(row, x, code + row.at, y + row.at); });
  return true;
}

bool supports(const Call& call) {
  const Geometry& g = call.geometry;
  return call.has_floats() && call.has_byte_codes() && g.inner >= kLanes && !g.has_empty_window();
}

bool run(const Call& call, const Buffers& b) {
  return with_coded_floats<false>(
      call, b, [&](auto*... tensors) { return gather_channels(call, tensors...); });
}

constexpr Kernel kKernels[] = {kGather.kernel<supports, run>("gather.channels")};

}  // namespace
}  // namespace poolgrad::cpu
