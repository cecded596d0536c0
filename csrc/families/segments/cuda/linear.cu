// The derivatives of a linear layer at its winners. Neighbouring threads take neighbouring columns.
#include "families/segments/cuda/groups.h"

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

// Runs a block for each of some numbers, from its member `first` on.
template <typename Block>
void run_blocks(const Call& call, Index count, Index shared_bytes, Block block) {
  const Index most = Machine::max_threads();
  for (block.first = 0; block.first < count; block.first += most) {
    Machine(call.services).run(lesser(most, count - block.first), shared_bytes, block);
  }
}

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

// With each sample's winners sorted, a row finds its features by bisection. A team of warps takes
// 32 of its columns: one warp where rows win few features, else all of a block's, interleaved.
template <typename T>
struct InputGradient {
  using W = Wide<T>;
  static constexpr int kThreads = 256, kWarps = kThreads / 32, kRegisters = 64;
  static constexpr bool kCooperates = true;

  Operands<T> o;
  Services::Sorted sorted;
  Index slices;  // of a row
  int32_t team;
  Index first = 0;

  POOLGRAD_DEVICE void operator()(Thread thread) const {
    const int32_t warp = thread.id / 32, member = team == 1 ? 0 : warp;
    const Index number = team == 1 ? (first + thread.block) * kWarps + warp : first + thread.block;
    const Index cell = number / slices, k = (number - cell * slices) * 32 + thread.id % 32;
    const Index sample = cell / o.s.rows, row = cell - sample * o.s.rows;
    const bool exists = sample < o.s.samples && k < o.s.width;
    W sum = 0;
    if (exists) {
      const Index base = sample * o.s.features;
      const Index begin = count_below(sorted.keys + base, o.s.features, row);
      const Index end = count_below(sorted.keys + base, o.s.features, row + 1);
      POOLGRAD_UNROLL_4
      for (Index i = begin + member; i < end; i += team) {
        const Index feature = read(sorted.order + base + i);
        sum +=
            widen(read(o.grad + base + feature)) * widen(read(o.weight + feature * o.s.width + k));
      }
    }
    if (team > 1) {
      W* const sums = reinterpret_cast<W*>(shared_memory());
      sums[thread.id] = sum;
      barrier();
      for (int i = 1; warp == 0 && i < kWarps; ++i) sum += sums[thread.id + 32 * i];
    }
    if (exists && member == 0) write(o.result + cell * o.s.width + k, narrow<T>(sum));
  }

  static void run(const LinearGatherCall& call, const Operands<T>& o) {
    const auto sorted = call.services.sort_planes(o.winners, o.s.samples, o.s.features, 1);
    const Index slices = ceil_div<Index>(o.s.width, 32), teams = o.s.samples * o.s.rows * slices;
    const int32_t team = o.s.features >= 2 * kWarps * o.s.rows ? kWarps : 1;
    run_blocks(call, ceil_div<Index>(teams * team, kWarps), kThreads * sizeof(W),
               InputGradient{o, sorted, slices, team});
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

// A thread takes a weight through a batch of samples: all of them, unless the layer is too small to
// fill a GPU.
template <typename T>
struct WeightGradient {
  using W = Wide<T>;
  static constexpr Index kEnoughThreads = 1 << 18, kLeastBatch = 32;

  Operands<T> o;
  Index batch;
  W* partial;  // null with one batch

  POOLGRAD_DEVICE void operator()(Item<Index> item) const {
    const Index feature = item.at.w, end = lesser((item.slice + 1) * batch, o.s.samples);
    W sum = 0;
    POOLGRAD_UNROLL_4
    for (Index sample = item.slice * batch; sample < end; ++sample) {
      const Index at = sample * o.s.features + feature, winner = read(o.winners + at);
      if (!o.s.is_row(winner)) continue;
      const T* const row = o.input + o.s.input_steps.at(sample, winner, 0);
      sum += widen(read(o.grad + at)) * widen(read(row + item.channel * o.s.input_steps.channel));
    }
    const Index at = (item.slice * o.s.features + feature) * o.s.width + item.channel;
    partial ? write(partial + at, sum) : write(o.result + at, narrow<T>(sum));
  }

  static void run(const LinearGatherCall& call, const Operands<T>& o) {
    const Index count = o.s.features * o.s.width;
    const Index batch =
        greater(kLeastBatch, ceil_div(o.s.samples, ceil_div(kEnoughThreads, count)));
    const Index batches = ceil_div(o.s.samples, batch);
    W* const partial = batches > 1 ? allocate<W>(call, batches * count) : nullptr;
    launch(Machine(call.services), batches, Grid<Index>({1, 1, o.s.features}, o.s.width),
           WeightGradient{o, batch, partial});
    if (partial)
      launch_per_sample(call, 1, count, SumBatches<T>{partial, batches, count, o.result});
  }
};

namespace {

template <template <typename> class Body>
bool run(const LinearGatherCall& call, const Buffers& b) {
  return with_real_element(call.dtype,
                           [&](auto element) { Body<decltype(element)>::run(call, {call, b}); });
}

constexpr Kernel kKernels[] = {
    kLinearGather.kernel<always, run<WinningProducts>>("linear_gather.any"),
    kLinearGatherGradInput.kernel<always, run<InputGradient>>("linear_gather_grad_input.any"),
    kLinearGatherGradWeight.kernel<always, run<WeightGradient>>("linear_gather_grad_weight.any"),
};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda::segments
