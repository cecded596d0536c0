// Boxes of any size and type. Forward, a thread takes a bin. The transposes need no atomics: a
// thread takes a cell of a map, finds the boxes over it in three bit sets, and adds them in their
// order.
#include "cuda/runtime/launch.h"
#include "families/regions/cuda/boxes.h"

namespace poolgrad::cuda {
namespace {

// A thread's channels, which share its coordinates and weights. They are `groups` apart, so that
// neighbouring threads touch neighbouring memory in both layouts.
constexpr int kChannels = 8;

template <typename W>
struct DescribeBoxes {
  Regions r;
  const W* boxes;
  Region<W>* regions;

  POOLGRAD_DEVICE void operator()(Item<Index> item) const {
    regions[item.slice] = checked_region(r, boxes + 5 * item.slice);
  }
};

template <typename W>
const Region<W>* describe_boxes(const RegionsCall& call, const BoxBuffers& b) {
  const Regions& r = call.settings;
  Region<W>* const regions = allocate<Region<W>>(call, r.boxes);
  launch(Machine(call.services), r.boxes, Grid<Index>({1, 1, 1}, 1),
         DescribeBoxes<W>{r, static_cast<const W*>(b.boxes), regions});
  return regions;
}

// A bin of a box, or a cell of an image.
struct Place {
  Index item, channel;
  int32_t h, w;
};

template <typename Body>
struct AtPlaces {
  Body body;
  Radix<Index> planes;

  POOLGRAD_DEVICE void operator()(Item<Index> item) const {
    const Index plane = planes.pop(item.slice);
    body(Place{item.slice, plane + item.channel, int32_t(item.at.h), int32_t(item.at.w)});
  }
};

template <typename Body>
void launch_places(const RegionsCall& call, Index items, Index channels, Point size,
                   const Body& body) {
  const Index planes = call.settings.channels_last ? 1 : channels;
  launch(Machine(call.services), items * planes, Grid<Index>(size, channels / planes),
         AtPlaces<Body>{body, Radix<Index>(planes)});
}

template <typename T>
struct AlignBins {
  using W = Wide<T>;
  Regions r;
  const Region<W>* regions;
  Index groups;
  const T* maps;
  T* result;

  POOLGRAD_DEVICE void operator()(Place p) const {
    const Region<W> box = regions[p.item];
    const Interval down = box.h.samples_near(p.h, {0, r.height});
    const Interval across = box.w.samples_near(p.w, {0, r.width});
    const T* const map = maps + r.maps.of(box.image, p.channel, 0);
    const Index step = groups * r.maps.channel;
    const int32_t count = int32_t(ceil_div(r.channels - p.channel, groups));
    W sums[kChannels] = {};
    for (int32_t i = down.begin; i < down.end; ++i) {
      box.h.for_each_tap(p.h, i, [&](int32_t h, W row_weight) {
        W line[kChannels] = {};
        POOLGRAD_NO_UNROLL
        for (int32_t j = across.begin; j < across.end; ++j) {
          box.w.for_each_tap(p.w, j, [&](int32_t w, W weight) {
            const T* const cell = map + Index{h * r.width + w} * r.maps.cell;
            POOLGRAD_UNROLL
            for (int c = 0; c < kChannels; ++c) {
              if (c < count) line[c] += weight / W(box.w.samples) * widen(read(cell + c * step));
            }
          });
        }
        POOLGRAD_UNROLL
        for (int c = 0; c < kChannels; ++c) sums[c] += row_weight / W(box.h.samples) * line[c];
      });
    }
    T* const to = result + r.bins.of(p.item, p.channel, p.h * r.bins_across + p.w);
    POOLGRAD_UNROLL
    for (int c = 0; c < kChannels; ++c) {
      if (c < count) write(to + c * groups * r.bins.channel, narrow<T>(sums[c]));
    }
  }
};

// With codes to read, it gathers.
template <typename T>
struct PoolBins {
  Regions r;
  const Region<Wide<T>>* regions;
  const T* maps;
  const int32_t* codes;
  T* result;
  int32_t* result_codes;

  POOLGRAD_DEVICE void operator()(Place p) const {
    const Region<Wide<T>> box = regions[p.item];
    const Interval rows = box.h.cells(p.h), columns = box.w.cells(p.w);
    const T* const map = maps + r.maps.of(box.image, p.channel, 0);
    const Index at = r.bins.of(p.item, p.channel, p.h * r.bins_across + p.w);
    if (codes) {
      write(result + at, gather_bin(r, map, rows, columns, read(codes + at)));
    } else {
      pool_bin(r, map, rows, columns, result + at, result_codes + at);
    }
  }
};

// For each image, row and column, a bit for each box that may reach it: [word][line], where the
// lines are the images, then the rows, then the columns.
struct BitSets {
  uint32_t* bits;
  Index words, lines;
};

template <typename W>
struct FillBitSets {
  Regions r;
  const Region<W>* regions;
  BitSets sets;

