// `morph` on a tile in shared memory, where a thread takes eight windows, one below another. For a
// flat footprint the tile holds keys, and each table the highest key of every run. Only the lookup
// that won is then searched for its tap.
#include "cuda/runtime/bordered_tiles.h"
#include "families/morphology/cuda/lookups.h"

namespace poolgrad::cuda {

constexpr int kMorphStrip = 8, kMostTileTables = 2;

// Turns an element, in the high bits of a word, into an integer that is higher if it wins. Zeros
// tie, and of NaNs the one in the later cell is higher.
struct WinningOrder {
  static constexpr int32_t kUncounted = INT32_MIN, kFirstNan = 0x7f800001;

  template <typename T>
  static WinningOrder of(bool minimum) {
    const auto high = [](Wide<T> value) {
      return int32_t(uint32_t{bit_cast<Bits<T>>(narrow<T>(value))} << (32 - 8 * sizeof(T)));
    };
    const int32_t sign = minimum ? -1 : 1;
    const int32_t identity = high(minimum ? Min::kIdentity<T> : Max::kIdentity<T>);
    if constexpr (std::is_integral_v<T>) {
      return {sign, identity, 0, std::is_unsigned_v<T> ? INT32_MIN : 0, 1, INT32_MAX, 1};
    } else {
      return {sign, identity, INT32_MIN, 0, 0, high(Min::kIdentity<T>), INT32_MIN};
    }
  }

  POOLGRAD_DEVICE int32_t magnitude(int32_t bits) const {
    return ((bits & ~sign_bit) ^ flip) >> shift;
  }

  POOLGRAD_DEVICE int32_t key_of(int32_t bits, int32_t cell) const {
    const int32_t key = magnitude(bits) * (bits & sign_bit ? -sign : sign);
    return magnitude(bits) > infinity ? kFirstNan + cell : key;
  }

  // Whether bits_of would not give the element back.
  POOLGRAD_DEVICE bool is_lossy(int32_t bits) const {
    return (bits == minus_zero) | (magnitude(bits) > infinity);
  }

  POOLGRAD_DEVICE int32_t bits_of(int32_t key) const {
    const uint32_t own = uint32_t(key) * sign;
    const uint32_t bits = own & sign_bit ? sign_bit - own : own << shift ^ flip;
    return key == kUncounted ? identity : int32_t(bits);
  }

  int32_t sign, identity;
  // Integers have 16 bits at most, and are halved so that they can be negated. They have no sign
  // bit apart from their magnitude, and never reach the last two.
  int32_t sign_bit, flip, shift, infinity, minus_zero;
};

// What both kinds of footprint read and write.
struct MorphTile {
  static constexpr int kThreads = 256, kRegisters = 64;
  static constexpr bool kCooperates = true;
  using Strip = BorderedTiles::Strip;

  BorderedTiles tiles;
  const int32_t* counts;
  const RunLookup* lookups;
  const void* x;
  void *y, *code;
  int32_t code_bytes;

  // Calls f(offset, code, tap) in the order of the taps. The tables follow the tile.
  template <typename F>
  POOLGRAD_DEVICE void for_each_lookup(const F& f) const {
    const GeometryOf<int32_t>& g = tiles.g;
    POOLGRAD_NO_UNROLL
    for (int32_t d = 0, row = 0; d < g.d.kernel; ++d) {
      POOLGRAD_NO_UNROLL
      for (int32_t h = 0; h < g.h.kernel; ++h, ++row) {
        const int32_t count = read(counts + row), first = row * g.w.kernel;
        const int32_t offset = d * tiles.layer + h * tiles.pitch;
        POOLGRAD_NO_UNROLL
        for (int32_t i = 0; i < count; ++i) {
          const RunLookup lookup = read(lookups + (first + i));
          f(offset + lookup.tap * tiles.group + lookup.level * tiles.cells, first + lookup.tap,
            PointOf<int32_t>{d, h, lookup.tap});
        }
      }
    }
  }

  template <typename F>
  POOLGRAD_DEVICE void for_each_strip(int32_t thread, const Item<int32_t>& origin,
                                      const F& f) const {
    POOLGRAD_NO_UNROLL
    for (int32_t n = thread; n < tiles.strips; n += kThreads) {
      if (const Strip strip = tiles.strip(origin, n); strip.count > 0) f(strip);
    }
  }

  // From the high bits of each word.
  POOLGRAD_DEVICE void put_values(const Strip& strip, int32_t (&bits)[kMorphStrip]) const {
    POOLGRAD_UNROLL
    for (int32_t& word : bits) word >>= 32 - 8 * tiles.element_bytes;
    tiles.put(y, tiles.element_bytes, strip, bits);
  }
};

struct FlatMorphTile : MorphTile {
  WinningOrder order;
  int32_t levels;

