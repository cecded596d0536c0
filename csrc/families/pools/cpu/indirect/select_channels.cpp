// Small planes, channels-last, have rows too short to pay for their own set-up. Here a group of
// vectors, from one sample or several, goes through whole planes by one indirection buffer.
//
// Built for: avx512 avx2 neon

#include "cpu/simd/argmax.h"
#include "cpu/simd/overread.h"

namespace poolgrad::cpu {
namespace {

// The vectors of a group, in one tensor.
template <typename T>
struct Group {
  T* vectors[kGroup];

  Group(T* first, const Index (&offsets)[kGroup]) {
    for (int i = 0; i < kGroup; ++i) vectors[i] = first + offsets[i];
  }

  // With fewer channels than lanes, a vector sticks out over cells that are written after it.
  template <typename F>
  POOLGRAD_INLINE void store(Index at, Index end, const F& vector) const {
    if (__builtin_expect(at + kLanes <= end, 1)) {
      for (int i = 0; i < kGroup; ++i) cpu::store(vectors[i] + at, vector(i));
      return;
    }
    T lanes[kGroup][kLanes];
    for (int i = 0; i < kGroup; ++i) cpu::store(lanes[i], vector(i));
    for (int i = 0; i < kGroup; ++i) copy_few<kLanes / 2>(vectors[i] + at, lanes[i], end - at);
  }
};

struct PlaneGroup {
  Index first_source, first_result, sources;  // of the group's samples
  Index from[kGroup], to[kGroup];             // each vector's offsets from those
  Index inner, end;                           // the sizes of a cell and of a sample of results
};

// Calls f(offset, first entry, last entry + 1) for each cell of results.
template <typename Tag, typename F>
POOLGRAD_INLINE void for_each_cell(const IndirectionBuffer<Tag>& lists, Index inner, const F& f) {
  const auto* entry = lists.entries.data();
  Index at = 0;
  for (const int32_t count : lists.counts) {
    f(at, entry, entry + count);
    entry += count, at += inner;
  }
}

// Calls work(PlaneGroup) until all results are covered, where `work` is a thread's own prepare().
template <typename F>
void for_each_plane_group(const Call& call, Index source_cells, Index result_cells,
                          const F& prepare) {
  const Index inner = call.geometry.inner, last = greater<Index>(inner - kLanes, 0);
  const Index sources = source_cells * inner, results = result_cells * inner;
  parallel(call, call.geometry.outer, [&](Range samples) {
    auto work = prepare();
    for (Index sample = samples.begin, next = 0; sample < samples.end;) {
      const Index first = sample;
      PlaneGroup group{first * sources, first * results, 0, {}, {}, inner, results};
      for (int i = 0; i < kGroup; ++i) {
        // Past the last sample, its last vector comes again.
        const Index n = lesser(sample, samples.end - 1) - first;
        const Index lane = sample < samples.end ? lesser(next, last) : last;
        group.from[i] = n * sources + lane, group.to[i] = n * results + lane;
        group.sources = (n + 1) * sources;
        if ((next += kLanes) >= inner) next = 0, ++sample;
      }
      work(group);
    }
  });
}

template <typename Policy, bool kNans, typename T, typename Code>
__attribute__((noinline)) bool select_group(const IndirectionBuffer<int32_t>& taps, PlaneGroup s,
                                            const T* x, T* y, Code* code) {
  Floats sum{};  // the cheapest sign of a NaN
  const Group<const T> from(x, s.from);
  const Group<T> to(y, s.to);
  for_each_cell(taps, s.inner, [&](Index at, auto* tap, auto* end) POOLGRAD_INLINE_LAMBDA {
    Argmax best[kGroup];
    for (Argmax& b : best) b = {splat(Policy::template kIdentity<float>), splat(tap->tag)};
    do {
      // In pairs, which leaves a register for the sum.
      for (int i = 0; i < kGroup; i += 2) {
        const Floats a = load(from.vectors[i] + tap->offset);
        const Floats b = load(from.vectors[i + 1] + tap->offset);
        best[i].update<Policy, kNans>(a, splat(tap->tag));
        best[i + 1].update<Policy, kNans>(b, splat(tap->tag));
        sum += a + b;
      }
    } while (++tap != end);
    to.store(at, s.end, [&](int i) POOLGRAD_INLINE_LAMBDA { return Exact{best[i].value}; });
    if constexpr (kCoded<Code>) {
      Group(code, s.to).store(at, s.end, [&](int i) POOLGRAD_INLINE_LAMBDA {
        return best[i].code;
      });
    }
  });
  return kNans || std::is_integral_v<T> || !any(sum != sum);
}

template <typename Policy, typename T, typename Code>
bool select_indirect(const Call& call, const T* x, T* y, Code* code) {
  const Geometry& g = call.geometry;
  const IndirectionBuffer<int32_t> taps = list_taps<int32_t>(g, g.inner);
  const Overread<T> input(x, g.outer * g.input_cells() * g.inner, 0, g.inner < kLanes ? kLanes : 0);
  for_each_plane_group(call, g.input_cells(), g.output_cells(), [&] {
    return [&, safe = input](const PlaneGroup& s) mutable {
      const T* const from = safe.at(s.first_source, s.sources);
      T* const values = y + s.first_result;
      Code* const codes = kCoded<Code> ? code + s.first_result : code;
      if (select_group<Policy, false>(taps, s, from, values, codes)) return;
      select_group<Policy, !std::is_integral_v<T>>(taps, s, from, values, codes);
    };
  });
  return true;
}

bool supports(const Call& call) {
  const Geometry& g = call.geometry;
  return is_selectable(call) && has_narrow_codes(call) && g.inner > 1 && can_list_taps(g);
}

bool run(const Call& call, const Buffers& b) {
  return with_policy<false>(call, b, [&](auto policy, auto*... tensors) {
    return select_indirect<decltype(policy)>(call, tensors...);
  });
}

constexpr Kernel kKernels[] = {kSelect.kernel<supports, run>("select.indirect_channels")};

}  // namespace
}  // namespace poolgrad::cpu
