// `select` on flattened planes, in a pass per axis. It declines at the first sign of a NaN.
//
// Built for: avx512

#include "cpu/simd/argmax.h"
#include "families/pools/cpu/flattened/masks.h"

namespace poolgrad::cpu {
namespace {

template <typename T, typename Code>
struct Selection {
  T* values;
  Code* codes;
};

// Leaves the best of some taps at each element, and asks for the lines that follow `ahead`. Gives
// false if the source is the input, which is read-only, and may have had a NaN.
template <typename Policy, typename From, typename Earlier, typename To, typename Code, typename T>
__attribute__((noinline)) bool pass_over(const MaskedTaps& along, Index length,
                                         Selection<From, Earlier> from, Selection<To, Code> to,
                                         const T* ahead) {
  constexpr bool kMax = std::is_same_v<Policy, Max>;
  const MaskedTaps::Tap *const taps = along.taps.data(), *const end = taps + along.taps.size();
  const GroupMask* inside = along.inside.data();
  Floats sum{};  // the cheapest sign of a NaN
  for (Index start = 0; start < length; start += kGroupSize) {
    prefetch_ahead(ahead + start, kGroupSize * sizeof(T));
    Argmax best[kGroup];
    for (int i = 0; i < kGroup; ++i) {
      best[i] = {splat(Policy::template kIdentity<float>), Ints{}};
      if constexpr (std::is_const_v<From>) sum += load(from.values + start + i * kLanes);
    }
    // From the last tap to the first, each wins its ties: even with the identity.
    for (const MaskedTaps::Tap* tap = taps; tap != end; ++tap, ++inside) {
      for (int i = 0; i < kGroup; ++i) {
        const Index at = start + tap->distance + i * kLanes;
        const Mask lanes = read<Mask>(reinterpret_cast<const Mask*>(inside) + i);
        const Floats value = load(from.values + at);
        Argmax& b = best[i];
        if constexpr (kCoded<Code>) {
          const Mask wins =
              kMax ? at_least(lanes, value, b.value) : at_least(lanes, b.value, value);
          Words code = Words(splat(tap->code));  // unsigned, since idle lanes hold anything
          if constexpr (kCoded<Earlier>) code += Words(load_ints(from.codes + at));
          b = {blend(wins, value, b.value), blend(wins, Ints(code), b.code)};
        } else {
          b.value = blend(lanes, kMax ? larger(b.value, value) : smaller(b.value, value), b.value);
        }
      }
    }
    store_group(to.values + start, length - start,
                [&](int i) POOLGRAD_INLINE_LAMBDA { return Exact{best[i].value}; });
    if constexpr (kCoded<Code>) {
      store_group(to.codes + start, length - start,
                  [&](int i) POOLGRAD_INLINE_LAMBDA { return best[i].code; });
    }
  }
  return !any(sum != sum);
}

template <typename Policy, typename T, typename Code>
class FlatSelector {
 public:
  struct Passes {
    MaskedTaps d, h, w;  // with no taps for the axes that the input lacks
  };

  FlatSelector(const FlatRuns& runs, const Passes& passes, const T* x)
      : passes_(passes),
        x_(runs.with_margins(x)),
        margin_(runs.margin()),
        pitch_(runs.length() + margin_),
        values_(margin_ + (is_deep() ? 2 : 1) * pitch_),
        codes_(kCoded<Code> ? margin_ + (is_deep() ? 2 : 1) * pitch_ : 0) {}

  // Gives false if there may have been a NaN.
  bool select(Index first, Index length, T* y, Code* code) {
    const T* const x = x_.at(first, length);
    const Selection<T, Code> result{y + first, kCoded<Code> ? code + first : nullptr};
    const Selection<const T, NoCode> input{x, nullptr};
    if (passes_.h.taps.empty()) return pass_over<Policy>(passes_.w, length, input, result, x);
    // Width is reduced first: the other order would break ties column by column.
    if (!pass_over<Policy>(passes_.w, length, input, between(0), result.values)) return false;
    if (!is_deep()) return pass_over<Policy>(passes_.h, length, between(0), result, x);
    pass_over<Policy>(passes_.h, length, between(0), between(1), x);
    return pass_over<Policy>(passes_.d, length, between(1), result, x);
  }

 private:
  using WideCode = std::conditional_t<kCoded<Code>, int32_t, NoCode>;

  bool is_deep() const { return !passes_.d.taps.empty(); }

  // What one pass leaves for the next.
  Selection<float, WideCode> between(int pass) const {
    const Index at = margin_ + pass * pitch_;
    return {values_.data() + at, kCoded<Code> ? codes_.data() + at : nullptr};
  }

  const Passes& passes_;
  Overread<T> x_;
  const Index margin_, pitch_;
  const Scratch<float> values_;
  const Scratch<WideCode> codes_;
};

template <typename Policy, typename T, typename Code>
bool select_flattened(const Call& call, const T* x, T* y, Code* code) {
  using Selector = FlatSelector<Policy, T, Code>;
  const FlatRuns runs(call);
  const bool deep = !call.geometry.d.is_identity(), tall = deep || !call.geometry.h.is_identity();
  const typename Selector::Passes passes{deep ? runs.along(&Point::d, 1) : MaskedTaps{},
                                         tall ? runs.along(&Point::h, 1) : MaskedTaps{},
                                         runs.along(&Point::w, 1)};
  std::atomic<bool> clean{true};
  runs.for_each([&] {
    return [&, selector = Selector(runs, passes, x)](Index first, Index length) mutable {
      if (clean && !selector.select(first, length, y, code)) clean = false;
    };
  });
  return clean;
}

bool supports(const Call& call) {
  const Geometry& g = call.geometry;
  return is_selectable(call) && has_narrow_codes(call) && FlatRuns::suits(g);
}

bool run(const Call& call, const Buffers& b) {
  return with_policy<false>(call, b, [&](auto policy, auto*... tensors) {
    return select_flattened<decltype(policy)>(call, tensors...);
  });
}

constexpr Kernel kKernels[] = {kSelect.kernel<supports, run>("select.flattened")};

}  // namespace
}  // namespace poolgrad::cpu
