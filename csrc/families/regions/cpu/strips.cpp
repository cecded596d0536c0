// The transposes of RoIAlign and RoIPool. A thread owns a strip of rows in some channels of one
// image, and adds the boxes that reach it in their order.
// Built for: avx2 sse2 neon
#include "families/regions/cpu/blocked.h"

namespace poolgrad::cpu {
namespace {

// The most channels of a channels-last strip. Many are better: it then moves long runs of memory.
constexpr Index kMostChannels = 256;

class Strip {
 public:
  Strip(const RegionsCall& call, const BoxBuffers& b, Index most_rows, Index pitch)
      : call_(call),
        b_(b),
        r_(call.settings),
        pitch_(pitch),
        sums_(call, most_rows * r_.width * pitch),
        values_(call, r_.bin_count() * pitch),
        codes_(call, r_.bin_count() * pitch) {}

  void run(const Boxes& table, Index image, Index channel, Range rows) {
    rows_ = {int32_t(rows.begin), int32_t(rows.end)};
    channel_ = channel, channels_ = lesser(pitch_, r_.channels - channel);
    const Blocked sums{sums_.data(), pitch_, channels_, rows.size() * r_.width};
    std::fill_n(sums.data, sums.cells * pitch_, 0.f);
    for (Index place = table.starts[image]; place < table.starts[image + 1]; ++place) {
      const Index k = table.order[place];
      if (!overlap(table.boxes[k].rows, rows_).empty()) add(table.boxes[k], k);
    }
    give_result(call_, b_, sums, r_.maps.of(image, channel, rows.begin * r_.width), r_.maps);
  }

 private:
  void add(const Boxes::Box& box, Index k) const {
    Interval reaching{0, 0};
    for (int32_t i = 0; i < r_.bins_down; ++i) {
      if (!overlap(box.down[i].cells, rows_).empty()) reaching = hull(reaching, {i, i + 1});
    }
    if (reaching.empty()) return;
    // Fewer bins than lanes would be transposed one by one.
    const Index end =
        lesser(r_.bin_count(), greater<Index>(Index{reaching.end} * r_.bins_across, kLanes));
    const Index first = clamped<Index>(end - kLanes, 0, Index{reaching.begin} * r_.bins_across);
    float *const values = values_.data(), *const codes = codes_.data();
    Blocked bins{values + first * pitch_, pitch_, channels_, end - first};
    take_source(call_, b_, r_.values.of(k, channel_, first), r_.values, bins);
    if (r_.maximum) {
      bins.data = codes + first * pitch_;
      take(static_cast<const float*>(b_.code) + r_.bins.of(k, channel_, first), r_.bins, bins);
    }
    for (Index i = reaching.begin; i < reaching.end; ++i) {
      const Index at = i * r_.bins_across * pitch_;
      r_.maximum ? scatter(box.down[i], box.across, values + at, codes + at)
                 : spread(box.down[i], box.across, values + at);
    }
  }

  // These two take a row of bins.
  __attribute__((noinline)) void spread(BinBand down, const BinBand* across,
                                        const float* values) const {
    while (down.first < down.last && down.first->cell < rows_.begin) ++down.first;
    while (down.first < down.last && down.last[-1].cell >= rows_.end) --down.last;
    const Index pitch = pitch_, row_pitch = r_.width * pitch, top = rows_.begin;
    const Index channels = channels_, bins = r_.bins_across;
    float* const sums = sums_.data();
    for (Index j = 0; j < bins; ++j, values += pitch) {
      const BinBand columns = across[j];
      for (Index c = 0; c < channels; c += kBlock) {
        for (const Boxes::Tap h : down) {
          float* const row = sums + (h.cell - top) * row_pitch + c;
          Floats share[kVectors];
          for (int v = 0; v < kVectors; ++v) share[v] = h.weight * load(values + c + v * kLanes);
          for (const Boxes::Tap w : columns) {
            float* const cell = row + w.cell * pitch;
            for (int v = 0; v < kVectors; ++v) {
              store(cell + v * kLanes, load(cell + v * kLanes) + w.weight * share[v]);
            }
          }
        }
      }
    }
  }

  __attribute__((noinline)) void scatter(const BinBand& down, const BinBand* across,
                                         const float* values, const float* codes) const {
    const Regions r = r_;
    const Interval rows = overlap(down.cells, rows_);
    const Index pitch = pitch_, channels = channels_;
    const int32_t top = rows_.begin;
    float* const sums = sums_.data();
    for (Index j = 0; j < r.bins_across; ++j, values += pitch, codes += pitch) {
      const Interval columns = across[j].cells;
      for (Index c = 0; c < channels; c += kLanes) {
        const Ints code = read<Ints>(codes + c);
        const Ints h = code >> r.column_bits, w = code & ((1 << r.column_bits) - 1);
        const Ints own =
            (h >= rows.begin) & (h < rows.end) & (w >= columns.begin) & (w < columns.end);
        // The other lanes add a zero to the first cell, which is quicker than a branch.
        const Ints cell = (((h & own) - (top & own)) * r.width) + (w & own);
        const Floats value = keep(own, load(values + c));
        for (int i = 0; i < kLanes; ++i) sums[cell[i] * pitch + c + i] += value[i];
      }
    }
  }

  const RegionsCall& call_;
  const BoxBuffers& b_;
  const Regions& r_;
  const Index pitch_;
  const PerThread<float> sums_, values_, codes_;
  Interval rows_{};
  Index channel_ = 0, channels_ = 0;
};

bool run(const RegionsCall& call, const BoxBuffers& b) {
  const Regions& r = call.settings;
  const Boxes table = make_box_table<float>(call, b);
  const Index widest = ceil_div(r.channels, ceil_div(r.channels, kMostChannels));
  const Index pitch = r.channels_last ? round_up(widest, kBlock) : kBlock;
  const Index blocks = ceil_div(r.channels, pitch);
  const Index strips = count_strips(call, blocks * r.images, pitch * sizeof(float));
  const Strip blank(call, b, ceil_div<Index>(r.height, strips), pitch);
  parallel(sized_for_threads(call), blocks * r.images * strips, [&](Range tasks) {
    Strip strip = blank;
    for_each_row({r.images, strips, 1}, tasks, [&](Index, Index block, Index image, Index part) {
      strip.run(table, image, block * pitch, part_of(r.height, strips, part));
    });
  });
  return true;
}

constexpr Kernel kKernels[] = {
    kRoiAlignTransposed.kernel<has_floats, run>("roi_align_transposed.strips"),
    kRoiScatter.kernel<has_floats, run>("roi_scatter.strips"),
};

}  // namespace
}  // namespace poolgrad::cpu
