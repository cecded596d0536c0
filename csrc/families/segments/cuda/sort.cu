// A stable radix sort, on only the bits that the number of groups needs. For each digit, from the
// lowest, it counts the values in each tile of the list, sums the counts, and places the entries.
// The first count also sees whether a sample is sorted already. If so, no entry is moved.
#include "cuda/runtime/bits.h"
#include "families/segments/cuda/sort.h"

namespace poolgrad::cuda::segments {

constexpr int kTile = 1024, kMostDigitBits = 9;

// Over a warp. Gives the sum of a total so far and the earlier lanes, and adds all to the total.
POOLGRAD_DEVICE int32_t scan_lanes(int32_t lane, int32_t value, int32_t& total) {
  int32_t before = total;
  POOLGRAD_UNROLL
  for (int mask = 1; mask < 32; mask *= 2) {
    const int32_t other = shuffle_xor(value, mask);
    before += lane & mask ? other : 0, value += other;
  }
  return total += value, before;
}

POOLGRAD_DEVICE void check_key(const Keys& keys, Index sample, Index entry, int32_t group) {
  if (keys.strict && group == keys.size) {
    POOLGRAD_REFUSE("index must be from 0 to size - 1",
                    read(keys.numbers + sample * keys.count + entry));
  }
}

// A sample has a bin for each value of a digit, and a last one for the places where keys decrease.
struct Digit {
  struct Tile {
    Index sample, number, begin;
    int32_t length;
  };

  Keys keys;
  Index tiles;            // of a sample
  int32_t values, shift;  // The values are a power of two, and at least 32.
  const int32_t* order;   // by the lower digits; null for the first
  int32_t* counts;        // [samples, bins, tiles]
  int32_t* earlier;       // likewise: the sum of the earlier tiles' counts
  int32_t* totals;        // [samples, bins]

  POOLGRAD_DEVICE Index bin(Index sample, int32_t value) const {
    return sample * (values + 1) + value;
  }

  // Known once the first digit's counts are summed.
  POOLGRAD_DEVICE bool is_sorted(Index sample) const { return !read(totals + bin(sample, values)); }

  POOLGRAD_DEVICE Tile tile(Index block) const {
    const Index sample = block / tiles, number = block - sample * tiles, begin = number * kTile;
    return {sample, number, begin, int32_t(lesser<Index>(kTile, keys.count - begin))};
  }

  POOLGRAD_DEVICE int32_t entry(const Tile& t, int32_t i) const {
    return order ? read(order + t.sample * keys.count + t.begin + i) : int32_t(t.begin) + i;
  }

  POOLGRAD_DEVICE int32_t of(int32_t group) const { return group >> shift & (values - 1); }
};

struct CountDigits {
  static constexpr int kThreads = 256, kRegisters = 64;
  static constexpr bool kCooperates = true;

  Digit digit;
  Index first = 0;

  POOLGRAD_DEVICE void operator()(Thread thread) const {
    const Digit::Tile tile = digit.tile(first + thread.block);
    if (digit.order && digit.is_sorted(tile.sample)) return;
    int32_t* const bins = reinterpret_cast<int32_t*>(shared_memory());
    POOLGRAD_NO_UNROLL
    for (int32_t value = thread.id; value <= digit.values; value += kThreads) bins[value] = 0;
    barrier();
    POOLGRAD_NO_UNROLL
    for (int32_t i = thread.id; i < tile.length; i += kThreads) {
      const int32_t entry = digit.entry(tile, i), group = digit.keys.group(tile.sample, entry);
      if (!digit.order) {
        const int32_t previous = digit.keys.group(tile.sample, greater(entry - 1, 0));
        if (group < previous) atomic_increment(bins + digit.values);
        check_key(digit.keys, tile.sample, entry, group);
      }
      atomic_increment(bins + digit.of(group));
    }
    barrier();
    POOLGRAD_NO_UNROLL
    for (int32_t value = thread.id; value <= digit.values; value += kThreads) {
      write(digit.counts + digit.bin(tile.sample, value) * digit.tiles + tile.number, bins[value]);
    }
  }
};

// A warp takes a bin through the tiles.
struct SumCounts {
  static constexpr int kThreads = 128, kWarps = kThreads / 32, kRegisters = 64;
  static constexpr bool kCooperates = true;

  Digit digit;
  Index first = 0;

  POOLGRAD_DEVICE void operator()(Thread thread) const {
    const Index bin = (first + thread.block) * kWarps + thread.id / 32;
    const Index sample = bin / (digit.values + 1);
    if (sample >= digit.keys.samples) return;
    if (digit.order && (bin == digit.bin(sample, digit.values) || digit.is_sorted(sample))) return;
    const int32_t lane = thread.id % 32, tiles = int32_t(digit.tiles);
    int32_t total = 0;
    POOLGRAD_UNROLL_4
    for (int32_t tile = lane; tile - lane < tiles; tile += 32) {
      const Index at = bin * tiles + tile;
      const int32_t before = scan_lanes(lane, tile < tiles ? read(digit.counts + at) : 0, total);
      if (tile < tiles) write(digit.earlier + at, before);
    }
    if (lane == 0) write(digit.totals + bin, total);
  }
};

// A warp takes a tile, 32 entries at a time. Lanes with the same value find each other in a word.
struct PlaceEntries {
  static constexpr int kThreads = 32, kRegisters = 128, kInFlight = 8;
  static constexpr bool kCooperates = true;

  Digit digit;
  int32_t* placed;
  bool is_last;
  int64_t* offsets;  // null unless this is the only digit
  Index first = 0;