  POOLGRAD_DEVICE void operator()(Thread thread) const {
    int32_t* const keys = reinterpret_cast<int32_t*>(shared_memory());
    int32_t* const sources = keys + (levels + 1) * tiles.cells;
    const Item<int32_t> origin = tiles.origin(thread.block);
    bool is_lossy = false;
    tiles.stage<kThreads>(thread.id, origin, x, sources, [&](int32_t i, int32_t bits, bool counts) {
      const int32_t key = order.key_of(bits, i);
      keys[i] = counts ? key : WinningOrder::kUncounted;
      is_lossy |= order.is_lossy(bits);
    });
    is_lossy = any_in_block(is_lossy);

    POOLGRAD_NO_UNROLL
    for (int32_t level = 0; level < levels; ++level) {
      const int32_t step = run_length(level) * tiles.group;
      const int32_t starts = tiles.cells - (run_length(level + 1) - 1) * tiles.group;
      int32_t* const below = keys + level * tiles.cells;
      POOLGRAD_NO_UNROLL
      for (int32_t* p = below + thread.id; p < below + starts; p += kThreads) {
        p[tiles.cells] = greater(greater(p[0], p[step]), greater(p[2 * step], p[3 * step]));
      }
      barrier();
    }

    for_each_strip(thread.id, origin, [&](const Strip& strip) {
      int32_t best[kMorphStrip], cells[kMorphStrip] = {};
      POOLGRAD_UNROLL
      for (int32_t& key : best) key = WinningOrder::kUncounted;
      if (code || is_lossy) {
        find_winners(strip, keys, best, cells);
      } else {
        for_each_lookup([&](int32_t offset, int32_t, PointOf<int32_t>) {
          POOLGRAD_UNROLL
          for (int r = 0; r < kMorphStrip; ++r) {
            best[r] = greater(best[r], keys[strip.cell + offset + r * tiles.pitch]);
          }
        });
      }
      int32_t bits[kMorphStrip];
      POOLGRAD_UNROLL
      for (int r = 0; r < kMorphStrip; ++r) bits[r] = order.bits_of(best[r]);
      if (is_lossy) {
        POOLGRAD_UNROLL
        for (int r = 0; r < kMorphStrip; ++r) {
          if (best[r] == 0 || best[r] >= WinningOrder::kFirstNan) {
            bits[r] = tiles.read_again(origin, x, sources, cells[r]);
          }
        }
      }
      put_values(strip, bits);
    });
  }

  // Gives their keys and cells, and writes their codes.
  POOLGRAD_DEVICE void find_winners(const Strip& strip, const int32_t* keys,
                                    int32_t (&best)[kMorphStrip],
                                    int32_t (&cells)[kMorphStrip]) const {
    int32_t codes[kMorphStrip];  // at first, each with its lookup's offset in the high half
    POOLGRAD_UNROLL
    for (int32_t& none : codes) none = 0xffff;
    for_each_lookup([&](int32_t offset, int32_t first, PointOf<int32_t>) {
      const int32_t both = offset * 0x10000 + first;
      POOLGRAD_UNROLL
      for (int r = 0; r < kMorphStrip; ++r) {
        const int32_t key = keys[strip.cell + offset + r * tiles.pitch];
        if (key > best[r]) best[r] = key, codes[r] = both;
      }
    });
    POOLGRAD_UNROLL
    for (int r = 0; r < kMorphStrip; ++r) {
      cells[r] = strip.cell + r * tiles.pitch + (codes[r] >> 16), codes[r] = int16_t(codes[r]);
    }
    POOLGRAD_NO_UNROLL
    for (int32_t level = levels; level > 0; --level) {
      const int32_t length = run_length(level - 1), step = length * tiles.group;
      POOLGRAD_UNROLL
      for (int r = 0; r < kMorphStrip; ++r) {
        const bool is_run = cells[r] >= level * tiles.cells;
        cells[r] -= is_run ? tiles.cells : 0;
        const int32_t* const run = keys + (is_run ? cells[r] : 0);
        const int32_t a = run[0], b = run[step], c = run[2 * step];
        int32_t part = c == best[r] ? 2 : 3;
        part = b == best[r] ? 1 : part, part = (a == best[r]) | !is_run ? 0 : part;
        cells[r] += part * step, codes[r] += part * length;
      }
    }
    if (code) tiles.put(code, code_bytes, strip, codes);
  }
};

// The tile holds floats. For a minimum they and the weights are negated, which changes no rounding.
struct WeightedMorphTile : MorphTile {
  static constexpr int32_t kUncounted = -1;  // the bits of a NaN that is never staged

