// RoIAlign and RoIPool, with a channel in each lane.
// Built for: avx2 sse2 neon
#include "cpu/simd/argmax.h"
#include "families/regions/cpu/blocked.h"

namespace poolgrad::cpu {
namespace {

struct Align {
  static constexpr bool kCodes = false;

  POOLGRAD_INLINE static void bin(const Regions& r, const float* map, const BinBand& down,
                                  const BinBand& across, float* result, float*) {
    Floats sum[kVectors] = {};
    for (const Boxes::Tap h : down) {
      const float* const row = map + Index{h.cell} * r.width * kBlock;
      Floats line[kVectors] = {};
      for (const Boxes::Tap w : across) {
        const float* const cell = row + Index{w.cell} * kBlock;
        for (int v = 0; v < kVectors; ++v) line[v] += w.weight * load(cell + v * kLanes);
      }
      for (int v = 0; v < kVectors; ++v) sum[v] += h.weight * line[v];
    }
    for (int v = 0; v < kVectors; ++v) store(result + v * kLanes, sum[v]);
  }
};

struct Pool {
  static constexpr bool kCodes = true;

  POOLGRAD_INLINE static void bin(const Regions& r, const float* map, const BinBand& down,
                                  const BinBand& across, float* result, float* codes) {
    const Interval rows = down.cells, columns = across.cells;
    const bool empty = rows.empty() || columns.empty();
    Argmax best[kVectors];
    for (Argmax& a : best) {
      a = {splat(empty ? 0 : Max::kIdentity<float>),
           splat(empty ? -1 : r.code(rows.begin, columns.begin))};
    }
    for (int32_t h = rows.begin; h < rows.end; ++h) {
      const float* cell = map + (Index{h} * r.width + columns.begin) * kBlock;
      Ints code = splat(r.code(h, columns.begin));
      for (int32_t w = columns.begin; w < columns.end; ++w, cell += kBlock, code += 1) {
        for (int v = 0; v < kVectors; ++v) best[v].update<Max, true>(load(cell + v * kLanes), code);
      }
    }
    for (int v = 0; v < kVectors; ++v) {
      store(result + v * kLanes, best[v].value);
      write(codes + v * kLanes, best[v].code);
    }
  }
};

// A block of an image's planes is copied once for all its boxes, and only where they read.
template <typename Op>
class Planes {
 public:
  Planes(const RegionsCall& call, const BoxBuffers& b, const Boxes& table)
      : call_(call),
        b_(b),
        r_(call.settings),
        table_(table),
        map_(call, r_.cells() * kBlock),
        bins_(call, r_.bin_count() * kBlock * (1 + Op::kCodes)),
        needed_(call, r_.height) {}

  // For some places in the table's order, which are of one image.
  void run(Index image, Index channel, Range places) const {
    const Index channels = lesser<Index>(kBlock, r_.channels - channel);
    mark_rows(places);
    take_marked(r_.maps.of(image, channel, 0), channels);
    const Blocked values{bins_.data(), kBlock, channels, r_.bin_count()};
    Blocked codes = values;
    codes.data += values.cells * kBlock;
    for (Index place = places.begin; place < places.end; ++place) {
      const Index k = table_.order[place], at = r_.bins.of(k, channel, 0);
      pool(table_.boxes[k], values.data, codes.data);
      give_result(call_, b_, values, at, r_.bins);
      if (Op::kCodes) give(codes, static_cast<float*>(b_.result_code) + at, r_.bins);
    }
  }

 private:
  void mark_rows(Range places) const {
    Interval* const needed = needed_.data();
    std::fill_n(needed, r_.height, Interval{0, 0});
    for (Index place = places.begin; place < places.end; ++place) {
      const Boxes::Box& box = table_.boxes[table_.order[place]];
      const auto mark = [&](int32_t h) { needed[h] = hull(needed[h], box.columns); };
      if (Op::kCodes) {
        for (int32_t h = box.rows.begin; h < box.rows.end; ++h) mark(h);
      } else {
        const BinBand* const down = box.down;
        for (auto* tap = down->first; tap < down[r_.bins_down - 1].last; ++tap) mark(tap->cell);
      }
    }
  }

  // Rows with little between them are one run, and a run is at least a vector long.
  void take_marked(Index first, Index channels) const {
    const Interval* const needed = needed_.data();
    Range run{0, 0};
    const auto flush = [&] {
      if (run.empty()) return;
      run.end = lesser(greater(run.end, run.begin + kLanes), r_.cells());
      run.begin = clamped<Index>(run.end - kLanes, 0, run.begin);
      take_source(call_, b_, first + run.begin * r_.maps.cell, r_.maps,
                  {map_.data() + run.begin * kBlock, kBlock, channels, run.size()});
    };
    for (Index h = 0; h < r_.height; ++h) {
      const Interval columns = needed[h];
      if (columns.empty()) continue;
      const Index begin = h * r_.width + columns.begin;
      if (run.empty() || begin > run.end + 32) flush(), run.begin = begin;
      run.end = h * r_.width + columns.end;
    }
    flush();
  }

  __attribute__((noinline)) void pool(const Boxes::Box box, float* values, float* codes) const {
    const Regions r = r_;
    const float* const map = map_.data();
    for (Index i = 0, at = 0; i < r.bins_down; ++i) {
      const BinBand down = box.down[i];
      for (Index j = 0; j < r.bins_across; ++j, at += kBlock) {
        Op::bin(r, map, down, box.across[j], values + at, Op::kCodes ? codes + at : nullptr);
      }
    }
  }

  const RegionsCall& call_;
  const BoxBuffers& b_;
  const Regions& r_;
  const Boxes& table_;
  const PerThread<float> map_, bins_;
  const PerThread<Interval> needed_;  // the columns of each row
};

template <typename Op>
bool run(const RegionsCall& call, const BoxBuffers& b) {
  const Regions& r = call.settings;
  const Boxes table = make_box_table<float>(call, b);
  const Call sized = sized_for_threads(call);
  const Index blocks = ceil_div<Index>(r.channels, kBlock);
  const Index pieces = even_pieces(blocks * r.images, threads_for(sized));
  const Planes<Op> planes(call, b, table);
  // The images are within the blocks, since one may have all the boxes.
  parallel(sized, blocks * r.images * pieces, [&](Range tasks) {
    for_each_row({r.images, pieces, 1}, tasks, [&](Index, Index block, Index image, Index piece) {
      const Index first = table.starts[image];
      const Range part = part_of(table.starts[image + 1] - first, pieces, piece);
      if (!part.empty()) planes.run(image, block * kBlock, {first + part.begin, first + part.end});
    });
  });
  return true;
}

constexpr Kernel kKernels[] = {
    kRoiAlign.kernel<has_floats, run<Align>>("roi_align.planes"),
    kRoiPool.kernel<has_floats, run<Pool>>("roi_pool.planes"),
};

}  // namespace
}  // namespace poolgrad::cpu
