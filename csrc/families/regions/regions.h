// Boxes on feature maps, each cut into a grid of bins: which cells a bin reads, on every device.
// Coordinates round as torchvision's do, since a bin's cells and its count of samples jump.
#pragma once

#include <cmath>

#include "core/bands.h"
#include "core/kernel.h"
#include "core/policy.h"

namespace poolgrad {

// The most cells in a map, the most bins in a box, and the largest scaled coordinate.
constexpr Index kMaxRegion = Index{1} << 30;
constexpr Index kMaxSamplingRatio = 4096;

// Of rows, columns, bins or samples.
using Interval = RangeOf<int32_t>;

// The strides of a tensor of [items, channels, cells].
struct Strides {
  Index item, channel, cell;

  POOLGRAD_SHARED Index of(Index i, Index c, Index at) const {
    return i * item + c * channel + at * cell;
  }
};

// None of the counts is 0.
struct Regions {
  Index images, channels, boxes;
  int32_t height, width;  // of a map
  int32_t bins_down, bins_across;
  double scale;
  bool maximum;  // RoIPool's bins of whole cells, or else RoIAlign's of samples
  int32_t sampling_ratio;
  bool aligned, channels_last;
  Strides maps, bins;  // Codes and results are dense.
  Strides values;      // of a source on the bins' side, which need not be
  int32_t column_bits;

  POOLGRAD_SHARED Index cells() const { return Index{height} * width; }
  POOLGRAD_SHARED Index bin_count() const { return Index{bins_down} * bins_across; }

  // RoIPool's code for a cell. One that names no cell of its own bin counts as "none".
  POOLGRAD_SHARED int32_t code(int32_t h, int32_t w) const { return h << column_bits | w; }
  POOLGRAD_SHARED int32_t row_of(int32_t code) const { return code >> column_bits; }
  POOLGRAD_SHARED int32_t column_of(int32_t code) const { return code & ((1 << column_bits) - 1); }
};

using RegionsCall = CallWith<Regions>;

struct BoxBuffers : Buffers {
  const void* boxes;  // rows of (image, x1, y1, x2, y2), in the wide type
};

using RegionsOp = Op<RegionsCall, BoxBuffers>;
inline constexpr RegionsOp kRoiAlign{"roi_align"};
inline constexpr RegionsOp kRoiAlignTransposed{"roi_align_transposed"};
inline constexpr RegionsOp kRoiPool{"roi_pool"};
inline constexpr RegionsOp kRoiGather{"roi_gather"};
inline constexpr RegionsOp kRoiScatter{"roi_scatter"};

template <typename W>
POOLGRAD_SHARED bool names_an_image(const Regions& r, W image) {
  return image >= 0 && double(image) < double(r.images) && image == std::floor(image);
}

template <typename W>
POOLGRAD_SHARED bool has_usable_corners(const Regions& r, const W* box) {
  bool usable = true;
  for (int i = 1; i < 5; ++i) usable &= std::fabs(box[i] * W(r.scale)) <= W(kMaxRegion);
  return usable;
}

// A box along one axis.
template <typename W>
struct BoxAxis {
  W start, bin_size;  // in cells; an aligned box that is turned over has a negative size
  int32_t bins, size;
  int32_t samples;  // in a bin of RoIAlign

  POOLGRAD_SHARED static BoxAxis between(const Regions& r, W low, W high, int32_t bins,
                                         int32_t size) {
    low = rounded_product(low, W(r.scale)), high = rounded_product(high, W(r.scale));
    if (r.maximum) {
      const Index extent = Index(std::round(high)) - Index(std::round(low)) + 1;
      return {std::round(low), W(greater<Index>(extent, 1)) / W(bins), bins, size, 0};
    }
    if (r.aligned) low -= W(0.5), high -= W(0.5);
    const W bin_size = (r.aligned ? high - low : greater(high - low, W(1))) / W(bins);
    const Index samples = r.sampling_ratio > 0 ? r.sampling_ratio : Index(std::ceil(bin_size));
    return {low, bin_size, bins, size, int32_t(clamped<Index>(samples, 0, INT32_MAX))};
  }

  // RoIPool: the cells of a bin.
  POOLGRAD_SHARED Interval cells(int32_t bin) const {
    const Index begin = Index(start) + Index(std::floor(W(bin) * bin_size));
    const Index end = Index(start) + Index(std::ceil(W(bin + 1) * bin_size));
    return {int32_t(clamped<Index>(begin, 0, size)), int32_t(clamped<Index>(end, 0, size))};
  }

  // RoIAlign: calls f(cell, weight) for the cells that one sample blends: two, or one where it hits
  // a cell or is near the border, or none further out. The weights of a bin add up to `samples`.
  template <typename F>
  POOLGRAD_SHARED void for_each_tap(int32_t bin, int32_t sample, const F& f) const {
    const W position = bin_start(bin) + (W(sample) + W(0.5)) * bin_size / W(samples);
    if (position < -1 || position > W(size)) return;
    const int32_t low = lesser(int32_t(greater(position, W(0))), size - 1);
    const W fraction = position <= 0 || low == size - 1 ? 0 : position - W(low);
    for (int32_t i = 0; i <= (fraction > 0); ++i) f(low + i, i ? fraction : 1 - fraction);
  }

