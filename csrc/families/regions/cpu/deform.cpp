// Deformable convolution's ops, a row of channels at a time.
#include "families/regions/deform.h"

#include <algorithm>

#include "cpu/runtime/parallel.h"

namespace poolgrad::cpu {
namespace {

// Calls f(the rows of the four corners, where the sample lies, where its first share lies).
template <typename T, typename F>
void for_each_sample(const DeformCall& call, const DeformBuffers& b, const F& f) {
  const Deformation d = call.settings;
  T* const zeros = static_cast<T*>(call.services.allocate(d.channels * sizeof(T)));
  std::fill_n(zeros, d.channels, T{});
  const Index step = d.groups * d.channels;
  parallel(call, d.images * d.outputs, [&](Range outputs) {
    for_each_row({1, d.outputs, 1}, outputs, [&](Index at, Index image, Index, Index output) {
      for (Index g = 0; g < d.groups; ++g) {
        const T* const plane =
            static_cast<const T*>(b.input) + image * d.height * d.width * step + g * d.channels;
        for (Index t = 0, tap = (image * d.groups + g) * d.taps; t < d.taps; ++t, ++tap) {
          const Index index = d.bounded(b.indices[tap * d.outputs + output]);
          const T* rows[4];
          for (int corner = 0; corner < 4; ++corner) {
            const Index cell = d.cell(index / d.pitch(), index % d.pitch(), corner);
            rows[corner] = cell < 0 ? zeros : plane + cell * step;
          }
          f(rows, (at * d.taps + t) * step + g * d.channels, tap * 4 * d.outputs + output);
        }
      }
    });
  });
}

bool sample(const DeformCall& call, const DeformBuffers& b) {
  const Index channels = call.settings.channels, n = call.settings.outputs;
  return with_float_type(call, [&](auto element) {
    using T = decltype(element);
    for_each_sample<T>(call, b, [=](const T* const* rows, Index at, Index share) {
      const Wide<T>* const s = static_cast<const Wide<T>*>(b.shares) + share;
      const Wide<T> s0 = s[0], s1 = s[n], s2 = s[2 * n], s3 = s[3 * n];
      const T *const r0 = rows[0], *const r1 = rows[1], *const r2 = rows[2], *const r3 = rows[3];
      T* __restrict const to = static_cast<T*>(b.result) + at;
      for (Index c = 0; c < channels; ++c) {
        to[c] = narrow<T>(s0 * widen(r0[c]) + s1 * widen(r1[c]) + s2 * widen(r2[c]) +
                          s3 * widen(r3[c]));
      }
    });
    return true;
  });
}

// Each row's dot product with a sample. The compiler may not reorder a sum, so the lanes are ours.
template <typename T>
void write_dots(const T* const* rows, const T* sample, Index channels, Wide<T>* to, Index step) {
  using W = Wide<T>;
  typedef W Vector __attribute__((vector_size(16)));
  constexpr int kLanes = sizeof(Vector) / sizeof(W);
  const auto vector = [](const T* p) {
    W lanes[kLanes];
    for (int i = 0; i < kLanes; ++i) lanes[i] = widen(p[i]);
    Vector v;
    __builtin_memcpy(&v, lanes, sizeof v);
    return v;
  };
  const Index whole = channels - channels % kLanes;
  Vector sums[4] = {};
  for (Index c = 0; c < whole; c += kLanes) {
    const Vector factors = vector(sample + c);
    for (int corner = 0; corner < 4; ++corner) sums[corner] += factors * vector(rows[corner] + c);
  }
  for (int corner = 0; corner < 4; ++corner) {
    W sum = 0;
    for (int i = 0; i < kLanes; ++i) sum += sums[corner][i];
    for (Index c = whole; c < channels; ++c) sum += widen(sample[c]) * widen(rows[corner][c]);
    to[corner * step] = sum;
  }
}

bool dots(const DeformCall& call, const DeformBuffers& b) {
  const Index channels = call.settings.channels, n = call.settings.outputs;
  return with_float_type(call, [&](auto element) {
    using T = decltype(element);
    for_each_sample<T>(call, b, [=](const T* const* rows, Index at, Index share) {
      write_dots(rows, static_cast<const T*>(b.samples) + at, channels,
                 static_cast<Wide<T>*>(b.result) + share, n);
    });
    return true;
  });
}

// Each cell adds its samples in their order, however the rows are cut into strips.
template <typename T>
void spread_strip(const Deformation d, const DeformBuffers& b, Index image, Range rows) {
  using W = Wide<T>;
  const Index step = d.groups * d.channels;
  const Range cells{rows.begin * d.width, rows.end * d.width};
  W* const sums = static_cast<W*>(b.result) + image * d.height * d.width * step;
  std::fill_n(sums + cells.begin * step, cells.size() * step, 0);
  const Range near{rows.begin * d.pitch(), (rows.end + 1) * d.pitch()};
  for (Index output = 0; output < d.outputs; ++output) {
    for (Index g = 0; g < d.groups; ++g) {
      for (Index t = 0, tap = (image * d.groups + g) * d.taps; t < d.taps; ++t, ++tap) {
        const Index index = d.bounded(b.indices[tap * d.outputs + output]);
        if (!near.contains(index)) continue;
        const T* const from = static_cast<const T*>(b.samples) +
                              ((image * d.outputs + output) * d.taps + t) * step + g * d.channels;
        for (int corner = 0; corner < 4; ++corner) {
          const Index cell = d.cell(index / d.pitch(), index % d.pitch(), corner);
          if (!cells.contains(cell)) continue;
          const W share = static_cast<const W*>(b.shares)[(tap * 4 + corner) * d.outputs + output];
          W* __restrict const to = sums + cell * step + g * d.channels;
          for (Index c = 0; c < d.channels; ++c) to[c] += share * widen(from[c]);
        }
      }
    }
  }
}

bool spread(const DeformCall& call, const DeformBuffers& b) {
  const Deformation& d = call.settings;
  const Index strips = lesser(even_pieces(d.images, threads_for(call)), d.height);
  return with_float_type(call, [&](auto element) {
    parallel(call, d.images * strips, [&](Range tasks) {
      for (Index i = tasks.begin; i < tasks.end; ++i) {
        spread_strip<decltype(element)>(d, b, i / strips, part_of(d.height, strips, i % strips));
      }
    });
    return true;
  });
}

bool shares(const TapsCall& call, const Buffers& b) {
  return with_wide_type(call, [&](auto element) {
    using W = decltype(element);
    parallel(call, call.settings.count() * call.settings.h.outputs, [&](Range rows) {
      const Taps taps = call.settings;
      for_each_row({1, taps.h.outputs, 1}, rows, [&](Index, Index tap, Index, Index i) {
        for (Index j = 0; j < taps.w.outputs; ++j) {
          taps.locate(tap, i, j, static_cast<const W*>(b.source), static_cast<W*>(b.result),
                      static_cast<int64_t*>(b.result_code));
        }
      });
    });
    return true;
  });
}

bool shares_backward(const TapsCall& call, const Buffers& b) {
  return with_wide_type(call, [&](auto element) {
    using W = decltype(element);
    parallel(call, call.settings.count(), [&](Range some) {
      const Taps taps = call.settings;
      for (Index tap = some.begin; tap < some.end; ++tap) {
        for (Index at = 0; at < taps.outputs(); ++at) {
          taps.pull_back(tap, at, static_cast<const W*>(b.source), static_cast<const W*>(b.code),
                         static_cast<W*>(b.result));
        }
      }
    });
    return true;
  });
}

constexpr Kernel kKernels[] = {
    kDeformSample.kernel<always, sample>("deform_sample.reference"),
    kDeformSpread.kernel<always, spread>("deform_spread.reference"),
    kDeformDots.kernel<always, dots>("deform_dots.reference"),
    kDeformShares.kernel<always, shares>("deform_shares.reference"),
    kDeformSharesBackward.kernel<always, shares_backward>("deform_shares_backward.reference"),
};
[[maybe_unused]] const bool offered = offer(kKernels, "");

}  // namespace
}  // namespace poolgrad::cpu
