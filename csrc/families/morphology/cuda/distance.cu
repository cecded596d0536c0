// The distance transform, with a launch for each axis.
#include "cuda/runtime/launch.h"
#include "families/morphology/distance.h"

namespace poolgrad::cuda {

// The first pass. A row's zeros become bits, 32 to a word and a thread for each word.
struct MarkZeros {
  Lines lines;
  Distance settings;
  const void* x;
  uint32_t* words;  // [before, words of a row, after]
  int32_t row_words;

  template <typename T>
  POOLGRAD_DEVICE uint32_t zeros(Index start, int32_t count) const {
    const T* const first = static_cast<const T*>(x) + start;
    uint32_t bits = 0;
    POOLGRAD_UNROLL_4
    for (int32_t i = 0; i < count; ++i) {
      bits |= uint32_t{(read(first + i * lines.after) & T(settings.magnitude)) == 0} << i;
    }
    return bits;
  }

  template <typename I>
  POOLGRAD_DEVICE void operator()(Item<I> item) const {
    const Index left = Index{item.at.w} * 32;
    const Index start = (item.slice * lines.length + left) * lines.after + item.channel;
    const int32_t count = int32_t(lesser<Index>(32, lines.length - left));
    const uint32_t bits = settings.bytes == 1   ? zeros<uint8_t>(start, count)
                          : settings.bytes == 2 ? zeros<uint16_t>(start, count)
                          : settings.bytes == 4 ? zeros<uint32_t>(start, count)
                                                : zeros<uint64_t>(start, count);
    write(words + (item.slice * row_words + item.at.w) * lines.after + item.channel, bits);
  }
};

// Stands for the position of a zero that a row lacks.
constexpr int32_t kNoZero = -1;

struct alignas(8) ZerosAround {
  int32_t before, after;
};

POOLGRAD_DEVICE int32_t highest_bit(uint32_t bits) {
#ifdef __CUDA_ARCH__
  return 31 - __clz(bits);
#else
  return 31 - __builtin_clz(bits);
#endif
}

// A thread for each row finds the nearest zeros outside each of its words.
struct LinkWords {
  const uint32_t* words;
  ZerosAround* around;
  Index step;
  int32_t row_words;

  template <typename I>
  POOLGRAD_DEVICE void operator()(Item<I> item) const {
    const Index start = item.slice * row_words * step + item.channel;
    int32_t before = kNoZero, after = kNoZero;
    POOLGRAD_NO_UNROLL
    for (int32_t up = 0, down = row_words - 1; down >= 0; ++up, --down) {
      const Index low = start + up * step, high = start + down * step;
      const uint32_t rising = read(words + low), falling = read(words + high);
      write(&around[low].before, before), write(&around[high].after, after);
      if (rising) before = 32 * up + highest_bit(rising);
      if (falling) after = 32 * down + lowest_bit(falling);
    }
  }
};

// A thread for each element then needs only its own word.
struct NearestInRow {
  Lines lines;
  const uint32_t* words;
  const ZerosAround* around;
  float* y;
  int32_t row_words;

  template <typename I>
  POOLGRAD_DEVICE void operator()(Item<I> item) const {
    const int32_t i = int32_t(item.at.w), bit = i % 32;
    const I step = I(lines.after);
    const Index at = item.slice * (I(row_words) * step) + (I(i / 32) * step + item.channel);
    const uint32_t word = read(words + at), below = word << (31 - bit), above = word >> bit;
    const ZerosAround far = read(around + at);
    int32_t gap = INT32_MAX;
    if (far.before != kNoZero) gap = i - far.before;
    if (far.after != kNoZero) gap = lesser(gap, far.after - i);
    if (below) gap = lesser(gap, 31 - highest_bit(below));
    if (above) gap = lesser(gap, lowest_bit(above));
    const float square = gap == INT32_MAX ? INFINITY : float(lines.weight * gap * gap);
    write(y + item.slice * (I(lines.length) * step) + (item.at.w * step + item.channel),
          lines.stored(square));
  }
};

// A later pass, with a thread for each run of a line. It tries the runs on both sides, outwards,
// until they are too far to lower any of its own elements.
struct SearchOutwards {
  static constexpr int kRun = 8, kRegisters = 64;

  Lines lines;
  float weight;
  const float* x;
  float* y;

  POOLGRAD_DEVICE void operator()(Item<int32_t> item) const {
    const int32_t length = int32_t(lines.length), step = int32_t(lines.after);
    const int32_t own = item.at.w * kRun;
    const Index start = item.slice * (length * step) + item.channel;
    const float* const line = x + start;
    float least[kRun];
    POOLGRAD_UNROLL
    for (int i = 0; i < kRun; ++i) least[i] = own + i < length ? INFINITY : 0;
    const auto load = [&](int32_t first, float (&heights)[kRun]) {
      POOLGRAD_UNROLL
      for (int j = 0; j < kRun; ++j) {
        const bool inside = uint32_t(first + j) < uint32_t(length);
        heights[j] = inside ? read(line + (first + j) * step) : INFINITY;
      }
    };
    POOLGRAD_NO_UNROLL
    for (int32_t shift = 0; shift <= own || own + shift < length; shift += kRun) {
      float before[kRun], after[kRun];
      load(own - shift, before), load(own + shift, after);
      float most = 0;
      POOLGRAD_UNROLL
      for (int i = 0; i < kRun; ++i) {
        POOLGRAD_UNROLL
        for (int j = 0; j < kRun; ++j) {
          const float back = float(shift) + float(i - j), on = float(shift) + float(j - i);
          least[i] = fminf(
              least[i], fminf(before[j] + weight * (back * back), after[j] + weight * (on * on)));
        }
        most = fmaxf(most, least[i]);
      }
      if (most <= weight * float(shift + 1) * float(shift + 1)) break;
    }
    POOLGRAD_UNROLL
    for (int i = 0; i < kRun; ++i) {
      if (own + i < length) write(y + start + (own + i) * step, lines.stored(least[i]));
    }
  }
};

// A later pass, with a thread for each line.
struct LowerEnvelopes {
  Lines lines;
  float* y;
  Parabola* stacks;

  POOLGRAD_DEVICE void operator()(Item<Index> item) const {
    const Index start = item.slice * lines.length * lines.after + item.channel;
    lower_envelope(lines, y + start, stacks + start, lines.after);
  }
};

namespace {

// With `count` threads for each line.
template <typename I, typename Body>
void launch_on(const Call& call, const Lines& lines, Index count, const Body& body) {
  launch(Machine(call.services), lines.before, Grid<I>({1, 1, count}, lines.after), body);
}

Index elements_of(const Lines& lines) { return lines.before * lines.length * lines.after; }

void first_pass(const DistanceCall& call, const Lines& lines, const void* x, float* y) {
  const int32_t row_words = int32_t(ceil_div<Index>(lines.length, 32));
  const Index count = lines.before * row_words * lines.after;
  uint32_t* const words = allocate<uint32_t>(call, count);
  ZerosAround* const around = allocate<ZerosAround>(call, count);
  with_index(call.geometry, [&](auto index) {
    using I = decltype(index);
    launch_on<I>(call, lines, row_words, MarkZeros{lines, call.settings, x, words, row_words});
    launch_on<I>(call, lines, 1, LinkWords{words, around, lines.after, row_words});
    launch_on<I>(call, lines, lines.length, NearestInRow{lines, words, around, y, row_words});
  });
}

bool has_32_bit_offsets(const Call& call) { return fits_32_bits(call.geometry); }

// The passes take turns between the result and a spare, so that the last writes the result.
bool by_search(const DistanceCall& call, const Buffers& b) {
  const DistancePasses passes(call);
  float* const spare =
      passes.count > 1 ? allocate<float>(call, elements_of(passes.lines[0])) : nullptr;
  const auto target = [&](int pass) {
    return (passes.count - pass) % 2 ? static_cast<float*>(b.result) : spare;
  };
  first_pass(call, passes.lines[0], b.source, target(0));
  for (int i = 1; i < passes.count; ++i) {
    const Lines& lines = passes.lines[i];
    launch_on<int32_t>(call, lines, ceil_div<Index>(lines.length, SearchOutwards::kRun),
                       SearchOutwards{lines, float(lines.weight), target(i - 1), target(i)});
  }
  return true;
}

bool by_envelopes(const DistanceCall& call, const Buffers& b) {
  const DistancePasses passes(call);
  float* const y = static_cast<float*>(b.result);
  Parabola* const stacks =
      passes.count > 1 ? allocate<Parabola>(call, elements_of(passes.lines[0])) : nullptr;
  first_pass(call, passes.lines[0], b.source, y);
  for (int i = 1; i < passes.count; ++i) {
    launch_on<Index>(call, passes.lines[i], 1, LowerEnvelopes{passes.lines[i], y, stacks});
  }
  return true;
}

constexpr Kernel kKernels[] = {
    kDistance.kernel<has_32_bit_offsets, by_search>("distance.search"),
    kDistance.kernel<always, by_envelopes>("distance.envelopes"),
};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda
