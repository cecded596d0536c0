// The contract between a window kernel's body and the two layouts that run it.
//
// A body is a functor (item, x, y, code) that computes a small patch of results y from sources x,
// in a few planes at once. It sees the tensors through views, which have:
//   kLanes            the planes
//   at(d, h, w)       a cell's offset; it is linear in each coordinate
//   get(offset)       a Pack with that cell of each plane, and put(offset, pack) to write one
// It says where its items read and write in a Footprint, and touches nothing else. A coordinate
// that it clamps to the tensor counts as inside.
#pragma once

#include "cuda/runtime/pack.h"

namespace poolgrad::cuda {

// Along one axis, item i covers `length` positions from first + i * step.
struct Span {
  Index first = 0, step = 1, length = 1;
};

struct Footprint {
  struct Side {
    Point size;
    Span d, h, w;
  };

  Point items;
  Side sources, results;
};

// The tensors of a call. Codes are bytes that are only read, or only written, or null.
template <typename T, typename Code>
struct Operands {
  const T* x;
  T* y;
  Code* code;
};

// Where a body's codes lie. Those of a scatter lie beside its sources.
enum class Codes { kNone, kWithSources, kWithResults };

}  // namespace poolgrad::cuda
