// A block marches down a strip of a plane, a band of rows at a time. It stages the band, makes the
// pass across it into a ring of rows, and then the pass down the ring for as many results as that
// now allows. So no cell's sums are made twice, but at the top of the strip.
#pragma once

#include "families/weighted/cuda/ends.h"
#include "families/weighted/cuda/runs.h"

namespace poolgrad::cuda::weighted {

constexpr int kBand = 16, kWarps = 4;

// A block's share of the results, and its shared memory. That holds the start of each tensor's
// plane, the slots down and across, the band, and the ring. A *line* is a row of one channel.
struct Shape {
  int32_t height, width, channels;
  int32_t lead;  // how far staging runs ahead of the results, in whole runs
  int32_t slots_down, slots_across;
  int32_t band_pitch, ring_pitch;  // from line to line
  int32_t band_offset, ring_offset, bytes;

  Shape(const Sizes& s, bool deep, Index taps_down, Index taps_across, Index height, Index width,
        Index channels)
      : height(int32_t(height)),
        width(int32_t(width)),
        channels(int32_t(channels)),
        lead(int32_t(round_up(taps_down - 1, s.run))),
        slots_down(int32_t(height + lead)),
        slots_across(int32_t(width + taps_across - 1)),
        band_pitch(slots_across | 1),
        ring_pitch(int32_t(width | 1)) {
    const Index band = deep ? 0 : kBand * channels * band_pitch * s.first_fields;
    const Index ring = (kBand + lead) * channels * ring_pitch * s.later_fields;
    band_offset = int32_t(kTensors * sizeof(char*) + (slots_down + slots_across) * sizeof(Slot));
    ring_offset = int32_t(band_offset + band * sizeof(float));
    bytes = int32_t(ring_offset + ring * sizeof(float));
  }
};

// A block's results along an axis. With a dilation, it takes those that share their slots.
struct Strip {
  int32_t first, count, first_run;

  POOLGRAD_DEVICE Strip(const AxisTable& axis, const Radix<int32_t>& dilation, int32_t number,
                        int32_t size, int32_t run) {
    const int32_t phase = dilation.pop(number);
    first = phase + number * size * axis.dilation, first_run = number * (uint32_t(size) / run);
    count = axis.results - first + axis.dilation - 1;
    dilation.pop(count);
    count = pinned(lesser(count, size)), first = pinned(first);
  }
};

// The arguments of a launch. What threads divide by is kept as a radix.
struct Plan {
  Tensors tensors;
  AxisTable beside, down, across;
  Shape shape;
  Grid<int32_t> blocks;
  int32_t inner;
  Radix<int32_t> by_dilation_down, by_dilation_across, by_channels, by_staged, by_runs, by_sample;
  int32_t first_slice, sample_step;  // of the call's outer slices; in the tables of weights
  float* terms;                      // of a mean: [block, warp]
};

template <typename Op>
struct March : Plan {
  static constexpr int kThreads = kWarps * 32, kRegisters = Op::kRegisters;
  static constexpr bool kCooperates = true;
  static constexpr int kRun = Op::kSizes.run, kGroup = Op::kSizes.group, kLanes = Op::kSizes.lanes;
  static constexpr bool kHasChannels = Op::kSizes.channels > 1, kHasPivots = Op::Later::kPivots > 0;
  static_assert(kLanes * kBand == kThreads * kRun && kRun % kGroup == 0);
  using Staged = Kept<Op::kSizes.first_fields>;
  using Passed = Kept<Op::kSizes.later_fields>;

  // What a block works out once.
  struct Tile {
    Strip rows, columns;
    int32_t channels, slice, pivot_slice, pivot_down, pivot_across, sample_offset;
  };

  // A thread's run in every pass across.
  struct Share {
    int32_t line, column, kind;
  };

  POOLGRAD_DEVICE int32_t lines_per_row() const { return kHasChannels ? shape.channels : 1; }
  POOLGRAD_DEVICE int32_t pop_channel(int32_t& i) const {
    return kHasChannels ? by_channels.pop(i) : 0;
  }

  POOLGRAD_DEVICE static char** planes() { return reinterpret_cast<char**>(shared_memory()); }
  POOLGRAD_DEVICE static Slot* row_slots() { return reinterpret_cast<Slot*>(planes() + kTensors); }
  POOLGRAD_DEVICE Slot* column_slots() const { return row_slots() + shape.slots_down; }
  POOLGRAD_DEVICE Staged* band() const {
    return reinterpret_cast<Staged*>(shared_memory() + shape.band_offset);
  }
  POOLGRAD_DEVICE Passed* ring() const {
    return reinterpret_cast<Passed*>(shared_memory() + shape.ring_offset);
  }

