// A tensor's share of a block's tile: a box of some planes, layers, rows and columns, and its copy
// in shared memory.
#pragma once

#include "cuda/runtime/staging.h"
#include "families/pools/cuda/layouts/footprint.h"

namespace poolgrad::cuda {

// The items of a tile.
struct TileShape {
  Index planes;
  Point items;
};

// Two planes of a box. Offsets are in bytes, so that an address is one addition.
template <typename E>
struct TileView {
  static constexpr int kLanes = 2;
  static constexpr bool kShared = true;

  int32_t origins[kLanes], layer, row;
  bool present;

  POOLGRAD_DEVICE bool exists() const { return present; }
  POOLGRAD_DEVICE int32_t at(int32_t d, int32_t h, int32_t w) const {
    return d * layer + h * row + w * int32_t{sizeof(E)};
  }
  POOLGRAD_DEVICE E& element(int32_t at, int lane) const {
    return *reinterpret_cast<E*>(shared_memory() + (origins[lane] + at));
  }
  POOLGRAD_DEVICE Pack<E, 2> get(int32_t at) const { return {{element(at, 0), element(at, 1)}}; }
  POOLGRAD_DEVICE void put(int32_t at, const Pack<E, 2>& pack) const {
    element(at, 0) = pack.at[0], element(at, 1) = pack.at[1];
  }
};

// Where the boxes of one tensor lie, in global and in shared memory. The axes that a box holds
// whole merge with the next into runs, so that a band of rows, or a stack of planes, is one copy.
template <typename E>
class BoxLayout {
 public:
  static constexpr int32_t kSize = sizeof(E), kPack = kPerPack<E>;

  struct Box {
    PointOf<int32_t> size;
    int32_t planes;
    Index corner;    // in the tensor
    int32_t shared;  // of the corner, in bytes
    int32_t origin;  // where cell (0, 0, 0) would be
  };

  // The boxes take shared memory from `offset` to end().
  BoxLayout(const Footprint::Side& side, Point items, const TileShape& tile, Index offset)
      : offset_(int32_t(offset)) {
    const Index sizes[] = {side.size.w, side.size.h, side.size.d};
    const Index counts[] = {tile.items.w, tile.items.h, tile.items.d};
    const Index totals[] = {items.w, items.h, items.d};
    const Span spans[] = {side.w, side.h, side.d};
    Index stride = 1, pitch = 1;
    for (int i = 0; i < 3; ++i) {
      const bool whole = counts[i] >= totals[i];
      const Span span = whole ? Span{0, 0, sizes[i]}
                              : Span{spans[i].first, spans[i].step * counts[i],
                                     (counts[i] - 1) * spans[i].step + spans[i].length};
      merged_ += whole && merged_ == i;
      stride *= sizes[i];
      pitch *= lesser(span.length, sizes[i]);
      // Runs are a pack apart, since fetch_run grows them, and keep the skew of their source.
      if (merged_ <= i) pitch += kPack + ((stride - pitch) & (kPack - 1));
      pitch = lesser(pitch, kMaxSharedBytes);
      axes_[i] = {int32_t(span.first), int32_t(span.step), int32_t(span.length),
                  int32_t(sizes[i]),   int32_t(stride),    int32_t(pitch * kSize)};
    }
    end_ = offset + (ceil_div<Index>(lesser(tile.planes, kMaxSharedBytes) * pitch, kPack) + 1) * 16;
  }

  Index end() const { return end_; }

  // Along each axis it holds the nearest position, even where the span has none inside the tensor.
  POOLGRAD_DEVICE Box box(const E* tensor, PointOf<int32_t> tile, Index plane,
                          int32_t planes) const {
    const RangeOf<int32_t> w = axes_[0].of(tile.w), h = axes_[1].of(tile.h),
                           d = axes_[2].of(tile.d);
    const Index corner = plane * axes_[2].stride + cell({d.begin, h.begin, w.begin});
    const int32_t shared = offset_ + (reinterpret_cast<uintptr_t>(tensor) + corner * kSize) % 16;
    const int32_t origin =
        shared - d.begin * axes_[1].pitch - h.begin * axes_[0].pitch - w.begin * kSize;
    return {pinned({d.size(), h.size(), w.size()}), planes, pinned(corner), pinned(shared),
            pinned(origin)};
  }

  template <int kThreads>
  POOLGRAD_DEVICE void fetch(int32_t thread, const Box& box, const E* tensor, Index outer) const {
    const int32_t length =
        (box.planes - 1) * axes_[2].stride + cell({box.size.d - 1, box.size.h - 1, box.size.w});
    const bool may_grow =
        has_spare_packs<E>({box.corner, box.corner + length}, outer * axes_[2].stride);
    for_each_run(box, [&](int32_t at, E* shared, int32_t count) {
      fetch_run<kThreads>(thread, tensor + box.corner + at, count, shared, may_grow);
    });
  }

  template <int kThreads>
  POOLGRAD_DEVICE void flush(int32_t thread, const Box& box, E* tensor) const {
    for_each_run(box, [&](int32_t at, const E* shared, int32_t count) {
      flush_run<kThreads>(thread, tensor + box.corner + at, count, shared);
    });
  }

  // Of one of the box's planes, and the next.
  POOLGRAD_DEVICE TileView<E> view(const Box& box, int32_t plane, bool present) const {
    const int32_t origin = box.origin + plane * axes_[2].pitch;
    return {
        {pinned(origin), pinned(origin + axes_[2].pitch)}, axes_[1].pitch, axes_[0].pitch, present};
  }

 private:
  struct Axis {
    int32_t first, step, length, size;
    int32_t stride, pitch;  // of the next axis out: in the tensor, and in bytes of shared memory

    POOLGRAD_DEVICE RangeOf<int32_t> of(int32_t tile) const {
      const int32_t start = first + tile * step, begin = clamped(start, 0, size - 1);
      return {begin, clamped(start + length, begin + 1, size)};
    }
  };

  POOLGRAD_DEVICE int32_t cell(PointOf<int32_t> at) const {
    return at.d * axes_[1].stride + at.h * axes_[0].stride + at.w;
  }

  // Calls f(offset from the corner, shared memory, length) for each run.
  template <typename F>
  POOLGRAD_DEVICE void for_each_run(const Box& box, const F& f) const {
    const int32_t length = (merged_ == 0   ? box.size.w
                            : merged_ == 1 ? box.size.h
                            : merged_ == 2 ? box.size.d
                                           : box.planes) *
                           (merged_ ? axes_[merged_ - 1].stride : 1);
    const int32_t rows = merged_ < 1 ? box.size.h : 1, layers = merged_ < 2 ? box.size.d : 1;
    const int32_t planes = merged_ < 3 ? box.planes : 1;
    int32_t p = 0, d = 0, h = 0;
    POOLGRAD_NO_UNROLL
    do {
      const int32_t shared =
          box.shared + p * axes_[2].pitch + d * axes_[1].pitch + h * axes_[0].pitch;
      f(p * axes_[2].stride + cell({d, h, 0}), reinterpret_cast<E*>(shared_memory() + shared),
        length);
      if (++h == rows) h = 0, ++d;
      if (d == layers) d = 0, ++p;
    } while (p < planes);
  }

  Axis axes_[3];  // W, H, D
  int32_t merged_ = 0, offset_;
  Index end_;
};

}  // namespace poolgrad::cuda