  POOLGRAD_DEVICE void operator()(Thread thread) const {
    const Digit::Tile tile = digit.tile(first + thread.block);
    const int32_t lane = thread.id;
    const bool sorted = digit.is_sorted(tile.sample), gives_offsets = offsets && tile.number == 0;
    int32_t* const list = placed + tile.sample * digit.keys.count;
    if (sorted && is_last) {
      POOLGRAD_NO_UNROLL
      for (int32_t i = lane; i < tile.length; i += 32) {
        write(list + tile.begin + i, int32_t(tile.begin) + i);
      }
    }
    if (sorted && !gives_offsets) return;

    int32_t* const cursors = reinterpret_cast<int32_t*>(shared_memory());
    uint32_t* const lanes = reinterpret_cast<uint32_t*>(cursors + digit.values);
    int32_t total = 0;
    POOLGRAD_UNROLL_4
    for (int32_t value = lane; value - lane < digit.values; value += 32) {
      const Index bin = digit.bin(tile.sample, value);
      const int32_t earlier = read(digit.earlier + bin * digit.tiles + tile.number);
      const int32_t start = scan_lanes(lane, read(digit.totals + bin), total);
      cursors[value] = start + earlier, lanes[value] = 0;
      if (gives_offsets && value <= digit.keys.size) {
        write(offsets + tile.sample * (digit.keys.size + 1) + value, int64_t{start});
      }
    }
    if (sorted) return;

    POOLGRAD_NO_UNROLL
    for (int32_t batch = 0; batch < tile.length; batch += 32 * kInFlight) {
      int32_t entries[kInFlight], groups[kInFlight];
      POOLGRAD_UNROLL
      for (int n = 0; n < kInFlight; ++n) {
        entries[n] = digit.entry(tile, lesser(batch + 32 * n + lane, tile.length - 1));
      }
      POOLGRAD_UNROLL
      for (int n = 0; n < kInFlight; ++n) groups[n] = digit.keys.group(tile.sample, entries[n]);
      POOLGRAD_UNROLL
      for (int n = 0; n < kInFlight; ++n) {
        if (batch + 32 * n >= tile.length) break;
        const bool exists = batch + 32 * n + lane < tile.length;
        const int32_t value = digit.of(groups[n]);
        barrier();
        if (exists) atomic_or(lanes + value, 1u << lane);
        barrier();
        const uint32_t peers = lanes[value];
        const int32_t cursor = cursors[value], rank = count_bits(peers & ((1u << lane) - 1));
        barrier();
        if (exists) write(list + cursor + rank, entries[n]);
        if (exists && rank == 0) cursors[value] = cursor + count_bits(peers), lanes[value] = 0;
      }
    }
  }
};

// By bisection. Without an order it also checks the keys; its offsets are in bounds for any.
struct FindOffsets {
  Keys keys;
  const int32_t* order;
  int64_t* offsets;

  POOLGRAD_DEVICE void operator()(Item<Index> item) const {
    const Index sample = item.slice, number = item.channel;
    const auto group = [&](Index i) {
      return keys.group(sample, order ? read(order + sample * keys.count + i) : i);
    };
    if (!order && number < keys.count) {
      const int32_t own = group(number), previous = group(greater<Index>(number - 1, 0));
      check_key(keys, sample, number, own);
      if (own < previous && previous < keys.size) {
        POOLGRAD_REFUSE("index must not decrease if is_sorted is True", own);
      }
    }
    if (number > keys.size) return;
    write(offsets + sample * (keys.size + 1) + number, count_below(group, keys.count, number));
  }
};

Listing list_by_group(const Call& call, const Keys& keys) {
  const int bits = ceil_log2(keys.size + 1), digits = ceil_div(bits, kMostDigitBits);
  const int digit_bits = greater(ceil_div(bits, digits), 5), values = 1 << digit_bits;
  const Index tiles = ceil_div<Index>(keys.count, kTile), bins = keys.samples * (values + 1);
  const Index blocks = keys.samples * tiles, entries = keys.samples * keys.count;
  int32_t* const counts = allocate<int32_t>(call, bins * (2 * tiles + 1));
  int32_t* const lists = allocate<int32_t>(call, entries * lesser(digits, 2));
  int64_t* const offsets = allocate<int64_t>(call, keys.samples * (keys.size + 1));
  Digit digit{
      keys, tiles, values, 0, nullptr, counts, counts + bins * tiles, counts + 2 * bins * tiles};
  for (int i = 0; i < digits; ++i) {
    int32_t* const placed = lists + i % 2 * entries;
    run_blocks(call, blocks, (values + 1) * sizeof(int32_t), CountDigits{digit});
    run_blocks(call, ceil_div<Index>(bins, SumCounts::kWarps), 0, SumCounts{digit});
    run_blocks(call, blocks, 2 * values * sizeof(int32_t),
               PlaceEntries{digit, placed, i == digits - 1, digits == 1 ? offsets : nullptr});
    digit.order = placed, digit.shift += digit_bits;
  }
  if (digits > 1) {
    launch_per_sample(call, keys.samples, keys.size + 1, FindOffsets{keys, digit.order, offsets});
  }
  return {offsets, digit.order};
}

Listing list_sorted(const Call& call, const Keys& keys) {
  int64_t* const offsets = allocate<int64_t>(call, keys.samples * (keys.size + 1));
  launch_per_sample(call, keys.samples, greater(keys.count, keys.size + 1),
                    FindOffsets{keys, nullptr, offsets});
  return {offsets, nullptr};
}

}  // namespace poolgrad::cuda::segments
