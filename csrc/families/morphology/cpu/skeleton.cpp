// The soft skeleton and its gradient. Planes are packed into one flat buffer, with a NaN after each
// row, a row of them after each slice, and so on. An extreme starts from the centre, and takes a
// tap only on a comparison that holds. So a NaN never wins, and stays where it is: the passes run
// along the whole buffer, and know no borders. An input with a NaN of its own is declined,
// and so is one that the reference must refuse.
//
// The box's maximum is separable, and so is its adjoint. For that, a cell keeps no winner of its
// box, but its own pick along each axis: among three cells, three rows' maxima and three slices'.
//
// Built for: avx512 avx2 neon

#include "families/morphology/skeleton.h"
#include "families/morphology/cpu/vectors.h"
#include "families/morphology/cpu/wavefront.h"

namespace poolgrad::cpu {
namespace {

struct Layout {
  // The elements from a cell to the next along each axis that is longer than one, innermost first.
  Index steps[3];
  // A level's codes hold the cross's winner. Its picks, two bits an axis, are this many bytes on.
  Index picks;

  Index step(int axis) const { return axis == 0 ? 1 : steps[axis]; }
};

constexpr int kCentre = 0, kBefore = 1, kAfter = 2, kNoPick = 3;

constexpr int pick_along(int axis, int pick) { return pick << 2 * axis; }
constexpr int cross_code(int from_centre) { return 3 + from_centre; }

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

template <int kAxes, typename L>
POOLGRAD_INLINE Winner<L> box_maximum(const L* x, const Layout& layout) {
  if constexpr (kAxes == 0) {
    return {read<Vector<L>>(x), Codes<L>{}};
  } else {
    Winner<L> best = box_maximum<kAxes - 1>(x, layout);
    const Index step = layout.step(kAxes - 1);
    best.template update<false>({box_maximum<kAxes - 1>(x - step, layout).value,
                                 best.code | pick_along(kAxes - 1, kBefore)},
                                {box_maximum<kAxes - 1>(x + step, layout).value,
                                 best.code | pick_along(kAxes - 1, kAfter)});
    return best;
  }
}

template <int kAxes, typename L>
POOLGRAD_INLINE Winner<L> cross_minimum(const L* x, const Layout& layout) {
  const auto tap = [x](Index offset, int from_centre) POOLGRAD_INLINE_LAMBDA {
    return Winner<L>{read<Vector<L>>(x + offset), Codes<L>{} + cross_code(from_centre)};
  };
  Winner<L> best = tap(0, 0);
  for (int i = 0; i < kAxes; ++i) {
    best.template update<true>(tap(-layout.step(i), -1 - i), tap(layout.step(i), 1 + i));
  }
  return best;
}

template <int kAxes, bool kCoded, typename L>
void run_level(const skeleton::Level<L> level, const Layout layout, Range cells) {
  using V = Vector<L>;
  for (Index i = cells.begin; i < cells.end; i += kWidth<L>) {
    const Winner<L> least = cross_minimum<kAxes>(level.image + i, layout);
    if (level.outer) {
      const Winner<L> most = box_maximum<kAxes>(level.image + i, layout);
      const V ridge = skeleton::relu(read<V>(level.outer + i) - most.value);
      if constexpr (kCoded) {
        write(level.ridge + i, ridge);
        store_codes<L>(level.code + layout.picks + i, most.code);
      } else if (level.starts) {
        write(level.skeleton + i, ridge);
      } else {
        const V before = read<V>(level.skeleton + i);
        write(level.skeleton + i, before + skeleton::gain(before, ridge));
      }
    }
    if (level.eroded) write(level.eroded + i, least.value);
    if constexpr (kCoded) store_codes<L>(level.code + i, least.code);
  }
}

template <typename L>
void run_slopes(const skeleton::Slopes<L> slopes, Range cells) {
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
  const auto value = read<Vector<L>>(values);
  return (load_codes<L>(codes) & mask) == wanted ? value : Vector<L>{};
}

// The adjoint of the maximum along one axis. A reader before a cell has picked it as kAfter.
template <typename L>
POOLGRAD_INLINE Vector<L> spread(const L* values, const uint8_t* picks, int axis, Index step) {
  const int mask = pick_along(axis, kNoPick);
  return chosen(values - step, picks - step, mask, pick_along(axis, kAfter)) +
         chosen(values, picks, mask, kCentre) +
         chosen(values + step, picks + step, mask, pick_along(axis, kBefore));
}

// Spreads along all axes but the innermost, into scratch. Each covers the cells and the halo that
// the next will read. Gives where the last has put the first cell.
template <typename L>
const L* spread_outer_axes(const L* values, const uint8_t* picks, Index count, int axes,
                           const Layout layout, Scratch<L>& scratch) {
  const Index halos[] = {0, 1, 1 + layout.step(1)};
  const Index room = round_up(halos[axes - 1], kLine), pitch = count + 2 * room;
  L* const memory = scratch.reserve((axes - 1) * pitch);
  for (int axis = axes - 1; axis > 0; --axis) {
    const Index halo = round_up(halos[axis], kWidth<L>), step = layout.steps[axis];
    L* const sums = memory + (axis - 1) * pitch + room;
    for (Index i = -halo; i < count + halo; i += kWidth<L>) {
      const Index at = clamped(i, -halos[axis], count + halos[axis] - kWidth<L>);
      write(sums + at, spread(values + at, picks + at, axis, step));
    }
    values = sums;
  }
  return values;
}

template <int kAxes, typename L>
void run_adjoint(const skeleton::Adjoint<L> adjoint, const Layout layout, Range cells) {
  const uint8_t* const picks = adjoint.code + layout.picks;
  Scratch<L> scratch(0);
  const L* const rows = adjoint.opened
                            ? spread_outer_axes(adjoint.opened + cells.begin, picks + cells.begin,
                                                cells.size(), kAxes, layout, scratch)
                            : nullptr;
  for (Index i = cells.begin; i < cells.end; i += kWidth<L>) {
    Vector<L> sum{};
    if (adjoint.own) {
      sum = read<Vector<L>>(adjoint.own + i);
#pragma GCC unroll 7
      for (int j = -kAxes; j <= kAxes; ++j) {
        const Index reader = i + (j < 0 ? -layout.step(-j - 1) : j > 0 ? layout.step(j - 1) : 0);
        sum += chosen(adjoint.eroded + reader, adjoint.code + reader, ~0, cross_code(-j));
      }
    }
    if (rows) sum -= spread(rows + (i - cells.begin), picks + i, 0, 1);
    write(adjoint.result + i, sum);
  }
}

// Takes planes a group at a time: as many as stay in the threads' caches, and at least one.
template <typename L>
class Skeletonizer {
 public:
  Skeletonizer(const SkeletonCall& call, const Buffers& b)
      : call_(call), g_(call.geometry), ridges_(call.settings.ridges), b_(b) {
    constexpr Index kCellsPerThread = 1 << 15;
    for (Index* side : {&padded_.w, &padded_.h, &padded_.d}) {
      if (*side > 1 || g_.input_cells() == 1) layout_.steps[axes_++] = plane_, plane_ *= ++*side;
    }
    group_ = clamped<Index>(threads_for(call) * kCellsPerThread / plane_, 1, g_.outer * g_.inner);
    // Each buffer has a margin before it, which is also the one after the buffer before. An odd
    // number of lines keeps buffers out of each other's sets.
    margin_ = round_up(layout_.steps[0] + layout_.steps[1] + layout_.steps[2], kLine);
    work_.pitch = round_up(margin_ + group_ * plane_, 2 * kLine) + kLine;
    input_ = allocate<L>(b.code ? 4 + ridges_ : 4);
    other_ = input_ + work_.pitch, work_.images = other_ + work_.pitch;
    for (L* image : {input_, work_.image(0), work_.image(1)}) {
      std::fill(image - margin_, image, kPadding);
    }
    if (!b.code) return;
    const Index code_buffers = 2 * (ridges_ + 1);
    work_.ridges = work_.images + 2 * work_.pitch;
    work_.codes = allocate<uint8_t>(code_buffers), layout_.picks = code_buffers / 2 * work_.pitch;
    for (Index i = 0; i < code_buffers; ++i) {
      std::memset(work_.code(i) - margin_, 0xff, margin_);  // These readers choose nothing.
    }
  }

  bool run() {
    std::atomic<bool> nans{false};
    std::vector<Pass> passes{[&](Range cells) {
      if (pack(b_.source, input_, cells)) nans = true;
      if (b_.code) pack(b_.code, other_, cells);
    }};
    const auto add = [&](const auto& pass) { passes.push_back(on_vectors(pass)); };
    b_.code ? skeleton::backward<L>(ridges_, input_, other_, other_, work_, add)
            : skeleton::forward<L>(ridges_, input_, other_, work_, add);
    passes.push_back([&](Range cells) { unpack(cells); });

    for (Index first = 0; first < g_.outer * g_.inner && !nans; first += group_) {
      planes_ = {first, lesser(first + group_, g_.outer * g_.inner)};
      Geometry group = g_;
      group.outer = planes_.size(), group.inner = 1;
      run_as_wavefront(call_.with(group), passes, planes_.size() * plane_, margin_, 3 * sizeof(L));
    }
    return !nans;
  }

 private:
  static constexpr L kPadding = std::numeric_limits<L>::quiet_NaN();

  template <typename T>
  T* allocate(Index buffers) const {
    const Index count = buffers * work_.pitch + margin_;
    return static_cast<T*>(call_.services.allocate(count * sizeof(T))) + margin_;
  }

  template <typename P>
  Pass by_axes(const P& pass, std::array<void (*)(P, Layout, Range), 3> runs) const {
    return [pass, run = runs[axes_ - 1], this](Range cells) { run(pass, layout_, cells); };
  }

  Pass on_vectors(const skeleton::Level<L>& level) const {
    return level.code
               ? by_axes(level,
                         {run_level<1, true, L>, run_level<2, true, L>, run_level<3, true, L>})
               : by_axes(level,
                         {run_level<1, false, L>, run_level<2, false, L>, run_level<3, false, L>});
  }
  Pass on_vectors(const skeleton::Slopes<L>& slopes) const {
    return [slopes](Range cells) { run_slopes(slopes, cells); };
  }
  Pass on_vectors(const skeleton::Adjoint<L>& adjoint) const {
    return by_axes(adjoint, {run_adjoint<1, L>, run_adjoint<2, L>, run_adjoint<3, L>});
  }

  // Calls f(cell, element, count, padding) for each part of a row among `cells`. From `cell` on,
  // the buffer holds `count` of the tensor's elements, which start at `element` and are `inner`
  // apart, and then `padding` cells of padding.
  template <typename F>
  void for_each_part(Range cells, const F& f) const {
    Index cell = cells.begin;
    cells.end = lesser(cells.end, planes_.size() * plane_);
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
  }

  // Gives whether there was a NaN, or a value out of range.
  bool pack(const void* tensor, L* buffer, Range cells) const {
    bool nans = false;
    const L* const x = static_cast<const L*>(tensor);
    const L slack = L(call_.settings.slack);
    for_each_part(
        cells, [&, slack, inner = g_.inner](Index cell, Index element, Index count, Index padding) {
          int found = 0;
          for (Index i = 0; i < count; ++i) {
            const L value = buffer[cell + i] = x[element + i * inner];
            found |= (value != value) | skeleton::is_outside(value, slack);
          }
          std::fill_n(buffer + cell + count, padding, kPadding);
          nans |= found;
        });
    return nans;
  }

  void unpack(Range cells) const {
    L* const y = static_cast<L*>(b_.result);
    for_each_part(cells, [&, inner = g_.inner](Index cell, Index element, Index count, Index) {
      for (Index i = 0; i < count; ++i) y[element + i * inner] = other_[cell + i];
    });
  }

  const SkeletonCall& call_;
  const Geometry& g_;
  const Index ridges_;
  const Buffers& b_;
  Point padded_ = g_.input_size();
  Layout layout_{};
  int axes_ = 0;
  Index plane_ = 1, group_, margin_;
  Range planes_{};
  L *input_, *other_;  // The other is the result, and before that the gradient.
  skeleton::Workspace<L> work_{};
};

bool run(const SkeletonCall& call, const Buffers& b) {
  return call.dtype == Dtype::kFloat32 ? Skeletonizer<float>(call, b).run()
                                       : Skeletonizer<double>(call, b).run();
}

constexpr Kernel kKernels[] = {
    kSkeleton.kernel<always, run>("skeleton.levels"),
    kSkeletonBackward.kernel<always, run>("skeleton_backward.levels"),
};

}  // namespace
}  // namespace poolgrad::cpu
