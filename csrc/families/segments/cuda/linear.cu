// The derivatives of a linear layer at its winners. Neighbouring threads take neighbouring columns.
#include "families/segments/cuda/sort.h"

namespace poolgrad::cuda::segments {

template <typename T>
struct Operands {
  Operands(const LinearGatherCall& call, const Buffers& b)
      : s(call.settings),
        grad(static_cast<const T*>(s.grad)),
        input(static_cast<const T*>(s.input)),
        weight(static_cast<const T*>(s.weight)),
        winners(static_cast<const int64_t*>(b.code)),
        result(static_cast<T*>(b.result)) {}

  LinearGather s;
  const T *grad, *input, *weight;
  const int64_t* winners;
  T* result;
};

// A warp takes a winner. The samples of a feature follow each other, and share its weights in L2.
template <typename T>
struct WinningProducts {
  static constexpr int kThreads = 128, kWarps = kThreads / 32, kRegisters = 64;
  static constexpr bool kCooperates = true;

  Operands<T> o;
  Index first = 0;

  POOLGRAD_DEVICE void operator()(Thread thread) const {
    const Index number = (first + thread.block) * kWarps + thread.id / 32;
    const Index feature = number / o.s.samples, sample = number - feature * o.s.samples;
    if (feature >= o.s.features) return;
    const Index at = sample * o.s.features + feature, winner = read(o.winners + at);
    Wide<T> sum = 0;
    if (o.s.is_row(winner)) {
      const T* const row = o.input + o.s.input_steps.at(sample, winner, 0);
      const T* const weights = o.weight + feature * o.s.width;
      POOLGRAD_UNROLL_4
      for (Index k = thread.id % 32; k < o.s.width; k += 32) {
        sum += widen(read(row + k * o.s.input_steps.channel)) * widen(read(weights + k));
      }
    }
    POOLGRAD_UNROLL
    for (int mask = 1; mask < 32; mask *= 2) sum += shuffled(sum, mask);
    if (thread.id % 32 == 0) write(o.result + at, narrow<T>(sum));
  }

  static void run(const LinearGatherCall& call, const Operands<T>& o) {
    run_blocks(call, ceil_div<Index>(o.s.samples * o.s.features, kWarps), 0, WinningProducts{o});
  }
};

// Some columns of a row, and their factor. It is all zeros where there is no such term.
template <typename T, int kCount>
struct Term {
  Pack<T, kCount> columns;
  T factor;
};

// Sums get(key(i)) for i = 0, step, ... below count, in that order and with four loads in flight.
// A negative key has no term.
template <typename T, int kCount, typename Key, typename Get>
POOLGRAD_DEVICE Pack<Wide<T>, kCount> sum_terms(int32_t count, int32_t step, const Key& key,
                                                const Get& get) {
  Pack<Wide<T>, kCount> sums{};
  POOLGRAD_NO_UNROLL
  for (int32_t left = count; left > 0; left -= 4 * step) {
    // Else nvcc keeps a pointer in registers for each of the loads.
    const uint32_t first = pinned(count - left);
    int32_t keys[4];
    Term<T, kCount> terms[4] = {};
    POOLGRAD_UNROLL
    for (int n = 0; n < 4; ++n) keys[n] = n * step < left ? key(first + n * step) : -1;
    POOLGRAD_UNROLL
    for (int n = 0; n < 4; ++n) {
      if (keys[n] >= 0) terms[n] = get(first + n * step, keys[n]);
    }
    POOLGRAD_UNROLL
    for (const Term<T, kCount>& term : terms) {
      POOLGRAD_UNROLL
      for (int c = 0; c < kCount; ++c) sums.at[c] += widen(term.factor) * widen(term.columns.at[c]);
    }
  }
  return sums;
}

// The features are listed by their winning rows. A team of warps takes a slice of a row's columns:
// one warp where rows win few features, else all of a block's, interleaved. Blocks then take one
// slice through all the rows before the next, so that its weights stay in L2.
template <typename T, int kCount>
struct InputGradient {
  using W = Wide<T>;
  static constexpr int kThreads = 256, kWarps = kThreads / 32, kRegisters = 64;
  static constexpr bool kCooperates = true;

  Operands<T> o;
  Listing listing;
  Index slices;  // of a row
  int32_t team;
  Index first = 0;

  POOLGRAD_DEVICE void operator()(Thread thread) const {
    const bool alone = team == 1;
    const int32_t warp = thread.id / 32, member = alone ? 0 : warp;
    const Index number = alone ? (first + thread.block) * kWarps + warp : first + thread.block;
    const Index radix = alone ? slices : o.s.samples * o.s.rows;
    const Index high = number / radix, low = number - high * radix, cell = alone ? high : low;
    const Index k = ((alone ? low : high) * 32 + thread.id % 32) * kCount, sample = cell / o.s.rows;
    const bool exists = sample < o.s.samples && k < o.s.width;
    Pack<W, kCount> sums{};
    if (exists) {
      const int64_t* const offsets = listing.offsets + cell + sample;
      const Index begin = read(offsets) + member, base = sample * o.s.features;
      const int32_t* const features = listing.order + base + begin;
      const T *const grad = o.grad + base, *const weights = o.weight + k;
      sums = sum_terms<T, kCount>(
          int32_t(read(offsets + 1) - begin), team, [&](uint32_t i) { return read(features + i); },
          [&](uint32_t, uint32_t feature) {
            return Term<T, kCount>{load<kCount>(weights + feature * o.s.width),
                                   read(grad + feature)};
          });
    }
    if (!alone) {
      W* const parts = reinterpret_cast<W*>(shared_memory()) + thread.id;
      POOLGRAD_UNROLL
      for (int c = 0; c < kCount; ++c) parts[c * kThreads] = sums.at[c];
      barrier();
      POOLGRAD_NO_UNROLL
      for (int i = 1; warp == 0 && i < kWarps; ++i) {
        POOLGRAD_UNROLL
        for (int c = 0; c < kCount; ++c) sums.at[c] += parts[c * kThreads + 32 * i];
      }
    }
    if (exists && member == 0) store(o.result + cell * o.s.width + k, rounded<T>(sums));
  }

  static void run(const LinearGatherCall& call, const Operands<T>& o) {
    const Listing listing =
        list_by_group(call, {o.winners, o.s.samples, o.s.features, o.s.rows, false});
    const Index slices = ceil_div<Index>(o.s.width, 32 * kCount);
    const int32_t team = o.s.features >= 2 * kWarps * o.s.rows ? kWarps : 1;
    run_blocks(call, ceil_div<Index>(o.s.samples * o.s.rows * slices * team, kWarps),
               kThreads * kCount * sizeof(W), InputGradient{o, listing, slices, team});
  }
};

template <typename T>
struct SumBatches {
  const Wide<T>* partial;
  Index batches, count;
  T* result;

  POOLGRAD_DEVICE void operator()(Item<Index> item) const {
    Wide<T> sum = 0;
    POOLGRAD_UNROLL_4
    for (Index i = 0; i < batches; ++i) sum += read(partial + i * count + item.channel);
    write(result + item.channel, narrow<T>(sum));
  }
};

// A thread takes some weights through a batch of samples: all of them, unless the layer is too
// small to fill a GPU.
template <typename T, int kCount>
struct WeightGradient {
  using W = Wide<T>;
  static constexpr int kRegisters = 80;
  static constexpr Index kEnoughThreads = 1 << 18, kLeastBatch = 32;

  Operands<T> o;
  Index batch;
  W* partial;  // null with one batch

  POOLGRAD_DEVICE void operator()(Item<Index> item) const {
    const Index feature = item.at.w, k = item.channel * kCount, first = item.slice * batch;
    const int64_t* const winners = o.winners + first * o.s.features + feature;
    const T* const grad = o.grad + first * o.s.features + feature;
    const T* const input = o.input + o.s.input_steps.at(first, 0, k);
    const Pack<W, kCount> sums = sum_terms<T, kCount>(
        int32_t(lesser(batch, o.s.samples - first)), 1,
        [&](uint32_t sample) {
          const int64_t winner = read(winners + sample * o.s.features);
          return o.s.is_row(winner) ? int32_t(winner) : -1;
        },
        [&](uint32_t sample, uint32_t row) {
          return Term<T, kCount>{load<kCount>(input + o.s.input_steps.at(sample, row, 0)),
                                 read(grad + sample * o.s.features)};
        });
    const Index at = (item.slice * o.s.features + feature) * o.s.width + k;
    partial ? store(partial + at, sums) : store(o.result + at, rounded<T>(sums));
  }

  static void run(const LinearGatherCall& call, const Operands<T>& o) {
    const Index count = o.s.features * o.s.width;
    const Index batch = clamped<Index>(
        ceil_div(o.s.samples, ceil_div(kEnoughThreads, count / kCount)), kLeastBatch, INT32_MAX);
    const Index batches = ceil_div(o.s.samples, batch);
    W* const partial = batches > 1 ? allocate<W>(call, batches * count) : nullptr;
    launch(Machine(call.services), batches, Grid<Index>({1, 1, o.s.features}, o.s.width / kCount),
           WeightGradient{o, batch, partial});
    if (partial)
      launch_per_sample(call, 1, count, SumBatches<T>{partial, batches, count, o.result});
  }
};

namespace {

bool products(const LinearGatherCall& call, const Buffers& b) {
  return with_real_element(
      call.dtype, [&](auto element) { WinningProducts<decltype(element)>::run(call, {call, b}); });
}

template <template <typename, int> class Body>
bool in_elements(const LinearGatherCall& call, const Buffers& b) {
  return with_real_element(call.dtype,
                           [&](auto element) { Body<decltype(element), 1>::run(call, {call, b}); });
}

bool takes_packs(const LinearGatherCall& call) {
  const LinearGather& s = call.settings;
  return call.has_floats() && (!s.input || s.input_steps.channel == 1);
}

template <template <typename, int> class Body>
bool in_packs(const LinearGatherCall& call, const Buffers& b) {
  return with_floats(call, b, [&](auto*, auto* result) {
    using T = std::decay_t<decltype(*result)>;
    const Operands<T> o(call, b);
    const Index steps = o.s.width | o.s.input_steps.sample | o.s.input_steps.row;
    if (!has_whole_packs<T>(steps, o.input, o.weight)) return false;
    return Body<T, kPerPack<T>>::run(call, o), true;
  });
}

constexpr Kernel kKernels[] = {
    kLinearGather.kernel<always, products>("linear_gather.any"),
    kLinearGatherGradInput.kernel<takes_packs, in_packs<InputGradient>>(
        "linear_gather_grad_input.packs"),
    kLinearGatherGradInput.kernel<always, in_elements<InputGradient>>(
        "linear_gather_grad_input.any"),
    kLinearGatherGradWeight.kernel<takes_packs, in_packs<WeightGradient>>(
        "linear_gather_grad_weight.packs"),
    kLinearGatherGradWeight.kernel<always, in_elements<WeightGradient>>(
        "linear_gather_grad_weight.any"),
};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda::segments
