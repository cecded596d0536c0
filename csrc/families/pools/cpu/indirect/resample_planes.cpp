// `resample` for narrow planes whose bands overlap much, channels-first. Transposed, each plane has
// a lane, and one axis after another is summed with whole vectors.
//
// Built for: avx2 neon

#include "families/pools/cpu/general/resample.h"
#include "families/pools/cpu/indirect/transposed.h"

namespace poolgrad::cpu {
namespace {

// The sums along one axis, from [lines][sources][run] to [lines][results][run], in vectors.
class AxisPass {
 public:
  AxisPass(const Table& bands, Index lines, Index run)
      : bands_(bands), step_(run * kLanes), floats_(lines * bands.results() * step_) {
    starts_.reserve(lines * run + kGroup);
    for (Index line = 0; line < lines; ++line) {
      for (Index i = 0; i < step_; i += kLanes) {
        starts_.push_back({(line * bands.sources() + bands.reach().begin) * step_ + i,
                           line * bands.results() * step_ + i});
      }
    }
    starts_.resize(round_up(starts_.size(), kGroup), Start{starts_.back()});
  }

  Index floats() const { return floats_; }

  __attribute__((noinline)) void sum(const float* sources, float* results) const {
    const Index step = step_;
    for (const Start *start = starts_.data(), *end = start + starts_.size(); start != end;
         start += kGroup) {
      const float* from[kGroup];
      for (int i = 0; i < kGroup; ++i) from[i] = sources + start[i].from;
      float* to = results;
      for (const Table::Row& band : bands_) {
        Floats sums[kGroup];
        sum_band(band.count, sums, [&](Index j, Floats* sum) POOLGRAD_INLINE_LAMBDA {
          const Index at = band.position(j) * step;
          for (int i = 0; i < kGroup; ++i) sum[i] += band.weight(j) * load(from[i] + at);
        });
        for (int i = 0; i < kGroup; ++i) store(to + start[i].to, sums[i]);
        to += step;
      }
    }
  }

 private:
  struct Start {
    Index from, to;
  };

  const Table& bands_;
  const Index step_, floats_;
  std::vector<Start> starts_;
};

// For at least a vector of planes.
template <typename T>
void sum_transposed(const Call& call, const PlaneBands& bands, bool deep, Index planes, const T* x,
                    T* y) {
  using Block = Transposed<1>;
  const Table &ds = bands.ds(), &hs = bands.hs(), &ws = bands.ws();
  const AxisPass along_d(ds, 1, hs.sources() * ws.sources());
  const AxisPass along_h(hs, ds.results(), ws.sources()), along_w(ws, bands.rows(), 1);
  const Index sources = ds.sources() * hs.sources() * ws.sources();
  const std::vector<float> divisors = bands.divisors();
  const Index results = divisors.size();
  const bool divides =
      std::any_of(divisors.begin(), divisors.end(), [](float d) { return d != 1; });
  parallel(call, planes / kLanes, [&](Range blocks) {
    const Block first(sources), last(results);
    const Scratch<float> layers(deep ? along_d.floats() : 0), rows(along_h.floats());
    Overread<T> safe(x, planes * sources, 0, kLanes);
    Block::for_each_block(planes, blocks, [&](Index plane) {
      first.take(safe.at(plane * sources, kLanes * sources));
      if (deep) along_d.sum(first.data(), layers.data());
      along_h.sum(deep ? layers.data() : first.data(), rows.data());
      along_w.sum(rows.data(), last.data());
      for (Index i = 0; divides && i < results; ++i) {
        float* const sums = last.data() + i * kLanes;
        store(sums, load(sums) / divisors[i]);
      }
      last.give(y + plane * results);
    });
  });
}

template <typename T>
bool resample_transposed(const Call& call, const Resampling& r, const T* x, T* y) {
  const Geometry& g = call.geometry;
  const PlaneBands bands(g, r);
  if (g.outer >= kLanes) return sum_transposed(call, bands, r.rank > 2, g.outer, x, y), true;
  // Few planes take the same way, so that a sample's result does not depend on its batch.
  const Index sources = r.transposed ? g.output_cells() : g.input_cells();
  const Index results = r.transposed ? g.input_cells() : g.output_cells();
  std::vector<T> from(kLanes * sources), to(kLanes * results);
  std::copy_n(x, g.outer * sources, from.data());
  sum_transposed(call, bands, r.rank > 2, kLanes, from.data(), to.data());
  std::copy_n(to.data(), g.outer * results, y);
  return true;
}

bool supports(const Call& call) {
  const Geometry& g = call.geometry;
  double cells = 1;  // between any two passes, at most
  for (const Axis* a : {&g.d, &g.h, &g.w}) cells *= double(greater(a->input, a->output));
  return call.has_floats() && g.inner == 1 && cells <= 4096;
}

bool run(const ResampleCall& call, const Buffers& b) {
  return with_floats(call, b, [&](auto*... tensors) {
    return resample_transposed(call, call.settings, tensors...);
  });
}

constexpr Kernel kKernels[] = {kResample.kernel<supports, run>("resample.indirect_planes")};

}  // namespace
}  // namespace poolgrad::cpu
