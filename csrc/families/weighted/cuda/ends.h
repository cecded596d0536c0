// The two ends of each op on tiles. `load` gives the cells of a few slots, from the columns of
// their sources and of their pivots. `store` takes the cells of a run, and gives what they add to a
// mean.
//
// With kDeep, an op is the last launch for a volume: it goes along D, over the cells that a partial
// launch has made of each slice. Those are stored without their pivots, which the inputs still
// hold.
#pragma once

#include "families/weighted/cuda/columns.h"

namespace poolgrad::cuda::weighted {

// A thread takes a run of results, and stages a group of rows at a time. A tile is as wide as its
// lanes, which several channels may share. Of a cell, only so many fields are ever read.
struct Sizes {
  int run, group, lanes, channels, first_fields, later_fields;
};

template <typename V, int kFirst, int kSecond>
POOLGRAD_DEVICE Fields<V, kFirst + kSecond> joined(const Fields<V, kFirst>& first,
                                                   const Fields<V, kSecond>& second) {
  Fields<V, kFirst + kSecond> both;
  POOLGRAD_UNROLL
  for (int i = 0; i < kFirst + kSecond; ++i) both[i] = i < kFirst ? first[i] : second[i - kFirst];
  return both;
}

template <bool kIsDeep>
struct Blur {
  static constexpr bool kDeep = kIsDeep;
  static constexpr Sizes kSizes{16, 8, 128, 8, 1, 1};
  static constexpr int kRegisters = 72;
  using First = Sum<float>;
  using Later = First;

  template <typename In>
  POOLGRAD_DEVICE static auto load(const In& sources, const In&) {
    return sources.template inputs<1>();
  }

  template <typename Out, typename Cells, typename Scale>
  POOLGRAD_DEVICE static float store(const Out& out, const Out&, const Cells& cells, const Scale&) {
    return out.put_result([&](int i) { return cells[i][0]; }), 0;
  }
};

// SSIM mixes its inputs, and then needs no covariance.
template <int N, bool kMixes, bool kIsDeep>
struct Measures {
  static constexpr bool kDeep = kIsDeep;
  static constexpr int kSums = 3 * N - 1 - kMixes;
  static constexpr Sizes kSizes{4, 4, 32, 1, kDeep ? N + kSums : N, N + kSums};
  static constexpr int kRegisters = 96;
  using First = Moments<float, N, !kDeep>;
  using Later = Moments<float, N, false>;

  template <typename In>
  POOLGRAD_DEVICE static auto load(const In& sources, const In& pivots) {
    if constexpr (kDeep) {
      const auto sums = sources.template get<kSums>(kMaps);
      return joined(pivots.template inputs<N>(kMixes), sums);
    } else {
      return sources.template inputs<N>(kMixes);
    }
  }

  template <typename Scale>
  POOLGRAD_DEVICE static Results<float> measure(const Tensors& t, const typename Later::Cell& cell,
                                                const Scale& scale) {
    if constexpr (N == 1) {
      return moments_of<1>(cell);
    } else if constexpr (kMixes) {
      return ssim_of(cell, t.constants[0], t.constants[1], t.measure == Measure::kSsim);
    } else {
      if (t.measure == Measure::kLncc) return lncc_of<float>(cell, t.constants[0] * scale());
      return t.measure == Measure::kMoments ? moments_of<2>(cell)
                                            : Results<float>{{cell[2], cell[3]}};
    }
  }

  template <typename Out, typename Cells, typename Scale>
  POOLGRAD_DEVICE static float store(const Out& out, const Out&, const Cells& cells,
                                     const Scale& scale) {
    if (!kDeep && out.tensors.partial) {
      POOLGRAD_UNROLL
      for (int n = 0; n < kSums; ++n) out.put(kResults + n, [&](int i) { return cells[i][N + n]; });
      return 0;
    }
    Results<float> results[Out::kSize];
    float sum = 0;
    POOLGRAD_UNROLL
    for (int i = 0; i < Out::kSize; ++i) {
      results[i] = measure(out.tensors, cells[i], [&] { return scale(out.rows[i]); });
      if (out.rows.has(i)) sum += results[i][0];
    }
    POOLGRAD_UNROLL
    for (int n = 0; n < (N == 1 ? 2 : kMostResults); ++n) {
      if (out.has(kResults + n)) out.put(kResults + n, [&](int i) { return results[i][n]; });
    }
    return sum;
  }
};

// The maps are the three slopes, and then any offsets of their centres.
template <bool kIsDeep>
struct Spread {
  static constexpr bool kDeep = kIsDeep;
  static constexpr Sizes kSizes{4, 4, 32, 1, 5, 5};
  static constexpr int kRegisters = 80;
  using First = Slopes<float>;
  using Later = First;

  template <typename In>
  POOLGRAD_DEVICE static auto load(const In& sources, const In& pivots) {
    auto slopes = sources.template get<3>(kMaps);
    const auto centres = pivots.template inputs<2>(sources.tensors.mixes);
    if (!kDeep && sources.has(kMaps + 3)) {
      const auto offsets = sources.template get<2>(kMaps + 3);
      POOLGRAD_UNROLL
      for (int i = 0; i < In::kSize; ++i) {
        slopes[0][i] -= slopes[1][i] * offsets[0][i] + slopes[2][i] * offsets[1][i];
      }
    }
    if (!kDeep && sources.has(kGrad)) {
      const auto grad = sources.template get<1>(kGrad)[0];
      POOLGRAD_UNROLL
      for (int i = 0; i < 3 * In::kSize; ++i) slopes[i % 3][i / 3] *= grad[i / 3];
    }
    return joined(centres, slopes);
  }

  // Near an edge a cell's pivot is a neighbour's, so it moves to the result's own.
  template <typename Out, typename Cells, typename Scale>
  POOLGRAD_DEVICE static float store(const Out& out, const Out& pivots, const Cells& cells,
                                     const Scale&) {
    const auto own = pivots.template inputs<2>(out.tensors.mixes);
    const auto sums = [&](int i) { return First::at(cells[i], {{own[0][i], own[1][i]}}); };
    out.put_result([&](int i) { return out.tensors.factor * sums(i)[0]; });
    if (!kDeep && out.tensors.partial) {
      POOLGRAD_UNROLL
      for (int n = 1; n < 3; ++n) out.put(kResults + n, [&](int i) { return sums(i)[n]; });
    }
    return 0;
  }
};

}  // namespace poolgrad::cuda::weighted
