// The soft skeleton and its gradient. Planes are packed into one flat buffer, with a NaN after each
// row, a row of them after each slice, and so on. An extreme starts from the centre, and takes a
// tap only on a comparison that holds. So a NaN never wins, and stays where it is: the passes run
// along the whole buffer, and know no borders. An input with a NaN of its own is declined.
//
// Built for: avx2 neon

#include "core/morphology_skeleton.h"
#include "cpu/kernels/morphology/vectors.h"

namespace poolgrad::cpu {
namespace {

using skeleton::kBoxMask;
using skeleton::kCrossShift;

// The elements from a cell to the next along each axis that is longer than one, innermost first.
using Steps = std::array<Index, 3>;

constexpr int taps_of_box(int axes) { return axes == 0 ? 1 : 3 * taps_of_box(axes - 1); }

template <typename L>
struct Winner {
  Vector<L> value;
  Codes<L> code;

  // Ties go to the tap before.
  template <bool kMinimum>
  POOLGRAD_INLINE void update(const Winner& before, const Winner& after) {
    code = (kMinimum ? before.value <= value : before.value >= value) ? before.code : code;
    value = kMinimum ? smaller(before.value, value) : larger(before.value, value);
    code = (kMinimum ? after.value < value : after.value > value) ? after.code : code;
    value = kMinimum ? smaller(after.value, value) : larger(after.value, value);
  }
};

template <typename L>
POOLGRAD_INLINE Winner<L> tap(const L* x, int code) {
  return {read<Vector<L>>(x), Codes<L>{} + code};
}

// `code` is the centre's.
template <int kAxes, typename L>
POOLGRAD_INLINE Winner<L> box_maximum(const L* x, const Steps& steps, int code) {
  if constexpr (kAxes == 0) {
    return tap(x, code);
  } else {
    constexpr int kTaps = taps_of_box(kAxes - 1);
    Winner<L> best = box_maximum<kAxes - 1>(x, steps, code);
    best.template update<false>(box_maximum<kAxes - 1>(x - steps[kAxes - 1], steps, code - kTaps),
                                box_maximum<kAxes - 1>(x + steps[kAxes - 1], steps, code + kTaps));
    return best;
  }
}

constexpr int cross_code(int from_centre) { return (3 + from_centre) << kCrossShift; }

template <int kAxes, typename L>
POOLGRAD_INLINE Winner<L> cross_minimum(const L* x, const Steps& steps) {
  Winner<L> best = tap(x, cross_code(0));
  for (int i = 0; i < kAxes; ++i) {
    best.template update<true>(tap(x - steps[i], cross_code(-1 - i)),
                               tap(x + steps[i], cross_code(1 + i)));
  }
  return best;
}

template <int kAxes, bool kCoded, typename L>
void run_level(const skeleton::Level<L> level, const Steps steps, Range cells) {
  using V = Vector<L>;
  for (Index i = cells.begin; i < cells.end; i += kWidth<L>) {
    const Winner<L> least = cross_minimum<kAxes>(level.image + i, steps);
    Codes<L> code = least.code;
    if (level.outer) {
      const Winner<L> most = box_maximum<kAxes>(level.image + i, steps, taps_of_box(kAxes) / 2);
      const V ridge = skeleton::relu(read<V>(level.outer + i) - most.value);
      if constexpr (kCoded) {
        write(level.ridge + i, ridge), code |= most.code;
      } else if (level.starts) {
        write(level.skeleton + i, ridge);
      } else {
        const V before = read<V>(level.skeleton + i);
        write(level.skeleton + i, before + skeleton::gain(before, ridge));
      }
    }
    if (level.eroded) write(level.eroded + i, least.value);
    if constexpr (kCoded) store_codes<L>(level.code + i, code);
  }
}

template <int kAxes, typename L>
void run_pass(const skeleton::Level<L>& level, const Steps& steps, Range cells) {
  (level.code ? run_level<kAxes, true, L> : run_level<kAxes, false, L>)(level, steps, cells);
}

template <int kAxes, typename L>
void run_pass(const skeleton::Slopes<L> slopes, const Steps&, Range cells) {
  using V = Vector<L>;
  for (Index i = cells.begin; i < cells.end; i += kWidth<L>) {
    L* const ridges = slopes.ridges + i;
    skeleton::take_slopes(
        slopes.count, read<V>(slopes.grad + i),
        [&](Index j) POOLGRAD_INLINE_LAMBDA { return read<V>(ridges + j * slopes.pitch); },
        [&](Index j, V v) POOLGRAD_INLINE_LAMBDA { write(ridges + j * slopes.pitch, v); });
  }
}

// The values whose codes have `wanted` in the bits of `mask`, and zeros for the others.
template <typename L>
POOLGRAD_INLINE Vector<L> chosen(const L* values, const uint8_t* codes, int mask, int wanted) {
  return Vector<L>(((load_codes<L>(codes) & mask) == wanted) & read<Codes<L>>(values));
}

// A reader that lies before a cell has chosen it with a tap after its own centre.
template <int kAxes, typename L>
POOLGRAD_INLINE Vector<L> box_sum(const L* values, const uint8_t* codes, const Steps& steps,
                                  int code) {
  if constexpr (kAxes == 0) {
    return chosen(values, codes, kBoxMask, code);
  } else {
    constexpr int kTaps = taps_of_box(kAxes - 1);
    const Index step = steps[kAxes - 1];
    return box_sum<kAxes - 1>(values - step, codes - step, steps, code + kTaps) +
           box_sum<kAxes - 1>(values, codes, steps, code) +
           box_sum<kAxes - 1>(values + step, codes + step, steps, code - kTaps);
  }
}

template <int kAxes, typename L>
void run_pass(const skeleton::Adjoint<L> adjoint, const Steps steps, Range cells) {
  using V = Vector<L>;
  for (Index i = cells.begin; i < cells.end; i += kWidth<L>) {
    V sum{};
    if (adjoint.own) {
      sum = read<V>(adjoint.own + i);
#pragma GCC unroll 7
      for (int j = -kAxes; j <= kAxes; ++j) {
        const Index reader = i + (j < 0 ? -steps[-j - 1] : j > 0 ? steps[j - 1] : 0);
        sum += chosen(adjoint.eroded + reader, adjoint.code + reader, ~kBoxMask, cross_code(-j));
      }
    }
    if (adjoint.opened) {
      sum -= box_sum<kAxes>(adjoint.opened + i, adjoint.code + i, steps, taps_of_box(kAxes) / 2);
    }
    write(adjoint.result + i, sum);
  }
}

// Takes planes a group at a time: as many as stay in the threads' caches, and at least one.
template <typename L>
class Skeletonizer {
 public:
  Skeletonizer(const Call& call, const Buffers& b)
      : call_(call), g_(call.geometry), ridges_(call.settings<skeleton::Settings>().ridges), b_(b) {
    constexpr Index kCellsPerThread = 1 << 15;
    for (Index* side : {&padded_.w, &padded_.h, &padded_.d}) {
      if (*side > 1 || g_.input_cells() == 1) steps_[axes_++] = plane_, plane_ *= ++*side;
    }
    group_ = clamped<Index>(threads_for(call) * kCellsPerThread / plane_, 1, g_.outer * g_.inner);
    // Each buffer has a margin before it, which is also the one after the buffer before. An odd
    // number of lines keeps buffers out of each other's sets.
    margin_ = round_up(steps_[0] + steps_[1] + steps_[2] + kWidth<L>, kLine);
    work_.pitch = round_up(margin_ + group_ * plane_ + kWidth<L>, 2 * kLine) + kLine;
    input_ = allocate<L>(b.code ? 4 + ridges_ : 4);
    other_ = input_ + work_.pitch, work_.images = other_ + work_.pitch;
    for (L* image : {input_, work_.image(0), work_.image(1)}) {
      std::fill(image - margin_, image, kPadding);
    }
    if (!b.code) return;
    work_.ridges = work_.images + 2 * work_.pitch, work_.codes = allocate<uint8_t>(ridges_ + 1);
    for (Index i = 0; i <= ridges_; ++i) std::memset(work_.code(i) - margin_, 0xff, margin_);
  }

  bool run() {
    const auto each = [&](const auto& pass) {
      parallel(piece(), ceil_div(planes_.size() * plane_, kLine), [&](Range lines) {
        const Range cells{lines.begin * kLine, lesser(lines.end * kLine, planes_.size() * plane_)};
        axes_ == 1   ? run_pass<1>(pass, steps_, cells)
        : axes_ == 2 ? run_pass<2>(pass, steps_, cells)
                     : run_pass<3>(pass, steps_, cells);
      });
    };
    for (Index first = 0; first < g_.outer * g_.inner; first += group_) {
      planes_ = {first, lesser(first + group_, g_.outer * g_.inner)};
      if (pack(b_.source, input_)) return false;
      if (b_.code) {
        pack(b_.code, other_);
        skeleton::backward<L>(ridges_, input_, other_, other_, work_, each);
      } else {
        skeleton::forward<L>(ridges_, input_, other_, work_, each);
      }
      unpack();
    }
    return true;
  }

 private:
  static constexpr Index kLine = 64;  // in elements: threads share no line of codes
  static constexpr L kPadding = std::numeric_limits<L>::quiet_NaN();

  template <typename T>
  T* allocate(Index buffers) const {
    const Index count = buffers * work_.pitch + margin_;
    return static_cast<T*>(call_.services.allocate(count * sizeof(T))) + margin_;
  }

  Call piece() const {
    Geometry g = g_;
    g.outer = planes_.size(), g.inner = 1;
    return call_.with(g);
  }

  // Calls f(cell, element, count, padding) for each part of a row of the group: so many elements of
  // a tensor, `inner` apart, lie from that cell of a buffer on, and then so much padding.
  template <typename F>
  void for_each_part(const F& f) const {
    parallel(piece(), planes_.size() * plane_, [&](Range cells) {
      Index cell = cells.begin;
      for_each_box(padded_, cells, [&](Index number, const Box& box) {
        const Index plane = planes_.begin + number;
        const Index first = plane / g_.inner * g_.input_cells() * g_.inner + plane % g_.inner;
        for (Index h = box.h.begin; h < box.h.end; ++h, cell += box.w.size()) {
          const bool inside = box.d.begin < g_.d.input && h < g_.h.input;
          const Index count = inside ? lesser(box.w.end, g_.w.input) - box.w.begin : 0;
          f(cell, first + g_.input_cell({box.d.begin, h, box.w.begin}) * g_.inner, count,
            box.w.size() - count);
        }
      });
    });
  }

  // Gives whether there was a NaN.
  bool pack(const void* tensor, L* buffer) const {
    std::atomic<bool> nans{false};
    const L* const x = static_cast<const L*>(tensor);
    for_each_part([&, inner = g_.inner](Index cell, Index element, Index count, Index padding) {
      int found = 0;
      for (Index i = 0; i < count; ++i) {
        const L value = buffer[cell + i] = x[element + i * inner];
        found |= value != value;
      }
      std::fill_n(buffer + cell + count, padding, kPadding);
      if (found) nans = true;
    });
    return nans;
  }

  void unpack() const {
    L* const y = static_cast<L*>(b_.result);
    for_each_part([&, inner = g_.inner](Index cell, Index element, Index count, Index) {
      for (Index i = 0; i < count; ++i) y[element + i * inner] = other_[cell + i];
    });
  }

  const Call& call_;
  const Geometry& g_;
  const Index ridges_;
  const Buffers& b_;
  Point padded_ = g_.input_size();
  Steps steps_{};
  int axes_ = 0;
  Index plane_ = 1, group_, margin_;
  Range planes_{};
  L *input_, *other_;  // The other is the result, and before that the gradient.
  skeleton::Workspace<L> work_{};
};

bool run(const Call& call, const Buffers& b) {
  return call.dtype == Dtype::kFloat32 ? Skeletonizer<float>(call, b).run()
                                       : Skeletonizer<double>(call, b).run();
}

constexpr Kernel kKernels[] = {{"skeleton.levels", always, run},
                               {"skeleton_backward.levels", always, run}};

}  // namespace
}  // namespace poolgrad::cpu
