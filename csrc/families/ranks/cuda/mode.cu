// `mode` for any window, with a thread for each. A pass over the taps counts the votes for one
// value, so the cost grows with the number of values in the window.
#include "families/ranks/cuda/ranked.h"
#include "families/ranks/mode.h"

namespace poolgrad::cuda {

template <typename Key, typename I>
struct CountVotes {
  Ranked<Key, I> p;
  bool ignores;
  Key ignored;  // its bits, placed as those of a loaded element are

  // Calls f(code, key) for the taps that count. Most windows have all theirs inside the input.
  template <typename F>
  POOLGRAD_DEVICE void for_each_key(const Item<I>& window, const F& f) const {
    const GeometryOf<I>& g = p.g;
    const char* const plane = p.plane(window.slice, window.channel);
    const PointOf<I> first = g.position(window.at, {0, 0, 0});
    const bool inside = lesser(first.d, lesser(first.h, first.w)) >= 0 &&
                        first.d + g.d.reach() < g.d.input && first.h + g.h.reach() < g.h.input &&
                        first.w + g.w.reach() < g.w.input;
    if (!inside || p.rule.footprint.marks) {
      return for_each_counted(g, p.rule, window.at, [&](I code, I offset) {
        return f(code, p.key_at(plane, offset)), false;
      });
    }
    I code = 0;
    POOLGRAD_NO_UNROLL
    for (I d = 0; d < g.d.kernel; ++d) {
      POOLGRAD_NO_UNROLL
      for (I h = 0; h < g.h.kernel; ++h) {
        const I row = g.input_cell(g.position(window.at, {d, h, 0}));
        POOLGRAD_NO_UNROLL
        for (I w = 0; w < g.w.kernel; ++w) {
          f(code++, p.key_at(plane, (row + w * g.w.dilation) * g.inner));
        }
      }
    }
  }

  // The first pass counts the first tap's value, which in a map of labels mostly settles it. Then
  // the other values take turns, upwards, while enough votes are left to win.
  POOLGRAD_DEVICE void operator()(Item<I> window) const {
    const Key ignored_key = p.order.key_of(ignored);
    Key value = 0, opener = 0, leader = 0;
    int32_t left = 0, most = -1, winner = -1;
    POOLGRAD_NO_UNROLL
    for (bool is_first = true;; is_first = false) {
      Key next = Order<Key>::kHighest;
      int32_t taps = 0, votes = 0, holder = -1;
      for_each_key(window, [&](I code, Key key) {
        if (is_first && taps++ == 0) value = opener = key;
        if (key == value && votes++ == 0) holder = static_cast<int32_t>(code);
        if (key != opener && (is_first || key > value)) next = lesser(next, key);
      });
      left += taps - votes;
      if (ignores && value == ignored_key) votes = 0;
      const bool is_nan = p.order.is_nan(value);
      if (is_nan || votes > most || (votes == most && value < leader)) {
        most = votes, leader = value, winner = holder;
      }
      // A NaN has the least key, so it comes next if it has not come.
      if (is_nan || left == 0 || (left < most && !p.order.is_nan(next))) break;
      value = next;
    }
    p.put_tap(window, winner);
  }
};

namespace {

bool count_votes(const ModeCall& call, const Buffers& b) {
  const Geometry& g = call.geometry;
  const QuantileCall ranks = as_quantile(call);
  return with_key(ranks, [&](auto key) {
    with_index(g, [&](auto index) {
      using Key = decltype(key);
      using I = decltype(index);
      const Ranked<Key, I> p(ranks, b);
      const Key ignored = Key(uint64_t(call.settings.ignored) << p.spare_bits);
      launch(Machine(call.services), g.outer, Grid<I>(g.output_size(), g.inner),
             CountVotes<Key, I>{p, call.settings.ignores, ignored});
    });
    return true;
  });
}

constexpr Kernel kKernels[] = {kMode.kernel<always, count_votes>("mode.any")};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda
