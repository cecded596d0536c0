// Global pooling. Several threads walk a plane, interleaved, and then meet through shuffles.

#include "cuda/runtime/pack.h"
#include "families/pools/pools.h"

namespace poolgrad::cuda {

template <typename T>
struct SumOfPlane {
  using Part = float;

  POOLGRAD_DEVICE static Part none(int32_t /*cell*/) { return 0; }
  POOLGRAD_DEVICE static Part shuffled(Part sum, int mask) { return shuffle_xor(sum, mask); }
  POOLGRAD_DEVICE static Part merge(Part a, Part b) { return a + b; }
  POOLGRAD_DEVICE void add(Part& sum, T value, int32_t /*cell*/) const { sum += widen(value); }
  POOLGRAD_DEVICE void finish(Part sum, Index at) const {
    write(y + at, narrow<T>(divisor.divide(sum)));
  }

  Divisor divisor;
  T* y;
};

template <typename T>
struct ExtremeOfPlane {
  using Part = Argmax<float>;

  // Among nothing but the lowest value, the first cell wins.
  POOLGRAD_DEVICE static Part none(int32_t cell) { return {Part::kLowest, uint32_t(cell)}; }

  POOLGRAD_DEVICE static Part shuffled(Part best, int mask) {
    return {shuffle_xor(best.value, mask), shuffle_xor(best.code, mask)};
  }

  // Threads interleave, so it is their cells that say which was met first.
  POOLGRAD_DEVICE static Part merge(Part a, Part b) {
    Part early = a.code < b.code ? a : b;
    early.update(a.code < b.code ? b : a);
    return early;
  }

  POOLGRAD_DEVICE void add(Part& best, T value, int32_t cell) const {
    best.update({bit_cast<uint32_t>(widen(value)) ^ signs, uint32_t(cell)});
  }

  POOLGRAD_DEVICE void finish(Part best, Index at) const {
    write(y + at, narrow<T>(bit_cast<float>(best.value ^ signs)));
    if (code) write_code(code, code_type, at, best.code);
  }

  uint32_t signs;
  CodeType code_type;
  T* y;
  void* code;
};

// A thread's number is made of its column of channels, its place among the walkers of a plane, and
// its slice; the first two count to powers of two. A load has kCells cells of kChannels channels.
template <typename T, typename Reduction, int kCells, int kChannels>
struct ReducePlanes {
  using Part = typename Reduction::Part;
  static constexpr int kThreads = 256, kRegisters = kChannels == 8 ? 80 : 64,
                       kWarps = kThreads / 32;
  static constexpr bool kCooperates = true;
  static constexpr int kMostColumnBits = 3;
  static constexpr Index kSharedBytes = (kWarps << kMostColumnBits) * kChannels * sizeof(Part);

  Reduction reduction;
  const T* x;
  Part* partial;  // null unless a plane is so long that blocks share it
  Index outer;
  int32_t cells, inner, column_bits, walker_bits, steps;
  Radix<int32_t> groups, parts;  // of columns, and of a plane

  POOLGRAD_DEVICE void operator()(Thread thread) const {
    const int32_t team_bits = column_bits + walker_bits, stride = kCells << walker_bits;
    const int32_t column = thread.id & ((1 << column_bits) - 1);
    const int32_t walker = (thread.id & ((1 << team_bits) - 1)) >> column_bits;
    int32_t number = thread.block;
    const int32_t channel = ((groups.pop(number) << column_bits) + column) * kChannels;
    const int32_t part = parts.pop(number);
    const Index slice = Index{number} * (kThreads >> team_bits) + (thread.id >> team_bits);
    const bool exists = slice < outer && channel < inner;

    const int32_t begin = part * steps * stride + walker * kCells;
    const int32_t end = exists ? lesser(cells, (part + 1) * steps * stride) : 0;
    const T* const plane = exists ? x + slice * (cells * inner) + channel : x;
    Part totals[kChannels];
    POOLGRAD_UNROLL
    for (Part& total : totals) total = Reduction::none(begin);
    POOLGRAD_NO_UNROLL
    for (int32_t first = begin; first < end; first += 4 * stride) {
      Pack<T, kCells * kChannels> loaded[4];
      POOLGRAD_UNROLL
      for (int n = 0; n < 4; ++n) {
        const int32_t cell = first + n * stride;
        loaded[n] = cell < end ? load<kCells * kChannels>(plane + cell * inner) : loaded[0];
      }
      POOLGRAD_UNROLL
      for (int n = 0; n < 4; ++n) {
        const int32_t cell = first + n * stride;
        if (cell >= end) break;
        POOLGRAD_UNROLL
        for (int i = 0; i < kCells * kChannels; ++i) {
          reduction.add(totals[i % kChannels], loaded[n].at[i], cell + i / kChannels);
        }
      }
    }

    POOLGRAD_NO_UNROLL
    for (int32_t bit = column_bits; bit < lesser(team_bits, 5); ++bit) {
      POOLGRAD_UNROLL
      for (Part& total : totals)
        total = Reduction::merge(total, Reduction::shuffled(total, 1 << bit));
    }
    if (team_bits > 5) {
      Part* const mine = reinterpret_cast<Part*>(shared_memory()) +
                         ((thread.id >> 5 << column_bits) + column) * kChannels;
      POOLGRAD_UNROLL
      for (int c = 0; c < kChannels; ++c) {
        if (thread.id % 32 == column) mine[c] = totals[c];
      }
      barrier();
      POOLGRAD_NO_UNROLL
      for (int32_t warp = 1; walker == 0 && warp < 1 << (team_bits - 5); ++warp) {
        POOLGRAD_UNROLL
        for (int c = 0; c < kChannels; ++c) {
          totals[c] = Reduction::merge(totals[c], mine[(warp << column_bits) * kChannels + c]);
        }
      }
    }

    if (walker != 0 || !exists) return;
    POOLGRAD_UNROLL
    for (int c = 0; c < kChannels; ++c) {
      if (partial) {
        partial[(slice * parts.radix() + part) * inner + channel + c] = totals[c];
      } else {
        reduction.finish(totals[c], slice * inner + channel + c);
      }
    }
  }
};

template <typename Reduction>
struct MergeParts {
  Reduction reduction;
  int32_t parts, inner;
  const typename Reduction::Part* partial;

  POOLGRAD_DEVICE void operator()(Item<int32_t> item) const {
    const auto* const plane = partial + item.slice * (parts * inner) + item.channel;
    auto total = plane[0];
    for (int32_t part = 1; part < parts; ++part)
      total = Reduction::merge(total, plane[part * inner]);
    reduction.finish(total, item.slice * inner + item.channel);
  }
};

// How the threads share a plane does not depend on the batch, so neither does the order of a sum.
template <int kCells, int kChannels, typename T, typename Reduction>
bool reduce_planes_by(const Machine& machine, const Call& call, const T* x,
                      const Reduction& reduction) {
  using Block = ReducePlanes<T, Reduction, kCells, kChannels>;
  const Geometry& g = call.geometry;
  const Index cells = g.input_cells(), columns = g.inner / kChannels;
  const int column_bits = lesser(ceil_log2(columns), Block::kMostColumnBits);
  const int walker_bits = lesser(ceil_log2(ceil_div<Index>(cells, 8 * kCells)),
                                 ceil_log2(Block::kThreads) - column_bits);
  const Index groups = ceil_div(columns, Index{1} << column_bits);
  // Long planes come in small numbers, so each is cut into enough parts to fill a GPU.
  constexpr Index kMostSteps = 256, kLongPlane = 1 << 16;
  const Index all_steps = ceil_div(cells, Index{kCells} << walker_bits);
  const Index steps =
      cells <= kLongPlane ? kMostSteps : clamped<Index>(all_steps / 128, 32, kMostSteps);
  const Index parts = ceil_div(all_steps, steps);
  const Index slices = Block::kThreads >> (column_bits + walker_bits);
  const Index blocks = ceil_div(g.outer, slices) * parts * groups;
  if (blocks > Machine::max_offset()) return false;
  auto* const partial =
      parts > 1 ? allocate<typename Reduction::Part>(call, g.outer * parts * g.inner) : nullptr;
  machine.run(blocks, Block::kSharedBytes,
              Block{reduction, x, partial, g.outer, int32_t(cells), int32_t(g.inner), column_bits,
                    walker_bits, int32_t(steps), Radix<int32_t>(groups), Radix<int32_t>(parts)});
  if (partial) {
    launch(machine, g.outer, Grid<int32_t>({1, 1, 1}, g.inner),
           MergeParts<Reduction>{reduction, int32_t(parts), int32_t(g.inner), partial});
  }
  return true;
}

template <typename T, typename Reduction>
bool reduce_planes(const Machine& machine, const Call& call, const T* x,
                   const Reduction& reduction) {
  const Geometry& g = call.geometry;
  if (g.inner == 1 && has_whole_packs<T>(g.input_cells(), x)) {
    return reduce_planes_by<kPerPack<T>, 1>(machine, call, x, reduction);
  }
  return has_whole_packs<T>(g.inner, x)
             ? reduce_planes_by<1, kPerPack<T>>(machine, call, x, reduction)
             : reduce_planes_by<1, 1>(machine, call, x, reduction);
}

namespace {

bool is_global(const Call& call) { return has_tuned_types(call) && call.geometry.is_global(); }

bool can_resample(const ResampleCall& call) {
  return is_global(call) && is_pool(call.settings.filter) && !call.settings.transposed;
}

bool select(const Call& call, const Buffers& b) {
  const Machine machine(call.services);
  return with_floats(call, b, [&](auto* x, auto* y) {
    using Extreme = ExtremeOfPlane<std::remove_pointer_t<decltype(y)>>;
    return reduce_planes(
        machine, call, x,
        Extreme{Argmax<float>::signs(call.minimum), call.code_type, y, b.result_code});
  });
}

bool resample(const ResampleCall& call, const Buffers& b) {
  const Machine machine(call.services);
  return with_floats(call, b, [&](auto* x, auto* y) {
    using Sum = SumOfPlane<std::remove_pointer_t<decltype(y)>>;
    return reduce_planes(machine, call, x,
                         Sum{Divisor::of(call.settings.first_divisor(call.geometry)), y});
  });
}

constexpr Kernel kKernels[] = {
    kSelect.kernel<is_global, select>("select.reduction"),
    kResample.kernel<can_resample, resample>("resample.reduction"),
};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda
