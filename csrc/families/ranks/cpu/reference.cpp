// `quantile`, a window at a time, in time linear in its taps.
#include "families/ranks/ranks.h"

#include <utility>

#include "cpu/runtime/interrupts.h"
#include "cpu/runtime/parallel.h"
#include "cpu/runtime/scratch.h"

namespace poolgrad::cpu {
namespace {

// Quickselect. It parts the keys without a branch, which could not be predicted.
template <typename Key>
Key nth_key(Key* keys, Key* spare, Index count, Index rank) {
  for (uint64_t random = 1;;) {
    const auto draw = [&] {
      random = random * 6364136223846793005 + 1;
      return keys[(random >> 32) * count >> 32];
    };
    const Key a = draw(), b = draw(), pivot = clamped(draw(), lesser(a, b), greater(a, b));
    Index below = 0, above = 0;
    for (Index i = 0; i < count; ++i) {
      const Key key = keys[i];
      keys[below] = spare[above] = key;
      below += key<pivot, above += key> pivot;
    }
    if (rank < below) {
      count = below;
    } else if (rank >= count - above) {
      rank -= count - above, count = above, std::swap(keys, spare);
    } else {
      return pivot;
    }
  }
}

template <typename Key>
void select_each(const QuantileCall& call, Order<Key> order, const Key* x, Key* y, void* code) {
  const Geometry g = call.geometry;
  const Quantile rule = call.settings;
  const Index most = rule.border == Border::kNone ? lesser(rule.taps, g.input_cells()) : rule.taps;
  parallel(weighed(call, 8), g.outer * g.output_cells() * g.inner, [&](Range outputs) {
    const Scratch<Key> scratch(2 * most);
    for (Index at = outputs.begin; at < outputs.end; ++at) {
      if (most > 4096 || at % 4096 == 0) heed_interrupts();
      const Index cell = at / g.inner, row = cell / g.w.output, layer = row / g.h.output;
      const Point o{layer % g.d.output, row % g.h.output, cell % g.w.output};
      const Key* const plane = x + layer / g.d.output * g.input_cells() * g.inner + at % g.inner;
      const auto bits_at = [&](Index offset) { return offset < 0 ? Key{} : plane[offset]; };

      Key *const keys = scratch.data(), *end = keys;
      for_each_counted(g, rule, o, [&](Index, Index offset) {
        return order.is_nan(*end++ = order.key_of(bits_at(offset)));
      });
      y[at] = 0;
      int32_t winner = -1;
      if (end != keys) {
        const Index count = end - keys;
        const Key key =
            order.is_nan(end[-1]) ? end[-1] : nth_key(keys, end, count, rule.rank_among(count));
        for_each_counted(g, rule, o, [&](Index tap, Index offset) {
          if (order.key_of(bits_at(offset)) != key) return false;
          y[at] = bits_at(offset), winner = static_cast<int32_t>(tap);
          return true;
        });
      }
      if (code) store_code(code, call.code_type, at, winner);
    }
  });
}

bool run(const QuantileCall& call, const Buffers& b) {
  return with_order(call, b, [&](auto order, auto* x, auto* y) {
    return select_each(call, order, x, y, b.result_code), true;
  });
}

constexpr Kernel kKernels[] = {kQuantile.kernel<always, run>("quantile.reference")};
[[maybe_unused]] const bool offered = offer(kKernels, "");

}  // namespace
}  // namespace poolgrad::cpu
