// Launches a thread for each item of work, and what else all launches share.
#pragma once

#include "cuda/runtime/machine.h"

namespace poolgrad::cuda {

// What a block may have on every GPU without asking.
constexpr Index kMaxSharedBytes = 48 << 10;

// The exponent of the least power of two that is at least n.
inline int ceil_log2(Index n) {
  int exponent = 0;
  while ((Index{1} << exponent) < n) ++exponent;
  return exponent;
}

// Takes digits off a number, in a fixed radix.
template <typename I>
class Radix {
 public:
  explicit Radix(Index radix) : radix_(static_cast<I>(radix)) {
    if constexpr (sizeof(I) == 4) {
      shift_ = ceil_log2(radix);
      magic_ = static_cast<uint32_t>((((uint64_t{1} << shift_) - radix) << 32) / radix + 1);
    }
  }

  // Gives number % radix, and leaves number / radix. In 32 bits, that is a multiply and a shift.
  POOLGRAD_SHARED I pop(I& number) const {
    const I whole = number;
    if constexpr (sizeof(I) == 4) {
      const uint32_t n = static_cast<uint32_t>(whole);
      number = static_cast<I>((static_cast<uint32_t>(uint64_t{n} * magic_ >> 32) + n) >> shift_);
    } else {
      number = whole / radix_;
    }
    return whole - number * radix_;
  }

  POOLGRAD_SHARED I radix() const { return radix_; }

 private:
  I radix_;
  uint32_t magic_ = 0, shift_ = 0;
};

template <typename I>
struct Item {
  Index slice;  // counted along outer; offsets within a slice are of type I
  PointOf<I> at;
  I channel;
};

// Takes a cell's coordinates off a number.
template <typename I>
struct Cells {
  explicit Cells(Point size) : d(size.d), h(size.h), w(size.w) {}

  Index count() const { return Index{d.radix()} * h.radix() * w.radix(); }

  POOLGRAD_DEVICE PointOf<I> pop(I& number) const {
    const I column = w.pop(number), row = h.pop(number);
    return {d.pop(number), row, column};
  }

  Radix<I> d, h, w;
};

POOLGRAD_DEVICE PointOf<int32_t> pinned(PointOf<int32_t> p) {
  return {pinned(p.d), pinned(p.h), pinned(p.w)};
}

// The items of one slice: channels vary fastest, so that neighbouring threads touch neighbouring
// memory in both layouts.
template <typename I>
struct Grid {
  Grid(Point size, Index channel_count) : cells(size), channels(channel_count) {}

  Index items() const { return cells.count() * channels.radix(); }

  POOLGRAD_DEVICE Item<I> item(I number) const {
    const I channel = channels.pop(number);
    const PointOf<I> at = cells.pop(number);
    return {number, at, channel};
  }

  Cells<I> cells;
  Radix<I> channels;
};

// A body may cap its own registers.
template <typename Body, typename = void>
constexpr int kRegistersOf = 168;
template <typename Body>
constexpr int kRegistersOf<Body, std::void_t<decltype(Body::kRegisters)>> = Body::kRegisters;

template <typename I, typename Body>
struct EachItem {
  static constexpr int kThreads = 128, kRegisters = kRegistersOf<Body>;
  static constexpr bool kCooperates = false;

  Body body;
  Grid<I> grid;
  Index first_slice;
  I first_item;
  int32_t count;

  POOLGRAD_DEVICE void operator()(Thread thread) const {
    const int32_t id = thread.block * kThreads + thread.id;
    if (id >= count) return;
    Item<I> item = grid.item(first_item + id);
    item.slice += first_slice;
    body(item);
  }
};

// Calls body(item) for every item of every slice, in as many launches as the limits need.
template <typename I, typename Body>
void launch(const Machine& machine, Index slices, const Grid<I>& grid, const Body& body) {
  using Block = EachItem<I, Body>;
  const Index items = grid.items(), total = slices * items;
  for (Index first = 0; first < total; first += Machine::max_threads()) {
    const Index count = lesser(Machine::max_threads(), total - first);
    machine.run(ceil_div<Index>(count, Block::kThreads), 0,
                Block{body, grid, first / items, I(first % items), int32_t(count)});
  }
}

// Whether every coordinate and every offset within a slice is small enough for 32 bits.
inline bool fits_32_bits(const Geometry& g) {
  const Index most = Machine::max_offset();
  for (const Axis* a : {&g.d, &g.h, &g.w}) {
    const Index span = a->output * a->stride + a->reach() + a->low + a->high + a->dilation;
    if ((a->adaptive ? a->input * a->output : span) > most) return false;
  }
  return greater(g.input_cells(), g.output_cells()) * g.inner <= most;
}

// What all the tuned kernels ask: float32 or halves, and 32 bits.
inline bool has_tuned_types(const Call& call) {
  return call.has_floats() && fits_32_bits(call.geometry);
}

template <typename I>
AxisOf<I> axis_in(const Axis& a) {
  return {I(a.input),    I(a.output), I(a.kernel), I(a.stride),
          I(a.dilation), I(a.low),    I(a.high),   a.adaptive};
}

// Bodies take their slice from the item, and outer need not fit.
template <typename I>
GeometryOf<I> geometry_in(const Geometry& g) {
  return {1, I(g.inner), axis_in<I>(g.d), axis_in<I>(g.h), axis_in<I>(g.w)};
}

// Whether an axis has undilated windows of this size and stride.
inline bool has_windows(const Axis& a, Index kernel, Index stride) {
  return !a.adaptive && a.kernel == kernel && a.stride == stride && a.dilation == 1;
}

// Calls f with a value of the narrowest index type that will do.
template <typename F>
void with_index(const Geometry& g, const F& f) {
  fits_32_bits(g) ? f(int32_t{}) : f(int64_t{});
}

// Gives f(source, result) for floats that are only moved, as unsigned integers of their size.
template <typename F>
bool with_bits(const Call& call, const Buffers& b, const F& f) {
  return size_of(call.dtype) == 4
             ? f(static_cast<const uint32_t*>(b.source), static_cast<uint32_t*>(b.result))
             : f(static_cast<const uint16_t*>(b.source), static_cast<uint16_t*>(b.result));
}

template <typename T>
T* allocate(const Call& call, Index count) {
  return static_cast<T*>(call.services.allocate(count * sizeof(T)));
}

}  // namespace poolgrad::cuda
