// `mode`, with a thread for each window. It sorts a small window in its registers. In any other, a
// pass over the taps counts the votes for one value, so the cost grows with the number of values.
#include "families/ranks/cuda/ranked.h"
#include "families/ranks/mode.h"

namespace poolgrad::cuda {

template <typename Key, typename I>
struct CountVotes {
  CountVotes(const ModeCall& call, const Buffers& b)
      : p(as_quantile(call), b),
        ignores(call.settings.ignores),
        ignored(Key(uint64_t(call.settings.ignored) << p.spare_bits)) {}

  Ranked<Key, I> p;
  bool ignores;
  Key ignored;  // its bits, placed as those of a loaded element are

  // Whether the window that starts there needs neither padding nor a footprint, as most do not.
  POOLGRAD_DEVICE bool is_whole(PointOf<I> first) const {
    const GeometryOf<I>& g = p.g;
    return lesser(first.d, lesser(first.h, first.w)) >= 0 && first.d + g.d.reach() < g.d.input &&
           first.h + g.h.reach() < g.h.input && first.w + g.w.reach() < g.w.input &&
           !p.rule.footprint.marks;
  }

  // Calls f(code, key) for the taps that count.
  template <typename F>
  POOLGRAD_DEVICE void for_each_key(const Item<I>& window, const F& f) const {
    const GeometryOf<I>& g = p.g;
    const char* const plane = p.plane(window.slice, window.channel);
    if (!is_whole(g.position(window.at, {0, 0, 0}))) {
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

// Batcher's odd-even merge sort, for any size.
template <int kSize>
POOLGRAD_DEVICE void sort_in_registers(int32_t (&values)[kSize]) {
  POOLGRAD_UNROLL
  for (int round = 0; round < 6; ++round) {
    POOLGRAD_UNROLL
    for (int pass = 0; pass < 6; ++pass) {
      const int run = 1 << round, gap = run >> pass;
      POOLGRAD_UNROLL
      for (int low = 0; low < kSize; ++low) {
        const int high = low + gap;
        if (gap == 0 || run >= kSize || high >= kSize) continue;
        if (low / (2 * run) != high / (2 * run) || ((low & gap) == 0) != (pass == 0)) continue;
        const int32_t least = lesser(values[low], values[high]);
        values[high] = greater(values[low], values[high]), values[low] = least;
      }
    }
  }
}

// A ballot is a key in 32 bits. A tap without a vote has one that no other has, above all keys.
// The window's taps fill the last of the slots.
template <typename Key, int kSlots>
struct SortBallots : CountVotes<Key, int32_t> {
  static_assert(kSlots <= 64);
  static constexpr int kRegisters = kSlots > 32 ? 168 : 80;
  static constexpr int32_t kIgnored = INT32_MAX - 255, kAbsent = kIgnored + kSlots;
  static constexpr int kGroup = kSlots % 9 ? 8 : 9;  // of loads in flight
  using CountVotes<Key, int32_t>::p;

  SortBallots(const ModeCall& call, const Buffers& b)
      : CountVotes<Key, int32_t>(call, b), spare(kSlots - int32_t(call.geometry.taps())) {
    const Geometry& g = call.geometry;
    for (int32_t slot = 0; slot < kSlots; ++slot) {
      const Point tap = g.tap_of(greater(slot - spare, 0));
      const Point step{tap.d * g.d.dilation, tap.h * g.h.dilation, tap.w * g.w.dilation};
      steps[slot] = int32_t(g.input_cell(step) * g.inner);
    }
  }

  int32_t spare, steps[kSlots];

  // `lost` gets a bit if the value has no ballot. Whole numbers in float64 leave the low half
  // empty.
  template <bool kFloats>
  POOLGRAD_DEVICE int32_t ballot_of(Key bits, uint32_t& lost) const {
    if constexpr (kFloats) {
      const Key key = p.order.key_of(bits);
      if (sizeof(Key) == 8) lost |= uint32_t(key);
      return int32_t(key >> (8 * sizeof(Key) - 32));
    } else if constexpr (sizeof(Key) == 8) {
      lost |= uint32_t((uint64_t(bits) + (1u << 30)) >> 32) | (uint32_t(bits) + (1u << 30)) >> 31;
      return int32_t(bits);
    } else {
      const int32_t ballot = (bits ^ p.order.flip) >> p.spare_bits;
      return lost |= ballot >= kIgnored, ballot;
    }
  }

  template <bool kFloats>
  POOLGRAD_DEVICE void read_whole(const char* start, int32_t (&ballots)[kSlots],
                                  uint32_t& lost) const {
    POOLGRAD_UNROLL
    for (int first = 0; first < kSlots; first += kGroup) {
      Key bits[kGroup];
      p.load(start, [&](int i) { return steps[first + i] & INT32_MAX; }, bits);
      POOLGRAD_UNROLL
      for (int i = 0; i < kGroup; ++i) {
        const int32_t ballot = ballot_of<kFloats>(bits[i], lost);
        ballots[first + i] = first + i < spare ? kAbsent + first + i : ballot;
      }
    }
  }

  POOLGRAD_DEVICE int32_t any_ballot(Key bits, uint32_t& lost) const {
    return p.order.floating() ? ballot_of<true>(bits, lost) : ballot_of<false>(bits, lost);
  }

  // Registers have no addresses, so each tap pushes the others along.
  POOLGRAD_DEVICE void read_any(const Item<int32_t>& window, const char* plane,
                                int32_t (&ballots)[kSlots], uint32_t& lost) const {
    POOLGRAD_UNROLL
    for (int i = 0; i < kSlots; ++i) ballots[i] = kAbsent + i;
    PointOf<int32_t> tap{0, 0, 0};
    POOLGRAD_NO_UNROLL
    for (int32_t slot = spare; slot < kSlots; ++slot) {
      const int32_t offset = offset_at(p.rule.border, p.g, p.g.position(window.at, tap));
      const bool counts = offset != kUncounted && p.rule.footprint.has(tap.d, tap.h, tap.w);
      POOLGRAD_UNROLL
      for (int i = 1; i < kSlots; ++i) ballots[i - 1] = ballots[i];
      ballots[kSlots - 1] =
          counts ? any_ballot(p.bits_at(plane, offset), lost) : kAbsent + kSlots + slot;
      if (++tap.w == p.g.w.kernel) tap.w = 0, ++tap.h;
      if (tap.h == p.g.h.kernel) tap.h = 0, ++tap.d;
    }
  }

  // The first of the longest runs, or a NaN, which has the least key.
  POOLGRAD_DEVICE int32_t elect(const int32_t (&ballots)[kSlots]) const {
    int32_t sorted[kSlots];
    POOLGRAD_UNROLL
    for (int i = 0; i < kSlots; ++i) sorted[i] = ballots[i];
    sort_in_registers(sorted);
    int32_t leader = sorted[0], run = 0, most = 0;
    POOLGRAD_UNROLL
    for (int i = 1; i < kSlots; ++i) {
      run = sorted[i] == sorted[i - 1] ? run + 1 : 0;
      if (run > most) most = run, leader = sorted[i];
    }
    return p.order.floating() && sorted[0] == INT32_MIN ? INT32_MIN : leader;
  }

  POOLGRAD_DEVICE void operator()(Item<int32_t> window) const {
    const char* const plane = p.plane(window.slice, window.channel);
    const PointOf<int32_t> first = p.g.position(window.at, {0, 0, 0});
    const bool whole = this->is_whole(first);
    const char* const start =
        plane + Index{whole ? p.g.input_cell(first) * p.g.inner : 0} * p.bytes();
    int32_t ballots[kSlots];
    uint32_t lost = 0;
    if (!whole) {
      read_any(window, plane, ballots, lost);
    } else {
      p.order.floating() ? read_whole<true>(start, ballots, lost)
                         : read_whole<false>(start, ballots, lost);
    }
    if (lost) return CountVotes<Key, int32_t>::operator()(window);
    const int32_t ignored = any_ballot(this->ignored, lost);
    if (this->ignores && !lost) {
      POOLGRAD_UNROLL
      for (int i = 0; i < kSlots; ++i)
        ballots[i] = ballots[i] == ignored ? kIgnored + i : ballots[i];
    }
    const int32_t leader = elect(ballots);
    int32_t slot = kSlots - 1;
    POOLGRAD_UNROLL
    for (int i = kSlots - 2; i >= 0; --i) slot = ballots[i] == leader ? i : slot;
    if (!whole) return p.put_tap(window, leader < kAbsent ? slot - spare : -1);
    p.put(window, p.bits_at(start, steps[slot]), slot - spare);
  }
};

namespace {

template <typename I, typename Body>
void launch_on_windows(const ModeCall& call, const Body& body) {
  const Geometry& g = call.geometry;
  launch(Machine(call.services), g.outer, Grid<I>(g.output_size(), g.inner), body);
}

bool count_votes(const ModeCall& call, const Buffers& b) {
  return with_key(as_quantile(call), [&](auto key) {
    with_index(call.geometry, [&](auto index) {
      using I = decltype(index);
      launch_on_windows<I>(call, CountVotes<decltype(key), I>(call, b));
    });
    return true;
  });
}

bool fits_registers(const Call& call) {
  return call.geometry.taps() <= 64 && fits_32_bits(call.geometry);
}

bool sort_ballots(const ModeCall& call, const Buffers& b) {
  return with_key(as_quantile(call), [&](auto key) {
    using Key = decltype(key);
    const auto run = [&](const auto& body) { return launch_on_windows<int32_t>(call, body), true; };
    const Index taps = call.geometry.taps();
    return taps <= 9    ? run(SortBallots<Key, 9>(call, b))
           : taps <= 27 ? run(SortBallots<Key, 27>(call, b))
                        : run(SortBallots<Key, 64>(call, b));
  });
}

constexpr Kernel kKernels[] = {
    kMode.kernel<fits_registers, sort_ballots>("mode.network"),
    kMode.kernel<always, count_votes>("mode.any"),
};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda
