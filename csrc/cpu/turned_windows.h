// `select` and `scatter` for small planes, channels-first, with any windows. Turned, the planes all
// share one list of the windows' taps.
#pragma once

#include "contest.h"
#include "overread.h"
#include "turned.h"

namespace poolgrad::cpu {
namespace {

using TurnedGroup = Turned<kGroup>;

class TurnedWindows {
 public:
  // A block must stay in the cache, and windows that overlap much are better off sharing work.
  static bool suits(const Geometry& g) {
    if (g.inner > 1 || g.outer < TurnedGroup::kPlanes || g.has_empty_window()) return false;
    if (g.input_cells() + 2 * g.output_cells() > 1280) return false;
    return g.taps() <= kMaxByteTaps && g.output_cells() * g.taps() <= 4096;
  }

  explicit TurnedWindows(const Geometry& g) : taps_(list_taps<float>(g, TurnedGroup::kPlanes)) {}

  // Without kNans, gives false if there may have been one.
  template <typename Policy, bool kNans, bool kWithCodes>
  __attribute__((noinline)) bool select(const float* x, float* y, float* code) const {
    const Tap* tap = taps_.entries.data();
    Floats sum{};  // the cheapest sign of a NaN
    for (const int32_t count : taps_.counts) {
      Floats values[kGroup];
      const auto load_tap = [&]() POOLGRAD_INLINE_LAMBDA {
        for (int i = 0; i < kGroup; ++i) values[i] = load(x + tap->offset + i * kLanes);
        sum += sum_of(values);
        return Ints(splat(tap++->tag));
      };
      Best best[kGroup];
      const Ints first = load_tap();
      for (int i = 0; i < kGroup; ++i) best[i] = {values[i], first};
      for (int32_t left = count - 1; left > 0; --left) {
        const Ints tap_code = load_tap();
        for (int i = 0; i < kGroup; ++i) best[i].meet<Policy, kNans>(values[i], tap_code);
      }
      for (int i = 0; i < kGroup; ++i, y += kLanes, code += kLanes) {
        store(y, best[i].value);
        if constexpr (kWithCodes) write(code, best[i].code);
      }
    }
    return kNans || !any(sum != sum);
  }

  __attribute__((noinline)) void scatter(const float* values, const float* code,
                                         float* sums) const {
    const Tap* tap = taps_.entries.data();
    for (const int32_t count : taps_.counts) {
      Floats value[kGroup], chosen[kGroup];
      for (int i = 0; i < kGroup; ++i, values += kLanes, code += kLanes) {
        value[i] = load(values), chosen[i] = load(code);
      }
      for (const Tap* const end = tap + count; tap != end; ++tap) {
        const Tap t = *tap;  // a copy stays in registers across the stores
        for (int i = 0; i < kGroup; ++i) {
          float* const sum = sums + t.offset + i * kLanes;
          store(sum, load(sum) + keep(Ints(chosen[i]) == Ints(splat(t.tag)), value[i]));
        }
      }
    }
  }

 private:
  using Tap = CellLists<float>::Entry;
  const CellLists<float> taps_;
};

template <typename Policy, typename T, typename Code>
bool select_turned(const Call& call, const T* x, T* y, Code* code) {
  const Geometry& g = call.geometry;
  // Rows that fill their vectors, and are quick to deal out, are quicker as they are.
  const bool long_rows = g.w.output >= 2 * kLanes && g.w.stride <= 2 && !g.adaptive();
  if (long_rows || !TurnedWindows::suits(g)) return false;
  const TurnedWindows windows(g);
  const Index inputs = g.input_cells(), outputs = g.output_cells();
  parallel(call, g.outer / TurnedGroup::kPlanes, [&](Range blocks) {
    const TurnedGroup taps(inputs), values(outputs), codes(outputs);
    Overread<T> safe(x, g.outer * inputs, 0, kLanes);
    TurnedGroup::for_each_block(g.outer, blocks, [&](Index plane) {
      taps.take(safe.at(plane * inputs, TurnedGroup::kPlanes * inputs));
      if (!windows.select<Policy, false, kCoded<Code>>(taps.data(), values.data(), codes.data())) {
        windows.select<Policy, true, kCoded<Code>>(taps.data(), values.data(), codes.data());
      }
      values.give(y + plane * outputs);
      if constexpr (kCoded<Code>) codes.give(code + plane * outputs);
    });
  });
  return true;
}

template <typename T, typename Code>
bool scatter_turned(const Call& call, const T* values, const Code* code, T* result) {
  const Geometry& g = call.geometry;
  if (!TurnedWindows::suits(g)) return false;
  const TurnedWindows windows(g);
  const Index inputs = g.input_cells(), outputs = g.output_cells();
  parallel(call, g.outer / TurnedGroup::kPlanes, [&](Range blocks) {
    const TurnedGroup sums(inputs), turned_values(outputs), codes(outputs);
    Overread<T> safe_values(values, g.outer * outputs, 0, kLanes);
    Overread<Code> safe_code(code, g.outer * outputs, 0, kLanes);
    TurnedGroup::for_each_block(g.outer, blocks, [&](Index plane) {
      turned_values.take(safe_values.at(plane * outputs, TurnedGroup::kPlanes * outputs));
      codes.take(safe_code.at(plane * outputs, TurnedGroup::kPlanes * outputs));
      sums.clear();
      windows.scatter(turned_values.data(), codes.data(), sums.data());
      sums.give(result + plane * inputs);
    });
  });
  return true;
}

}  // namespace
}  // namespace poolgrad::cpu
