// `resample` for the nearest and linear interpolation of a few signals. Too few rows share each
// weight to pay for a table of bands, so a block's coordinates are only listed.
//
// Built for: avx2 neon

#include "cpu/simd/simd.h"

namespace poolgrad::cpu {
namespace {

// One channel of one sample. Lanes that would lie past its end repeat its last element.
template <typename T>
struct Signal {
  T* data;
  Index step, length;

  POOLGRAD_INLINE Floats from(Index first) const {
    if (step == 1 && first + kLanes <= length) return load(data + first);
    return from_lanes([&](int i) { return one(first + i); });
  }

  // The elements `shift` past some ascending positions.
  POOLGRAD_INLINE Floats at(const int32_t* positions, Index shift) const {
    if (positions[kLanes - 1] - positions[0] < kLanes) {
      return permute(from(positions[0] + shift), load_ints(positions) - positions[0]);
    }
    if (step == 1 && positions[kLanes - 1] + shift < length) {
      return from_lanes([&](int i) { return load_one(data + shift + positions[i]); });
    }
    return from_lanes([&](int i) { return one(positions[i] + shift); });
  }

  POOLGRAD_INLINE void put(Index first, Floats values, Index count) const {
    if (step == 1) return store(data + first, values, count);
    T lanes[kLanes];
    store(lanes, values);
    for (Index i = 0; i < lesser<Index>(count, kLanes); ++i) data[(first + i) * step] = lanes[i];
  }

  POOLGRAD_INLINE float one(Index i) const { return load_one(data + lesser(i, length - 1) * step); }
};

// Some results of all the signals. An output takes the input on its left and, with kPairs, a share
// of the next one if there is one.
template <bool kPairs>
class SignalBlock {
 public:
  static constexpr Index kLength = 2048;

  explicit SignalBlock(const Bands<float>& bands) : bands_(bands) {}

  // Lists the outputs that give some results, or that they are made of.
  void aim(Range results, bool transposed) {
    results_ = results;
    if (!transposed) return list(results);
    list({first_from(results.begin - kPairs), first_from(results.end)});
    find_runs();
  }

  template <typename T>
  void interpolate(const Signal<const T> x, const Signal<T> y) const {
    const int32_t* const lefts = lefts_.data();
    const float* const shares = shares_.data();
    for (Index o = 0, first = outputs_.begin, count = outputs_.size(); o < count; o += kLanes) {
      prefetch_ahead(x.data + lefts[o] * x.step, 1);
      prefetch_ahead(y.data + (first + o) * y.step, 1);
      Floats v = x.at(lefts + o, 0);
      if constexpr (kPairs) {
        const Floats share = load(shares + o);
        v = (1 - share) * v + keep(has_right(lefts + o, x.length), share * x.at(lefts + o, 1));
      }
      y.put(first + o, v, count - o);
    }
  }

  // The outputs with one left input are a run, which gives a sum to that input and one to the next.
  template <typename T>
  void transpose(const Signal<const T> x, const Signal<T> y) {
    const float* const shares = shares_.data();
    const Index count = outputs_.size(), pitch = count + 2 * kLanes;
    float* const terms = terms_.reserve((1 + kPairs) * pitch);
    for (Index o = 0, first = outputs_.begin; o < count; o += kLanes) {
      prefetch_ahead(x.data + (first + o) * x.step, 1);
      const Floats v = x.from(first + o);
      store(terms + o, kPairs ? (1 - load(shares + o)) * v : v);
      if (kPairs) store(terms + pitch + o, load(shares + o) * v);
    }

    float sums[1 + kPairs][1 + kLength + kLanes];
    const Index before = results_.begin - 1, results = results_.size();
    for (int side = 0; side <= kPairs; ++side) {
      std::fill_n(sums[side], 1 + results + kLanes, 0.f);
      sum_runs(terms + side * pitch, sums[side], before);
    }
    for (Index i = 0; i < results; i += kLanes) {
      prefetch_ahead(y.data + (before + i) * y.step, 1);
      const Floats rights = kPairs ? load(sums[kPairs] + i) : Floats{};
      y.put(before + 1 + i, load(sums[0] + 1 + i) + rights, results - i);
    }
  }

 private:
  POOLGRAD_INLINE static Ints has_right(const int32_t* lefts, Index inputs) {
    return load_ints(lefts) < static_cast<int32_t>(inputs - 1);
  }

  // There is one copy of this, so that every use rounds the coordinates alike.
  __attribute__((noinline)) void list(Range outputs) {
    const Line<float> line = bands_.line();
    const int32_t last = static_cast<int32_t>(bands_.axis().input - 1);
    outputs_ = outputs;
    int32_t* const lefts = lefts_.reserve(outputs.size() + kLanes);
    float* const shares = shares_.reserve(kPairs ? outputs.size() + kLanes : 0);
    for (Index o = 0; o < outputs.size(); o += kLanes) {
      const Ints numbers = kLaneNumbers + static_cast<int32_t>(outputs.begin + o);
      const Floats place = __builtin_convertvector(numbers, Floats) + line.shift;
      const Floats source = larger(line.ratio * place - line.back, Floats{});
      const Ints inside = source < static_cast<float>(last);
      const Ints left = __builtin_convertvector(keep(inside, source), Ints);
      store(lefts + o, blend(inside, left, splat(last)));
      if (kPairs) store(shares + o, keep(inside, source - __builtin_convertvector(left, Floats)));
    }
  }

  void find_runs() {
    const Index count = outputs_.size();
    int32_t *const lefts = lefts_.data(), *const starts = starts_.reserve(count + 1);
    store(lefts + count, splat(-1));
    Index runs = 0;
    starts[0] = 0;
    for (int32_t o = 1; o <= count; ++o) {
      starts[runs + 1] = o;
      runs += lefts[o] != lefts[o - 1];
    }
    int32_t longest = 0;
    for (Index run = 0; run < runs; ++run)
      longest = greater(longest, starts[run + 1] - starts[run]);
    runs_ = runs, longest_ = longest;
  }

  // Puts each run's sum at its left input, counted from `origin`. The terms are added in pairs,
  // then pairs of pairs and so on, which needs no branch and keeps the error of a long run small.
  __attribute__((noinline)) void sum_runs(float* terms, float* sums, Index origin) const {
    const int32_t *const lefts = lefts_.data(), *const starts = starts_.data();
    for (Index distance = 1; distance < longest_; distance *= 2) {
      for (Index o = 0, end = outputs_.size() - distance; o < end; o += kLanes) {
        const Ints same = load_ints(lefts + o) == load_ints(lefts + o + distance);
        store(terms + o, load(terms + o) + keep(same, load(terms + o + distance)));
      }
    }
    for (Index run = 0; run < runs_; ++run) sums[lefts[starts[run]] - origin] = terms[starts[run]];
  }

  // The first output whose left input is at least i.
  Index first_from(Index i) {
    Range left{0, bands_.axis().output};
    while (!left.empty()) {
      const Index middle = left.begin + left.size() / 2;
      list({middle, middle + 1});
      left = *lefts_.data() >= i ? Range{left.begin, middle} : Range{middle + 1, left.end};
    }
    return left.begin;
  }

  const Bands<float> bands_;
  Range results_, outputs_;
  Scratch<int32_t> lefts_{0}, starts_{0};
  Scratch<float> shares_{0}, terms_{0};
  Index runs_, longest_;
};

template <typename Block, typename T>
void resample_blocks(const Call& call, const Bands<float>& bands, bool transposed, const T* x,
                     T* y) {
  const Geometry& g = call.geometry;
  const Index sources = transposed ? g.w.output : g.w.input;
  const Index results = transposed ? g.w.input : g.w.output;
  const Index width = greater<Index>(Block::kLength / ceil_div(g.w.output, results), 1);
  const Index signals = g.outer * g.inner, blocks = ceil_div(results, width);
  // A block is listed once for a group of signals: few enough for the processor to follow, and to
  // leave work for every thread.
  const Index share = ceil_div<Index>(signals * blocks, threads_for(call));
  const Index group = lesser(lesser<Index>(signals, 32), share);
  parallel(call, ceil_div(signals, group) * blocks, [&](Range tasks) {
    Block block(bands);
    for (Index task = tasks.begin; task < tasks.end; ++task) {
      const Index start = task % blocks * width, first = task / blocks * group;
      block.aim({start, lesser(start + width, results)}, transposed);
      for (Index signal = first; signal < lesser(first + group, signals); ++signal) {
        const Index slice = signal / g.inner * g.inner, c = signal % g.inner;
        const Signal<const T> from{x + slice * sources + c, g.inner, sources};
        const Signal<T> to{y + slice * results + c, g.inner, results};
        transposed ? block.transpose(from, to) : block.interpolate(from, to);
      }
    }
  });
}

template <typename T>
bool resample_signals(const Call& call, const Resampling& r, const T* x, T* y) {
  const Bands<float> bands = r.bands<float>(call.geometry, 2);
  if (bands.copies()) {
    parallel(call, elements_of(call),
             [&](Range share) { std::copy(x + share.begin, x + share.end, y + share.begin); });
  } else if (bands.uniform()) {
    resample_blocks<SignalBlock<false>>(call, bands, r.transposed, x, y);
  } else {
    resample_blocks<SignalBlock<true>>(call, bands, r.transposed, x, y);
  }
  return true;
}

bool supports(const ResampleCall& call) {
  const Geometry& g = call.geometry;
  const Resampling& r = call.settings;
  const bool blends = r.filter >= Filter::kNearest && r.filter <= Filter::kLinear;
  return call.has_floats() && r.rank == 1 && blends &&
         greater(g.w.input, g.w.output) <= INT32_MAX - 2 * kLanes;
}

bool run(const ResampleCall& call, const Buffers& b) {
  return with_floats(
      call, b, [&](auto*... tensors) { return resample_signals(call, call.settings, tensors...); });
}

constexpr Kernel kKernels[] = {kResample.kernel<supports, run>("resample.signals")};

}  // namespace
}  // namespace poolgrad::cpu