  // For a row that is less than twice round.
  POOLGRAD_DEVICE int32_t wrapped(int32_t row, int32_t scale = 1) const {
    return lesser<uint32_t>(row, row - (kBand + shape.lead) * scale);
  }

  POOLGRAD_DEVICE Tile prepare(Thread thread) const {
    const Item<int32_t> item = blocks.item(thread.block);
    const int32_t channel = item.channel * lines_per_row();
    const Slot slice = beside.slot(item.at.d);
    int32_t sample = first_slice + int32_t(item.slice);
    by_sample.pop(sample);
    const Tile tile{{down, by_dilation_down, item.at.h, shape.height, kRun},
                    {across, by_dilation_across, item.at.w, shape.width, kRun},
                    lesser(lines_per_row(), inner - channel),
                    item.at.d,
                    slice.pivot,
                    kHasPivots ? read(down.pivot_tap) : 0,
                    kHasPivots && !Op::kDeep ? read(across.pivot_tap) : 0,
                    kHasPivots ? 0 : sample * sample_step};
    if (thread.id < kTensors && tensors.present >> thread.id & 1) {
      const Strided& t = tensors.at[thread.id];
      const int32_t at = thread.id < kMaps ? greater(slice.pivot, 0) : slice.source;
      planes()[thread.id] = t.data + item.slice * t.outer + at * t.beside + channel * t.inner;
    }
    POOLGRAD_NO_UNROLL
    for (int32_t i = thread.id; i < shape.slots_down; i += kThreads) {
      row_slots()[i] = down.slot(tile.rows.first + i * down.dilation);
    }
    POOLGRAD_NO_UNROLL
    for (int32_t i = thread.id; i < shape.slots_across; i += kThreads) {
      column_slots()[i] = across.slot(tile.columns.first + i * across.dilation);
    }
    return tile;
  }

  // The band begins at slot `first`, which belongs in row `head` of the ring.
  POOLGRAD_DEVICE void stage(int32_t thread, const Tile& tile, int32_t first, int32_t head) const {
    const int32_t end = lesser(tile.rows.count + down.taps - 1 - first, kBand);
    const int32_t skipped = greater(-first, 0) / kGroup * by_staged.radix();
    POOLGRAD_NO_UNROLL
    for (int32_t i = skipped + thread;; i += kThreads) {
      int32_t group = i, column = by_staged.pop(group);
      const int32_t channel = pop_channel(column), row = group * kGroup;
      if (row >= end) return;
      if (column >= tile.columns.count + across.taps - 1) continue;
      if (kHasChannels && channel >= tile.channels) continue;
      const Slot slot = column_slots()[column];
      using Rows = ListedRows<kGroup>;
      Column<Rows> sources{tensors, planes(),     slot.source,
                           channel, kHasChannels, Rows::if_there(slot.source >= 0)};
      Column<Rows> pivots = sources;
      pivots.column = slot.pivot;
      pivots.rows = Rows::if_there((tile.pivot_slice | slot.pivot) >= 0);
      POOLGRAD_UNROLL
      for (int n = 0; n < kGroup; ++n) {
        const Slot own = row_slots()[first + row + n];
        sources.rows.rows[n] = own.source, pivots.rows.rows[n] = own.pivot;
      }
      const auto fields = Op::load(sources, pivots);
      const int32_t line = (Op::kDeep ? wrapped(head + row) : row) * lines_per_row() + channel;
      // With no pass across, the band has no room, and its rows are the ring's.
      Staged* const to = band() + line * shape.band_pitch + column;
      POOLGRAD_UNROLL
      for (int n = 0; n < kGroup; ++n) {
        to[n * lines_per_row() * shape.band_pitch] =
            Staged::of([&](int f) { return fields[f][n]; });
      }
    }
  }

