// RoIAlign's transpose by lists of taps. A thread takes eight channels of a cell, finds the boxes
// over it in three bit sets, and adds them in their order. In both layouts a warp's lanes are
// channels, so that they meet the same boxes.
#include "cuda/runtime/staging.h"
#include "families/regions/cuda/boxes.h"
#include "families/regions/cuda/lists.h"

namespace poolgrad::cuda::regions {

constexpr int kBoxesPerPack = 128;

// For each line, a bit for each box that reaches it. The lines are the rows, then the columns, then
// the images.
struct BitSets {
  Bytes16* bits;
  uint32_t packs;  // in a line

  POOLGRAD_DEVICE Bytes16* of(uint32_t line) const { return bits + line * packs; }
};

// A block takes a pack of a line, and a thread one box. Only a list whose bit is set is written.
struct ListBins {
  static constexpr int kThreads = kBoxesPerPack, kRegisters = 64;
  static constexpr bool kCooperates = true;

  Regions r;
  const float* boxes;
  Lists lists;
  BitSets sets;

  POOLGRAD_DEVICE bool fill(int32_t k, int32_t line) const {
    const Region<float> box = checked_region(r, boxes + 5 * Index{k});
    if (line >= r.height + r.width) return box.image == line - r.height - r.width;
    const bool down = line < r.height;
    const int32_t cell = down ? line : line - r.height;
    const BoxAxis<float> axis = down ? box.h : box.w;
    if (!axis.footprint().contains(cell)) return false;
    Tap* const list = down ? lists.row(k, cell) : lists.column(k, cell);
    const uint32_t origin = down ? k * r.values.item : 0;
    const uint32_t step = (down ? r.bins_across : 1) * r.values.cell;
    const Interval bins = axis.bins_near({cell, cell + 1});
    uint32_t count = 0;
    POOLGRAD_NO_UNROLL
    for (int32_t bin = bins.begin; bin < bins.end; ++bin) {
      const float weight = axis.weight_of(bin, cell);
      if (weight != 0) write(list + ++count, Tap{origin + bin * step, weight});
    }
    write(list, Tap{count, 0});
    return count > 0;
  }

  POOLGRAD_DEVICE void operator()(Thread thread) const {
    const int32_t line = thread.block / sets.packs, pack = thread.block % sets.packs;
    const int32_t k = pack * kThreads + thread.id;
    uint32_t word = uint32_t{k < r.boxes && fill(k, line)} << thread.id % 32;
    POOLGRAD_UNROLL
    for (int mask = 1; mask < 32; mask *= 2) word |= shuffle_xor(word, mask);
    if (thread.id % 32 == 0) write(sets.of(line)[pack].at + thread.id / 32, word);
  }
};

// Copies the values to channels-last. A block takes a tile of a box's channels and bins.
template <typename E>
struct TurnValues {
  static constexpr int kThreads = 128, kRegisters = 64, kSide = 64, kPitch = kSide + 1;
  static constexpr bool kCooperates = true;

  Regions r;
  const float* boxes;
  Radix<int32_t> bins, bin_tiles, channel_tiles;  // the first, of a tile
  const E* values;
  E* turned;

  POOLGRAD_DEVICE void operator()(Thread thread) const {
    int32_t k = thread.block;
    const int32_t first_bin = bin_tiles.pop(k) * bins.radix();
    const int32_t first_channel = channel_tiles.pop(k) * kSide;
    // In a pyramid, most boxes are off the map, and nothing reads their values.
    const Region<float> box = checked_region(r, boxes + 5 * Index{k});
    if (box.h.footprint().empty() || box.w.footprint().empty()) return;

    const int32_t bin_count = lesser<Index>(bins.radix(), r.bin_count() - first_bin);
    const int32_t channels = lesser<Index>(kSide, r.channels - first_channel);
    const E* const from = values + r.values.of(k, first_channel, first_bin);
    uint32_t* const tile = reinterpret_cast<uint32_t*>(shared_memory());
    in_batches<kThreads, 4>(
        thread.id, {0, channels * bins.radix()},
        [&](int32_t c) {
          const uint32_t bin = lesser(bins.pop(c), bin_count - 1);
          return read(
              advanced(from, c * uint32_t(r.values.channel) + bin * uint32_t(r.values.cell)));
        },
        [&](int32_t c, E value) {
          const int32_t bin = bins.pop(c);
          tile[c * kPitch + bin] = value;
        });
    barrier();
    const int32_t c = thread.id % kSide;
    if (c >= channels) return;
    E* const to = turned + (k * r.bin_count() + first_bin) * r.channels + first_channel + c;
    POOLGRAD_UNROLL_4
    for (int32_t bin = thread.id / kSide; bin < bin_count; bin += kThreads / kSide) {
      write(advanced(to, bin * uint32_t(r.channels)), E(tile[c * kPitch + bin]));
    }
  }
};

template <typename E>
const void* turn_values(const RegionsCall& call, const BoxBuffers& b) {
  using Block = TurnValues<E>;
  const Regions& r = call.settings;
  const Index bin_tiles = ceil_div<Index>(r.bin_count(), Block::kSide);
  const Index channel_tiles = ceil_div<Index>(r.channels, Block::kSide);
  E* const turned = allocate<E>(call, r.boxes * r.bin_count() * r.channels);
  Machine(call.services)
      .run(r.boxes * bin_tiles * channel_tiles, Block::kSide * Block::kPitch * sizeof(uint32_t),
           Block{r, static_cast<const float*>(b.boxes),
                 Radix<int32_t>(ceil_div(r.bin_count(), bin_tiles)), Radix<int32_t>(bin_tiles),
                 Radix<int32_t>(channel_tiles), static_cast<const E*>(b.source), turned});
  return turned;
}

// A block takes a run of cells, and a part of their channels. Channels-first, its sums pass through
// shared memory, to threads whose neighbours have the next cells.
template <typename T, int kPack>
struct BlendCells {
  static constexpr int kThreads = 256, kRegisters = 64;
  static constexpr bool kCooperates = true;

  Regions r;
  Lists lists;
  BitSets sets;
  Deal<kPack> deal;
  Radix<int32_t> parts, runs, width;  // of an image
  Radix<int32_t> lanes, cells;        // of a block
  const T* values;
  T* result;

  POOLGRAD_DEVICE void add_boxes(int32_t image, int32_t cell, Blend<T, kPack>& blend) const {
    const int32_t w = width.pop(cell), h = cell;
    const Bytes16 *const rows = sets.of(h), *const columns = sets.of(r.height + w);
    const Bytes16* const images = sets.of(r.height + r.width + image);
    const auto any = [](const Bytes16& m) { return m.at[0] | m.at[1] | m.at[2] | m.at[3]; };
    POOLGRAD_NO_UNROLL
    for (uint32_t pack = 0; pack < sets.packs; ++pack) {
      Bytes16 m = read(advanced(images, pack));
      if (!any(m)) continue;
      const Bytes16 row = read(advanced(rows, pack)), column = read(advanced(columns, pack));
      POOLGRAD_UNROLL
      for (int i = 0; i < 4; ++i) m.at[i] &= row.at[i] & column.at[i];
      POOLGRAD_NO_UNROLL
      for (uint32_t first = pack * kBoxesPerPack; any(m); first += 32) {
        POOLGRAD_NO_UNROLL
        for (uint32_t word = m.at[0]; word; word &= word - 1) {
          const uint32_t k = first + lowest_bit(word);
          blend.add(lists.row(k, h), lists.column(k, w));
        }
        m = {{m.at[1], m.at[2], m.at[3], 0}};
      }
    }
  }

  POOLGRAD_DEVICE float& staged(int element, int32_t lane, int32_t cell) const {
    const int32_t row = element * lanes.radix() + lane;
    return reinterpret_cast<float*>(shared_memory())[row * (cells.radix() + 1) + cell];
  }

