// Unpooling, in one launch for each op. Indices can point anywhere in their plane, so a block takes
// whole planes, and can then see for itself that they are a pool's: that none repeats, and that
// each lies near its own window. Those that are not take a slower way, in the same block.

#include "cuda/runtime/staging.h"
#include "families/pools/cuda/indices/flat_index.h"
#include "families/pools/pools.h"

namespace poolgrad::cuda {

constexpr int kUnpoolThreads = 256;

// The planes of a block: one channels-first, or kGroup adjacent channels. Their elements are
// counted as if the tensor had no others.
template <int kGroup>
struct PlaneGroups {
  explicit PlaneGroups(const Geometry& g)
      : inputs(int32_t(g.input_cells())),
        outputs(int32_t(g.output_cells())),
        inner(int32_t(g.inner)),
        groups(g.inner / kGroup) {}

  static bool suit(const Geometry& g) {
    return (kGroup == 1 ? g.inner == 1 : g.inner % kGroup == 0) &&
           count(g) <= Machine::max_offset();
  }

  static Index count(const Geometry& g) { return g.outer * g.inner / kGroup; }

  template <typename E>
  POOLGRAD_DEVICE E* start(E* tensor, int32_t cells, int32_t group) const {
    const int32_t channel = kGroup == 1 ? 0 : groups.pop(group) * kGroup;
    return tensor + Index{group} * (cells * inner) + channel;
  }

  POOLGRAD_DEVICE int32_t offset(int32_t element) const {
    return kGroup == 1 ? element : (uint32_t(element) / kGroup) * inner + (element & (kGroup - 1));
  }

  // The input that an output's index names, or a negative number.
  POOLGRAD_DEVICE int32_t named(int32_t output, int64_t index) const {
    return names_a_cell(index, inputs) ? int32_t(index) * kGroup + (output & (kGroup - 1)) : -1;
  }

  int32_t inputs, outputs, inner;
  Radix<int32_t> groups;
};

// A bit per input shows whether an index repeats. Only then are the marks of flat.cu needed.
template <int kGroup>
struct KeepLastInPlanes {
  static constexpr int kThreads = kUnpoolThreads, kRegisters = 64;
  static constexpr bool kCooperates = true;

  PlaneGroups<kGroup> planes;
  int32_t words;
  const int64_t* indices;
  int32_t *marks, *kept;

  POOLGRAD_DEVICE void operator()(Thread thread) const {
    uint32_t* const seen = reinterpret_cast<uint32_t*>(shared_memory());
    const int64_t* const from = planes.start(indices, planes.outputs, thread.block);
    int32_t* const to = planes.start(kept, planes.outputs, thread.block);
    const RangeOf<int32_t> outputs{0, planes.outputs * kGroup};
    const auto index_of = [&](int32_t i) { return read(from + planes.offset(i)); };
    for (int32_t i = thread.id; i < words; i += kThreads) seen[i] = 0;
    barrier();

    bool repeats = false;
    in_batches<kThreads, 8>(thread.id, outputs, index_of, [&](int32_t i, int64_t index) {
      const int32_t input = planes.named(i, index);
      write(to + planes.offset(i), input < 0 ? -1 : int32_t(index));
      if (input < 0) return;
      const uint32_t bit = 1u << (input >> 5 & 31);  // Neighbours go to different banks.
      repeats |= (atomic_or(seen + ((input >> 10 << 5) + (input & 31)), bit) & bit) != 0;
    });
    if (!any_in_block(repeats)) return;

    int32_t* const mark = planes.start(marks, planes.inputs, thread.block);
    POOLGRAD_NO_UNROLL
    for (int pass = 0; pass < 3; ++pass) {
      in_batches<kThreads, 4>(thread.id, outputs, index_of, [&](int32_t i, int64_t index) {
        const int32_t input = planes.named(i, index);
        if (input < 0) return;
        int32_t* const last = mark + planes.offset(input);
        if (pass == 0) *last = 0;
        if (pass == 1) atomic_max(last, i);
        if (pass == 2 && *last != i) write(to + planes.offset(i), -1);
      });
      barrier();
    }
  }
};

template <int kGroup>
bool keep_last_in_groups(const Machine& machine, const Call& call, const int64_t* indices,
                         void* kept) {
  const Geometry& g = call.geometry;
  const Index bytes = round_up(g.input_cells() * kGroup, 1024) / 8;
  if (!PlaneGroups<kGroup>::suit(g) || bytes > kMaxSharedBytes) return false;
  int32_t* const marks = allocate<int32_t>(call, g.outer * g.input_cells() * g.inner);
  machine.run(PlaneGroups<kGroup>::count(g), bytes,
              KeepLastInPlanes<kGroup>{PlaneGroups<kGroup>(g), int32_t(bytes / 4), indices, marks,
                                       static_cast<int32_t*>(kept)});
  return true;
}

// Cuts planes into strips: some rows of outputs, and the rows of inputs that a pool would have
// taken them from, which go through shared memory.
template <typename T, int kGroup>
struct Strips {
  static constexpr int kThreads = kUnpoolThreads, kCount = kPerPack<T>;

  // A count of 0 says that there are no such strips.
  explicit Strips(const Geometry& g) : planes(g) {
    const Axis& a = g.d.input > 1 ? g.d : g.h.input > 1 ? g.h : g.w;
    const Index stride = (a.input + a.output / 2) / a.output;
    const Index row = stride * (g.input_cells() / a.input) * kGroup;
    const Index room = ((kGroup == 1 ? kMaxSharedBytes / 3 : kMaxSharedBytes) - 32) / sizeof(T);
    if (row == 0 || row > room || g.inputs_per_output() > 16) return;
    const Index rows = ceil_div(a.output, ceil_div(a.output, room / row));
    inputs = int32_t(rows * row), outputs = int32_t(rows * (g.output_cells() / a.output) * kGroup);
    count = int32_t(greater(ceil_div(a.output, rows), ceil_div(a.input, rows * stride)));
  }

  // Either end of a run may have a pack to itself.
  POOLGRAD_SHARED int32_t packs() const { return inputs / kCount + 2; }

  POOLGRAD_DEVICE static RangeOf<int32_t> part(int32_t strip, int32_t length, int32_t cells) {
    const int32_t begin = lesser(strip * length, cells * kGroup);
    return {begin, lesser(begin + length, cells * kGroup)};
  }
  POOLGRAD_DEVICE RangeOf<int32_t> inputs_of(int32_t strip) const {
    return part(strip, inputs, planes.inputs);
  }
  POOLGRAD_DEVICE RangeOf<int32_t> outputs_of(int32_t strip) const {
    return part(strip, outputs, planes.outputs);
  }

  POOLGRAD_DEVICE static T* tile(const T* first) {
    return reinterpret_cast<T*>(shared_memory()) + skew(first);
  }

  PlaneGroups<kGroup> planes;
  int32_t inputs = 0, outputs = 0, count = 0;
};

template <typename T, int kGroup>
struct ScatterStrips {
  static constexpr int kThreads = kUnpoolThreads, kRegisters = 64, kCount = kPerPack<T>;
  static constexpr bool kCooperates = true;

  Strips<T, kGroup> strips;
  const T* values;
  const int32_t* indices;
  T* result;

  POOLGRAD_DEVICE void operator()(Thread thread) const {
    const PlaneGroups<kGroup>& planes = strips.planes;
    const T* const from = planes.start(values, planes.outputs, thread.block);
    const int32_t* const index = planes.start(indices, planes.outputs, thread.block);
    T* const to = planes.start(result, planes.inputs, thread.block);
    struct Output {
      T value;
      int32_t index;
    };
    const auto get = [&](int32_t i) {
      return Output{read(from + planes.offset(i)), read(index + planes.offset(i))};
    };

    bool strays = false;
    POOLGRAD_NO_UNROLL
    for (int32_t strip = 0; strip < strips.count; ++strip) {
      const RangeOf<int32_t> inputs = strips.inputs_of(strip);
      T* const first = inputs.empty() ? to : to + planes.offset(inputs.begin);
      T* const tile = strips.tile(first);
      POOLGRAD_NO_UNROLL
      for (int32_t i = thread.id; i < strips.packs(); i += kThreads) {
        reinterpret_cast<Bytes16*>(shared_memory())[i] = {};
      }
      barrier();
      in_batches<kThreads, 8>(thread.id, strips.outputs_of(strip), get, [&](int32_t i, Output o) {
        const int32_t input = planes.named(i, o.index);
        if (inputs.contains(input)) tile[input - inputs.begin] = sum_of_one(o.value);
        strays |= input >= 0 && !inputs.contains(input);
      });
      barrier();
      if constexpr (kGroup == 1) {
        flush_run<kThreads>(thread.id, first, inputs.size(), tile);
      } else {
        POOLGRAD_NO_UNROLL
        for (int32_t i = thread.id * kCount; i < inputs.size(); i += kThreads * kCount) {
          flush_pack(first + planes.offset(i), tile + i);
        }
      }
      strays = any_in_block(strays);
    }

    // Indices do not repeat, so a stray finds a zero.
    POOLGRAD_NO_UNROLL
    for (int32_t strip = 0; strays && strip < strips.count; ++strip) {
      in_batches<kThreads, 4>(thread.id, strips.outputs_of(strip), get, [&](int32_t i, Output o) {
        const int32_t input = planes.named(i, o.index);
        if (input >= 0 && !strips.inputs_of(strip).contains(input)) {
          write(to + planes.offset(input), sum_of_one(o.value));
        }
      });
    }
  }
};

// Its adjoint needs no order among the strips, so each has a block.
template <typename T, int kGroup>
struct GatherStrips {
  static constexpr int kThreads = kUnpoolThreads, kRegisters = 64, kCount = kPerPack<T>;
  static constexpr bool kCooperates = true;

