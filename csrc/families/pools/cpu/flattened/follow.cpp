// `scatter` and `gather` on flattened planes. For each tap, one comparison of bytes finds the lanes
// of a whole group whose code names it.
//
// Built for: avx512

#include "families/pools/cpu/flattened/masks.h"

namespace poolgrad::cpu {
namespace {

// Codes lie beside the source of a scatter, and beside the result of a gather. From the highest
// code down, an input meets its outputs in ascending order.
template <bool kScatter, typename T>
__attribute__((noinline)) void follow_run(const MaskedTaps& window, Index length, const T* ahead,
                                          const float* source, const uint8_t* code, T* result) {
  const MaskedTaps::Tap *const taps = window.taps.data(), *const end = taps + window.taps.size();
  const GroupMask* inside = window.inside.data();
  for (Index start = 0; start < length; start += kGroupSize) {
    prefetch_ahead(ahead + start, kGroupSize * sizeof(T)), prefetch_ahead(code + start, 1);
    prefetch_ahead(result + start, kGroupSize * sizeof(T));
    Floats found[kGroup] = {};
    for (const MaskedTaps::Tap* tap = taps; tap != end; ++tap) {
      const Index at = start + tap->distance;
      Mask named[kGroup];
      find_bytes(*inside++, code + (kScatter ? at : start), tap->code, named);
      for (int i = 0; i < kGroup; ++i) {
        const Floats value = load(source + at + i * kLanes);
        found[i] = blend(named[i], kScatter ? found[i] + value : value, found[i]);
      }
    }
    store_group(result + start, length - start, [&](int i) POOLGRAD_INLINE_LAMBDA {
      return std::conditional_t<kScatter, Floats, Exact>{found[i]};
    });
  }
}

// A run's elements as floats, with margins. Every tap loads them, so halves are widened first.
template <typename T>
class RunOfFloats {
 public:
  RunOfFloats(const FlatRuns& runs, const T* tensor)
      : safe_(runs.with_margins(tensor)),
        margin_(runs.margin()),
        wide_(kIsHalf<T> ? runs.length() + 2 * margin_ : 0) {}

  const float* at(Index first, Index length) {
    const T* const from = safe_.at(first, length);
    if constexpr (kIsHalf<T>) {
      float* const to = wide_.data() + margin_;
      for (Index i = 0; i < length; i += kLanes) store(to + i, load(from + i));
      return to;
    } else {
      return from;
    }
  }

 private:
  Overread<T> safe_;
  const Index margin_;
  const Scratch<float> wide_;
};

template <bool kScatter, typename T>
bool follow_flattened(const Call& call, const T* source, const uint8_t* code, T* result) {
  const FlatRuns runs(call);
  const auto along = [&](auto axis) { return runs.along(axis, kScatter ? -1 : 1); };
  const MaskedTaps window = along(&Point::d).times(along(&Point::h)).times(along(&Point::w));
  runs.for_each([&] {
    return [&, sources = RunOfFloats(runs, source), codes = runs.with_margins(code)](
               Index first, Index length) mutable {
      follow_run<kScatter>(window, length, source + first, sources.at(first, length),
                           codes.at(first, length), result + first);
    };
  });
  return true;
}

bool supports(const Call& call) {
  const Geometry& g = call.geometry;
  return call.has_floats() && call.has_byte_codes() && FlatRuns::suits(g);
}

bool scatter(const Call& call, const Buffers& b) {
  return with_coded_floats<false>(
      call, b, [&](auto*... tensors) { return follow_flattened<true>(call, tensors...); });
}

bool gather(const Call& call, const Buffers& b) {
  return with_coded_floats<false>(
      call, b, [&](auto*... tensors) { return follow_flattened<false>(call, tensors...); });
}

constexpr Kernel kKernels[] = {
    kScatter.kernel<supports, scatter>("scatter.flattened"),
    kGather.kernel<supports, gather>("gather.flattened"),
};

}  // namespace
}  // namespace poolgrad::cpu
