// The table of boxes, and the regions family element by element, for every type of float.
#include "families/regions/cpu/reference.h"

#include <algorithm>
#include <sstream>
#include <stdexcept>

#ifdef _OPENMP
#include <omp.h>
#endif

namespace poolgrad::cpu {
namespace {

template <typename W>
void check_each(const Regions& r, const W* box) {
  for (Index k = 0; k < r.boxes; ++k, box += 5) {
    if (names_an_image(r, box[0]) && has_usable_corners(r, box)) continue;
    std::ostringstream message;
    message << "poolgrad: boxes must ";
    if (names_an_image(r, box[0])) {
      message << "have finite corners, within 2^30 of the origin once scaled by " << r.scale;
    } else {
      message << "each begin with the number of one of the input's " << r.images << " images";
    }
    message << "; got (" << box[0];
    for (int i = 1; i < 5; ++i) message << ", " << box[i];
    message << ") for box " << k;
    throw std::runtime_error(message.str());
  }
}

template <typename T>
T* allocate(const Call& call, Index count) {
  return static_cast<T*>(call.services.allocate(count * sizeof(T)));
}

Call with_work(const Call& call, double elements) {
  Geometry g;
  g.outer = static_cast<Index>(lesser(elements, 0x1p59));
  return call.with(g);
}

template <typename W>
Index most_taps(const BoxAxis<W>& axis) {
  return axis.bins * lesser<Index>(2 * Index{axis.samples}, axis.size);
}

// Gives the cells that the bands read.
template <typename W, typename Band, typename Tap>
Interval fill_bands(const Regions& r, const BoxAxis<W>& axis, Band* bands, Tap* taps) {
  Interval all{0, 0};
  for (int32_t bin = 0; bin < axis.bins; ++bin) {
    Band& band = bands[bin] = {{0, 0}, taps, taps};
    if (r.maximum) {
      band.cells = axis.cells(bin);
    } else if (band.last = taps = axis.merge_samples(bin, taps); band.first < band.last) {
      band.cells = {band.first->cell, band.last[-1].cell + 1};
    }
    all = hull(all, band.cells);
  }
  return all;
}

}  // namespace

void check_boxes(const Regions& r, bool doubles, const void* boxes) {
  doubles ? check_each(r, static_cast<const double*>(boxes))
          : check_each(r, static_cast<const float*>(boxes));
}

template <typename W>
BoxTable<W> make_box_table(const RegionsCall& call, const BoxBuffers& b) {
  using Table = BoxTable<W>;
  const Regions& r = call.settings;
  const auto region = [&](Index k) {
    return Region<W>::of(r, static_cast<const W*>(b.boxes) + 5 * k);
  };
  Index* const order = allocate<Index>(call, 2 * r.boxes + r.images + 3);
  Index *const first_tap = order + r.boxes, *const starts = first_tap + r.boxes + 1;
  std::fill_n(starts, r.images + 2, 0);
  first_tap[0] = 0;
  for (Index k = 0; k < r.boxes; ++k) {
    const Region<W> box = region(k);
    ++starts[box.image + 2];
    // Past this, the allocation fails.
    first_tap[k + 1] = lesser(first_tap[k] + most_taps(box.h) + most_taps(box.w), Index{1} << 56);
  }
  for (Index n = 2; n < r.images + 2; ++n) starts[n] += starts[n - 1];

  const Index sides = Index{r.bins_down} + r.bins_across;
  auto* const boxes = allocate<typename Table::Box>(call, r.boxes);
  auto* const bands = allocate<typename Table::Band>(call, r.boxes * sides);
  auto* const taps = allocate<typename Table::Tap>(call, first_tap[r.boxes]);
  parallel(with_work(call, 8.0 * (r.boxes * sides + first_tap[r.boxes])), r.boxes, [&](Range some) {
    for (Index k = some.begin; k < some.end; ++k) {
      const Region<W> box = region(k);
      auto *const down = bands + k * sides, *const across = down + r.bins_down;
      const Interval rows = fill_bands(r, box.h, down, taps + first_tap[k]);
      const Interval columns = fill_bands(r, box.w, across, taps + first_tap[k] + most_taps(box.h));
      boxes[k] = {box.image, columns.empty() ? columns : rows, columns, down, across};
    }
  });
  for (Index k = 0; k < r.boxes; ++k) order[starts[boxes[k].image + 1]++] = k;
  return {boxes, order, starts};
}

template BoxTable<float> make_box_table(const RegionsCall&, const BoxBuffers&);
template BoxTable<double> make_box_table(const RegionsCall&, const BoxBuffers&);

Call sized_for_threads(const RegionsCall& call) {
  const Regions& r = call.settings;
  return with_work(call, r.channels * (4.0 * r.boxes * r.bin_count() + r.images * r.cells()));
}

int thread_number() {
#ifdef _OPENMP
  return omp_get_thread_num();
#else
  return 0;
#endif
}

Index count_strips(const RegionsCall& call, Index planes, Index bytes_per_cell) {
  constexpr Index kStripBytes = 512 << 10;
  const Regions& r = call.settings;
  const Index rows = greater<Index>(kStripBytes / bytes_per_cell / r.width, 1);
  const Index shared = even_pieces(planes, threads_for(sized_for_threads(call)));
  return lesser<Index>(greater(ceil_div<Index>(r.height, rows), shared), r.height);
}

namespace {

// Calls f(map, row of bins, column of bins, where the bin's element lies). A plane serves all its
// boxes while it is in the cache.
template <typename T, typename F>
void for_each_bin(const RegionsCall& call, const BoxBuffers& b, const T* maps, const F& f) {
  const Regions r = call.settings;
  const auto table = make_box_table<Wide<T>>(call, b);
  const Index inner = r.channels_last ? r.channels : 1, planes = r.channels / inner;
  parallel(sized_for_threads(call), planes * r.boxes * r.bins_down, [&](Range rows) {
    for_each_row({r.boxes, r.bins_down, 1}, rows, [&](Index, Index plane, Index place, Index i) {
      const Index k = table.order[place];
      const auto& box = table.boxes[k];
      const T* const map = maps + r.maps.of(box.image, plane, 0);
      for (Index j = 0, at = r.bins.of(k, plane, i * r.bins_across); j < r.bins_across; ++j) {
        for (Index c = 0; c < inner; ++c) f(map + c, box.down[i], box.across[j], at++);
      }
    });
  });
}

bool align(const RegionsCall& call, const BoxBuffers& b) {
  const Regions r = call.settings;
  return with_map_types(call, b, [&](auto* maps, auto* result) {
    using T = std::decay_t<decltype(*result)>;
    for_each_bin(call, b, maps, [=](const T* map, auto& down, auto& across, Index at) {
      Wide<T> sum = 0;
      for (const auto& h : down) {
        const T* const row = map + Index{h.cell} * r.width * r.maps.cell;
        Wide<T> line = 0;
        for (const auto& w : across) line += w.weight * widen(row[w.cell * r.maps.cell]);
        sum += h.weight * line;
      }
      result[at] = narrow<T>(sum);
    });
    return true;
  });
}

bool pool(const RegionsCall& call, const BoxBuffers& b) {
  const Regions r = call.settings;
  int32_t* const codes = static_cast<int32_t*>(b.result_code);
  return with_map_types(call, b, [&](auto* maps, auto* result) {
    for_each_bin(call, b, maps, [=](auto* map, auto& down, auto& across, Index at) {
      pool_bin(r, map, down.cells, across.cells, result + at, codes + at);
    });
    return true;
  });
}

bool gather(const RegionsCall& call, const BoxBuffers& b) {
  const Regions r = call.settings;
  const int32_t* const codes = static_cast<const int32_t*>(b.code);
  return with_map_types(call, b, [&](auto* maps, auto* result) {
    for_each_bin(call, b, maps, [=](auto* map, auto& down, auto& across, Index at) {
      result[at] = gather_bin(r, map, down.cells, across.cells, codes[at]);
    });
    return true;
  });
}

// The transpose of either op, on some rows of a plane, or channels-last, of an image.
template <typename T>
struct Strip {
  using W = Wide<T>;
  using Band = typename BoxTable<W>::Band;