  // A warp takes as many lines as a run is long, so its lanes meet different banks.
  POOLGRAD_DEVICE Share share_across(int32_t thread, const Tile& tile) const {
    int32_t lines = uint32_t(thread) / kRun;
    const int32_t run = by_runs.pop(lines), line = lines * kRun + uint32_t(thread) % kRun;
    const int32_t own = tile.columns.first_run + run, neighbour = own - run + (run ^ 1);
    // Two long runs share a warp, and had better go the same way.
    const bool plain = kIsLong<kRun> && !across.is_at_edge(own) && !across.is_at_edge(neighbour);
    return {pinned(run * kRun < tile.columns.count ? line : INT32_MAX), pinned(run * kRun),
            pinned(plain ? kPlain : across.kind_of(own))};
  }

  POOLGRAD_DEVICE void pass_across(const Share& share, const Tile& tile, int32_t first,
                                   int32_t head) const {
    const auto [line, column, kind] = share;
    const int32_t end = lesser(tile.rows.count + down.taps - 1 - first, kBand);
    if (line < -first * lines_per_row() || line >= end * lines_per_row()) return;
    const Row<Staged> row{band() + line * shape.band_pitch + column};
    const auto cells = correlated_run<typename Op::First, kRun>(
        row, across, kind, tile.sample_offset, tile.pivot_across);
    Passed* const to = ring() + column +
                       wrapped(head * lines_per_row() + line, lines_per_row()) * shape.ring_pitch;
    POOLGRAD_UNROLL
    for (int i = 0; i < kRun; ++i) to[i] = Passed::of([&](int f) { return cells[i][f]; });
  }

  // For the band of results from `top`, whose first slot is in row `tail` of the ring.
  POOLGRAD_DEVICE float pass_down(int32_t thread, const Tile& tile, int32_t top,
                                  int32_t tail) const {
    int32_t column = uint32_t(thread) % kLanes;
    const int32_t channel = pop_channel(column);
    const int32_t offset = kRun < kBand ? uint32_t(thread) / kLanes * kRun : 0, row = top + offset;
    if (row < 0 || row >= tile.rows.count || column >= tile.columns.count) return 0;
    if (kHasChannels && channel >= tile.channels) return 0;
    const uint32_t pitch = lines_per_row() * shape.ring_pitch * sizeof(Passed);
    const RingColumn<Passed> line{
        reinterpret_cast<const char*>(ring() + (channel * shape.ring_pitch + column)),
        wrapped(tail + offset) * pitch, pitch, (kBand + shape.lead) * pitch};
    const int32_t run = tile.rows.first_run + uint32_t(row) / kRun;
    const int32_t kind = kIsLong<kRun> && !down.is_at_edge(run) ? kPlain : down.kind_of(run);
    const auto cells = correlated_run<typename Op::Later, kRun>(
        line, down, kind, tile.sample_offset, tile.pivot_down);

    const int32_t step = kHasPivots ? 1 : down.dilation, count = tile.rows.count - row;
    const int32_t x = tile.columns.first + column * across.dilation;
    const Column<EvenRows<kRun>> out{
        tensors, planes(), x, channel, kHasChannels, {tile.rows.first + row * step, step, count}};
    auto pivots = out;
    pivots.rows.count = tile.pivot_slice >= 0 ? count : 0;
    return Op::store(out, pivots, cells, [&](int32_t y) {
      return beside.scale(tile.slice) * across.scale(x) * down.scale(y);
    });
  }

  POOLGRAD_DEVICE void operator()(Thread thread) const {
    const Tile tile = prepare(thread);
    const Share share = Op::kDeep ? Share{} : share_across(thread.id, tile);
    if (!Op::kDeep) barrier();
    float sum = 0;
    // The first band is cut short, so that the lead ends with a band.
    int32_t first = -(-shape.lead & (kBand - 1)), head = wrapped(first + kBand + shape.lead);
    POOLGRAD_NO_UNROLL
    for (; first - shape.lead < tile.rows.count; first += kBand) {
      if (Op::kDeep) barrier();
      stage(thread.id, tile, first, head);
      barrier();
      if constexpr (!Op::kDeep) {
        pass_across(share, tile, first, head);
        barrier();
      }
      head = wrapped(head + kBand);
      sum += pass_down(thread.id, tile, first - shape.lead, head);
    }
    if (!terms) return;
    POOLGRAD_UNROLL
    for (int mask = 16; mask > 0; mask /= 2) sum += shuffle_xor(sum, mask);
    if (thread.id % 32 == 0) write(terms + Index{thread.block} * kWarps + thread.id / 32, sum);
  }
};

}  // namespace poolgrad::cuda::weighted
