// `resample` for small planes, whose rows are too short to pay for their own set-up. One stencil
// covers a whole plane, and runs over several planes at once.
#pragma once

#include "source_rows.h"
#include "stencil.h"

namespace poolgrad::cpu {
namespace {

// The sources of one result, along all axes.
struct PlaneBand {
  struct Entry {
    int32_t position;
    float weight;
  };
  const Entry* entries;
  Index count;
  float divisor;

  Index position(Index j) const { return entries[j].position; }
  float weight(Index j) const { return entries[j].weight; }
};

// Gives false where the stencil would cost more than the rows do one by one. The number of planes
// has no say, so that a sample's result does not depend on its batch.
inline bool build_plane_stencil(const Geometry& g, const Resampling& r, Stencil& stencil) {
  constexpr Index kTermsPerRow = 32, kMostEntries = 2560;
  Table ds(r.bands<float>(g, 0), r.transposed), hs(r.bands<float>(g, 1), r.transposed),
      ws(r.bands<float>(g, 2), r.transposed);
  ds.tabulate(), hs.tabulate(), ws.tabulate();
  const Index count = ds.entries() * hs.entries() * ws.entries() * g.inner;
  const Index terms = kTermsPerRow * ds.results() * hs.results();
  if (count > lesser(kMostEntries, terms * 5)) return false;

  std::vector<PlaneBand::Entry> entries(count);
  std::vector<PlaneBand> bands;
  bands.reserve(ds.results() * hs.results() * ws.results() * g.inner);
  PlaneBand::Entry* next = entries.data();
  const auto add = [&](const Table::Row& d, const Table::Row& h, const Table::Row& w, Index c) {
    bands.push_back({next, d.count * h.count * w.count, d.divisor * h.divisor * w.divisor});
    for (Index i = 0; i < d.count; ++i) {
      for (Index j = 0; j < h.count; ++j) {
        const Index row =
            (ds.reach().begin + d.position(i)) * hs.sources() + hs.reach().begin + h.position(j);
        for (Index k = 0; k < w.count; ++k) {
          const Index cell = row * ws.sources() + ws.reach().begin + w.position(k);
          *next++ = {static_cast<int32_t>(cell * g.inner + c),
                     d.weight(i) * h.weight(j) * w.weight(k)};
        }
      }
    }
  };
  for (const Table::Row& d : ds) {
    for (const Table::Row& h : hs) {
      for (const Table::Row& w : ws) {
        for (Index c = 0; c < g.inner; ++c) add(d, h, w, c);
      }
    }
  }
  return stencil.build(bands, terms);
}

template <typename T>
bool resample_small(const Call& call, const Resampling& r, const T* x, T* y) {
  constexpr int kPlanes = 8;
  constexpr Index kShortRow = 38;  // elements read and written for a row of results
  const Geometry& g = call.geometry;
  const Index sources = (r.transposed ? g.output_cells() : g.input_cells()) * g.inner;
  const Index results = (r.transposed ? g.input_cells() : g.output_cells()) * g.inner;
  const Index rows = r.transposed ? g.d.input * g.h.input : g.d.output * g.h.output;
  if (rows < 2 || sources + results > kShortRow * rows) return false;
  if (greater(sources, results) + kLanes > Stencil::kPitch) return false;
  Stencil stencil;
  if (!build_plane_stencil(g, r, stencil)) return false;

  parallel(call, ceil_div<Index>(g.outer, kPlanes), [&](Range blocks) {
    const Scratch<float> scratch(kPlanes * Stencil::kPitch);
    float divisors[kPlanes];
    std::fill_n(divisors, kPlanes, 1.f);
    const Index steps = ceil_div<Index>(results, kLanes);
    Lookahead ahead{Trickle(kPlanes * sources * sizeof(T), steps + kPlanes),
                    Trickle(kPlanes * results * sizeof(T), steps + kPlanes)};
    for (Index first = blocks.begin * kPlanes; first < blocks.end * kPlanes; first += kPlanes) {
      const Index planes = lesser<Index>(g.outer - first, kPlanes);
      ahead.reads.start(x + first * sources), ahead.writes.start(y + first * results);
      for (Index plane = 0; plane < kPlanes; ++plane) {
        ahead.step();
        // Past the last plane, that one is read again.
        const T* const from = x + (first + lesser(plane, planes - 1)) * sources;
        float* const to = scratch.data() + plane * Stencil::kPitch;
        if (sources < kLanes) {
          for (Index i = 0; i < sources; ++i) to[i] = load_one(from + i);
          continue;
        }
        for_each_vector(sources, [=](Index at, auto vectors) POOLGRAD_INLINE_LAMBDA {
          for (int i = 0; i < vectors; ++i)
            store(to + at + i * kLanes, load(from + at + i * kLanes));
        });
      }
      stencil.apply<kPlanes, T>(scratch.data(), divisors,
                                {y + first * results, planes, results, results}, ahead);
    }
  });
  return true;
}

}  // namespace
}  // namespace poolgrad::cpu
