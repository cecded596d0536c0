// `select` on packed tiles: channels-first at any stride, and large windows in either layout.
//
// Built for: avx2 neon

#include "cpu/simd/argmax.h"
#include "families/pools/cpu/general/packed.h"
#include "families/pools/cpu/general/tile_offsets.h"

namespace poolgrad::cpu {
namespace {

// One tap of a window in a packed tile.
struct Tap {
  int32_t offset, code;
};

// How a window's taps are gone through. Overlapping windows share work through sweeps, each of
// which leaves the best of a few taps at every position of the tile; `last` then gives the results.
struct Schedule {
  std::vector<std::vector<Tap>> sweeps;
  std::vector<Tap> last;
};

inline Schedule schedule_taps(const Tiling& t) {
  const Geometry& g = t.g;
  // A window is the product of these steps. Width comes first: the other order would break ties
  // column by column.
  std::vector<std::vector<Tap>> steps;
  for (const auto& [axis, along] : t.axes()) {
    const bool deinterleaved = axis == &g.w && t.phases > 1;
    if (axis->kernel == 1 && !deinterleaved) continue;
    const Index radix = deinterleaved || axis->kernel < 2 * axis->stride + 6 ? axis->kernel : 5;
    for (const std::vector<Index>& starts : steps_of_runs(axis->kernel, radix)) {
      std::vector<Tap>& step = steps.emplace_back();
      for (const Index start : starts) {
        Point tap{}, distance{};
        tap.*along = start;
        distance.*along = tap.*along * axis->dilation;
        const int32_t offset = t.offset(distance) - (deinterleaved ? 0 : t.offset({}));
        step.push_back({offset, static_cast<int32_t>(g.code_of(tap))});
      }
    }
  }

  // Costs are in taps per vector of results. A sweep also visits positions that no window starts
  // at.
  const double positions = double(t.volume) / double(t.size.d * t.size.h) /
                           double(ceil_div<Index>(t.size.w * t.unit, kLanes) * kLanes);
  size_t cheapest = 0;
  double least = 0, swept = 0;
  for (size_t split = 0; split < steps.size(); ++split) {
    double direct = split == 0 ? 1 : 1.4;  // after a sweep, a tap has a code to load
    for (size_t i = split; i < steps.size(); ++i) direct *= double(steps[i].size());
    if (split == 0 || swept + direct < least) least = swept + direct, cheapest = split;
    swept += positions * double(steps[split].size() + 3);
  }

  Schedule schedule{{steps.begin(), steps.begin() + cheapest}, {{0, 0}}};
  for (size_t i = cheapest; i < steps.size(); ++i) {
    std::vector<Tap> product;
    for (const Tap& outer : steps[i]) {
      for (const Tap& inner : schedule.last) {
        product.push_back({outer.offset + inner.offset, outer.code + inner.code});
      }
    }
    schedule.last = std::move(product);
  }
  return schedule;
}

// The best taps of a group of vectors. With kSwept, each position has a code, `codes` floats on.
template <bool kNans, bool kSwept>
POOLGRAD_INLINE void best_of(const Tap* tap, const Tap* end, const float* const (&at)[kGroup],
                             Index codes, Argmax (&best)[kGroup]) {
  const auto code = [&](int i) POOLGRAD_INLINE_LAMBDA {
    return kSwept ? read<Ints>(at[i] + (codes + tap->offset)) + tap->code : splat(tap->code);
  };
  for (int i = 0; i < kGroup; ++i) best[i] = {load(at[i] + tap->offset), code(i)};
  for (++tap; tap != end; ++tap) {
    for (int i = 0; i < kGroup; ++i) best[i].update<Max, kNans>(load(at[i] + tap->offset), code(i));
  }
}

// Taps lie ahead of their position, so `to` may be `from`.
template <bool kNans, bool kSwept, bool kWithCodes>
void sweep(const std::vector<Tap>& taps, const float* from, float* to, Index codes, Index count) {
  const Tap *const first = taps.data(), *const end = first + taps.size();
  for (Index start = 0; start < count; start += kGroup * kLanes) {
    const float* at[kGroup];
    for (int i = 0; i < kGroup; ++i) at[i] = from + start + i * kLanes;
    Argmax best[kGroup];
    best_of<kNans, kSwept && kWithCodes>(first, end, at, codes, best);
    for (int i = 0; i < kGroup; ++i) {
      store(to + start + i * kLanes, best[i].value);
      if constexpr (kWithCodes) write(to + codes + start + i * kLanes, best[i].code);
    }
  }
}

// Packs a minimum as a maximum, and notes whether any value is a NaN or equals the padding.
template <typename T>
struct Oriented {
  Ints sign;
  Ints ordinary = ~Ints{};

  POOLGRAD_INLINE Floats operator()(const T* p) {
    const Floats v = Floats(Ints(load(p)) ^ sign);
    if constexpr (!std::is_integral_v<T>) ordinary &= v > Max::kIdentity<float>;
    return v;
  }
};

template <typename T, typename Code>
class TileSelector {
 public:
  TileSelector(const Tiling& tiling, const Schedule& schedule, bool minimum)
      : sign_(splat(minimum ? INT32_MIN : 0)),
        packed_(tiling, splat(Max::kIdentity<float>), sizeof(T)),
        t_(tiling),
        schedule_(schedule),
        minimum_(minimum),
        swept_(schedule.sweeps.empty() ? 0 : 2 * tiling.phase_size),
        offsets_(tiling) {}

