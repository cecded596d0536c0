// `select` and `scatter` for small planes, channels-first, with any windows. Transposed, the planes
// all share one indirection buffer.
//
// Built for: avx2 neon

#include "cpu/simd/argmax.h"
#include "cpu/simd/overread.h"
#include "families/pools/cpu/indirect/transposed.h"

namespace poolgrad::cpu {
namespace {

using TransposedGroup = Transposed<kGroup>;

class TransposedWindows {
 public:
  explicit TransposedWindows(const Geometry& g)
      : taps_(list_taps<float>(g, TransposedGroup::kPlanes)) {}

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
      Argmax best[kGroup];
      const Ints first = load_tap();
      for (int i = 0; i < kGroup; ++i) best[i] = {values[i], first};
      for (int32_t left = count - 1; left > 0; --left) {
        const Ints tap_code = load_tap();
        for (int i = 0; i < kGroup; ++i) best[i].update<Policy, kNans>(values[i], tap_code);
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
  using Tap = IndirectionBuffer<float>::Entry;
  const IndirectionBuffer<float> taps_;
};

template <typename Policy, typename T, typename Code>
bool select_transposed(const Call& call, const T* x, T* y, Code* code) {
  const Geometry& g = call.geometry;
  const TransposedWindows windows(g);
  const Index inputs = g.input_cells(), outputs = g.output_cells();
  parallel(call, g.outer / TransposedGroup::kPlanes, [&](Range blocks) {
    const TransposedGroup taps(inputs), values(outputs), codes(outputs);
    Overread<T> safe(x, g.outer * inputs, 0, kLanes);
    TransposedGroup::for_each_block(g.outer, blocks, [&](Index plane) {
      taps.take(safe.at(plane * inputs, TransposedGroup::kPlanes * inputs));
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
bool scatter_transposed(const Call& call, const T* values, const Code* code, T* result) {
  const Geometry& g = call.geometry;
  const TransposedWindows windows(g);
  const Index inputs = g.input_cells(), outputs = g.output_cells();
  parallel(call, g.outer / TransposedGroup::kPlanes, [&](Range blocks) {
    const TransposedGroup sums(inputs), transposed_values(outputs), codes(outputs);
    Overread<T> safe_values(values, g.outer * outputs, 0, kLanes);
    Overread<Code> safe_code(code, g.outer * outputs, 0, kLanes);
    TransposedGroup::for_each_block(g.outer, blocks, [&](Index plane) {
      transposed_values.take(safe_values.at(plane * outputs, TransposedGroup::kPlanes * outputs));
      codes.take(safe_code.at(plane * outputs, TransposedGroup::kPlanes * outputs));
      sums.clear();
      windows.scatter(transposed_values.data(), codes.data(), sums.data());
      sums.give(result + plane * inputs);
    });
  });
  return true;
}

bool supports_select(const Call& call) {
  const Geometry& g = call.geometry;
  return is_selectable(call) && call.has_tap_codes() && g.inner == 1 &&
         g.outer >= TransposedGroup::kPlanes && can_list_taps(g) && g.input_cells() <= 1 << 16;
}

bool supports_scatter(const Call& call) { return call.has_floats() && supports_select(call); }

bool select(const Call& call, const Buffers& b) {
  return with_policy<true>(call, b, [&](auto policy, auto*... tensors) {
    return select_transposed<decltype(policy)>(call, tensors...);
  });
}

bool scatter(const Call& call, const Buffers& b) {
  return with_coded_floats<true>(
      call, b, [&](auto*... tensors) { return scatter_transposed(call, tensors...); });
}

constexpr Kernel kKernels[] = {
    kSelect.kernel<supports_select, select>("select.indirect_planes"),
    kScatter.kernel<supports_scatter, scatter>("scatter.indirect_planes"),
};

}  // namespace
}  // namespace poolgrad::cpu
