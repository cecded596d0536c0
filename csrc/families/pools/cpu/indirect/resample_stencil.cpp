// `resample` for small planes, whose rows are too short to pay for their own set-up. One stencil
// covers a whole plane, and runs over several planes at once.
//
// Built for: avx2 neon

#include "families/pools/cpu/general/source_rows.h"
#include "families/pools/cpu/general/stencil.h"

namespace poolgrad::cpu {
namespace {

// The sources of one result, along all axes.
struct PlaneBand {
  const IndirectionBuffer<float>::Entry* entries;
  Index count, channel;
  float divisor;

  Index position(Index j) const { return entries[j].offset + channel; }
  float weight(Index j) const { return entries[j].tag; }
};

// Gives false where the stencil would cost more than the rows do one by one. The number of planes
// has no say, so that a sample's result does not depend on its batch.
inline bool build_plane_stencil(const Geometry& g, const Resampling& r, Stencil& stencil) {
  constexpr Index kTermsPerRow = 32, kMostEntries = 2560;
  const PlaneBands plane(g, r);
  const Index terms = kTermsPerRow * plane.rows();
  if (plane.entries() * g.inner > lesser(kMostEntries, terms * 5)) return false;

  const PlaneBands::Lists lists = plane.list(g.inner);
  std::vector<PlaneBand> bands;
  bands.reserve(lists.counts.size() * g.inner);
  const auto* entries = lists.entries.data();
  for (size_t cell = 0; cell < lists.counts.size(); entries += lists.counts[cell++]) {
    for (Index c = 0; c < g.inner; ++c) {
      bands.push_back({entries, lists.counts[cell], c, lists.divisors[cell]});
    }
  }
  return stencil.build(bands, terms);
}

template <typename T>
bool resample_plane_stencil(const Call& call, const Resampling& r, const T* x, T* y) {
  constexpr int kPlanes = 8;
  const Geometry& g = call.geometry;
  const Index sources = (r.transposed ? g.output_cells() : g.input_cells()) * g.inner;
  const Index results = (r.transposed ? g.input_cells() : g.output_cells()) * g.inner;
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

bool supports(const Call& call) {
  const Geometry& g = call.geometry;
  return call.has_floats() &&
         greater(g.input_cells(), g.output_cells()) * g.inner + kLanes <= Stencil::kPitch;
}

bool run(const ResampleCall& call, const Buffers& b) {
  return with_floats(call, b, [&](auto*... tensors) {
    return resample_plane_stencil(call, call.settings, tensors...);
  });
}

constexpr Kernel kKernels[] = {kResample.kernel<supports, run>("resample.plane_stencil")};

}  // namespace
}  // namespace poolgrad::cpu
