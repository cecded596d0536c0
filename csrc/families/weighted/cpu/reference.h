// What the kernels of the gradient by the weights share.
#pragma once

#include "cpu/runtime/parallel.h"
#include "families/weighted/weighted.h"

namespace poolgrad::cpu {
namespace {

// Calls add(pieces, lags) for shares of some pieces, and adds up their lags. The shares depend on
// the shapes alone.
template <typename W, typename Add>
void add_up_shares(const Call& call, const View& result, Index pieces, const Add& add) {
  const Index taps = call.geometry.w.kernel,
              shares = lesser(pieces, clamped<Index>((1 << 22) / taps, 8, 128));
  const Index pitch = taps + 16;  // No two threads write one cache line.
  std::vector<double> lags(shares * pitch);
  parallel(call, shares, [&](Range some) {
    for (Index i = some.begin; i < some.end; ++i) add(part_of(pieces, shares, i), &lags[i * pitch]);
  });
  for (Index t = 0; t < taps; ++t) {
    double total = 0;
    for (Index i = 0; i < shares; ++i) total += lags[i * pitch + t];
    result.wide<W>({t, 0, 0, 0, 0}) = W(total);
  }
}

}  // namespace
}  // namespace poolgrad::cpu