  const float* weight;  // of the geometry's first tap
  int32_t weight_layer, weight_row;
  Dtype dtype;
  float sign;

  POOLGRAD_DEVICE void operator()(Thread thread) const {
    int32_t* const tile = reinterpret_cast<int32_t*>(shared_memory());
    const Item<int32_t> origin = tiles.origin(thread.block);
    const auto keep = [&](int32_t i, int32_t bits, bool counts) {
      const float value =
          dtype == Dtype::kFloat16 ? widen(Half{uint16_t(bits >> 16)}) : bit_cast<float>(bits);
      tile[i] = !counts ? kUncounted : value != value ? INT32_MAX : bit_cast<int32_t>(sign * value);
    };
    tiles.stage<kThreads>(thread.id, origin, x, tile + tiles.cells, keep);
    barrier();

    for_each_strip(thread.id, origin, [&](const Strip& strip) {
      float best[kMorphStrip];
      int32_t codes[kMorphStrip], bits[kMorphStrip];
      POOLGRAD_UNROLL
      for (int r = 0; r < kMorphStrip; ++r) best[r] = Max::kIdentity<float>, codes[r] = -1;
      for_each_lookup([&](int32_t offset, int32_t tap_code, PointOf<int32_t> tap) {
        const float addend =
            sign * read(weight + (tap.d * weight_layer + tap.h * weight_row + tap.w));
        POOLGRAD_UNROLL
        for (int r = 0; r < kMorphStrip; ++r) {
          const int32_t held = tile[strip.cell + offset + r * tiles.pitch];
          const float sum = bit_cast<float>(held) + addend;
          const bool wins =
              (held != kUncounted) & ((codes[r] < 0) | (sum > best[r]) | (sum != sum));
          best[r] = wins ? sum : best[r], codes[r] = wins ? tap_code : codes[r];
        }
      });
      POOLGRAD_UNROLL
      for (int r = 0; r < kMorphStrip; ++r) {
        const float value = sign * best[r] + 0;
        bits[r] = dtype == Dtype::kFloat32 ? bit_cast<int32_t>(value)
                  : dtype == Dtype::kFloat16
                      ? int32_t(uint32_t{narrow<Half>(value).bits} << 16)
                      : int32_t(uint32_t{narrow<BFloat16>(value).bits} << 16);
      }
      put_values(strip, bits);
      if (code) tiles.put(code, code_bytes, strip, codes);
    });
  }
};

namespace {

bool supports(const MorphologyCall& call) {
  const bool is_narrow = call.has_floats() || size_of(call.dtype) <= 2;
  return is_narrow && fits_32_bits(call.geometry) &&
         call.settings.entries() <= Machine::max_offset();
}

bool run(const MorphologyCall& call, const MorphBuffers& b) {
  const Machine machine(call.services);
  const Morphology& m = call.settings;
  const auto plan = [&](int levels) {
    return BorderedTiles::plan(machine, with_slices_stacked(call.geometry), m.border,
                               {kMorphStrip, size_of(call.dtype), 4 * (levels + 1), 0});
  };
  // The last table is given up if it leaves too little room. With none, the other kernel is
  // quicker.
  int levels = levels_for(call, kMostTileTables);
  auto tiles = plan(levels);
  if (levels > 1 && (!tiles || tiles->cells > 4 * kMorphStrip * tiles->strips))
    tiles = plan(--levels);
  if (!tiles) return false;

  const ListLookups list = list_lookups(machine, call, b, levels);
  const MorphTile tile{*tiles,
                       list.counts,
                       list.lookups,
                       b.source,
                       b.result,
                       b.result_code,
                       call.code_type == CodeType::kByte ? 1 : 4};
  const auto launch = [&](auto block) { machine.run(tiles->blocks, tiles->shared_bytes, block); };
  if (m.weighted) {
    const auto* const weight = static_cast<const float*>(b.footprint.weight);
    launch(WeightedMorphTile{tile, weight + m.entry({0, 0, 0}), int32_t(m.size.h * m.size.w),
                             int32_t(m.size.w), call.dtype, call.minimum ? -1.f : 1.f});
  } else {
    const WinningOrder order = with_element(call.dtype, [&](auto element) {
      using T = std::conditional_t<sizeof element <= 2, decltype(element), float>;
      return WinningOrder::of<T>(call.minimum);
    });
    launch(FlatMorphTile{tile, order, levels});
  }
  return true;
}

constexpr Kernel kKernels[] = {kMorph.kernel<supports, run>("morph.tiles")};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda
