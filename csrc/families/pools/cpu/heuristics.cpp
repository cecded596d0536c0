// The primitives' CPU kernels in the order they are tried, and when each is preferred. Nothing here
// bears on whether a result is right. Where a row of `benchmarks/run.py` shows a threshold, it is
// named.
#include "cpu/runtime/parallel.h"
#include "families/pools/cpu/indirection.h"
#include "families/pools/fractional.h"
#include "families/pools/padded.h"
#include "families/pools/pools.h"

namespace poolgrad::cpu {
namespace {

constexpr int kAvx512 = 16;

// Up to this many taps, channels-last windows gain nothing by sharing work (video).
constexpr Index kFewTaps = 27;

bool has_halves(const Call& call) { return call.has_floats() && call.dtype != Dtype::kFloat32; }

// Sixteen lanes lose to eight on cells that end within a vector, unless those are long enough to
// make up for the idle lanes and for loads that cross lines.
bool wastes_lanes(const Geometry& g, int lanes) {
  return lanes == kAvx512 && g.inner > lanes && g.inner % lanes != 0 && g.inner < 8 * lanes;
}

bool fills_lanes(const Call& call, int lanes) { return !wastes_lanes(call.geometry, lanes); }

// The stride-1 maxima that select.fixed has.
bool is_fixed_maximum(const Call& call) {
  const Geometry& g = call.geometry;
  const bool square = g.h.kernel == g.w.kernel && g.h.dilation == 1 && g.w.dilation == 1;
  return !call.minimum && square && (g.w.kernel == 3 || g.w.kernel == 5) &&
         greater(g.h.input, g.w.input) <= 4096;
}

// Channels-last, strided windows on small planes share too little to pay for short rows
// (cifar-quick).
bool fixed_select(const Call& call, int lanes) {
  const Geometry& g = call.geometry;
  const bool small = g.inner >= lanes && g.w.stride == 2 && g.input_cells() <= 256;
  return !(small && lanes == kAvx512) && !wastes_lanes(g, lanes);
}

// Planes too narrow to fill a vector (googlenet-5a).
bool flattened_select(const Call& call, int lanes) {
  const Geometry& g = call.geometry;
  if (g.d.stride != 1 || g.h.stride != 1 || g.w.stride != 1) return false;
  if (g.input_cells() * g.inner > 4096 || g.input_cells() != g.output_cells()) return false;
  if (greater(g.d.kernel, greater(g.h.kernel, g.w.kernel)) > 13) return false;
  return !is_fixed_maximum(call) || g.w.input * g.inner < lanes || wastes_lanes(g, lanes);
}

bool running_select(const Call& call, int lanes) {
  const Geometry& g = call.geometry;
  const bool masks = lanes == kAvx512;
  if (g.w.stride != 1) return false;
  if (masks && call.dtype == Dtype::kFloat32 && g.taps() < 49 && flattened_select(call, lanes))
    return false;
  // Packing pays only where neighbours along W share enough.
  if (g.w.output < 3 || 4 * g.w.output < g.w.kernel) return false;
  // The fixed kernel packs nothing. Halves make up for that where there is most to work out
  // (inception and yolo-sppf, in bfloat16).
  if (call.has_floats() && is_fixed_maximum(call)) {
    if (!has_halves(call)) return false;
    return g.w.kernel == 3 ? call.coded && (g.inner > 1 || !masks)
                           : call.coded || g.inner > 1 || masks;
  }
  if (call.dtype != Dtype::kFloat32) return g.w.kernel >= (g.h.kernel > 1 ? 2 : 4);
  // Floats gain no lanes, so they need windows that are long both ways, or sixteen lanes along W.
  return g.w.kernel > 1 && g.h.kernel > 1 && (g.taps() >= 16 || (masks && g.inner < lanes));
}

// Longer cells pay for the set-up of each row in the general kernels.
constexpr Index kMostIndirectChannels = 64;

// Many small samples of few channels (lenet).
bool indirect_channels_select(const Call& call, int lanes) {
  const Geometry& g = call.geometry;
  // Few samples do not pay for a list.
  if (g.inner > kMostIndirectChannels || g.outer < 8 || wastes_lanes(g, lanes)) return false;
  // At stride 1, narrow cells fill their vectors along W.
  if (g.inner < lanes && (g.w.stride == 1 || lanes == kAvx512)) return false;
  // Windows that overlap much are better off sharing work.
  return g.overlap() <= 16 && g.input_cells() <= 768 && g.output_cells() * g.taps() <= 4096;
}

// A block of transposed planes must stay in the cache (sppnet).
bool has_small_planes(const Call& call, int /*lanes*/) {
  const Geometry& g = call.geometry;
  return g.input_cells() + 2 * g.output_cells() <= 1280 && g.taps() <= kMaxByteTaps &&
         g.output_cells() * g.taps() <= 4096;
}

// Rows that fill their vectors, and are quick to deinterleave, are quicker as they are.
bool indirect_planes_select(const Call& call, int lanes) {
  const Geometry& g = call.geometry;
  const bool long_rows = g.w.output >= 2 * lanes && g.w.stride <= 2 && !g.adaptive();
  return !long_rows && has_small_planes(call, lanes);
}

// Whether a window is best read on its own, and not beside its neighbours.
bool is_wide(const Geometry& g, int lanes) {
  const Axis& w = g.w;
  if (w.output < 3) return true;
  if (w.adaptive) return g.inner >= 128;
  // Vectors along the outputs need enough of them, and a stride that is quick to deinterleave.
  if (g.inner == 1 && w.output >= lanes && w.stride <= 2 * lanes) return false;
  return w.stride >= lanes && w.kernel < 4 * w.stride;
}

bool has_some_planes(const Call& call, int lanes) { return call.geometry.outer >= lanes / 4; }

// Few or short rows in each window (fast-rcnn).
bool lanes_select(const Call& call, int lanes) {
  const Geometry& g = call.geometry;
  // An adaptive kernel is only a bound, which most windows fall short of.
  const Axis w = g.with_global_axes_merged().w;
  const bool short_rows = (w.adaptive ? w.input / w.output : w.kernel) < lanes;
  return has_some_planes(call, lanes) && (is_wide(g, lanes) || (w.adaptive && g.outer >= lanes)) &&
         (g.taps() <= 64 || (short_rows && g.overlap() < 4));
}

bool has_long_window_rows(const Call& call, int lanes) {
  const Geometry g = call.geometry.with_global_axes_merged();
  const bool long_cells = g.inner > 4 * lanes && g.taps() >= 56 && g.overlap() < 4;
  return g.w.kernel >= lanes && (g.inner == 1 || long_cells);
}

// Global and other wide windows (cbam); channels-last, from more than 7x7 (fastai-head).
bool reduction_select(const Call& call, int lanes) {
  return is_wide(call.geometry, lanes) && has_long_window_rows(call, lanes);
}

// Channels-last needs no packing, unless large windows share work or cells are narrower than a
// vector.
bool tiles_select(const Call& call, int lanes) {
  const Geometry& g = call.geometry;
  if (g.inner == 1) return true;
  // The cost of a first sweep and of what it leaves, in taps, as the kernel reckons it.
  const Axis& a = g.w.kernel > 1 ? g.w : g.h.kernel > 1 ? g.h : g.d;
  const double run = a.kernel < 2 * a.stride + 6 ? double(a.kernel) : 5, taps = double(g.taps());
  const bool shares_work = 1.2 * g.inputs_per_output() * (run + 3) + 1.4 * taps / run < taps;
  return g.inner >= lanes ? shares_work && g.taps() > kFewTaps : shares_work || g.w.stride == 1;
}

bool channels_select(const Call& call, int lanes) {
  const Geometry& g = call.geometry;
  return lanes < kAvx512 || (g.inner >= lanes && g.taps() <= kFewTaps && !wastes_lanes(g, lanes));
}

bool flattened_follow(const Call& call, int /*lanes*/) {
  const Geometry& g = call.geometry;
  // Every tap is checked. With more of them, that pays only where other kernels have idle lanes
  // (googlenet-5a).
  return g.taps() <= (g.w.input * g.inner < 24 ? 27 : 16);
}

// In a gather-form backward, each input checks every output that might have chosen it. That must
// cost less than following each code.
bool fixed_scatter(const Call& call, int lanes) { return call.geometry.overlap() <= 3.25 * lanes; }

// With a stride the codes are few, and the widest vectors do not make up for that.
bool has_few_readers(const Call& call, int lanes) {
  const Geometry& g = call.geometry;
  return g.overlap() <= 1.25 * (g.inputs_per_output() < 2 ? lanes : lesser(lanes, 8));
}

// Small planes with far fewer outputs than inputs (alexnet-pool5, c3d-pool5).
bool sparse_scatter(const Call& call, int lanes) {
  const Geometry& g = call.geometry;
  // Vectors hold out longest where the channels fill their groups, and with halves.
  const double enough = (g.inner % (4 * lanes) == 0 ? 12 : 3.5) * (has_halves(call) ? 2 : 1);
  if (g.inputs_per_output() < enough || (has_halves(call) && g.shares_inputs())) return false;
  // The table and a slice must stay in the cache, and many planes must share the table.
  if (g.taps() > kMaxByteTaps || g.output_cells() * g.taps() > 8192 ||
      g.input_cells() * g.inner > 32768)
    return false;
  return g.outer * g.inner >= 64 && g.outer >= 4 * threads_for(call);
}

bool sparse_volume_scatter(const Call& call, int lanes) {
  return call.geometry.d.stride > 1 && sparse_scatter(call, lanes);
}

// Where a result is nearly all zeros, the reference is quicker: it clears it, and fills it in.
bool has_dense_gradient(const Call& call, int lanes) {
  const Geometry& g = call.geometry;
  // The vector kernels hold out longest where the channels fill their groups.
  const double enough = g.inner < lanes ? 12 : g.inner % (4 * lanes) != 0 ? 24 : 36;
  if (!has_halves(call) || !g.shares_inputs()) return g.inputs_per_output() < enough;
  // There, sums of halves take a second pass, and floats for a slice per thread, which must stay
  // under the result's size.
  return g.inputs_per_output() < 3 * enough || g.outer < 2 * threads_for(call);
}

bool channels_scatter(const Call& call, int lanes) {
  return has_few_readers(call, lanes) && has_dense_gradient(call, lanes) &&
         (lanes < kAvx512 || !sparse_scatter(call, lanes));
}

bool channels_gather(const Call& call, int lanes) {
  return call.geometry.taps() <= lesser<Index>(4 * lanes, 32);
}

// Packing reads every input, which does not pay where few are wanted.
bool tiles_gather(const Call& call, int /*lanes*/) {
  return call.geometry.inputs_per_output() <= 6;
}

// But for long signals, no rule for `resample` looks at the batch, so that the order of a sample's
// sums does not depend on it.

// Filling short cells takes more stores than whole rows do.
bool reduction_resample(const ResampleCall& call, int lanes) {
  const Index inner = call.geometry.inner;
  return inner == 1 || !call.settings.transposed || inner >= 8 * lanes;
}

bool is_not_global(const Call& call, int lanes) {
  return lanes < kAvx512 || !call.geometry.is_global();
}

// A call and its transpose take the same kernel, so that they round their coordinates alike
// (audio-resample).
bool signals_resample(const ResampleCall& call, int /*lanes*/) {
  const Geometry& g = call.geometry;
  if (call.settings.rank > 1 || g.outer * g.inner > 64) return false;
  // Where bands repeat often enough, one table serves all along the signal.
  const Index factor = call.settings.bands<float>(g, 2).exact_factor();
  return factor == 0 || factor * g.inner > 128;
}

// A table of bands costs more than the sums of a few rows, unless its bands soon repeat
// (long-average, uneven-adaptive).
bool any_resample(const ResampleCall& call, int /*lanes*/) {
  const Geometry& g = call.geometry;
  if (!call.has_floats()) return true;
  const bool long_rows = g.inner < 8 && g.w.input >= 4096 && g.w.dilation == 1;
  const bool few_rows =
      g.outer * g.d.output * g.h.output * g.inner < 16 && (g.w.adaptive || g.w.stride >= 32);
  return is_pool(call.settings.filter) && long_rows && few_rows && g.w.overlap() <= 4;
}

bool channels_resample(const ResampleCall& call, int lanes) {
  return lanes < kAvx512 || (call.settings.rank > 1 && !call.geometry.is_global());
}

// Narrow planes whose windows overlap much (video-poolformer).
bool indirect_planes_resample(const ResampleCall& call, int /*lanes*/) {
  const Geometry& g = call.geometry;
  return is_pool(call.settings.filter) && g.w.input <= 24 &&
         band_entries(call) >= 11 * double(greater(g.input_cells(), g.output_cells()));
}

// Rows too short to pay for their own set-up (cifar-average).
bool plane_stencil_resample(const ResampleCall& call, int /*lanes*/) {
  constexpr Index kShortRow = 38;  // elements read and written for a row of results
  const Geometry& g = call.geometry;
  const Index rows = call.settings.transposed ? g.d.input * g.h.input : g.d.output * g.h.output;
  return rows >= 2 && (g.input_cells() + g.output_cells()) * g.inner <= kShortRow * rows;
}

constexpr Row kRows[] = {
    kSelect.row<running_select>("select.running"),
    kSelect.row<flattened_select>("select.flattened"),
    kSelect.row<fills_lanes>("select.disjoint"),
    kSelect.row<fixed_select>("select.fixed"),
    kSelect.row<indirect_channels_select>("select.indirect_channels"),
    kSelect.row<indirect_planes_select>("select.indirect_planes"),
    kSelect.row<lanes_select>("select.lanes"),
    kSelect.row<reduction_select>("select.reduction"),
    kSelect.row<tiles_select>("select.tiles"),
    kSelect.row<channels_select>("select.channels"),
    kSelect.row<has_long_window_rows>("select.reduction"),
    kSelect.row<has_some_planes>("select.lanes"),
    kSelect.row("select.any"),
    kSelect.row("select.reference"),

    kScatter.row<flattened_follow>("scatter.flattened"),
    kScatter.row("scatter.disjoint"),
    kScatter.row<sparse_volume_scatter>("scatter.sparse"),
    kScatter.row<fixed_scatter>("scatter.fixed"),
    kScatter.row<sparse_scatter>("scatter.sparse"),
    kScatter.row<has_small_planes>("scatter.indirect_planes"),
    kScatter.row<channels_scatter>("scatter.channels"),
    kScatter.row<has_dense_gradient>("scatter.tiles"),
    kScatter.row("scatter.reference"),

    kGather.row<flattened_follow>("gather.flattened"),
    kGather.row<channels_gather>("gather.channels"),
    kGather.row<tiles_gather>("gather.tiles"),
    kGather.row("gather.reference"),

    kLocate.row("locate.reference"),

    kKeepLast.row("keep_last.reference"),

    kResample.row<reduction_resample>("resample.reduction"),
    kResample.row<is_not_global>("resample.disjoint"),
    kResample.row<signals_resample>("resample.signals"),
    kResample.row<any_resample>("resample.any"),
    kResample.row<channels_resample>("resample.channels"),
    kResample.row<indirect_planes_resample>("resample.indirect_planes"),
    kResample.row<plane_stencil_resample>("resample.plane_stencil"),
    kResample.row("resample.planes"),
    kResample.row("resample.any"),
    kResample.row("resample.reference"),

    kFractional.row("fractional.reference"),

    kPad.row("pad.reference"),
    kFold.row("fold.reference"),
    kUnpad.row("unpad.reference"),
};
[[maybe_unused]] const bool offered = offer(kRows);

}  // namespace
}  // namespace poolgrad::cpu
