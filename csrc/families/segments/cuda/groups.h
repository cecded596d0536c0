// What the segment kernels share: finding and checking groups on the device.
#pragma once

#include "cuda/runtime/pack.h"
#include "families/segments/segments.h"

namespace poolgrad::cuda {

// How many of the ascending numbers at(0) to at(count - 1) are below a limit.
template <typename At>
POOLGRAD_DEVICE Index count_below(const At& at, Index count, int64_t limit) {
  Range left{0, count};
  while (!left.empty()) {
    const Index middle = left.begin + left.size() / 2;
    left = at(middle) < limit ? Range{middle + 1, left.end} : Range{left.begin, middle};
  }
  return left.begin;
}

// The group whose offsets are around a position, or -1.
POOLGRAD_DEVICE Index group_around(const int64_t* offsets, Index size, Index position) {
  const auto offset = [&](Index i) { return read(offsets + i); };
  const Index group = count_below(offset, size + 1, position + 1) - 1;
  return group < size ? group : -1;
}

// Runs a block for each of some numbers, from its member `first` on.
template <typename Block>
void run_blocks(const Call& call, Index count, Index shared_bytes, Block block) {
  const Index most = Machine::max_threads();
  for (block.first = 0; block.first < count; block.first += most) {
    Machine(call.services).run(lesser(most, count - block.first), shared_bytes, block);
  }
}

// Calls body(item), with a sample as the slice and a number below `count` as the channel.
template <typename Body>
void launch_per_sample(const Call& call, Index samples, Index count, const Body& body) {
  if (count > 0) launch(Machine(call.services), samples, Grid<Index>({1, 1, 1}, count), body);
}

// Until the assertion has stopped them, the other kernels stay in bounds with any offsets.
struct CheckOffsets {
  const int64_t* offsets;
  Index size, rows;
  bool covering;

  POOLGRAD_DEVICE void operator()(Item<Index> item) const {
    const int64_t* own = offsets + item.slice * (size + 1) + item.channel;
    const int64_t offset = read(own), least = item.channel ? read(own - 1) : 0;
    if (offset < least || offset > rows) {
      POOLGRAD_REFUSE("offsets must ascend, from 0 to at most the number of rows", offset);
    }
    if (covering &&
        ((item.channel == 0 && offset != 0) || (item.channel == size && offset != rows))) {
      POOLGRAD_REFUSE("offsets must run from 0 to the number of rows, unless size is given",
                      offset);
    }
  }

  static void run(const SegmentsCall& call, const void* offsets) {
    const Segments& s = call.settings;
    launch_per_sample(
        call, s.samples, s.size + 1,
        CheckOffsets{static_cast<const int64_t*>(offsets), s.size, s.rows, s.covering});
  }
};

template <typename W>
POOLGRAD_DEVICE W shuffled(W value, int mask) {
  if constexpr (sizeof(W) == 4) {
    return shuffle_xor(value, mask);
  } else {
    const uint64_t bits = bit_cast<uint64_t>(value);
    const uint64_t low = shuffle_xor(uint32_t(bits), mask);
    const uint64_t high = shuffle_xor(uint32_t(bits >> 32), mask);
    return bit_cast<W>(high << 32 | low);
  }
}

template <typename T, int kCount>
POOLGRAD_DEVICE Pack<T, kCount> rounded(const Pack<Wide<T>, kCount>& values) {
  if constexpr (kInFloats<T>) {
    return narrowed<T>(values);
  } else {
    return values;
  }
}

}  // namespace poolgrad::cuda
