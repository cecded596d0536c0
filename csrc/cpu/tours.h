// Small planes, channels-last, have rows too short to pay for their own set-up. Here a group of
// vectors, from one sample or several, tours whole planes and follows one list.
#pragma once

#include "contest.h"
#include "overread.h"
#include "resample.h"

namespace poolgrad::cpu {
namespace {

// Longer cells pay for the other kernels' set-up.
constexpr Index kMostTouredChannels = 64;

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

struct Tour {
  Index first_source, first_result, sources;  // of the group's samples
  Index from[kGroup], to[kGroup];             // each vector's offsets from those
  Index inner, end;                           // the sizes of a cell and of a sample of results
};

// Calls f(offset, first entry, last entry + 1) for each cell of results.
template <typename Tag, typename F>
POOLGRAD_INLINE void for_each_cell(const CellLists<Tag>& lists, Index inner, const F& f) {
  const auto* entry = lists.entries.data();
  Index at = 0;
  for (const int32_t count : lists.counts) {
    f(at, entry, entry + count);
    entry += count, at += inner;
  }
}

// Calls work(Tour) until all results are covered, where `work` is a thread's own prepare().
template <typename F>
void for_each_tour(const Call& call, Index source_cells, Index result_cells, const F& prepare) {
  const Index inner = call.geometry.inner, last = greater<Index>(inner - kLanes, 0);
  const Index sources = source_cells * inner, results = result_cells * inner;
  parallel(call, call.geometry.outer, [&](Range samples) {
    auto work = prepare();
    for (Index sample = samples.begin, next = 0; sample < samples.end;) {
      const Index first = sample;
      Tour tour{first * sources, first * results, 0, {}, {}, inner, results};
      for (int i = 0; i < kGroup; ++i) {
        // Past the last sample, its last vector comes again.
        const Index n = lesser(sample, samples.end - 1) - first;
        const Index lane = sample < samples.end ? lesser(next, last) : last;
        tour.from[i] = n * sources + lane, tour.to[i] = n * results + lane;
        tour.sources = (n + 1) * sources;
        if ((next += kLanes) >= inner) next = 0, ++sample;
      }
      work(tour);
    }
  });
}

// Few samples do not pay for a list.
inline bool suits_select_tours(const Geometry& g) {
  if (g.inner == 1 || g.inner > kMostTouredChannels || g.outer < 8) return false;
  // At stride 1, narrow cells fill their vectors along W.
  if ((g.inner < kLanes && g.w.stride == 1) || g.has_empty_window()) return false;
  // Windows that overlap much are better off sharing work.
  return g.overlap() <= 16 && g.input_cells() <= 768 && g.output_cells() * g.taps() <= 4096;
}

template <typename Policy, bool kNans, typename T, typename Code>
__attribute__((noinline)) bool select_tour(const CellLists<int32_t>& taps, Tour s, const T* x, T* y,
                                           Code* code) {
  Floats sum{};  // the cheapest sign of a NaN
  const Group<const T> from(x, s.from);
  const Group<T> to(y, s.to);
  for_each_cell(taps, s.inner, [&](Index at, auto* tap, auto* end) POOLGRAD_INLINE_LAMBDA {
    Best best[kGroup];
    for (Best& b : best) b = {splat(Policy::template kIdentity<float>), splat(tap->tag)};
    do {
      // In pairs, which leaves a register for the sum.
      for (int i = 0; i < kGroup; i += 2) {
        const Floats a = load(from.vectors[i] + tap->offset);
        const Floats b = load(from.vectors[i + 1] + tap->offset);
        best[i].meet<Policy, kNans>(a, splat(tap->tag));
        best[i + 1].meet<Policy, kNans>(b, splat(tap->tag));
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
bool select_tours(const Call& call, const T* x, T* y, Code* code) {
  const Geometry& g = call.geometry;
  if (!suits_select_tours(g)) return false;
  const CellLists<int32_t> taps = list_taps<int32_t>(g, g.inner);
  const Overread<T> input(x, g.outer * g.input_cells() * g.inner, 0, g.inner < kLanes ? kLanes : 0);
  for_each_tour(call, g.input_cells(), g.output_cells(), [&] {
    return [&, safe = input](const Tour& s) mutable {
      const T* const from = safe.at(s.first_source, s.sources);
      T* const values = y + s.first_result;
      Code* const codes = kCoded<Code> ? code + s.first_result : code;
      if (select_tour<Policy, false>(taps, s, from, values, codes)) return;
      select_tour<Policy, !std::is_integral_v<T>>(taps, s, from, values, codes);
    };
  });
  return true;
}

template <typename T>
__attribute__((noinline)) void resample_tour(const PlaneBands::Lists& terms, Tour s, const T* x,
                                             T* y) {
  const float* divisors = terms.divisors.data();
  const Group<const T> from(x, s.from);
  const Group<T> to(y, s.to);
  for_each_cell(terms, s.inner, [&](Index at, auto* term, auto* end) POOLGRAD_INLINE_LAMBDA {
    Floats sums[kGroup];
    sum_band(end - term, sums, [&](Index j, Floats* sum) POOLGRAD_INLINE_LAMBDA {
      for (int i = 0; i < kGroup; ++i)
        sum[i] += term[j].tag * load(from.vectors[i] + term[j].offset);
    });
    if (const float divisor = *divisors++; divisor != 1) {
      for (Floats& sum : sums) sum /= divisor;
    }
    to.store(at, s.end, [&](int i) POOLGRAD_INLINE_LAMBDA { return sums[i]; });
  });
}

template <typename T>
bool resample_tours(const Call& call, const Resampling& r, const T* x, T* y) {
  const Geometry& g = call.geometry;
  // The number of samples has no say, so that a sample's result does not depend on its batch.
  if (g.inner < kLanes || g.inner > kMostTouredChannels) return false;
  if (greater(g.input_cells(), g.output_cells()) > 256) return false;
  const PlaneBands bands(g, r);
  // With much to add up, one axis after another is quicker.
  if (bands.entries() * greater<Index>(g.inner, 20) > 20'000) return false;
  const PlaneBands::Lists terms = bands.list(g.inner);
  const Index sources = r.transposed ? g.output_cells() : g.input_cells();
  for_each_tour(call, sources, terms.counts.size(), [&] {
    return [&](const Tour& s) { resample_tour(terms, s, x + s.first_source, y + s.first_result); };
  });
  return true;
}

}  // namespace
}  // namespace poolgrad::cpu