  const Regions& r;
  Index inner;
  Interval rows;
  W* sums;

  W* cell(int32_t h, int32_t w) const {
    return sums + (Index{h - rows.begin} * r.width + w) * inner;
  }

  template <typename Count>
  void spread(const Band& down, const Band& across, const T* values, Count channels) const {
    const Index step = r.values.channel;
    for (const auto h : down) {
      if (!rows.contains(h.cell)) continue;
      W* const row = cell(h.cell, 0);
      for (const auto w : across) {
        W* const to = row + Index{w.cell} * channels;
        for (Index c = 0; c < channels; ++c) to[c] += widen(values[c * step]) * h.weight * w.weight;
      }
    }
  }

  void scatter(const Band& down, const Band& across, const T* values, const int32_t* codes) const {
    const Interval own = overlap(down.cells, rows);
    for (Index c = 0; c < inner; ++c) {
      const int32_t h = r.row_of(codes[c]), w = r.column_of(codes[c]);
      if (!own.contains(h) || !across.cells.contains(w)) continue;
      cell(h, w)[c] += widen(values[c * r.values.channel]);
    }
  }

  void add(const typename BoxTable<W>::Box& box, const T* values, const int32_t* codes) const {
    for (Index i = 0; i < r.bins_down; ++i) {
      if (overlap(box.down[i].cells, rows).empty()) continue;
      for (Index j = 0, bin = i * r.bins_across; j < r.bins_across; ++j, ++bin) {
        const T* const own = values + bin * r.values.cell;
        if (codes) {
          scatter(box.down[i], box.across[j], own, codes + bin * inner);
        } else if (inner == 1) {
          spread(box.down[i], box.across[j], own, std::integral_constant<Index, 1>{});
        } else {
          spread(box.down[i], box.across[j], own, inner);
        }
      }
    }
  }
};

template <typename T>
void transpose(const RegionsCall& call, const BoxBuffers& b, const T* values, T* maps) {
  const Regions r = call.settings;
  const auto table = make_box_table<Wide<T>>(call, b);
  const int32_t* const codes = static_cast<const int32_t*>(b.code);
  const Index inner = r.channels_last ? r.channels : 1, planes = r.channels / inner;
  const Index strips = count_strips(call, r.images * planes, inner * sizeof(Wide<T>));
  const PerThread<Wide<T>> sums(call, ceil_div<Index>(r.height, strips) * r.width * inner);
  parallel(sized_for_threads(call), planes * r.images * strips, [&](Range tasks) {
    for_each_row({r.images, strips, 1}, tasks, [&](Index, Index plane, Index image, Index part) {
      const Range rows = part_of(r.height, strips, part);
      const Strip<T> strip{r, inner, {int32_t(rows.begin), int32_t(rows.end)}, sums.data()};
      const Index count = rows.size() * r.width * inner;
      std::fill_n(strip.sums, count, 0);
      for (Index at = table.starts[image]; at < table.starts[image + 1]; ++at) {
        const Index k = table.order[at];
        if (overlap(table.boxes[k].rows, strip.rows).empty()) continue;
        strip.add(table.boxes[k], values + r.values.of(k, plane, 0),
                  codes ? codes + r.bins.of(k, plane, 0) : nullptr);
      }
      T* const to = maps + r.maps.of(image, plane, rows.begin * r.width);
      for (Index i = 0; i < count; ++i) to[i] = narrow<T>(strip.sums[i]);
    });
  });
}

bool transposed(const RegionsCall& call, const BoxBuffers& b) {
  return with_map_types(
      call, b, [&](auto* values, auto* maps) { return transpose(call, b, values, maps), true; });
}

constexpr Kernel kKernels[] = {
    kRoiAlign.kernel<always, align>("roi_align.reference"),
    kRoiAlignTransposed.kernel<always, transposed>("roi_align_transposed.reference"),
    kRoiPool.kernel<always, pool>("roi_pool.reference"),
    kRoiGather.kernel<always, gather>("roi_gather.reference"),
    kRoiScatter.kernel<always, transposed>("roi_scatter.reference"),
};
[[maybe_unused]] const bool offered = offer(kKernels, "");

}  // namespace
}  // namespace poolgrad::cpu
