// `resample` for the nearest and linear interpolation of a few signals. Too few rows share each
// weight to pay for a table of bands, so a block's coordinates are only listed.
#pragma once

#include "simd.h"

namespace poolgrad::cpu {
namespace {

class Signals {
 public:
  static constexpr Index kMost = 64;     // signals; with more, a table is quicker
  static constexpr Index kBlock = 1024;  // results

  Signals(const Geometry& g, const Resampling& r) : bands_(r.bands<float>(g, 2)), inner_(g.inner) {}

  // Lists the outputs that give some results, or that they are made of.
  void aim(Range results, bool transposed) {
    results_ = results;
    list(transposed ? Range{first_from(results.begin - 1), first_from(results.end)} : results);
  }

  template <typename T>
  void interpolate(const T* x, T* y) const {
    const Index inner = inner_;
    const Blend<float>* blend = blends_.data();
    y += outputs_.begin * inner;
    for (const auto* end = blend + pairs_; blend != end; ++blend, y += inner) {
      const T* const left = x + blend->left * inner;
      *y = narrow<T>((1 - blend->share) * load_one(left) + blend->share * load_one(left + inner));
    }
    for (const auto* end = blends_.data() + outputs_.size(); blend != end; ++blend, y += inner) {
      *y = x[blend->left * inner];
    }
  }

  template <typename T>
  void transpose(const T* x, T* y) const {
    const Index inner = inner_, before = results_.begin - 1;
    double sums[kBlock + 2];  // with a neighbour on each side
    std::fill_n(sums, results_.size() + 2, 0.0);
    x += outputs_.begin * inner;
    for (Index o = 0; o < pairs_; ++o) {
      const auto [left, share] = blends_[o];
      sums[left - before] += (1 - share) * load_one(x + o * inner);
      sums[left - before + 1] += share * load_one(x + o * inner);
    }
    for (Index o = pairs_; o < outputs_.size(); ++o) {
      sums[blends_[o].left - before] += load_one(x + o * inner);
    }
    for (Index i = results_.begin; i < results_.end; ++i) {
      y[i * inner] = narrow<T>(static_cast<float>(sums[i - before]));
    }
  }

 private:
  // There is one copy of this, so that every use rounds the coordinates alike.
  __attribute__((noinline)) void list(Range outputs) {
    const Bands<float> bands = bands_;  // a copy stays in registers across the stores
    outputs_ = outputs;
    blends_.resize(greater<size_t>(blends_.size(), outputs.size()));
    Index pairs = 0;
    for (Index o = outputs.begin; o < outputs.end; ++o) {
      pairs += (blends_[o - outputs.begin] = bands.blend(o)).is_pair();
    }
    pairs_ = pairs;
  }

  // The first output whose left input is at least i.
  Index first_from(Index i) {
    Range left{0, bands_.axis().output};
    while (!left.empty()) {
      const Index middle = left.begin + left.size() / 2;
      list({middle, middle + 1});
      left = blends_[0].left >= i ? Range{left.begin, middle} : Range{middle + 1, left.end};
    }
    return left.begin;
  }

  const Bands<float> bands_;
  const Index inner_;
  Range results_, outputs_;
  std::vector<Blend<float>> blends_;
  Index pairs_;  // which come first
};

template <typename T>
bool resample_signals(const Call& call, const Resampling& r, const T* x, T* y) {
  const Geometry& g = call.geometry;
  const Index signals = g.outer * g.inner;
  const bool blends = r.filter >= Filter::kNearest && r.filter <= Filter::kLinear;
  if (r.rank > 1 || !blends || signals > Signals::kMost) return false;
  // Where bands repeat within a block, one table serves all along the signal.
  const Index factor = r.bands<float>(g, 2).exact_factor();
  if (factor > 0 && factor * g.inner <= Signals::kBlock / 8) return false;
  const Index sources = r.transposed ? g.w.output : g.w.input;
  const Index results = r.transposed ? g.w.input : g.w.output;
  const Index width = greater<Index>(Signals::kBlock / ceil_div(g.w.output, results), 1);
  parallel(call, ceil_div(results, width), [&](Range blocks) {
    Signals block(g, r);
    for (Index b = blocks.begin; b < blocks.end; ++b) {
      block.aim({b * width, lesser((b + 1) * width, results)}, r.transposed);
      for (Index signal = 0; signal < signals; ++signal) {
        const Index slice = signal / g.inner * g.inner, c = signal % g.inner;
        const T* const from = x + slice * sources + c;
        T* const to = y + slice * results + c;
        r.transposed ? block.transpose(from, to) : block.interpolate(from, to);
      }
    }
  });
  return true;
}

}  // namespace
}  // namespace poolgrad::cpu
