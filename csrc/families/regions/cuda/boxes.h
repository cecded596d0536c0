// A box, as a kernel may use it.
#pragma once

#include "cuda/runtime/machine.h"
#include "families/regions/regions.h"

namespace poolgrad::cuda {

// As in torch, a bad box is a device-side assertion: an exception would need the host to wait for
// the device. Its region reads nothing.
template <typename W>
POOLGRAD_DEVICE Region<W> checked_region(const Regions& r, const W* box) {
  if (names_an_image(r, box[0]) && has_usable_corners(r, box)) return Region<W>::of(r, box);
#ifdef __CUDACC__
  assert(false && "poolgrad: boxes must name an image of the input, and have finite corners");
#endif
  return {0, {}, {}};
}

}  // namespace poolgrad::cuda