  // Writes a (cell, weight) for each cell that a bin reads, and gives their end. It takes the
  // samples in ascending order of position, so a cell that comes again is one of the last two.
  template <typename Tap>
  POOLGRAD_SHARED Tap* merge_samples(int32_t bin, Tap* const first) const {
    const Interval near = samples_near(bin, {0, size});
    Tap* last = first;
    int32_t highest = -1;
    for (int32_t i = 0; i < near.size(); ++i) {
      const int32_t sample = bin_size < 0 ? near.end - 1 - i : near.begin + i;
      for_each_tap(bin, sample, [&](int32_t cell, W weight) {
        if (highest < cell) {
          auto& [own_cell, own_weight] = *last++;
          own_cell = highest = cell, own_weight = weight;
        } else {
          last[highest == cell ? -1 : -2].weight += weight;
        }
      });
    }
    for (Tap* tap = first; tap < last; ++tap) tap->weight /= W(samples);
    return last;
  }

  // What a bin takes from one cell.
  POOLGRAD_SHARED W weight_of(int32_t bin, int32_t cell) const {
    const Interval near = samples_near(bin, {cell, cell + 1});
    W sum = 0;
    for (int32_t i = near.begin; i < near.end; ++i) {
      for_each_tap(bin, i, [&](int32_t tap, W weight) { sum += tap == cell ? weight : 0; });
    }
    return sum == 0 ? 0 : sum / W(samples);
  }

  // These three may give a few too many. With them, a box far larger than the map costs what the
  // map costs. The first is the cells that the box reads.
  POOLGRAD_SHARED Interval footprint() const {
    const W end = bin_start(bins);
    return clipped(lesser(start, end) - margin(), greater(start, end) + margin(), size);
  }

  POOLGRAD_SHARED Interval bins_near(Interval cells) const {
    return steps_near(start, bin_size, bins, cells);
  }

  POOLGRAD_SHARED Interval samples_near(int32_t bin, Interval cells) const {
    if (samples <= 4) return {0, samples};
    return steps_near(bin_start(bin), bin_size / W(samples), samples, cells);
  }

  POOLGRAD_SHARED W bin_start(int32_t bin) const {
    return start + rounded_product(W(bin), bin_size);
  }

  // How far a point may lie from a cell that it reads: 1, and what rounding adds.
  POOLGRAD_SHARED W margin() const {
    return W(1.01) + (std::fabs(start) + std::fabs(W(bins) * bin_size)) * W(0x1p-20);
  }

  // The i below `count` for which origin + [i, i + 1] * step comes near one of the cells.
  POOLGRAD_SHARED Interval steps_near(W origin, W step, int32_t count, Interval cells) const {
    if (step == 0) return {0, count};
    const W a = (W(cells.begin) - margin() - origin) / step;
    const W b = (W(cells.end - 1) + margin() - origin) / step;
    return clipped(lesser(a, b), greater(a, b), count);
  }

  // The i below `count` for which [i, i + 1) meets [low, high].
  POOLGRAD_SHARED static Interval clipped(W low, W high, int32_t count) {
    const Index begin = Index(clamped<W>(low, 0, W(0x1p31)));
    const Index end = Index(clamped<W>(high + 1, 0, W(0x1p31)));
    return {int32_t(lesser<Index>(begin, count)), int32_t(lesser<Index>(end, count))};
  }
};

template <typename W>
struct Region {
  Index image;
  BoxAxis<W> h, w;

  // The box must name an image, and have usable corners.
  POOLGRAD_SHARED static Region of(const Regions& r, const W* box) {
    return {Index(box[0]), BoxAxis<W>::between(r, box[2], box[4], r.bins_down, r.height),
            BoxAxis<W>::between(r, box[1], box[3], r.bins_across, r.width)};
  }
};

// RoIPool of one bin of one channel. An empty bin gives 0, and the code -1.
template <typename T>
POOLGRAD_SHARED void pool_bin(const Regions& r, const T* map, Interval rows, Interval columns,
                              T* result, int32_t* code) {
  const bool empty = rows.empty() || columns.empty();
  Wide<T> best = empty ? 0 : Max::kIdentity<Wide<T>>;
  int32_t winner = empty ? -1 : r.code(rows.begin, columns.begin);
  for (int32_t h = rows.begin; h < rows.end; ++h) {
    const T* cell = map + (Index{h} * r.width + columns.begin) * r.maps.cell;
    for (int32_t w = columns.begin; w < columns.end; ++w, cell += r.maps.cell) {
      // Only a NaN takes a branch: one on the comparison would be mispredicted in every bin.
      const Wide<T> tap = widen(*cell);
      winner ^= (winner ^ r.code(h, w)) & -int32_t{tap > best};
      best = tap > best ? tap : best;
      if (__builtin_expect(tap != tap, 0)) best = tap, winner = r.code(h, w);
    }
  }
  *result = narrow<T>(best), *code = winner;
}

// What a code of that bin names.
template <typename T>
POOLGRAD_SHARED T gather_bin(const Regions& r, const T* map, Interval rows, Interval columns,
                             int32_t code) {
  const int32_t h = r.row_of(code), w = r.column_of(code);
  if (!rows.contains(h) || !columns.contains(w)) return T{};
  return map[(Index{h} * r.width + w) * r.maps.cell];
}

// Gives f(source, result) with their types, for float64 too.
template <typename F>
bool with_map_types(const RegionsCall& call, const BoxBuffers& b, const F& f) {
  if (call.has_floats()) return with_floats(call, b, f);
  return f(static_cast<const double*>(b.source), static_cast<double*>(b.result));
}

}  // namespace poolgrad
