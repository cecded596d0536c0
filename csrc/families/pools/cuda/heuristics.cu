// The primitives' CUDA kernels in the order they are tried, and when each is preferred. These
// thresholds come from counting instructions and traffic, and not from a GPU's timings.
#include "cuda/runtime/machine.h"
#include "families/pools/fractional.h"
#include "families/pools/padded.h"
#include "families/pools/pools.h"

namespace poolgrad::cuda {
namespace {

// With fewer readers to an input, asking each is cheaper than finding the winners.
bool has_many_readers(const Call& call, int) { return call.geometry.overlap() >= 49; }

// A row must fill a quarter of a block, and a plane have enough of them to pay for its tables. Past
// some width, finding the winners is cheaper, but that kernel takes no depth. Folding has an order
// of its own, so the batch has no say.
bool has_columns_for_threads(const Call& call, int) {
  const Geometry& g = call.geometry;
  return g.w.input * g.inner >= 16 && g.d.input * g.h.input >= 4 &&
         (g.w.kernel <= 24 || g.d.kernel > 1);
}

// On a plane that is small beside its windows, most of a column's readers would lie outside.
bool has_columns_and_overlap(const Call& call, int) {
  const Geometry& g = call.geometry;
  const bool is_small = has_many_readers(call, 0) && g.d.kernel == 1 && g.h.input < 3 * g.h.kernel;
  return has_columns_for_threads(call, 0) && g.overlap() >= 9 && !is_small;
}

// All of a window is read, so it must be small, and leave no gaps.
bool has_small_windows(const Call& call, int) {
  const Geometry& g = call.geometry;
  return g.taps() <= 27 && g.d.stride <= g.d.kernel && g.h.stride <= g.h.kernel &&
         g.w.stride <= g.w.kernel;
}

// A block takes whole planes, of about eight channels if those are last. A few blocks must not be
// left with large planes, nor many with less than their threads take.
bool has_planes_for_blocks(const Call& call, int) {
  const Geometry& g = call.geometry;
  const Index group = g.inner == 1 ? 1 : 8, blocks = g.outer * g.inner / group;
  const Index processors = Machine(call.services).multiprocessors();
  return (2 * blocks >= processors || g.input_cells() * group <= 1 << 15) &&
         (blocks <= 16 * processors || g.output_cells() * group >= 128);
}

// A thread takes a window, and larger ones would leave a tile too few. The batch has no say, so
// that it has none in the order of a sum.
bool has_windows_for_threads(const Call& call, int) {
  const double ratio = call.geometry.inputs_per_output();
  return ratio <= 256 && 1 / ratio <= 256;
}

// Small planes seldom start on a pack, which a tile of many does not mind (head).
bool has_planes_for_threads(const Call& call, int) {
  return call.geometry.inner > 1 || !has_windows_for_threads(call, 0);
}

constexpr Row kRows[] = {
    kSelect.row("select.reduction"),
    kSelect.row("select.fixed"),
    kSelect.row("select.running"),
    kSelect.row("select.any"),

    kScatter.row("scatter.broadcast"),
    kScatter.row("scatter.fixed"),
    kScatter.row<has_columns_and_overlap>("scatter.columns"),
    kScatter.row<has_many_readers>("scatter.winners"),
    kScatter.row("scatter.any"),
    kScatter.row<has_planes_for_blocks>("scatter.unpool"),
    kScatter.row("scatter.flat"),

    kGather.row<has_small_windows>("gather.fixed"),
    kGather.row<has_planes_for_blocks>("gather.unpool"),
    kGather.row("gather.any"),

    kLocate.row("locate.any"),

    kKeepLast.row<has_planes_for_blocks>("keep_last.unpool"),
    kKeepLast.row("keep_last.flat"),

    kResample.row("resample.broadcast"),
    kResample.row<has_planes_for_threads>("resample.reduction"),
    kResample.row("resample.fixed"),
    kResample.row<has_windows_for_threads>("resample.disjoint"),
    kResample.row("resample.separable"),
    kResample.row("resample.any"),

    kFractional.row("fractional.any"),

    kPaddedScatter.row<has_columns_for_threads>("padded_scatter.columns"),
    kPad.row("pad.any"),
    kFold.row("fold.any"),
    kUnpad.row("unpad.any"),
};
[[maybe_unused]] const bool offered = offer(kRows);

}  // namespace
}  // namespace poolgrad::cuda