  void select(const Tile& tile, const Tile& next, const T* x, T* y, Code* code) {
    const Geometry& g = t_.g;
    Oriented<T> oriented{sign_};
    packed_.pack(tile, next, x, oriented);
    const Index at = tile.first_element(g.output_size(), g.inner);
    y += at;
    if constexpr (kCoded<Code>) code += at;
    if (!any(~oriented.ordinary)) return reduce<false>(tile, y, code);
    reduce<true>(tile, y, code);
    if constexpr (kCoded<Code>) take_codes_off_padding(tile, y, code);
  }

 private:
  template <bool kNans>
  void reduce(const Tile& tile, T* y, Code* code) {
    const float* from = packed_.data();
    Index count = t_.volume, columns = t_.pitch;
    for (const std::vector<Tap>& taps : schedule_.sweeps) {
      const Index reach = taps.back().offset % t_.phase_size;
      count -= reach, columns -= reach % t_.pitch;
      const auto run = from == swept_.data() ? sweep<kNans, true, kCoded<Code>>
                                             : sweep<kNans, false, kCoded<Code>>;
      // The columns at which no window starts are skipped, where there are enough of them.
      const bool by_rows = columns + 2 * kGroup * kLanes <= t_.pitch;
      for (Index at = 0; at < count; at += by_rows ? t_.pitch : count) {
        run(taps, from + at, swept_.data() + at, t_.phase_size, by_rows ? columns : count);
      }
      from = swept_.data();
    }
    if (from == packed_.data()) return finish<kNans, false>(offsets_.of(tile), from, y, code);
    finish<kNans, kCoded<Code>>(offsets_.of(tile), from, y, code);
  }

  template <bool kNans, bool kSwept>
  __attribute__((noinline)) void finish(const std::vector<VectorOffsets>& vectors,
                                        const float* from, T* y, Code* code) const {
    const Tap *const first = schedule_.last.data(), *const end = first + schedule_.last.size();
    const Index codes = t_.phase_size;
    const Ints sign = sign_;
    Prefetcher::Steps ahead = packed_.prefetch_next(vectors.size() / kGroup);
    for (const VectorOffsets *vector = vectors.data(), *last = vector + vectors.size();
         vector != last; vector += kGroup) {
      ahead.step();
      const float* at[kGroup];
      for (int i = 0; i < kGroup; ++i) at[i] = from + vector[i].from;
      Argmax best[kGroup];
      best_of<kNans, kSwept>(first, end, at, codes, best);
#pragma GCC unroll 4
      for (int i = 0; i < kGroup; ++i) {
        const VectorOffsets s = vector[i];
        store(y + s.to, Exact{Floats(Ints(best[i].value) ^ sign)}, s.count);
        if constexpr (kCoded<Code>) store(code + s.to, best[i].code, s.count);
      }
    }
  }

  // Where all of a window equals the padding, the winner is its first tap inside the input.
  void take_codes_off_padding(const Tile& tile, const T* y, Code* code) const {
    const Geometry& g = t_.g;
    const Wide<T> padding = minimum_ ? Min::kIdentity<T> : Max::kIdentity<T>;
    const Box& box = tile.box;
    for (Index d = 0; d < box.d.size(); ++d) {
      for (Index h = 0; h < box.h.size(); ++h) {
        const Point row{g.d.taps(box.d.begin + d).begin, g.h.taps(box.h.begin + h).begin, 0};
        for (Index w = 0; w < box.w.size(); ++w) {
          const Index first = g.code_of(row) + g.w.taps(box.w.begin + w).begin;
          if (first == 0) break;
          const Index at = g.output_cell({d, h, w}) * g.inner;
          for (Index c = at; c < at + tile.channels.size(); ++c) {
            if (widen(y[c]) == padding) code[c] = static_cast<Code>(first);
          }
        }
      }
    }
  }

  const Ints sign_;
  Packed packed_;
  const Tiling& t_;
  const Schedule& schedule_;
  const bool minimum_;
  Scratch<float> swept_;

  TileOffsets offsets_;
};

Tiling tiling_of(const Call& call) {
  return {call.geometry.with_planes_stacked(), threads_for(call), 3};  // packed, swept, codes
}

template <typename T, typename Code>
bool select_tiles(const Call& call, bool minimum, const T* x, T* y, Code* code) {
  const Tiling tiling = tiling_of(call);
  const Schedule schedule = schedule_taps(tiling);
  parallel(call, tiling.tiles(), [&](Range tiles) {
    TileSelector<T, Code> selector(tiling, schedule, minimum);
    tiling.for_each(tiles, [&](const Tile& tile, const Tile& next) {
      selector.select(tile, next, x, y, code);
    });
  });
  return true;
}

bool supports(const Call& call) {
  const Geometry& g = call.geometry;
  return is_selectable(call) && Tiling::suits(g) && !g.has_empty_window() && tiling_of(call).fits();
}

bool run(const Call& call, const Buffers& b) {
  return with_selectable<true>(
      call, b, [&](auto*... tensors) { return select_tiles(call, call.minimum, tensors...); });
}

constexpr Kernel kKernels[] = {kSelect.kernel<supports, run>("select.tiles")};

}  // namespace
}  // namespace poolgrad::cpu
