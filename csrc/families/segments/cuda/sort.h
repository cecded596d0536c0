// Lists the entries of an index by their groups, without the host waiting.
#pragma once

#include "families/segments/cuda/groups.h"

namespace poolgrad::cuda::segments {

// Each sample has `count` numbers, which name groups. Both `count` and `size` are positive int32.
struct Keys {
  const int64_t* numbers;
  Index samples, count, size;
  bool strict;  // whether a number that names no group is an error

  // Or `size`, for none.
  POOLGRAD_DEVICE int32_t group(Index sample, Index entry) const {
    return int32_t(lesser<uint64_t>(read(numbers + sample * count + entry), size));
  }
};

struct Listing {
  const int64_t* offsets;  // [samples, size + 1], into a sample's list
  const int32_t* order;    // [samples, count]: the lists. Null if they are all entries in order.
};

// A group's entries keep their order.
Listing list_by_group(const Call&, const Keys&);

// In one launch, for keys that must not decrease. It is an error if they do.
Listing list_sorted(const Call&, const Keys&);

}  // namespace poolgrad::cuda::segments
