// `scatter` for large windows of stride 1. Hundreds of outputs may read an input, but few inputs
// win any, so only the winners sum, and each looks only at the box around those that chose it.

#include "families/pools/cuda/layouts/layouts.h"
#include "families/pools/pools.h"

namespace poolgrad::cuda {

// A block owns a tile of inputs, and goes through their readers in chunks, in ascending order. The
// sides of both are powers of two, with the channels innermost.
template <typename T, typename Code>
struct ScatterWinners {
  static constexpr int kThreads = 256, kRegisters = 64;
  static constexpr bool kCooperates = true;
  static constexpr int kInputBits = 10, kInputs = 1 << kInputBits;
  static constexpr int kReaderBits = 11, kReaders = 1 << kReaderBits;

  struct Shared {
    float sums[kInputs];
    // The box of the chunk's readers that chose each input: a bit per row, and two columns.
    uint32_t rows[kInputs];
    int32_t first_column[kInputs], last_column[kInputs];
    int16_t winners[kInputs];
    int32_t winner_count;
    float values[kReaders];
    int16_t chosen[kReaders];  // an input of the tile, or -1
  };

  GeometryOf<int32_t> geometry;
  Grid<int32_t> tiles;
  Radix<int32_t> window_columns;
  int32_t channel_bits, tile_column_bits, chunk_column_bits, chunk_rows;
  int32_t alignment;  // of a chunk's first column
  const T* values;
  const Code* code;
  T* result;

  POOLGRAD_DEVICE void operator()(Thread thread) const {
    Shared& s = *reinterpret_cast<Shared*>(shared_memory());
    GeometryOf<int32_t> g = undilated(geometry);
    g.h.stride = g.w.stride = 1;
    const Item<int32_t> tile = tiles.item(thread.block);
    const int32_t height = kInputs >> (tile_column_bits + channel_bits),
                  width = 1 << tile_column_bits;
    const RangeOf<int32_t> hs{tile.at.h * height, lesser((tile.at.h + 1) * height, g.h.input)};
    const RangeOf<int32_t> ws{tile.at.w * width, lesser((tile.at.w + 1) * width, g.w.input)};
    const int32_t first_channel = tile.channel << channel_bits, next = 1 << channel_bits;
    const auto channel_of = [&](int32_t i) { return i & (next - 1); };
    const auto forget = [&](int32_t input) {
      s.rows[input] = 0, s.first_column[input] = kReaders, s.last_column[input] = 0;
    };
    POOLGRAD_UNROLL
    for (int32_t i = thread.id; i < kInputs; i += kThreads) s.sums[i] = 0, forget(i);

    const RangeOf<int32_t> rows = g.h.readers(hs), columns = g.w.readers(ws);
    const Index plane = tile.slice * (g.output_cells() * g.inner) + first_channel;
    const int32_t row_bits = chunk_column_bits + channel_bits, row_length = 1 << row_bits;
    POOLGRAD_NO_UNROLL
    for (int32_t top = rows.begin; top < rows.end; top += chunk_rows) {
      const int32_t count = lesser(chunk_rows, rows.end - top) << row_bits;
      POOLGRAD_NO_UNROLL
      for (int32_t left = columns.begin & -alignment; left < columns.end;
           left += 1 << chunk_column_bits) {
        const auto reader_of = [&](int32_t i) {
          return PointOf<int32_t>{tile.at.d, top + (i >> row_bits),
                                  left + ((i & (row_length - 1)) >> channel_bits)};
        };
        struct Reader {
          T value;
          int32_t code;
        };
        const auto get = [&](int32_t i) {
          const PointOf<int32_t> o = reader_of(i);
          if (o.w >= columns.end || first_channel + channel_of(i) >= g.inner) return Reader{{}, -1};
          const Index at = plane + (g.output_cell(o) * g.inner + channel_of(i));
          return Reader{read(values + at), read(code + at)};
        };
        in_batches<kThreads, 4>(thread.id, {0, count}, get, [&](int32_t i, Reader reader) {
          const bool is_tap = reader.code >= 0 && reader.code < g.taps();
          int32_t tap_h = is_tap ? reader.code : 0;
          const int32_t tap_w = window_columns.pop(tap_h);
          const PointOf<int32_t> at = g.position(reader_of(i), {0, tap_h, tap_w});
          const bool mine = is_tap && hs.contains(at.h) && ws.contains(at.w);
          s.values[i] = widen(reader.value);
          s.chosen[i] =
              mine ? ((at.h - hs.begin) * width + at.w - ws.begin) * next + channel_of(i) : -1;
        });
        if (thread.id == 0) s.winner_count = 0;
        barrier();

        // Neighbours mostly choose the same input, so only the ends of such a run mark its box.
        POOLGRAD_NO_UNROLL
        for (int32_t i = thread.id; i < count; i += kThreads) {
          const int32_t input = s.chosen[i], column = i & (row_length - 1);
          if (input < 0) continue;
          if (column < next || s.chosen[i - next] != input) {
            atomic_min(&s.first_column[input], column);
            if (atomic_or(&s.rows[input], 1u << (i >> row_bits)) == 0) {
              s.winners[atomic_increment(&s.winner_count)] = static_cast<int16_t>(input);
            }
          }
          if (column + next >= row_length || s.chosen[i + next] != input) {
            atomic_max(&s.last_column[input], column);
          }
        }
        barrier();

        POOLGRAD_NO_UNROLL
        for (int32_t n = thread.id; n < s.winner_count; n += kThreads) {
          const int32_t input = s.winners[n];
          const int32_t first = s.first_column[input];
          const int32_t length = ((s.last_column[input] - first) >> channel_bits) + 1;
          float sum = s.sums[input];
          POOLGRAD_NO_UNROLL
          for (uint32_t left_rows = s.rows[input]; left_rows; left_rows &= left_rows - 1) {
            const int32_t start = (lowest_bit(left_rows) << row_bits) + first;
            POOLGRAD_UNROLL_4
            for (int32_t j = 0; j < length; ++j) {
              const float value = s.values[start + j * next];
              if (s.chosen[start + j * next] == input) sum += value;
            }
          }
          s.sums[input] = sum;
          forget(input);
        }
        barrier();
      }
    }

    T* const to = result + tile.slice * (g.input_cells() * g.inner) + first_channel;
    POOLGRAD_UNROLL
    for (int32_t i = thread.id; i < kInputs; i += kThreads) {
      const int32_t cell = i >> channel_bits;
      const PointOf<int32_t> at{tile.at.d, hs.begin + (cell >> tile_column_bits),
                                ws.begin + (cell & (width - 1))};
      if (at.h < hs.end && at.w < ws.end && first_channel + channel_of(i) < g.inner) {
        write(to + (g.input_cell(at) * g.inner + channel_of(i)), narrow<T>(s.sums[i]));
      }
    }
  }
};

template <typename T, typename Code>
bool scatter_winners(const Machine& machine, const Call& call, const T* values, const Code* code,
                     T* result) {
  using Block = ScatterWinners<T, Code>;
  const Geometry& g = call.geometry;
  // A tile is about square, unless the plane is too flat for that.
  const int channel_bits = lesser(ceil_log2(g.inner), 3),
            cell_bits = Block::kInputBits - channel_bits;
  const int column_bits = cell_bits - lesser(cell_bits / 2, ceil_log2(g.h.input));
  const Index width = Index{1} << column_bits, alignment = 16 >> channel_bits;
  const Index reach = width + g.w.low - floor_div(g.w.low - g.w.reach(), alignment) * alignment;
  // A chunk of several rows holds all of their readers, or the sums would be out of order.
  const int chunk_bits =
      lesser(ceil_log2(lesser(reach, g.w.output)), Block::kReaderBits - channel_bits);
  const int chunk_rows = lesser(Block::kReaders >> (chunk_bits + channel_bits), 32);
  const Grid<int32_t> tiles({g.d.input, ceil_div(g.h.input, Index{1} << (cell_bits - column_bits)),
                             ceil_div(g.w.input, width)},
                            ceil_div(g.inner, Index{1} << channel_bits));
  if (g.outer * tiles.items() > Machine::max_offset()) return false;
  machine.run(g.outer * tiles.items(), sizeof(typename Block::Shared),
              Block{geometry_in<int32_t>(g), tiles, Radix<int32_t>(g.w.kernel), channel_bits,
                    column_bits, chunk_bits, chunk_rows, int32_t(alignment), values, code, result});
  return true;
}

namespace {

bool supports(const Call& call) {
  const Geometry& g = call.geometry;
  return has_tuned_types(call) && call.has_tap_codes() && g.d.is_identity() &&
         has_windows(g.h, g.h.kernel, 1) && has_windows(g.w, g.w.kernel, 1);
}

bool run(const Call& call, const Buffers& b) {
  const Machine machine(call.services);
  return with_coded_floats<true>(
      call, b, [&](auto*... tensors) { return scatter_winners(machine, call, tensors...); });
}

constexpr Kernel kKernels[] = {kScatter.kernel<supports, run>("scatter.winners")};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda
