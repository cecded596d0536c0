// The bands of an axis, tabulated for strips of neighbouring results, which share their loads. A
// small launch fills the tables on the device, so the whole can be captured in a graph.
#pragma once

#include "core/bands.h"
#include "cuda/runtime/address.h"
#include "cuda/runtime/pack.h"

namespace poolgrad::cuda::separable {

// One element of each of four planes, which share the cost of coordinates and weights.
using Quad = Pack<float, 4>;

// The results of a strip along H. Along D and W, a strip is one result.
constexpr int kStrip = 4;

// The weight of a source outside a result's band, which must not turn an infinity into NaN.
constexpr uint32_t kAbsent = 0x80000000;

// An axis's matrix or its transpose, which takes sources to results.
struct Matrix {
  POOLGRAD_SHARED Index sources() const {
    return transposed ? bands.axis().output : bands.axis().input;
  }
  POOLGRAD_SHARED Index results() const {
    return transposed ? bands.axis().input : bands.axis().output;
  }

  // Dividing once, after the sum, keeps the average of equal values exact.
  POOLGRAD_SHARED bool divides() const {
    return bands.pools() && !transposed && !(bands.counts_inputs() && bands.axis().kernel == 1);
  }

  // Whether bands have no gaps, and both their ends grow with the result.
  bool is_banded() const {
    const Axis& a = bands.axis();
    const Index padding = greater(a.low, a.overhang());  // Reflected, more would turn them back.
    if (bands.blurs() && (2 * padding >= a.kernel + a.stride || padding >= a.input)) return false;
    return !(bands.pools() || bands.blurs()) || (a.dilation == 1 && !a.has_empty_window());
  }

  POOLGRAD_SHARED Range sources_of(Range some) const {
    if (transposed && bands.pools()) return bands.axis().readers(some);
    const Band first = transposed ? bands.readers(some.begin) : bands.reads(some.begin);
    if (some.size() == 1) return {first.first, first.first + first.count};
    const Band last =
        transposed ? bands.readers(some.end - 1, first.first) : bands.reads(some.end - 1);
    return {first.first, last.first + last.count};
  }

  // A bound on the sources of any `count` results in a row.
  Index most_sources(Index count) const {
    const double pitch = bands.pitch(), all = double(sources());
    double most = double(count - 1) * pitch + bands.width();
    if (transposed) {
      // With a scale of the caller's, outputs may run on past the last input, and all read that.
      const double overshoot = greater(0.0, all - double(results()) / pitch);
      // Taps beyond a border fold back onto the inputs next to it.
      const double folded = bands.uniform() ? 0 : bands.blurs() ? 1 : 0.5;
      most = (double(count - 1) + bands.width() + folded) / pitch + overshoot;
    }
    most += 1 + all * 0x1p-20;  // for the rounding of coordinates
    return most < all ? static_cast<Index>(std::ceil(most)) : sources();
  }

  POOLGRAD_SHARED float weight(Index result, Index source) const {
    const Index o = transposed ? source : result, i = transposed ? result : source;
    const Band band = bands.reads(o);
    if (i < band.first || i >= band.first + band.count) return bit_cast<float>(kAbsent);
    return divides() ? 1 : 0.0f + bands.weight(o, i) / bands.divisor(o);
  }

  Bands<float> bands;
  bool transposed;
};

struct alignas(8) Sources {
  POOLGRAD_DEVICE int32_t end() const { return first + count; }

  int32_t first, count;
};

struct Strips {
  // Adds up a strip of kRows results, with get(source) for each source that any of them reads.
  template <int kRows, int kInFlight, typename Get>
  POOLGRAD_DEVICE Pack<Quad, kRows> sums(int32_t strip, const Get& get) const {
    const Sources own = read(advanced(sources, strip));
    const auto* const column =
        advanced(reinterpret_cast<const Pack<float, kRows>*>(weights), strip);
    Pack<Quad, kRows> sums{};
    const auto add = [&](int32_t tap, auto batch) {
      Quad values[batch];
      Pack<float, kRows> shares[batch];
      POOLGRAD_UNROLL
      for (int n = 0; n < batch; ++n) {
        values[n] = get(own.first + tap + n), shares[n] = read(advanced(column, tap + n, count));
      }
      POOLGRAD_UNROLL
      for (int n = 0; n < batch * kRows; ++n) {
        const float share = shares[n / kRows].at[n % kRows];
        if (kRows > 1 && bit_cast<uint32_t>(share) == kAbsent) continue;
        Quad& sum = sums.at[n % kRows];
        POOLGRAD_UNROLL
        for (int c = 0; c < 4; ++c) sum.at[c] = std::fma(share, values[n / kRows].at[c], sum.at[c]);
      }
    };
    int32_t tap = 0;
    POOLGRAD_NO_UNROLL
    for (; tap + kInFlight <= own.count; tap += kInFlight) {
      add(tap, std::integral_constant<int, kInFlight>{});
    }
    POOLGRAD_NO_UNROLL
    for (; kInFlight > 1 && tap < own.count; ++tap) add(tap, std::integral_constant<int, 1>{});
    return sums;
  }

  // Of `most` strips from `first` on, as far as there are any.
  POOLGRAD_DEVICE Sources sources_of(int32_t first, int32_t most) const {
    const int32_t begin = read(sources + first).first;
    return {begin, read(sources + lesser(first + most, count) - 1).end() - begin};
  }

  Sources* sources;   // of each strip
  float* weights;     // [source, from the strip's first][strip][result of the strip]
  Divisor* divisors;  // of each result
  int32_t count;
};

// The matrices of D, H and W.
struct Matrices {
  // Any longer, and a sum would have to be made in pieces to keep its precision.
  static constexpr Index kLongestBand = 1024;
  // The weights of a long signal's windows could take far more memory than the signal.
  static constexpr Index kLargestTable = 1 << 22;

  bool has_short_bands() const {
    for (const Matrix& axis : axes) {
      if (!axis.is_banded() || axis.most_sources(1) > kLongestBand) return false;
      if (axis.most_sources(1) * axis.results() > kLargestTable) return false;
    }
    return true;
  }

  bool divides() const { return axes[0].divides() || axes[1].divides() || axes[2].divides(); }

  Matrix axes[3];
};

struct Tables {
  Strips d, h, w;
};

// Launches the kernel that fills them.
Tables tabulate(const Call& call, const Matrices& matrices);

}  // namespace poolgrad::cuda::separable
