// The launch planner. A kernel body is a barrier-free functor of one item of work, so the same
// bodies and the same plan run on a GPU (kernels.cu) and, in the tests, on the host.
//
// Whoever includes this first defines the machine:
//   Machine(services)            takes the device's current stream
//   machine.run(blocks, kernel)  calls kernel(block, thread) for kThreads threads in each block
//   Machine::max_threads()       the most threads in one launch
//   Machine::max_offset()        the largest number that 32-bit arithmetic may meet
//   refuse_index(index, cells)   reports a flat index that is out of range
//   raise_to(cell, value)        an atomic maximum
#pragma once

#include "../kernels.h"

#ifdef __CUDA_ARCH__
#define POOLGRAD_UNROLL _Pragma("unroll")
#else
#define POOLGRAD_UNROLL
#endif

namespace poolgrad::cuda {

// Takes digits off a number, in a fixed radix.
template <typename I>
class Radix {
 public:
  explicit Radix(Index radix) : radix_(static_cast<I>(radix)) {
    if constexpr (sizeof(I) == 4) {
      while ((Index{1} << shift_) < radix) ++shift_;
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

// The items of one slice: channels vary fastest, so that neighbouring threads touch neighbouring
// memory in both layouts.
template <typename I>
struct Grid {
  Grid(Point size, Index channel_count)
      : channels(channel_count), w(size.w), h(size.h), d(size.d) {}

  Index items() const { return Index{channels.radix()} * w.radix() * h.radix() * d.radix(); }

  Radix<I> channels, w, h, d;
};

template <typename I, typename Body>
struct Kernel {
  Body body;
  Grid<I> grid;
  Index first_slice;
  I first_item;
  uint32_t count;

  POOLGRAD_SHARED void operator()(uint32_t block, uint32_t thread) const {
    const uint32_t id = block * Machine::kThreads + thread;
    if (id >= count) return;
    I number = first_item + static_cast<I>(id);
    Item<I> item;
    item.channel = grid.channels.pop(number);
    item.at.w = grid.w.pop(number);
    item.at.h = grid.h.pop(number);
    item.at.d = grid.d.pop(number);
    item.slice = first_slice + number;
    body(item);
  }
};

// Calls body(item) for every item of every slice, in as many launches as the limits need.
template <typename I, typename Body>
void launch(const Machine& machine, Index slices, const Grid<I>& grid, const Body& body) {
  const Index items = grid.items(), total = slices * items;
  for (Index first = 0; first < total; first += Machine::max_threads()) {
    const Index count = lesser(Machine::max_threads(), total - first);
    machine.run(static_cast<uint32_t>(ceil_div<Index>(count, Machine::kThreads)),
                Kernel<I, Body>{body, grid, first / items, static_cast<I>(first % items),
                                static_cast<uint32_t>(count)});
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

template <typename I>
GeometryOf<I> geometry_in(const Geometry& g) {
  const auto axis = [](const Axis& a) {
    return AxisOf<I>{I(a.input),    I(a.output), I(a.kernel), I(a.stride),
                     I(a.dilation), I(a.low),    I(a.high),   a.adaptive};
  };
  // Bodies take their slice from the item, and outer need not fit.
  return {1, I(g.inner), axis(g.d), axis(g.h), axis(g.w)};
}

// Calls f with a value of the narrowest index type that will do.
template <typename F>
void with_index(const Geometry& g, const F& f) {
  fits_32_bits(g) ? f(int32_t{}) : f(int64_t{});
}

template <typename T>
T* allocate(const Call& call, Index count) {
  return static_cast<T*>(call.services.allocate(count * sizeof(T)));
}

}  // namespace poolgrad::cuda