  POOLGRAD_DEVICE void operator()(Thread thread) const {
    int32_t image = thread.block;
    const int32_t first_lane = parts.pop(image) * lanes.radix();
    const int32_t first_cell = runs.pop(image) * cells.radix();
    const int32_t lane_count = deal.threads - first_lane, cell_count = r.cells() - first_cell;
    const int32_t items = lanes.radix() * cells.radix();
    const uint32_t origin = r.maps.of(image, 0, first_cell);
    POOLGRAD_NO_UNROLL
    for (int32_t i = thread.id; i < items; i += kThreads) {
      int32_t cell = i;
      const int32_t lane = lanes.pop(cell);
      if (lane >= lane_count || cell >= cell_count) continue;
      Blend<T, kPack> blend(deal, first_lane + lane, values, 1);
      add_boxes(image, first_cell + cell, blend);
      if (r.channels_last) {
        blend.save(deal, first_lane + lane, result, origin + cell * uint32_t(r.channels), 1);
      } else {
        POOLGRAD_UNROLL
        for (int c = 0; c < kChannels; ++c) {
          staged(c, lane, cell) = blend.sums[c / kPack].at[c % kPack];
        }
      }
    }
    if (r.channels_last) return;
    barrier();
    POOLGRAD_NO_UNROLL
    for (int32_t i = thread.id; i < items; i += kThreads) {
      int32_t lane = i;
      const int32_t cell = cells.pop(lane);
      if (lane >= lane_count || cell >= cell_count) continue;
      POOLGRAD_UNROLL
      for (int c = 0; c < kChannels; ++c) {
        const uint32_t channel = deal.channel(first_lane + lane, c / kPack) + c % kPack;
        T* const to = advanced(result, origin + cell + channel * uint32_t(r.maps.channel));
        if (deal.has(first_lane + lane, c / kPack)) write(to, narrow<T>(staged(c, lane, cell)));
      }
    }
  }
};

namespace {

template <int kPack, typename T>
void blend_cells(const Machine& machine, const Regions& r, const Lists& lists, const BitSets& sets,
                 const T* values, T* result) {
  using Block = BlendCells<T, kPack>;
  using Count = Radix<int32_t>;
  const Deal<kPack> deal(r.channels);
  const Index parts = ceil_div(deal.threads, 32), lanes = ceil_div<Index>(deal.threads, parts);
  const Index cells = 2 * Block::kThreads / lanes / 16 * 16, runs = ceil_div(r.cells(), cells);
  machine.run(r.images * runs * parts,
              r.channels_last ? 0 : kChannels * lanes * (cells + 1) * sizeof(float),
              Block{r, lists, sets, deal, Count(parts), Count(runs), Count(r.width), Count(lanes),
                    Count(cells), values, result});
}

bool supports(const RegionsCall& call) {
  const Regions& r = call.settings;
  const Index last_value = r.values.of(r.boxes - 1, r.channels - 1, r.bin_count() - 1);
  return call.has_floats() && fits_32_bits(r, lists_of_cells(r)) &&
         last_value < 4 * Machine::max_offset();
}

bool transposed(const RegionsCall& call, const BoxBuffers& given) {
  Regions r = call.settings;
  BoxBuffers b = given;
  if (r.values.channel != 1 && r.channels > 1) {
    b.source = size_of(call.dtype) == 4 ? turn_values<uint32_t>(call, given)
                                        : turn_values<uint16_t>(call, given);
    r.values = {r.bin_count() * r.channels, 1, r.channels};
  }
  const Machine machine(call.services);
  const Lists lists(call, lists_of_cells(r));
  const Index lines = r.images + r.height + r.width;
  const Index packs = ceil_div<Index>(r.boxes, kBoxesPerPack);
  const BitSets sets{allocate<Bytes16>(call, lines * packs), uint32_t(packs)};
  machine.run(lines * packs, 0, ListBins{r, static_cast<const float*>(b.boxes), lists, sets});
  return with_floats(call, b, [&](auto* values, auto* result) {
    using T = std::decay_t<decltype(*result)>;
    has_whole_packs<T>(r.channels | r.values.item | r.values.cell, values, result)
        ? blend_cells<kPerPack<T>>(machine, r, lists, sets, values, result)
        : blend_cells<1>(machine, r, lists, sets, values, result);
    return true;
  });
}

constexpr Kernel kKernels[] = {
    kRoiAlignTransposed.kernel<supports, transposed>("roi_align_transposed.lists"),
};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda::regions