  POOLGRAD_DEVICE void operator()(Item<Index> item) const {
    const Index first = 32 * item.slice, line = item.channel;
    const Index h = line - r.images, w = h - r.height;
    uint32_t word = 0;
    POOLGRAD_NO_UNROLL
    for (int32_t i = 0; i < lesser<Index>(32, r.boxes - first); ++i) {
      const Region<W>& box = regions[first + i];
      const bool reaches = h < 0   ? box.image == line
                           : w < 0 ? box.h.footprint().contains(int32_t(h))
                                   : box.w.footprint().contains(int32_t(w));
      word |= uint32_t{reaches} << i;
    }
    write(sets.bits + item.slice * sets.lines + line, word);
  }
};

template <typename T, bool kMaximum>
struct SumCells {
  using W = Wide<T>;
  Regions r;
  const Region<W>* regions;
  BitSets sets;
  Index groups;
  const T* values;
  const int32_t* codes;
  T* result;

  // What a row or a column of bins takes from one of cells; for RoIPool, whether it holds it.
  POOLGRAD_DEVICE static W weight_of(const BoxAxis<W>& axis, int32_t bin, int32_t cell) {
    if constexpr (kMaximum) return axis.cells(bin).contains(cell);
    return axis.weight_of(bin, cell);
  }

  POOLGRAD_DEVICE void add_box(Place p, Index k, int32_t count, W (&sums)[kChannels]) const {
    const Region<W> box = regions[k];
    const Interval down = box.h.bins_near({p.h, p.h + 1}), across = box.w.bins_near({p.w, p.w + 1});
    for (int32_t i = down.begin; i < down.end; ++i) {
      const W row_weight = weight_of(box.h, i, p.h);
      POOLGRAD_NO_UNROLL
      for (int32_t j = across.begin; row_weight != 0 && j < across.end; ++j) {
        const W weight = weight_of(box.w, j, p.w);
        if (weight == 0) continue;
        const int32_t bin = i * r.bins_across + j;
        POOLGRAD_UNROLL
        for (int c = 0; c < kChannels; ++c) {
          if (c >= count) continue;
          const Index channel = p.channel + c * groups;
          if (kMaximum && read(codes + r.bins.of(k, channel, bin)) != r.code(p.h, p.w)) continue;
          sums[c] += row_weight * weight * widen(read(values + r.values.of(k, channel, bin)));
        }
      }
    }
  }

  POOLGRAD_DEVICE void operator()(Place p) const {
    const int32_t count = int32_t(ceil_div(r.channels - p.channel, groups));
    W sums[kChannels] = {};
    POOLGRAD_NO_UNROLL
    for (Index word = 0; word < sets.words; ++word) {
      const uint32_t* const lines = sets.bits + word * sets.lines;
      uint32_t boxes = read(lines + p.item);
      if (boxes) boxes &= read(lines + r.images + p.h) & read(lines + r.images + r.height + p.w);
      for (; boxes; boxes &= boxes - 1) add_box(p, 32 * word + lowest_bit(boxes), count, sums);
    }
    T* const to = result + r.maps.of(p.item, p.channel, p.h * r.width + p.w);
    POOLGRAD_UNROLL
    for (int c = 0; c < kChannels; ++c) {
      if (c < count) write(to + c * groups * r.maps.channel, narrow<T>(sums[c]));
    }
  }
};

bool align(const RegionsCall& call, const BoxBuffers& b) {
  const Regions& r = call.settings;
  const Index groups = ceil_div<Index>(r.channels, kChannels);
  return with_map_types(call, b, [&](auto* maps, auto* result) {
    using T = std::decay_t<decltype(*result)>;
    launch_places(call, r.boxes, groups, {1, r.bins_down, r.bins_across},
                  AlignBins<T>{r, describe_boxes<Wide<T>>(call, b), groups, maps, result});
    return true;
  });
}

bool pool_or_gather(const RegionsCall& call, const BoxBuffers& b) {
  const Regions& r = call.settings;
  return with_map_types(call, b, [&](auto* maps, auto* result) {
    using T = std::decay_t<decltype(*result)>;
    launch_places(
        call, r.boxes, r.channels, {1, r.bins_down, r.bins_across},
        PoolBins<T>{r, describe_boxes<Wide<T>>(call, b), maps, static_cast<const int32_t*>(b.code),
                    result, static_cast<int32_t*>(b.result_code)});
    return true;
  });
}

template <bool kMaximum>
bool transposed(const RegionsCall& call, const BoxBuffers& b) {
  const Regions& r = call.settings;
  const Index groups = ceil_div<Index>(r.channels, kChannels);
  const Index words = ceil_div<Index>(r.boxes, 32), lines = r.images + r.height + r.width;
  const BitSets sets{allocate<uint32_t>(call, words * lines), words, lines};
  return with_map_types(call, b, [&](auto* values, auto* result) {
    using T = std::decay_t<decltype(*result)>;
    const auto* const regions = describe_boxes<Wide<T>>(call, b);
    launch(Machine(call.services), words, Grid<Index>({1, 1, 1}, lines),
           FillBitSets<Wide<T>>{r, regions, sets});
    launch_places(call, r.images, groups, {1, r.height, r.width},
                  SumCells<T, kMaximum>{r, regions, sets, groups, values,
                                        static_cast<const int32_t*>(b.code), result});
    return true;
  });
}

constexpr Kernel kKernels[] = {
    kRoiAlign.kernel<always, align>("roi_align.bins"),
    kRoiAlignTransposed.kernel<always, transposed<false>>("roi_align_transposed.cells"),
    kRoiPool.kernel<always, pool_or_gather>("roi_pool.bins"),
    kRoiGather.kernel<always, pool_or_gather>("roi_gather.bins"),
    kRoiScatter.kernel<always, transposed<true>>("roi_scatter.cells"),
};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda
