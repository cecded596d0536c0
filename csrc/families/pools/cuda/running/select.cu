// `select` for large windows of stride 1, as a running extreme along one axis after another. As in
// the method of van Herk, Gil and Werman, neighbouring windows share the taps that they all have.

#include "cuda/runtime/staging.h"
#include "families/pools/pools.h"

namespace poolgrad::cuda {

// One axis of a tensor seen as [lines, length, inner]. With kStaged, inner is 1, and neighbouring
// threads would not touch neighbouring memory; so a block's stretch goes through shared memory.
template <typename T, bool kStaged>
struct RunningExtreme {
  using Best = Argmax<float>;
  static constexpr int kThreads = 128, kRegisters = 64;
  static constexpr bool kCooperates = kStaged;
  static constexpr int kWindows = 7;  // for a thread; odd, so that no two meet in a bank
  static constexpr int kResults = kThreads * kWindows;

  AxisOf<int32_t> axis;
  Radix<int32_t> inner, runs;  // a line has `runs` runs of windows
  int32_t items;
  uint32_t signs, tap_weight;  // what a step along this axis adds to a code
  const T* x;
  const uint32_t* carried;  // the codes of the axes before, or null
  T* y;
  void* code;
  CodeType code_type;

  struct Run {
    int32_t line, window, channel;
  };

  POOLGRAD_DEVICE Run run_of(int32_t item) const {
    const int32_t channel = kStaged ? 0 : inner.pop(item), window = runs.pop(item) * kWindows;
    return {item, window, channel};
  }

  // As in select.fixed, a tap in the padding is moved to the nearest input.
  POOLGRAD_DEVICE int32_t position(const Run& run, int32_t tap) const {
    return clamped(run.window - axis.low + tap, 0, axis.input - 1);
  }

  POOLGRAD_DEVICE int32_t offset(const Run& run, int32_t length, int32_t at) const {
    return kStaged ? run.line * length + at
                   : (run.line * length + at) * inner.radix() + run.channel;
  }

  // Calls put(offset, best) for the run's windows, with taps from get(offset).
  template <typename Get, typename Put>
  POOLGRAD_DEVICE void reduce(const Run& run, const Get& get, const Put& put) const {
    const auto tap = [&](int32_t t) {
      const int32_t at = position(run, t), from = offset(run, axis.input, at);
      const uint32_t before = !kStaged && carried ? read(carried + from) : 0;
      return Best{bit_cast<uint32_t>(widen(get(from))) ^ signs,
                  (at - run.window + axis.low) * tap_weight + before};
    };
    Best best[kWindows];
    best[0] = tap(kWindows - 1);
    POOLGRAD_UNROLL_4
    for (int32_t t = kWindows; t < axis.kernel; ++t) best[0].update(tap(t));
    POOLGRAD_UNROLL
    for (int m = 1; m < kWindows; ++m) {
      best[m] = best[m - 1];
      best[m].update(tap(axis.kernel - 1 + m));
    }
    Best left{};
    POOLGRAD_UNROLL
    for (int m = kWindows - 2; m >= 0; --m) {
      Best longer = tap(m);
      if (m < kWindows - 2) longer.update(left);
      left = longer;
      longer.update(best[m]);
      best[m] = longer;
    }
    POOLGRAD_UNROLL
    for (int m = 0; m < kWindows; ++m) {
      if (run.window + m >= axis.output) break;
      put(offset(run, axis.output, run.window + m),
          Best{best[m].value ^ signs, best[m].code - m * tap_weight});
    }
  }

  POOLGRAD_DEVICE void operator()(Thread thread) const {
    const int32_t first = thread.block * kThreads, item = first + thread.id;
    const auto get = [&](int32_t at) { return read(x + at); };
    const auto put = [&](int32_t at, Best best) {
      write(y + at, narrow<T>(bit_cast<float>(best.value)));
      if (code) write_code(code, code_type, at, best.code);
    };
    if constexpr (kStaged) {
      const Run a = run_of(first), b = run_of(lesser(first + kThreads, items) - 1);
      const RangeOf<int32_t> from{
          offset(a, axis.input, position(a, 0)),
          offset(b, axis.input, position(b, axis.kernel + kWindows - 2)) + 1};
      const RangeOf<int32_t> to{offset(a, axis.output, a.window),
                                offset(b, axis.output, lesser(b.window + kWindows, axis.output))};
      Best* const results = reinterpret_cast<Best*>(shared_memory());
      T* const taps = reinterpret_cast<T*>(results + kResults);
      in_batches<kThreads, 8>(thread.id, from, get,
                              [&](int32_t at, T tap) { taps[at - from.begin] = tap; });
      barrier();
      if (item < items) {
        reduce(
            run_of(item), [&](int32_t at) { return taps[at - from.begin]; },
            [&](int32_t at, Best best) { results[at - to.begin] = best; });
      }
      barrier();
      in_batches<kThreads, 1>(
          thread.id, to, [&](int32_t at) { return results[at - to.begin]; }, put);
    } else if (item < items) {
      reduce(run_of(item), get, put);
    }
  }

  // A block's taps, with those that its windows skip between one line and the next.
  static Index shared_bytes(const Axis& a) {
    const Index runs = ceil_div<Index>(a.output, kWindows);
    const Index skipped =
        greater<Index>(a.input - runs * kWindows, 0) * ceil_div<Index>(kThreads, runs);
    return kResults * sizeof(Best) + (kResults + a.kernel + skipped) * sizeof(T);
  }
};

template <typename T>
bool select_running(const Machine& machine, const Call& call, bool minimum, const T* x, T* y,
                    void* code) {
  constexpr Index kWindows = RunningExtreme<T, true>::kWindows;
  const Geometry& g = call.geometry;
  const Axis* axes[3];
  int count = 0;
  for (const Axis* a : {&g.w, &g.h, &g.d}) {  // W first, so that ties break row-major.
    if (!a->is_identity()) axes[count++] = a;
  }

  Index elements = g.outer * g.input_cells() * g.inner, tap_weight = 1;
  const uint32_t* carried = nullptr;
  for (int i = 0; i < count; ++i) {
    const Axis& a = *axes[i];
    const Index inner = g.inner * (&a == &g.w   ? 1
                                   : &a == &g.h ? g.w.output
                                                : g.w.output * g.h.output);
    const Index runs = ceil_div(a.output, kWindows), items = elements / a.input * runs;
    elements = elements / a.input * a.output;
    const bool last = i + 1 == count;
    T* const values = last ? y : allocate<T>(call, elements);
    void* const codes = last || !code ? code : allocate<uint32_t>(call, elements);
    const auto run = [&](auto staged, Index shared_bytes) {
      using Block = RunningExtreme<T, staged>;
      machine.run(ceil_div<Index>(items, Block::kThreads), shared_bytes,
                  Block{axis_in<int32_t>(a), Radix<int32_t>(inner), Radix<int32_t>(runs),
                        int32_t(items), Argmax<float>::signs(minimum), uint32_t(tap_weight), x,
                        carried, values, codes, last ? call.code_type : CodeType::kInt32});
    };
    const Index bytes = RunningExtreme<T, true>::shared_bytes(a);
    inner == 1 && bytes <= kMaxSharedBytes ? run(std::true_type{}, bytes)
                                           : run(std::false_type{}, 0);
    x = values, carried = static_cast<const uint32_t*>(codes), tap_weight *= a.kernel;
  }
  return true;
}

namespace {

bool supports(const Call& call) {
  const Geometry& g = call.geometry;
  if (!has_tuned_types(call) || g.has_empty_window() || g.taps() == 1) return false;
  double most_elements = double(g.outer * g.inner);
  for (const Axis* a : {&g.d, &g.h, &g.w}) {
    most_elements *= double(greater(a->input, a->output));
    const bool runs = has_windows(*a, a->kernel, 1) &&
                      lesser(a->kernel, a->output) >= RunningExtreme<float, true>::kWindows;
    if (!runs && !a->is_identity()) return false;
  }
  return most_elements <= double(Machine::max_offset());
}

bool run(const Call& call, const Buffers& b) {
  const Machine machine(call.services);
  return with_floats(call, b, [&](auto* x, auto* y) {
    return select_running(machine, call, call.minimum, x, y, b.result_code);
  });
}

constexpr Kernel kKernels[] = {kSelect.kernel<supports, run>("select.running")};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda
