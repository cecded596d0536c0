// What the CPU's kernels and ops of the regions family share.
#pragma once

#include "cpu/runtime/parallel.h"
#include "families/regions/regions.h"

namespace poolgrad::cpu {

// Throws unless each box names an image, and has usable corners.
void check_boxes(const Regions&, bool doubles, const void* boxes);

// What each bin reads, worked out once for all channels. RoIAlign is separable, so the samples of a
// row or a column of bins come to one band of weights.
template <typename W>
struct BoxTable {
  struct Tap {
    int32_t cell;
    W weight;
  };

  // A row or a column of bins. RoIPool's have no taps.
  struct Band {
    Interval cells;
    const Tap *first, *last;

    POOLGRAD_SHARED const Tap* begin() const { return first; }
    POOLGRAD_SHARED const Tap* end() const { return last; }
  };

  struct Box {
    Index image;
    Interval rows, columns;  // that it reads
    const Band *down, *across;
  };

  const Box* boxes;
  const Index* order;   // of the boxes, by image, and else as they came
  const Index* starts;  // of each image in that order, and its end
};

// For float or double. Its memory lasts until the op returns.
template <typename W>
BoxTable<W> make_box_table(const RegionsCall&, const BoxBuffers&);

// The call as `parallel` should see it, whose work may lie on either side.
Call sized_for_threads(const RegionsCall&);

int thread_number();

// Uninitialised memory for each thread of that `parallel`, which lasts until the op returns. A
// Scratch in each share would fragment the heap, and fault in a large plane again and again.
template <typename T>
class PerThread {
 public:
  POOLGRAD_SHARED PerThread(const RegionsCall& call, Index count)
      : threads_(threads_for(sized_for_threads(call))),
        pitch_(round_up(count, 64)),
        all_(static_cast<T*>(call.services.allocate(threads_ * pitch_ * sizeof(T)))) {}

  POOLGRAD_SHARED T* data() const { return all_ + thread_number() % threads_ * pitch_; }

 private:
  Index threads_, pitch_;
  T* all_;
};

POOLGRAD_SHARED Interval overlap(Interval a, Interval b) {
  return {greater(a.begin, b.begin), lesser(a.end, b.end)};
}

POOLGRAD_SHARED Interval hull(Interval a, Interval b) {
  if (a.empty() || b.empty()) return a.empty() ? b : a;
  return {lesser(a.begin, b.begin), greater(a.end, b.end)};
}

// The transposed ops cut each of some `planes` into so many strips of rows, and sum each in the
// cache. Every cell adds its boxes in their order, however the rows are cut.
Index count_strips(const RegionsCall&, Index planes, Index bytes_per_cell);

}  // namespace poolgrad::cpu
