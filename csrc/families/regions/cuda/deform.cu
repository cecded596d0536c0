// Deformable convolution's ops. A thread takes a pack of channels: 16 bytes with 32-bit offsets, or
// where that cannot be, one channel with 64-bit ones.
#include "cuda/runtime/pack.h"
#include "families/regions/deform.h"

namespace poolgrad::cuda::deform {

template <int kPack>
using Offset = std::conditional_t<kPack == 1, Index, int32_t>;

// The four cells of a sample.
template <typename T, int kPack>
struct Corners {
  using I = Offset<kPack>;

  POOLGRAD_DEVICE Corners(const Deformation& d, const Radix<I>& pitch, int64_t index) {
    I row = I(d.bounded(index));
    const I column = pitch.pop(row), step = I(d.groups * d.channels);
    POOLGRAD_UNROLL
    for (int corner = 0; corner < 4; ++corner) at[corner] = d.cell(row, column, corner) * step;
  }

  // `channels` are those of the image's first cell.
  POOLGRAD_DEVICE Pack<T, kPack> values(const T* channels, int corner) const {
    return at[corner] < 0 ? Pack<T, kPack>{} : load<kPack>(channels + at[corner]);
  }

  I at[4];
};

template <typename T, int kPack>
struct TakeSamples {
  using I = Offset<kPack>;
  using W = Wide<T>;
  Deformation d;
  Radix<I> pitch;
  DeformBuffers b;

  POOLGRAD_DEVICE void operator()(Item<I> item) const {
    const I output = item.at.d, t = item.at.h, g = item.at.w, n = I(d.outputs);
    const I tap = g * I(d.taps) + t, channel = g * I(d.channels) + item.channel * kPack;
    const I step = I(d.groups * d.channels);
    const Index first = item.slice * d.samples_in_image();
    const Corners<T, kPack> corners(d, pitch, read(b.indices + first + (tap * n + output)));
    const W* const shares = static_cast<const W*>(b.shares) + 4 * first + (4 * tap * n + output);
    const T* const input =
        static_cast<const T*>(b.input) + item.slice * (d.height * d.width * step) + channel;
    Pack<W, kPack> sums{};
    POOLGRAD_UNROLL
    for (int corner = 0; corner < 4; ++corner) {
      const W share = read(shares + corner * n);
      const Pack<T, kPack> values = corners.values(input, corner);
      POOLGRAD_UNROLL
      for (int c = 0; c < kPack; ++c) sums.at[c] += share * widen(values.at[c]);
    }
    T* const to = static_cast<T*>(b.result) + first * d.channels +
                  ((output * I(d.taps) + t) * step + channel);
    if constexpr (kPack == 1) {
      write(to, narrow<T>(sums.at[0]));
    } else {
      store(to, narrowed<T>(sums));
    }
  }
};

POOLGRAD_DEVICE float exchanged(float x, int mask) { return shuffle_xor(x, mask); }

POOLGRAD_DEVICE double exchanged(double x, int mask) {
  const uint64_t bits = bit_cast<uint64_t>(x), high = shuffle_xor(uint32_t(bits >> 32), mask);
  return bit_cast<double>(high << 32 | shuffle_xor(uint32_t(bits), mask));
}

// Some neighbouring lanes share a sample's channels.
template <typename T, int kPack>
struct TakeDots {
  using I = Offset<kPack>;
  using W = Wide<T>;
  static constexpr int kThreads = 128, kRegisters = 64;
  static constexpr bool kCooperates = true;

  Deformation d;
  Radix<I> pitch, blocks;  // the second, of an image
  Cells<I> samples;
  int32_t lane_bits;
  DeformBuffers b;

  POOLGRAD_DEVICE void operator()(Thread thread) const {
    const int32_t lanes = 1 << lane_bits, lane = thread.id & (lanes - 1);
    I image = thread.block;
    const I number = blocks.pop(image) * (kThreads >> lane_bits) + (thread.id >> lane_bits);
    const I own = lesser(number, I(d.samples_in_image() - 1));
    I rest = own;
    const PointOf<I> at = samples.pop(rest);
    const I output = at.d, tap = at.w * I(d.taps) + at.h, n = I(d.outputs);
    const Index first = image * d.samples_in_image();
    const Corners<T, kPack> corners(d, pitch, read(b.indices + first + (tap * n + output)));
    const T* const input = static_cast<const T*>(b.input) +
                           (image * (d.height * d.width * d.groups) + at.w) * d.channels;
    const T* const sample = static_cast<const T*>(b.samples) + (first + own) * d.channels;
    W sums[4] = {};
    POOLGRAD_NO_UNROLL
    for (I channel = lane * kPack; channel < I(d.channels); channel += lanes * kPack) {
      const Pack<T, kPack> factors = load<kPack>(sample + channel);
      POOLGRAD_UNROLL
      for (int corner = 0; corner < 4; ++corner) {
        const Pack<T, kPack> values = corners.values(input + channel, corner);
        POOLGRAD_UNROLL
        for (int c = 0; c < kPack; ++c) sums[corner] += widen(factors.at[c]) * widen(values.at[c]);
      }
    }
    POOLGRAD_NO_UNROLL
    for (int mask = 1; mask < lanes; mask *= 2) {
      POOLGRAD_UNROLL
      for (int corner = 0; corner < 4; ++corner) sums[corner] += exchanged(sums[corner], mask);
    }
    if (lane > 0 || number > own) return;
    W* const to = static_cast<W*>(b.result) + 4 * first + (4 * tap * n + output);
    POOLGRAD_UNROLL
    for (int corner = 0; corner < 4; ++corner) write(to + corner * n, sums[corner]);
  }
};

// The spread needs no atomics. The samples are sorted by their plane and index, and each cell adds
// those of the four indices that have it as a corner.
struct MakeKeys {
  Deformation d;
  const int64_t* indices;
  int64_t* keys;

  POOLGRAD_DEVICE void operator()(Item<Index> item) const {
    const Index at = item.slice * d.taps * d.outputs + item.channel;
    write(keys + at, item.slice * d.padded_cells() + d.bounded(read(indices + at)));
  }
};

struct FindStarts {
  const int64_t* keys;
  Index count;
  int64_t* starts;

  POOLGRAD_DEVICE void operator()(Item<int32_t> item) const {
    Index low = 0;
    for (Index high = count; low < high;) {
      const Index middle = (low + high) >> 1;
      read(keys + middle) < item.slice ? low = middle + 1 : high = middle;
    }
    write(starts + item.slice, low);
  }
};

template <typename T, int kPack>
struct SpreadSamples {
  using I = Offset<kPack>;
  using W = Wide<T>;
  Deformation d;
  Radix<I> outputs;
  const int64_t *starts, *order;
  DeformBuffers b;

  POOLGRAD_DEVICE void operator()(Item<I> item) const {
    const I h = item.at.d, w = item.at.h, g = item.at.w, n = I(d.outputs);
    const I step = I(d.groups * d.channels), channel = g * I(d.channels) + item.channel * kPack;
    const Index plane = item.slice * d.groups + g, first = plane * d.taps * d.outputs;
    const W* const shares = static_cast<const W*>(b.shares) + 4 * first;
    const T* const samples = static_cast<const T*>(b.samples) +
                             item.slice * (d.samples_in_image() * d.channels) + channel;
    const int64_t* const own = starts + plane * d.padded_cells() + ((h + 1) * d.pitch() + w + 1);
    Pack<W, kPack> sums{};
    POOLGRAD_NO_UNROLL
    for (int corner = 0; corner < 4; ++corner) {
      const int64_t* const range = own - (corner >> 1) * d.pitch() - (corner & 1);
      const Index begin = read(range);
      const I count = I(read(range + 1) - begin);
      POOLGRAD_UNROLL_4
      for (I i = 0; i < count; ++i) {
        I t = I(read(order + begin + i) - first);
        const I output = outputs.pop(t);
        const W share = read(shares + ((4 * t + corner) * n + output));
        const Pack<T, kPack> values = load<kPack>(samples + (output * I(d.taps) + t) * step);
        POOLGRAD_UNROLL
        for (int c = 0; c < kPack; ++c) sums.at[c] += share * widen(values.at[c]);
      }
    }
    store(static_cast<W*>(b.result) + item.slice * (d.height * d.width * step) +
              ((h * I(d.width) + w) * step + channel),
          sums);
  }
};

namespace {

// Calls f(an element, the size of a pack as a constant).
template <typename F>
bool with_packs(const DeformCall& call, const DeformBuffers& b, const F& f) {
  const Deformation& d = call.settings;
  const double rows = greater<double>(d.samples_in_image(), double(d.padded_cells()) * d.groups);
  const bool small = rows * d.channels <= Machine::max_offset();
  return with_float_type(call, [&](auto element) {
    using T = decltype(element);
    if constexpr (kInFloats<T>) {
      const auto elements = [](const void* p) { return static_cast<const T*>(p); };
      if (small && has_whole_packs<T>(d.channels, elements(b.input), elements(b.samples),
                                      elements(b.result))) {
        return f(element, std::integral_constant<int, kPerPack<T>>{}), true;
      }
    }
    return f(element, std::integral_constant<int, 1>{}), true;
  });
}

bool sample(const DeformCall& call, const DeformBuffers& b) {
  const Deformation& d = call.settings;
  return with_packs(call, b, [&](auto element, auto pack) {
    using Body = TakeSamples<decltype(element), decltype(pack)::value>;
    using I = typename Body::I;
    launch(Machine(call.services), d.images,
           Grid<I>({d.outputs, d.taps, d.groups}, d.channels / pack),
           Body{d, Radix<I>(d.pitch()), b});
  });
}

bool dots(const DeformCall& call, const DeformBuffers& b) {
  const Deformation& d = call.settings;
  return with_packs(call, b, [&](auto element, auto pack) {
    using Block = TakeDots<decltype(element), decltype(pack)::value>;
    using I = typename Block::I;
    // A lane takes four packs, if that leaves eight lanes to read side by side.
    const int bits = ceil_log2(d.channels / pack),
              lane_bits = lesser(bits, clamped(bits - 2, 3, 5));
    const Index blocks = ceil_div<Index>(d.samples_in_image(), Block::kThreads >> lane_bits);
    Machine(call.services)
        .run(d.images * blocks, 0,
             Block{d, Radix<I>(d.pitch()), Radix<I>(blocks),
                   Cells<I>({d.outputs, d.taps, d.groups}), lane_bits, b});
  });
}

bool spread(const DeformCall& call, const DeformBuffers& b) {
  const Deformation& d = call.settings;
  const Machine machine(call.services);
  const Index planes = d.images * d.groups, count = d.images * d.samples_in_image();
  int64_t* const keys = allocate<int64_t>(call, count);
  launch(machine, planes, Grid<Index>({1, 1, 1}, d.taps * d.outputs), MakeKeys{d, b.indices, keys});
  const Services::Sorted sorted = call.services.sort_planes(keys, 1, count, 1);
  int64_t* const starts = allocate<int64_t>(call, planes * d.padded_cells());
  launch(machine, planes * d.padded_cells(), Grid<int32_t>({1, 1, 1}, 1),
         FindStarts{sorted.keys, count, starts});
  return with_packs(call, b, [&](auto element, auto pack) {
    using Body = SpreadSamples<decltype(element), decltype(pack)::value>;
    using I = typename Body::I;
    launch(machine, d.images, Grid<I>({d.height, d.width, d.groups}, d.channels / pack),
           Body{d, Radix<I>(d.outputs), starts, sorted.order, b});
  });
}

template <typename W>
struct Locate {
  Taps taps;
  Buffers b;

  POOLGRAD_DEVICE void operator()(Item<Index> item) const {
    taps.locate(item.slice, item.at.h, item.at.w, static_cast<const W*>(b.source),
                static_cast<W*>(b.result), static_cast<int64_t*>(b.result_code));
  }
};

template <typename W>
struct PullBack {
  Taps taps;
  Buffers b;

  POOLGRAD_DEVICE void operator()(Item<Index> item) const {
    taps.pull_back(item.slice, item.at.h * taps.w.outputs + item.at.w,
                   static_cast<const W*>(b.source), static_cast<const W*>(b.code),
                   static_cast<W*>(b.result));
  }
};

template <template <typename> typename Body>
bool at_each_tap(const TapsCall& call, const Buffers& b) {
  const Taps& taps = call.settings;
  return with_wide_type(call, [&](auto element) {
    launch(Machine(call.services), taps.count(),
           Grid<Index>({1, taps.h.outputs, taps.w.outputs}, 1), Body<decltype(element)>{taps, b});
    return true;
  });
}

constexpr Kernel kKernels[] = {
    kDeformSample.kernel<always, sample>("deform_sample.packs"),
    kDeformSpread.kernel<always, spread>("deform_spread.packs"),
    kDeformDots.kernel<always, dots>("deform_dots.packs"),
    kDeformShares.kernel<always, at_each_tap<Locate>>("deform_shares.any"),
    kDeformSharesBackward.kernel<always, at_each_tap<PullBack>>("deform_shares_backward.any"),
};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda::deform
