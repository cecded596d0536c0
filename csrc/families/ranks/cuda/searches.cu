// `quantile` for any window on its own, by passes that narrow down the range of its key.

#include "families/ranks/cuda/ranked.h"

namespace poolgrad::cuda {

// A thread for each window. Each pass halves the range, and shrinks it to keys that the window has:
// about log2(taps) passes, and never more than the taps or a key's bits.
template <typename Key, typename I>
struct BisectWindow {
  Ranked<Key, I> p;

  // What a pass finds about the keys, beside some middle one.
  struct Pass {
    Key least = Order<Key>::kHighest;
    Key under = Order<Key>::kLowest, over = Order<Key>::kHighest;  // the nearest, on each side
    int32_t count = 0;                                             // up to the middle
    int32_t holder = -1;                                           // the middle's first tap
  };

  POOLGRAD_DEVICE Pass pass_over(const Item<I>& window, Key middle) const {
    const char* const plane = p.plane(window.slice, window.channel);
    Pass pass;
    for_each_counted(p.g, p.rule, window.at, [&](I code, I offset) {
      const Key key = p.key_at(plane, offset);
      pass.least = lesser(pass.least, key);
      if (key <= middle) pass.under = greater(pass.under, key), ++pass.count;
      if (key > middle) pass.over = lesser(pass.over, key);
      if (key == middle && pass.holder < 0) pass.holder = static_cast<int32_t>(code);
      return false;
    });
    return pass;
  }

  POOLGRAD_DEVICE void operator()(Item<I> window) const {
    Key low = Order<Key>::kHighest, high = low;
    int32_t rank = 0;
    POOLGRAD_NO_UNROLL
    for (bool is_first = true;; is_first = false) {
      const Pass pass = pass_over(window, Key((low & high) + ((low ^ high) >> 1)));
      if (is_first && pass.count > 0) {
        rank = static_cast<int32_t>(p.rule.rank_among(pass.count));
        low = pass.least, high = p.order.is_nan(low) ? low : pass.under;
      } else if (low == high) {
        return p.put_tap(window, pass.holder);
      } else {
        pass.count > rank ? high = pass.under : low = pass.over;
      }
    }
  }
};

// A block for each window. Each pass finds one more byte of the key, from a histogram.
template <typename Key>
struct RadixSelectWindow {
  static constexpr int kThreads = 256, kRegisters = 64;
  static constexpr bool kCooperates = true;

  struct Shared {
    int32_t histogram[256];
    int32_t digit, rank, winner;
  };

  Ranked<Key, int32_t> p;
  Grid<Index> windows;
  Index first = 0;

  // Calls f(code, key) for this thread's share of the taps that count, with keys from 0.
  template <typename F>
  POOLGRAD_DEVICE void for_each_own(int32_t thread, const Item<int32_t>& window, const F& f) const {
    const Border border = p.rule.border;
    const char* const plane = p.plane(window.slice, window.channel);
    const RangeOf<int32_t> d = counted_taps(border, p.g.d, window.at.d),
                           h = counted_taps(border, p.g.h, window.at.h),
                           w = counted_taps(border, p.g.w, window.at.w);
    const uint32_t height = h.size(), width = w.size();
    POOLGRAD_NO_UNROLL
    for (uint32_t n = thread; n < d.size() * height * width; n += kThreads) {
      const PointOf<int32_t> tap{d.begin + int32_t(n / width / height),
                                 h.begin + int32_t(n / width % height),
                                 w.begin + int32_t(n % width)};
      if (!p.rule.footprint.has(tap.d, tap.h, tap.w)) continue;
      const Key key = p.key_at(plane, offset_at(border, p.g, p.g.position(window.at, tap)));
      f(p.g.code_of(tap), Bits<Key>(key ^ Order<Key>::kLowest));
    }
  }

  // For one thread. The first histogram has all the taps, and so says which rank is wanted.
  POOLGRAD_DEVICE void choose_digit(Shared& shared, bool is_first) const {
    int32_t count = 0, digit = 0;
    POOLGRAD_UNROLL_4
    for (int i = 0; is_first && i < 256; ++i) count += shared.histogram[i];
    int32_t rank = is_first ? static_cast<int32_t>(p.rule.rank_among(count)) : shared.rank;
    while (digit < 255 && rank >= shared.histogram[digit]) rank -= shared.histogram[digit++];
    shared.digit = digit, shared.rank = rank;
  }

  POOLGRAD_DEVICE void operator()(Thread thread) const {
    Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
    const Item<Index> item = windows.item(first + thread.block);
    const Item<int32_t> window{item.slice,
                               {int32_t(item.at.d), int32_t(item.at.h), int32_t(item.at.w)},
                               int32_t(item.channel)};
    if (thread.id == 0) shared.winner = INT32_MAX;
    Bits<Key> wanted = 0, known = 0;
    POOLGRAD_NO_UNROLL
    for (int shift = 8 * sizeof(Key) - 8; shift >= p.spare_bits; shift -= 8) {
      shared.histogram[thread.id] = 0;
      barrier();
      bool has_nan = false;
      for_each_own(thread.id, window, [&](int32_t, Bits<Key> key) {
        has_nan |= p.order.floating() && key == 0;
        if ((key & known) == wanted) atomic_increment(shared.histogram + (key >> shift & 255));
      });
      if (any_in_block(has_nan)) break;  // in the first pass, with the key of a NaN still wanted
      if (thread.id == 0) choose_digit(shared, known == 0);
      barrier();
      wanted |= Bits<Key>(shared.digit) << shift, known |= Bits<Key>(255) << shift;
    }
    int32_t winner = INT32_MAX;
    for_each_own(thread.id, window, [&](int32_t code, Bits<Key> key) {
      if (key == wanted) winner = lesser(winner, code);
    });
    if (winner < INT32_MAX) atomic_min(&shared.winner, winner);
    barrier();
    if (thread.id == 0) p.put_tap(window, shared.winner < INT32_MAX ? shared.winner : -1);
  }
};

namespace {

bool bisect(const QuantileCall& call, const Buffers& b) {
  const Geometry& g = call.geometry;
  return with_key(call, [&](auto key) {
    with_index(g, [&](auto index) {
      using I = decltype(index);
      launch(Machine(call.services), g.outer, Grid<I>(g.output_size(), g.inner),
             BisectWindow<decltype(key), I>{{call, b}});
    });
    return true;
  });
}

bool radix_select(const QuantileCall& call, const Buffers& b) {
  const Geometry& g = call.geometry;
  return with_key(call, [&](auto key) {
    using Block = RadixSelectWindow<decltype(key)>;
    const Grid<Index> windows(g.output_size(), g.inner);
    launch_blocks(call, g.outer * windows.items(), sizeof(typename Block::Shared),
                  Block{{call, b}, windows});
    return true;
  });
}

constexpr Kernel kKernels[] = {
    kQuantile.kernel<has_32_bit_offsets, radix_select>("quantile.reduction"),
    kQuantile.kernel<always, bisect>("quantile.any"),
};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda
