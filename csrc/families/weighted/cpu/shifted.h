// SSIM of images that keep to their data range, from plain sums of values and squares.
//
// SSIM only ever sees a variance beside C2. So one centre for a whole plane will do in place of
// each window's pivot, if no value is so far from it that a square's rounding would show beside C2.
// The tiles check that as they load, and otherwise decline the call.
#pragma once

#include "families/weighted/cpu/moments.h"

namespace poolgrad::cpu {
namespace {

// The largest square over C2. With the usual k2, that is a little over twice the data range, which
// x + y and x - y never pass. C1 is a ninth of C2.
constexpr double kMostOverC2 = 5000, kMostOverC1 = 9 * kMostOverC2;

inline bool can_shift(const WeightedCall& call) {
  const Weighted& s = call.settings;
  return s.mixes() && !s.clipped && call.dtype != Dtype::kFloat64 && fits_tiles(call);
}

// For each plane, the middle of the range of a few samples of x + y, and of x - y.
inline bool find_centres(const WeightedCall& call, const WeightedBuffers& b,
                         std::vector<float>& centres) {
  constexpr int kSamples = 7;
  const Geometry& g = call.geometry;
  const auto spot = [](Index size, int i) {
    return (2 * (i % kSamples) + 1) * size / (2 * kSamples);
  };
  for (Index plane = 0; plane < g.outer * g.inner; ++plane) {
    Place at{plane / g.inner, 0, 0, 0, plane % g.inner};
    float low[2] = {INFINITY, INFINITY}, high[2] = {-INFINITY, -INFINITY};
    for (int i = 0; i < kSamples; ++i) {
      at.d = spot(g.d.input, 3 * i), at.h = spot(g.h.input, i), at.w = spot(g.w.input, 2 * i);
      float v[] = {b.input.get<float>(at), b.other.get<float>(at)};
      mix(v[0], v[1]);
      for (int j = 0; j < 2; ++j) low[j] = lesser(low[j], v[j]), high[j] = greater(high[j], v[j]);
    }
    for (int j = 0; j < 2; ++j) {
      if (!std::isfinite(centres.emplace_back((low[j] + high[j]) / 2))) return false;
    }
  }
  return true;
}

// The two centres of each lane of a row. Past its end they are 0, as the row is.
class CentreRows {
 public:
  const float* of(const Common& common, Index plane, Index depth, Index lanes, Index pitch) {
    float* const rows = rows_.reserve(2 * pitch);
    const std::array<Index, 3> wanted{plane, lanes, pitch};
    if (std::exchange(held_, wanted) == wanted) return rows;
    std::fill_n(rows, 2 * pitch, 0.0f);
    for (Index c = 0; c < 2 * depth; ++c) {
      float *const row = rows + c % 2 * pitch, centre = common.centres[2 * plane + c];
      for (Index i = c / 2; i < lanes; i += depth) row[i] = centre;
    }
    return rows;
  }

 private:
  ZeroedScratch<float> rows_;
  std::array<Index, 3> held_{};
};

class ShiftedMomentTiles final : public MeasuringTiles<float> {
 public:
  using MeasuringTiles::MeasuringTiles;

  static Method<float> method(const Weighted&) { return sums_of<float>(4); }

 private:
  const float* centres() {
    return centres_.of(common, outer * plan.inner + channel, depth, slot_lanes(), pitch);
  }

  void fill(RowOrigin d, RowOrigin h, float* row) override {
    load_sources(b.input, d, h, row), load_sources(b.other, d, h, row + pitch);
    const float* const centre = centres();
    const Index lanes = slot_lanes(), step = pitch;
    Floats most{};
    for (Index i = 0; i < lanes; i += kLanes) {
      Floats s = load(row + i), t = load(row + step + i);
      mix(s, t);
      s -= load(centre + i), t -= load(centre + step + i);
      store_fields(row + i, step, Fields<Floats, 4>{{s, t, s * s, t * t}});
      most = larger(larger(s * s, t * t), most);
    }
    const double* const c = plan.settings.constants;
    if (any(most > float(lesser(kMostOverC1 * c[0], kMostOverC2 * c[1])))) common.declined = true;
  }

  void finish(const Place& at, float* row) override {
    const Weighted& s = plan.settings;
    const auto replace = [row, centre = centres(), lanes = result_lanes(), step = pitch,
                          c1 = float(s.constants[0]),
                          c2 = float(s.constants[1])](auto measure, auto count) {
      for (Index i = 0; i < lanes; i += kLanes) {
        const auto sums = load_fields<4>(row + i, step);
        const Fields<Floats, 7> cell{{load(centre + i), load(centre + step + i), sums[0], sums[1],
                                      larger(Floats{}, sums[2] - sums[0] * sums[0]),
                                      larger(Floats{}, sums[3] - sums[1] * sums[1])}};
        const auto results = measured(measure(), cell, c1, c2, Floats{});
        for (int r = 0; r < count; ++r) store(row + i + r * step, results[r]);
      }
    };
    s.measure == Measure::kSsim ? with_count<Measure::kSsim>(replace)
                                : with_count<Measure::kContrast>(replace);
    put(at, row);
  }

  CentreRows centres_;
};

class ShiftedSlopeTiles final : public SpreadingTiles<float> {
 public:
  using SpreadingTiles::SpreadingTiles;

  static Method<float> method(const Weighted&) { return sums_of<float>(3); }

 private:
  void fill(RowOrigin d, RowOrigin h, float* row) override { load_slopes(d, h, row); }

  void finish(const Place& at, float* row) override {
    const Index lanes = result_lanes(), step = pitch;
    const float *const centre =
                           centres_.of(common, outer * plan.inner + channel, depth, lanes, step),
                       factor = share();
    load_columns(b.input, at.d, at.h, own, row + 3 * step);
    load_columns(b.other, at.d, at.h, own, row + 4 * step);
    for (Index i = 0; i < lanes; i += kLanes) {
      auto f = load_fields<5>(row + i, step);
      mix(f[3], f[4]);
      store(row + i, factor * (f[0] + f[1] * (f[3] - load(centre + i)) +
                               f[2] * (f[4] - load(centre + step + i))));
    }
    store_results(b.results[0], at, row);
  }

  CentreRows centres_;
};

}  // namespace
}  // namespace poolgrad::cpu
