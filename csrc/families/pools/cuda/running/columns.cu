// `scatter` for windows of stride 1, at a cost that grows with their width alone. A thread owns a
// column of a tile's sums, in shared memory. It goes through the rows of outputs in order, and in
// each through those within reach, and adds the ones that chose any input of its column.
//
// As `padded_scatter`, it also folds the padding: an output that chose a copy adds to its source.

#include "cuda/runtime/bordered_tiles.h"
#include "families/pools/padded.h"
#include "families/pools/pools.h"

namespace poolgrad::cuda {

constexpr int kColumnThreads = 64;

// Along one axis, a tile of inputs and the outputs that may choose them, its readers. A circular
// border wraps the readers, and the others fold what they choose.
struct ReaderAxis {
  ReaderAxis(const Axis& a, Border border) {
    const bool folds = border == Border::kReflect || border == Border::kReplicate;
    const auto more = [&](Index pad) { return folds ? greater<Index>(2 * pad - a.reach(), 0) : 0; };
    before = a.reach() - a.low + more(a.low), span = a.kernel + more(a.low) + more(a.high);
  }

  Index before, span;  // An input's readers start so far before it, and are so many.
};

template <typename T, typename Code>
struct ScatterColumns {
  static constexpr int kThreads = kColumnThreads, kRegisters = 64;
  static constexpr bool kCooperates = true;
  static constexpr int32_t kNowhere = -(1 << 30);  // negative, with any offset or itself added

  struct alignas(8) Reader {
    int32_t target;  // the bytes from the first sum to the one it chose, or negative
    float value;
  };

  struct alignas(8) Row {
    int32_t offset, place;  // in the slice; and among the row targets, of its first tap
  };

  struct Shared {
    float* sums;
    Reader* readers;  // of a chunk of rows
    Row* rows;
    int32_t *columns, *column_targets, *row_targets;
  };

  GeometryOf<int32_t> g;
  Border border;
  PointOf<int32_t> size, before;
  int32_t span;  // along W
  int32_t group, pitch, rows, chunk;
  int32_t target_columns, target_rows;  // the positions that the readers' taps cover
  Grid<int32_t> tiles;
  Radix<int32_t> channels, reader_columns, reader_rows, target_layers, tap_columns, tap_rows;
  const T* values;
  const Code* code;
  T* result;

  POOLGRAD_DEVICE int32_t reader(const AxisOf<int32_t>& axis, int32_t o) const {
    if (border == Border::kCircular) o = source_of(border, o, axis.input);
    return o < axis.output ? o : -1;
  }

  // Which of a tile's inputs lies at a position, or -1.
  POOLGRAD_DEVICE int32_t target(const AxisOf<int32_t>& axis, int32_t first, int32_t count,
                                 int32_t position) const {
    if (border == Border::kReplicate) position = clamped(position, 0, axis.input - 1);
    if (border == Border::kReflect) {
      position = greater(position, -position);
      if (position >= axis.input) position = axis.input - 1 - (position - axis.input + 1);
    }
    return position >= first && position < first + count ? position - first : -1;
  }

  POOLGRAD_DEVICE void tabulate(int32_t thread, const Shared& s, PointOf<int32_t> first,
                                int32_t first_channel) const {
    const PointOf<int32_t> from{first.d - before.d, first.h - before.h, first.w - before.w};
    POOLGRAD_NO_UNROLL
    for (int32_t i = thread; i < target_columns; i += kThreads) {
      int32_t w = i;
      const int32_t c = channels.pop(w), to = target(g.w, first.w, size.w, from.w - g.w.low + w);
      s.column_targets[i] = to < 0 ? kNowhere : 4 * (to * group + c);
      if (i >= pitch) continue;
      const int32_t o = first_channel + c < g.inner ? reader(g.w, from.w + w) : -1;
      s.columns[i] = o < 0 ? kNowhere : o * g.inner + first_channel + c;
    }
    POOLGRAD_NO_UNROLL
    for (int32_t i = thread; i < target_rows; i += kThreads) {
      int32_t d = i;
      const int32_t h = target(g.h, first.h, size.h, from.h - g.h.low + target_layers.pop(d));
      d = target(g.d, first.d, size.d, from.d - g.d.low + d);
      s.row_targets[i] = (d | h) < 0 ? kNowhere : 4 * kThreads * (d * size.h + h);
    }
    POOLGRAD_NO_UNROLL
    for (int32_t i = thread; i < rows; i += kThreads) {
      int32_t d = i;
      const int32_t h = reader_rows.pop(d);
      const PointOf<int32_t> o{reader(g.d, from.d + d), reader(g.h, from.h + h), 0};
      s.rows[i] = {(o.d | o.h) < 0 ? kNowhere : g.output_cell(o) * g.inner,
                   d * target_layers.radix() + h};
    }
  }

  POOLGRAD_DEVICE void stage(int32_t thread, const Shared& s, Index slice, int32_t top,
                             int32_t count) const {
    constexpr int kInFlight = 3;
    POOLGRAD_NO_UNROLL
    for (int32_t first = thread; first < count; first += kInFlight * kThreads) {
      int32_t columns[kInFlight], places[kInFlight];
      uint32_t codes[kInFlight];
      T loaded[kInFlight] = {};
      POOLGRAD_UNROLL
      for (int n = 0; n < kInFlight; ++n) {
        int32_t i = lesser(first + n * kThreads, count - 1);
        columns[n] = reader_columns.pop(i);
        const Row row = s.rows[top + i];
        const int32_t offset = row.offset + s.columns[columns[n]];
        places[n] = row.place, codes[n] = ~0u;
        if (offset < 0) continue;
        codes[n] = read(advanced(code + slice, offset));
        loaded[n] = read(advanced(values + slice, offset));
      }
      POOLGRAD_UNROLL
      for (int n = 0; n < kInFlight; ++n) {
        if (first + n * kThreads >= count) break;
        const bool is_tap = codes[n] < uint32_t(g.taps());
        int32_t d = is_tap ? codes[n] : 0;
        const int32_t w = tap_columns.pop(d), h = tap_rows.pop(d);
        const int32_t to = s.column_targets[columns[n] + w * group] +
                           s.row_targets[places[n] + d * target_layers.radix() + h];
        s.readers[first + n * kThreads] = {is_tap ? to : kNowhere, widen(loaded[n])};
      }
    }
  }

  POOLGRAD_DEVICE void add_rows(int32_t thread, const Shared& s, int32_t count) const {
    constexpr int kInFlight = 3;
    constexpr int32_t kOwner = INT32_MIN | (4 * kThreads - 1);
    const auto add = [&](Reader reader) {
      if ((reader.target & kOwner) != 4 * thread) return;
      *reinterpret_cast<float*>(reinterpret_cast<char*>(s.sums) + reader.target) += reader.value;
    };
    POOLGRAD_NO_UNROLL
    for (int32_t row = 0; row < count; row += pitch) {
      const Reader* next = s.readers + row + thread;
      int32_t left = span;
      POOLGRAD_NO_UNROLL
      for (; left >= kInFlight; left -= kInFlight, next += kInFlight * group) {
        const Reader a = next[0], b = next[group], c = next[2 * group];
        add(a), add(b), add(c);
      }
      if (left > 0) add(next[0]);
      if (left > 1) add(next[group]);
    }
  }

  POOLGRAD_DEVICE void operator()(Thread thread) const {
    Shared s;
    s.sums = reinterpret_cast<float*>(shared_memory());
    s.readers = reinterpret_cast<Reader*>(s.sums + size.d * size.h * kThreads);
    s.rows = reinterpret_cast<Row*>(s.readers + chunk * pitch);
    s.columns = reinterpret_cast<int32_t*>(s.rows + rows);
    s.column_targets = s.columns + pitch, s.row_targets = s.column_targets + target_columns;

    const Item<int32_t> tile = tiles.item(thread.block);
    const PointOf<int32_t> first{tile.at.d * size.d, tile.at.h * size.h, tile.at.w * size.w};
    int32_t w = thread.id;
    const int32_t channel = tile.channel * group + channels.pop(w);
    const bool has_column = w < size.w && first.w + w < g.w.input && channel < g.inner;
    tabulate(thread.id, s, first, tile.channel * group);
    POOLGRAD_UNROLL_4
    for (int32_t i = 0; i < size.d * size.h; ++i) s.sums[i * kThreads + thread.id] = 0;

    POOLGRAD_NO_UNROLL
    for (int32_t top = 0; top < rows; top += chunk) {
      const int32_t count = lesser(chunk, rows - top) * pitch;
      barrier();
      stage(thread.id, s, tile.slice * (g.output_cells() * g.inner), top, count);
      barrier();
      if (has_column) add_rows(thread.id, s, count);
    }

    if (!has_column) return;
    const int32_t depth = lesser(size.d, g.d.input - first.d);
    const int32_t height = lesser(size.h, g.h.input - first.h), down = g.w.input * g.inner;
    POOLGRAD_NO_UNROLL
    for (int32_t d = 0; d < depth; ++d) {
      const float* const sums = s.sums + d * size.h * kThreads + thread.id;
      T* const to = result + tile.slice * (g.input_cells() * g.inner) +
                    (g.input_cell({first.d + d, first.h, first.w + w}) * g.inner + channel);
      POOLGRAD_UNROLL_4
      for (int32_t h = 0; h < height; ++h) {
        write(advanced(to, h * down), narrow<T>(sums[h * kThreads]));
      }
    }
  }
};

namespace {

// No sum's order depends on it.
struct ColumnPlan {
  explicit ColumnPlan(const BorderCall& call)
      : g(with_slices_stacked(call.geometry)),
        d(g.d, call.settings),
        h(g.h, call.settings),
        w(g.w, call.settings),
        group(even_share(g.inner, 8)),
        size{1, 1, lesser(kColumnThreads / group, g.w.input)} {
    // Taller tiles read fewer rows twice, but fewer of them fit on a multiprocessor.
    const Index threads = g.outer * g.input_cells() * g.inner;
    const Index most = clamped<Index>(threads / (1024 * Machine(call.services).multiprocessors()),
                                      8, d.span * h.span > 5 ? 64 : 32);
    while (2 * size.d * size.h <= most && (size.d < g.d.input || size.h < g.h.input)) {
      const bool deepens = size.h >= g.h.input ||
                           (size.d < g.d.input && (d.span - 1) * size.h > (h.span - 1) * size.d);
      (deepens ? size.d : size.h) *= 2;
    }
    size.d = even_share(g.d.input, size.d), size.h = even_share(g.h.input, size.h);
    readers = {size.d + d.span - 1, size.h + h.span - 1, size.w + w.span - 1};
    chunk = clamped<Index>(9 * kColumnThreads / (readers.w * group), 1, readers.d * readers.h);
  }

  Point tiles() const {
    return {ceil_div(g.d.input, size.d), ceil_div(g.h.input, size.h), ceil_div(g.w.input, size.w)};
  }

  Index blocks() const {
    return g.outer * tiles().d * tiles().h * tiles().w * ceil_div(g.inner, group);
  }

  Point targets() const {
    return {readers.d + g.d.reach(), readers.h + g.h.reach(), readers.w + g.w.reach()};
  }

  Index shared_bytes() const {
    return 4 * kColumnThreads * size.d * size.h + (8 * chunk + 4) * readers.w * group +
           8 * readers.d * readers.h + 4 * (targets().w * group + targets().d * targets().h);
  }

  Geometry g;
  ReaderAxis d, h, w;
  Index group;
  Point size, readers;
  Index chunk;
};

// A padded position must have one source, and a wrapped reader one output.
bool folds_simply(Border border, const Axis& a) {
  if (border == Border::kNone || border == Border::kZeros) return true;
  return a.overhang() <= a.high &&
         (border == Border::kCircular ? a.output <= a.input : repeats_once(border, a));
}

bool supports(const BorderCall& call) {
  const Geometry& g = call.geometry;
  if (!has_tuned_types(call) || !call.has_tap_codes() || !has_dense_windows(g)) return false;
  for (const Axis* a : {&g.d, &g.h, &g.w}) {
    if (a->kernel + a->low + a->high > 4096 || !folds_simply(call.settings, *a)) return false;
  }
  const ColumnPlan plan(call);
  return plan.shared_bytes() <= kMaxSharedBytes && plan.blocks() <= Machine::max_offset();
}

template <typename T, typename Code>
bool scatter_columns(const BorderCall& call, const T* values, const Code* code, T* result) {
  using Digits = Radix<int32_t>;
  const ColumnPlan plan(call);
  const Geometry& g = plan.g;
  const Point size = plan.size, readers = plan.readers, targets = plan.targets();
  const ScatterColumns<T, Code> block{
      geometry_in<int32_t>(g),
      call.settings,
      {int32_t(size.d), int32_t(size.h), int32_t(size.w)},
      {int32_t(plan.d.before), int32_t(plan.h.before), int32_t(plan.w.before)},
      int32_t(plan.w.span),
      int32_t(plan.group),
      int32_t(readers.w * plan.group),
      int32_t(readers.d * readers.h),
      int32_t(plan.chunk),
      int32_t(targets.w * plan.group),
      int32_t(targets.d * targets.h),
      Grid<int32_t>(plan.tiles(), ceil_div(g.inner, plan.group)),
      Digits(plan.group),
      Digits(readers.w * plan.group),
      Digits(readers.h),
      Digits(targets.h),
      Digits(g.w.kernel),
      Digits(g.h.kernel),
      values,
      code,
      result};
  Machine(call.services).run(plan.blocks(), plan.shared_bytes(), block);
  return true;
}

bool run(const BorderCall& call, const Buffers& b) {
  return with_coded_floats<true>(
      call, b, [&](auto*... tensors) { return scatter_columns(call, tensors...); });
}

bool supports_unpadded(const Call& call) { return supports({call, Border::kNone}); }

bool run_unpadded(const Call& call, const Buffers& b) { return run({call, Border::kNone}, b); }

constexpr Kernel kKernels[] = {
    kScatter.kernel<supports_unpadded, run_unpadded>("scatter.columns"),
    kPaddedScatter.kernel<supports, run>("padded_scatter.columns"),
};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda
