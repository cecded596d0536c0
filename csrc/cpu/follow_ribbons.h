// `scatter` and `gather` on ribbons. For each tap, one comparison of bytes finds the lanes of a
// whole group whose code names it.
#pragma once

#include "ribbon.h"

namespace poolgrad::cpu {
namespace {

// Codes lie beside the source of a scatter, and beside the result of a gather. From the highest
// code down, an input meets its outputs in ascending order.
template <bool kScatter, typename T>
__attribute__((noinline)) void follow_ribbon(const RibbonTaps& window, Index length, const T* ahead,
                                             const float* source, const uint8_t* code, T* result) {
  const RibbonTaps::Tap *const taps = window.taps.data(), *const end = taps + window.taps.size();
  const GroupMask* inside = window.inside.data();
  for (Index start = 0; start < length; start += kGroupSize) {
    prefetch_ahead(ahead + start, kGroupSize * sizeof(T)), prefetch_ahead(code + start, 1);
    prefetch_ahead(result + start, kGroupSize * sizeof(T));
    Floats found[kGroup] = {};
    for (const RibbonTaps::Tap* tap = taps; tap != end; ++tap) {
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

// A ribbon's elements as floats, with margins. Every tap loads them, so halves are widened first.
template <typename T>
class RibbonOfFloats {
 public:
  RibbonOfFloats(const Ribbons& ribbons, const T* tensor)
      : safe_(ribbons.with_margins(tensor)),
        margin_(ribbons.margin()),
        wide_(kIsHalf<T> ? ribbons.length() + 2 * margin_ : 0) {}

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
bool follow_ribbons(const Call& call, const T* source, const uint8_t* code, T* result) {
  const Geometry& g = call.geometry;
  // Every tap is checked. With more of them, that pays only where other kernels have idle lanes.
  if (!Ribbons::suits(g) || g.taps() > (g.w.input * g.inner < 24 ? 27 : 16)) return false;
  const Ribbons ribbons(call);
  const auto along = [&](auto axis) { return ribbons.along(axis, kScatter ? -1 : 1); };
  const RibbonTaps window = along(&Point::d).times(along(&Point::h)).times(along(&Point::w));
  ribbons.for_each([&] {
    return [&, sources = RibbonOfFloats(ribbons, source), codes = ribbons.with_margins(code)](
               Index first, Index length) mutable {
      follow_ribbon<kScatter>(window, length, source + first, sources.at(first, length),
                              codes.at(first, length), result + first);
    };
  });
  return true;
}

}  // namespace
}  // namespace poolgrad::cpu