  Strips<T, kGroup> strips;
  Radix<int32_t> strip_count;
  const T* input;
  Index size;
  const int32_t* indices;
  T* result;

  POOLGRAD_DEVICE void operator()(Thread thread) const {
    const PlaneGroups<kGroup>& planes = strips.planes;
    int32_t group = thread.block;
    const int32_t strip = strip_count.pop(group);
    const T* const from = planes.start(input, planes.inputs, group);
    const int32_t* const index = planes.start(indices, planes.outputs, group);
    T* const to = planes.start(result, planes.outputs, group);
    const RangeOf<int32_t> inputs = strips.inputs_of(strip);
    const T* const first = inputs.empty() ? from : from + planes.offset(inputs.begin);
    T* const tile = strips.tile(first);
    if constexpr (kGroup == 1) {
      const Range run{first - input, first - input + inputs.size()};
      fetch_run<kThreads>(thread.id, first, inputs.size(), tile, has_spare_packs<T>(run, size));
    } else {
      POOLGRAD_NO_UNROLL
      for (int32_t i = thread.id * kCount; i < inputs.size(); i += kThreads * kCount) {
        copy_async(tile + i, first + planes.offset(i));
      }
    }
    await_copies();
    barrier();
    const auto get = [&](int32_t i) { return read(index + planes.offset(i)); };
    in_batches<kThreads, 4>(thread.id, strips.outputs_of(strip), get, [&](int32_t i, int32_t cell) {
      const int32_t at = planes.named(i, cell);
      write(to + planes.offset(i), inputs.contains(at) ? tile[at - inputs.begin]
                                   : at >= 0           ? read(from + planes.offset(at))
                                                       : T{});
    });
  }
};

// Gives f(strips, groups of planes) for indices from keep_last. Channels-last, a group is a sector.
template <typename T, typename F>
bool with_strips(const Call& call, const T* inputs, const F& f) {
  const Geometry& g = call.geometry;
  const auto in_groups = [&](auto size) {
    if (!PlaneGroups<size>::suit(g)) return false;
    const Strips<T, size> strips(g);
    const Index groups = PlaneGroups<size>::count(g);
    if (strips.count == 0 || groups * strips.count > Machine::max_offset()) return false;
    return f(strips, groups, size), true;
  };
  return (in_groups(std::integral_constant<int, 1>{}) ||
          (has_whole_packs<T>(g.inner, inputs) &&
           in_groups(std::integral_constant<int, 2 * kPerPack<T>>{})));
}

template <typename T>
bool scatter_strips(const Machine& machine, const Call& call, const T* values, const void* indices,
                    T* result) {
  return with_strips(call, result, [&](const auto& strips, Index groups, auto size) {
    machine.run(
        groups, strips.packs() * 16,
        ScatterStrips<T, size>{strips, values, static_cast<const int32_t*>(indices), result});
  });
}

template <typename T>
bool gather_strips(const Machine& machine, const Call& call, const T* input, const void* indices,
                   T* result) {
  const Geometry& g = call.geometry;
  return with_strips(call, input, [&](const auto& strips, Index groups, auto size) {
    machine.run(groups * strips.count, strips.packs() * 16,
                GatherStrips<T, size>{strips, Radix<int32_t>(strips.count), input,
                                      g.outer * g.input_cells() * g.inner,
                                      static_cast<const int32_t*>(indices), result});
  });
}

namespace {

bool has_narrow_indices(const Call& call) {
  return call.code_type == CodeType::kNarrowFlat && fits_32_bits(call.geometry);
}

bool supports(const Call& call) { return has_narrow_indices(call) && call.has_floats(); }

bool keep_last(const Call& call, const Buffers& b) {
  const Machine machine(call.services);
  const int64_t* const indices = static_cast<const int64_t*>(b.code);
  return keep_last_in_groups<1>(machine, call, indices, b.result) ||
         keep_last_in_groups<8>(machine, call, indices, b.result);
}

bool scatter(const Call& call, const Buffers& b) {
  const Machine machine(call.services);
  return with_floats(call, b,
                     [&](auto* x, auto* y) { return scatter_strips(machine, call, x, b.code, y); });
}

bool gather(const Call& call, const Buffers& b) {
  const Machine machine(call.services);
  return with_bits(call, b,
                   [&](auto* x, auto* y) { return gather_strips(machine, call, x, b.code, y); });
}

constexpr Kernel kKernels[] = {
    kKeepLast.kernel<has_narrow_indices, keep_last>("keep_last.unpool"),
    kScatter.kernel<supports, scatter>("scatter.unpool"),
    kGather.kernel<supports, gather>("gather.unpool"),
};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda
