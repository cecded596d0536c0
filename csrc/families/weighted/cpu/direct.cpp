// Small windows on feature maps, whose lanes are channels. There are too few taps to pay for a tile
// and a pass for each axis, so each result adds up its whole window in registers. Channels-last
// that is straight from and to the tensors; small planes are transposed a few at a time. The
// gradient by the weights finds its lanes in the same two ways.
// Built for: avx512 avx2 neon
#include "families/weighted/cpu/reference.h"
#include "families/weighted/cpu/rows.h"

namespace poolgrad::cpu {
namespace {

// Of a plane, and of a window along one axis. They bound the scratch and the lists of taps.
constexpr Index kMostCells = 1 << 13, kMostTaps = 128;
// That are transposed together: a group of vectors, and what is left over.
constexpr Index kMostPlanes = (kGroup + 1) * kLanes;

bool has_channels_for_lanes(const WeightedCall& call) {
  const Geometry& g = call.geometry;
  const bool few_cells = greater(g.input_cells(), g.output_cells()) <= kMostCells;
  return call.has_floats() && call.settings.samples == 1 &&
         greater(g.d.kernel, greater(g.h.kernel, g.w.kernel)) <= kMostTaps &&
         (g.inner == 1 ? g.outer >= kLanes && few_cells : g.inner >= kLanes);
}

// What each result of an axis reads, whatever the border and the direction.
class TapLists {
 public:
  struct Tap {
    Index source;
    float weight;
  };

  TapLists(const Sweep& s, const float* weights) : starts_(s.results() + 2) {
    const auto for_each_tap = [&](const auto& f) {
      for (Index o = 0; o < s.axis.output; ++o) {
        for (Index t = 0; t < s.axis.kernel; ++t) {
          const Index i = s.input_at(s.axis.position(o, t));
          const float weight = s.active ? weights[s.first_weight + t] : 1;
          if (i >= 0) f(s.transposed ? i : o, Tap{s.transposed ? o : i, weight});
        }
      }
    };
    for_each_tap([&](Index result, Tap) { ++starts_[result + 2]; });
    for (size_t i = 1; i < starts_.size(); ++i) starts_[i] += starts_[i - 1];
    taps_.resize(starts_.back());
    for_each_tap([&](Index result, Tap tap) { taps_[starts_[result + 1]++] = tap; });
  }

  const Tap* begin(Index result) const { return taps_.data() + starts_[result]; }
  const Tap* end(Index result) const { return begin(result + 1); }

 private:
  std::vector<Index> starts_;
  std::vector<Tap> taps_;
};

template <typename From, typename To>
void transpose_matrix(const From* from, Index rows, Index columns, To* to) {
  if (lesser(rows, columns) < kLanes) {
    // A short row's vector runs on into the next rows, whose lanes are dropped.
    Index r = 0;
    for (To square[kLanes * kLanes]; (rows - r - kLanes + 1) * columns >= kLanes; r += kLanes) {
      transpose(from + r * columns, columns, square, kLanes);
      for (Index c = 0; c < columns; ++c)
        std::copy_n(square + c * kLanes, kLanes, to + c * rows + r);
    }
    for (; r < rows; ++r) {
      for (Index c = 0; c < columns; ++c)
        store_one(to + c * rows + r, load_one(from + r * columns + c));
    }
    return;
  }
  for_each_whole_vector<float>(rows, [&](Index r) {
    for_each_whole_vector<float>(columns, [&](Index c) {
      transpose(from + r * columns + c, columns, to + c * rows + r, rows);
    });
  });
}

template <typename T>
class DirectPool {
 public:
  DirectPool(const WeightedCall& call, const WeightedBuffers& b, const Sweeps& sweeps)
      : call_(call),
        sources_(sweeps.sources()),
        results_(sweeps.results()),
        d_(sweeps.d, static_cast<const float*>(b.weights)),
        h_(sweeps.h, static_cast<const float*>(b.weights)),
        w_(sweeps.w, static_cast<const float*>(b.weights)) {}

  void run(const View& input, T* result) const {
    const Geometry& g = call_.geometry;
    const T* const source = dense(input);
    if (g.inner == 1) return pool_planes(source, result);
    parallel(call_, g.outer * results_.d * results_.h,
             [&](Range rows) { pool_rows(source, g.inner, rows, result); });
  }

 private:
  static Index cells(Point size) { return size.d * size.h * size.w; }

  // A crop, or a broadcast gradient, is copied.
  const T* dense(const View& view) const {
    const Geometry& g = call_.geometry;
    const Index row = sources_.w * g.inner, plane = sources_.h * row;
    const auto fits = [](Index size, Index step, Index wanted) {
      return size == 1 || step == wanted;
    };
    const T* const data = static_cast<const T*>(view.data);
    if (fits(g.inner, view.step.inner, 1) && fits(sources_.w, view.step.w, g.inner) &&
        fits(sources_.h, view.step.h, row) && fits(sources_.d, view.step.d, plane) &&
        fits(g.outer, view.step.outer, sources_.d * plane)) {
      return data;
    }
    T* const copy =
        static_cast<T*>(call_.services.allocate(g.outer * sources_.d * plane * sizeof(T)));
    const Index count = g.inner > 1 ? g.inner : row,
                step = g.inner > 1 ? view.step.inner : view.step.w;
    parallel(call_, g.outer * sources_.d * sources_.h, [&](Range rows) {
      for_each_row(sources_, rows, [&](Index number, Index outer, Index d, Index h) {
        T* to = copy + number * row;
        for (Index w = 0; w * count < row; ++w, to += count) {
          const T* const from = data + view.offset({outer, d, h, w, 0});
          if (step == 0) std::fill_n(to, count, *from);
          for (Index i = 0; step != 0 && i < count; ++i) to[i] = from[i * step];
        }
      });
    });
    return copy;
  }

  // Both are dense, with cells of `depth` channels.
  template <typename E>
  __attribute__((noinline)) void pool_rows(const E* source, Index depth, Range rows,
                                           E* result) const {
    std::vector<TapLists::Tap> above;  // The source of each is where a row starts.
    for_each_row(results_, rows, [&](Index row, Index outer, Index d, Index h) {
      above.clear();
      for (const auto* i = d_.begin(d); i != d_.end(d); ++i) {
        for (const auto* j = h_.begin(h); j != h_.end(h); ++j) {
          const Index number = (outer * sources_.d + i->source) * sources_.h + j->source;
          above.push_back({number * sources_.w * depth, i->weight * j->weight});
        }
      }
      E* to = result + row * results_.w * depth;
      for (Index w = 0; w < results_.w; ++w, to += depth) {
        const auto *const first = w_.begin(w), *const last = w_.end(w);
        for_each_vector(depth, [&](Index channel, auto count) POOLGRAD_INLINE_LAMBDA {
          Floats sums[count()] = {};
          for (const auto& [start, weight] : above) {
            for (const auto* tap = first; tap != last; ++tap) {
              const E* const from = source + start + tap->source * depth + channel;
              const float both = weight * tap->weight;
              for (int v = 0; v < count; ++v) sums[v] += both * load(from + v * kLanes);
            }
          }
          for (int v = 0; v < count; ++v) store(to + channel + v * kLanes, storable<E>(sums[v]));
        });
      }
    });
  }

  void pool_planes(const T* source, T* result) const {
    const Index planes = call_.geometry.outer, from = cells(sources_), to = cells(results_);
    const Index groups = ceil_div<Index>(planes / kLanes, kGroup);
    parallel(call_, groups, [&](Range some) {
      const Scratch<float> before(from * kMostPlanes), after(to * kMostPlanes);
      for (Index group = some.begin; group < some.end; ++group) {
        const Range own = part_of(planes, groups, group, kLanes);
        transpose_matrix(source + own.begin * from, own.size(), from, before.data());
        pool_rows<float>(before.data(), own.size(), {0, results_.d * results_.h}, after.data());
        transpose_matrix(after.data(), to, own.size(), result + own.begin * to);
      }
    });
  }

  const WeightedCall& call_;
  const Point sources_, results_;
  const TapLists d_, h_, w_;
};

bool pool_directly(const WeightedCall& call, const WeightedBuffers& b) {
  const Sweeps sweeps = sweeps_of(call.geometry, call.settings);
  return with_floats(
      call, {nullptr, nullptr, b.results[0].data, nullptr}, [&](auto*, auto* result) {
        DirectPool<std::remove_pointer_t<decltype(result)>>(call, b, sweeps).run(b.input, result);
        return true;
      });
}

// The geometry of the lags is [outer, W, inner].
bool has_lanes_for_lags(const WeightedCall& call) {
  const Geometry& g = call.geometry;
  const bool few_cells = greater(g.w.input, g.w.output) * g.inner <= kMostCells;
  return call.dtype == Dtype::kFloat32 && (g.inner >= kLanes || (g.outer >= kLanes && few_cells));
}

// Of some outputs, which stay in L1 for all the taps. Cells are `step` apart.
void add_lags(const Sweep& sweep, const float* input, const float* grad, Index step, Index lanes,
              Range outputs, double* lags) {
  const Index last = lanes - kLanes;
  const Ints is_new = kLaneNumbers >= int32_t(round_up(lanes, kLanes) - lanes);
  for (Index t = 0; t < sweep.axis.kernel; ++t) {
    Floats even{}, odd{};
    for (Index o = outputs.begin; o < outputs.end; ++o) {
      const Index i = sweep.input_at(sweep.axis.position(o, t));
      if (i < 0) continue;
      const float *const x = input + i * step, *const g = grad + o * step;
      for (Index j = 0; j < last; j += kLanes) {
        const Floats sum = even + load(x + j) * load(g + j);
        even = odd, odd = sum;
      }
      odd += keep(is_new, load(x + last) * load(g + last));
    }
    lags[t] += sum_of_lanes(even + odd);
  }
}

bool lags_directly(const WeightedCall& call, const WeightedBuffers& b) {
  constexpr Index kPiece = 4096;
  const Geometry& g = call.geometry;
  const Sweep sweep = sweeps_of(g, call.settings).w;
  const float *const input = static_cast<const float*>(b.input.data), *const grad =
                                                                          static_cast<const float*>(
                                                                              b.other.data);
  const Index inputs = g.w.input * g.inner, outputs = g.w.output * g.inner;
  if (g.inner >= kLanes) {
    const Index width = greater<Index>(kPiece / g.inner, 1), across = ceil_div(g.w.output, width),
                down = ceil_div(g.inner, kPiece);
    add_up_shares<float>(
        call, b.results[0], g.outer * across * down, [&](Range pieces, double* lags) {
          for (Index piece = pieces.begin; piece < pieces.end; ++piece) {
            const Index outer = piece / down / across, begin = piece / down % across * width;
            const Range lanes = part_of(g.inner, down, piece % down);
            add_lags(sweep, input + outer * inputs + lanes.begin,
                     grad + outer * outputs + lanes.begin, g.inner, lanes.size(),
                     {begin, lesser(begin + width, g.w.output)}, lags);
          }
        });
    return true;
  }
  const Index groups = ceil_div<Index>(g.outer / kLanes, kGroup);
  add_up_shares<float>(call, b.results[0], groups, [&](Range some, double* lags) {
    const Scratch<float> x(inputs * kMostPlanes), y(outputs * kMostPlanes);
    for (Index group = some.begin; group < some.end; ++group) {
      const Range own = part_of(g.outer, groups, group, kLanes);
      const Index lanes = own.size() * g.inner, width = greater<Index>(kPiece / lanes, 1);
      transpose_matrix(input + own.begin * inputs, own.size(), inputs, x.data());
      transpose_matrix(grad + own.begin * outputs, own.size(), outputs, y.data());
      for (Index o = 0; o < g.w.output; o += width) {
        add_lags(sweep, x.data(), y.data(), lanes, lanes, {o, lesser(o + width, g.w.output)}, lags);
      }
    }
  });
  return true;
}

constexpr Kernel kKernels[] = {
    kWeightedPool.kernel<has_channels_for_lanes, pool_directly>("weighted_pool.direct"),
    kWeightedLags.kernel<has_lanes_for_lags, lags_directly>("weighted_lags.direct"),
};

}  // namespace
}  // namespace poolgrad::cpu
