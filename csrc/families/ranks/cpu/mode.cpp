// `mode`: small windows compare all pairs of taps, and any others are sorted.
#include "families/ranks/mode.h"

#include <algorithm>
#include <atomic>

#include "cpu/runtime/interrupts.h"
#include "cpu/runtime/parallel.h"
#include "cpu/runtime/scratch.h"

namespace poolgrad::cpu {
namespace {

// Of some keys, which it sorts. There must be one.
int64_t commonest(int64_t* keys, int64_t* end, bool ignores, int64_t ignored) {
  std::sort(keys, end);
  int64_t winner = *keys;
  for (Index most = 0; keys != end;) {
    const int64_t key = *keys;
    Index votes = 0;
    for (; keys != end && *keys == key; ++keys) ++votes;
    if (votes > most && !(ignores && key == ignored)) most = votes, winner = key;
  }
  return winner;
}

template <typename Key>
void sort_each(const ModeCall& call, Order<Key> order, const Key* x, Key* y, void* code) {
  const Geometry g = call.geometry;
  const Mode rule = call.settings;
  const Index most = rule.border == Border::kNone ? lesser(rule.taps, g.input_cells()) : rule.taps;
  parallel(weighed(call, 8), g.outer * g.output_cells() * g.inner, [&](Range outputs) {
    const Scratch<int64_t> scratch(most);
    for (Index at = outputs.begin; at < outputs.end; ++at) {
      if (most > 1024 || at % 1024 == 0) heed_interrupts();
      const Index cell = at / g.inner, row = cell / g.w.output, layer = row / g.h.output;
      const Point o{layer % g.d.output, row % g.h.output, cell % g.w.output};
      const Key* const plane = x + layer / g.d.output * g.input_cells() * g.inner + at % g.inner;
      const auto bits_at = [&](Index offset) { return offset < 0 ? Key{} : plane[offset]; };

      int64_t *const keys = scratch.data(), *end = keys;
      for_each_counted(g, rule, o, [&](Index, Index offset) {
        return order.is_nan(Key(*end++ = order.key_of(bits_at(offset))));
      });
      y[at] = 0;
      int32_t winner = -1;
      if (end != keys) {
        const int64_t key = order.is_nan(Key(end[-1])) ? end[-1]
                                                       : commonest(keys, end, rule.ignores,
                                                                   order.key_of(Key(rule.ignored)));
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

bool by_sorting(const ModeCall& call, const Buffers& b) {
  return with_order(as_quantile(call), b, [&](auto order, auto* x, auto* y) {
    return sort_each(call, order, x, y, b.result_code), true;
  });
}

// A ballot is a key in 32 bits. These three stand for no value, and no key may be one of them.
constexpr int32_t kNanBallot = INT32_MIN, kIgnoredBallot = INT32_MAX - 1, kNoBallot = INT32_MAX;

// Every processor has vectors of this size.
using Ballots = int32_t __attribute__((vector_size(16)));
constexpr Index kLanes = 4, kVectors = 4, kBlock = kLanes * kVectors, kSegment = 128;

Ballots load(const int32_t* p) {
  Ballots v;
  __builtin_memcpy(&v, p, sizeof v);
  return v;
}

// For a block of windows, whose tap t is at ballots + starts[t], each winner's t, or -1. A tap gets
// the votes of itself and of later ones, so the first that holds a value has more than the others.
// Unless a NaN may follow, the count ends once no window's leader can be caught.
void elect(const int32_t* ballots, const Index* starts, int32_t taps, bool has_nan,
           int32_t* winners) {
  const Ballots zero{};
  Ballots most[kVectors], leader[kVectors], winner[kVectors];
  for (Index v = 0; v < kVectors; ++v) {
    most[v] = zero, leader[v] = zero + kNoBallot, winner[v] = zero - 1;
  }
  for (int32_t t = 0; t < taps; ++t) {
    Ballots own[kVectors], votes[kVectors];
    for (Index v = 0; v < kVectors; ++v) {
      own[v] = load(ballots + starts[t] + v * kLanes);
      votes[v] = ((own[v] == kNanBallot) & taps) + 1;
    }
    for (int32_t later = t + 1; later < taps; ++later) {
      const int32_t* const others = ballots + starts[later];
      for (Index v = 0; v < kVectors; ++v) votes[v] -= load(others + v * kLanes) == own[v];
    }
    const int32_t enough = lesser(taps / 2, taps - t - 1);
    Ballots settled = zero - 1;
    for (Index v = 0; v < kVectors; ++v) {
      const Ballots valid = votes[v] & (own[v] < kIgnoredBallot);
      const Ballots wins = valid > most[v] + (own[v] < leader[v]);  // True is -1.
      most[v] ^= (most[v] ^ valid) & wins;
      leader[v] ^= (leader[v] ^ own[v]) & wins;
      winner[v] ^= (winner[v] ^ t) & wins;
      settled &= most[v] > enough;
    }
    if (!has_nan && (settled[0] & settled[1] & settled[2] & settled[3])) break;
  }
  __builtin_memcpy(winners, winner, sizeof winner);
}

// Gives false if the key has no ballot. Whole numbers in float64 leave its low half empty.
template <typename Key>
bool to_ballot(Order<Key> order, Key key, int32_t& ballot) {
  if (order.is_nan(key)) return ballot = kNanBallot, true;
  const int shift = sizeof(Key) == 8 && order.floating() ? 32 : 0;
  ballot = static_cast<int32_t>(int64_t{key} >> shift);
  return ballot * (int64_t{1} << shift) == key && ballot > kNanBallot && ballot < kIgnoredBallot;
}

// A column is an output's place in its row, over W and the channels of channels-last. For a segment
// of columns, each row of taps is staged as ballots. A tap's lie `shift` after the last one's, and
// at stride 1 they overlap.
template <typename Key>
bool compare_pairs(const ModeCall& call, Order<Key> order, const Key* x, Key* y, uint8_t* code) {
  const Geometry g = call.geometry;
  const Mode rule = call.settings;
  const Index columns = g.w.output * g.inner, width = lesser(kSegment, round_up(columns, kBlock));
  const bool overlap = g.w.stride == 1 && g.w.dilation <= width / g.inner;
  const Index shift = overlap ? g.w.dilation * g.inner : width;
  const Index span = (g.w.kernel - 1) * shift + width, tap_rows = g.d.kernel * g.h.kernel;
  const Key ignored = order.key_of(Key(rule.ignored));

  Index starts[kMaxByteTaps], row_of[kMaxByteTaps];
  uint8_t codes[kMaxByteTaps];
  int32_t taps = 0;
  for (Index c = 0; c < g.taps(); ++c) {
    const Point tap = g.tap_of(c);
    if (!rule.footprint.has(tap.d, tap.h, tap.w)) continue;
    row_of[taps] = c / g.w.kernel, starts[taps] = row_of[taps] * span + tap.w * shift;
    codes[taps++] = static_cast<uint8_t>(c);
  }

  std::atomic<bool> declined{false};
  const auto segment = [&](Range rows, Range own) {
    const Scratch<int32_t> ballots(tap_rows * span);
    const Scratch<Index> scratch(span + tap_rows);
    Index *const across = scratch.data(), *const down = across + span;  // offsets, or negative
    for (Index i = 0; i < span; ++i) {
      const Index column = own.begin + (overlap ? i : i % width);
      const Index position = g.w.position(column / g.inner, overlap ? 0 : i / width);
      const Index input = input_at(rule.border, g.w, position);
      across[i] = input < 0 ? input : input * g.inner + column % g.inner;
    }
    const Key* staged_plane = nullptr;
    bool has_nan = false;  // so far
    for_each_row(g.output_size(), rows, [&](Index row, Index outer, Index d, Index h) {
      if (row % 256 == 0) heed_interrupts();
      if (declined.load(std::memory_order_relaxed)) return;
      const Key* const plane = x + outer * g.input_cells() * g.inner;
      bool fit = true;
      for (Index r = 0; r < tap_rows; ++r) {
        const Point position = g.position({d, h, 0}, {r / g.h.kernel, r % g.h.kernel, 0});
        const Index start = down[r] = offset_at(rule.border, g, {position.d, position.h, 0});
        int32_t* const staged = ballots.data() + r * span;
        // The last row of outputs may have staged the same row of the input.
        const Index below = r + g.h.stride;
        if (plane == staged_plane && below < tap_rows && down[below] == start) {
          std::copy_n(ballots.data() + below * span, span, staged);
          continue;
        }
        for (Index i = 0; i < span; ++i) {
          const Index gap = lesser(start, across[i]);
          const Key key = order.key_of(gap < 0 ? Key{} : plane[start + across[i]]);
          if (gap == kUncounted) {
            staged[i] = kNoBallot;
          } else if (rule.ignores && key == ignored) {
            staged[i] = kIgnoredBallot;
          } else {
            fit &= to_ballot(order, key, staged[i]);
            has_nan |= order.is_nan(key);
          }
        }
      }
      staged_plane = plane;
      if (!fit) return declined.store(true);
      int32_t winners[kSegment];
      for (Index i = 0; i < own.size(); i += kBlock) {
        elect(ballots.data() + i, starts, taps, has_nan, winners + i);
      }
      for (Index i = 0, at = row * columns + own.begin; i < own.size(); ++i, ++at) {
        const int32_t t = winners[i];
        const Index start = t < 0 ? -1 : down[row_of[t]];
        const Index step = t < 0 ? -1 : across[starts[t] - row_of[t] * span + i];
        y[at] = lesser(start, step) < 0 ? Key{} : plane[start + step];
        if (code) code[at] = t < 0 ? uint8_t{255} : codes[t];
      }
    });
  };
  parallel_segments(weighed(call, 4), g.outer * g.d.output * g.h.output, columns, width, segment);
  return !declined;
}

bool has_byte_codes(const Call& call) { return call.has_byte_codes(); }

bool by_pairs(const ModeCall& call, const Buffers& b) {
  return with_order(as_quantile(call), b, [&](auto order, auto* x, auto* y) {
    return compare_pairs(call, order, x, y, static_cast<uint8_t*>(b.result_code));
  });
}

constexpr Kernel kKernels[] = {
    kMode.kernel<has_byte_codes, by_pairs>("mode.pairs"),
    kMode.kernel<always, by_sorting>("mode.reference"),
};
[[maybe_unused]] const bool offered = offer(kKernels, "");

}  // namespace
}  // namespace poolgrad::cpu
