// `select` for windows that are wide and share little: global, adaptive, or with a long stride.
// Channels-first, vectors run along the window itself.
#pragma once

#include "contest.h"

namespace poolgrad::cpu {
namespace {

// Finds the extreme first, and then its first place: the second pass reads from the cache.
template <typename Policy, typename T>
Winner<T> select_window(const Geometry& g, const T* plane, Point o, bool with_code) {
  const Range ds = g.d.taps(o.d), hs = g.h.taps(o.h), ws = g.w.taps(o.w);
  if (ws.size() < kLanes || ds.empty() || hs.empty()) return select_one<Policy>(g, plane, o);
  const Point origin = g.position(o, {0, 0, ws.begin});
  const auto row = [&](Index d, Index h) {
    return plane +
           g.input_cell({origin.d + d * g.d.dilation, origin.h + h * g.h.dilation, origin.w});
  };

  Best best[kGroup];
  for (Best& b : best) b = {splat(Policy::template kIdentity<float>), Ints{}};
  Ints nans{};
  for (Index d = ds.begin; d < ds.end; ++d) {
    for (Index h = hs.begin; h < hs.end; ++h) {
      const T* const taps = row(d, h);
      for_each_vector(ws.size(), [&](Index w, auto vectors) POOLGRAD_INLINE_LAMBDA {
        prefetch_ahead(taps + w, vectors * kLanes * sizeof(T));
        for (int i = 0; i < vectors; ++i) {
          const Floats tap = load(taps + w + i * kLanes);
          best[i].meet<Policy, false>(tap, Ints{});
          nans |= tap != tap;
        }
      });
    }
  }
  if (any(nans)) return select_one<Policy>(g, plane, o);
  for (int i = 1; i < kGroup; ++i) best[0].meet<Policy, false>(best[i].value, Ints{});
  float extreme = best[0].value[0];
  for (int i = 1; i < kLanes; ++i) {
    extreme = std::is_same_v<Policy, Max> ? greater(extreme, best[0].value[i])
                                          : lesser(extreme, best[0].value[i]);
  }
  // A zero's sign is that of the first one.
  if (!with_code && extreme != 0) return {narrow<T>(static_cast<Wide<T>>(extreme)), 0};

  for (Index d = ds.begin; d < ds.end; ++d) {
    for (Index h = hs.begin; h < hs.end; ++h) {
      const T* const taps = row(d, h);
      for (Index next = 0; next < ws.size(); next += kLanes) {
        const Index start = lesser(next, ws.size() - kLanes);
        if (const unsigned hits = lane_bits(load(taps + start) == extreme)) {
          const Index w = start + __builtin_ctz(hits);
          return {taps[w], static_cast<int32_t>(g.code_of({d, h, ws.begin + w}))};
        }
      }
    }
  }
  return select_one<Policy>(g, plane, o);  // only if another thread has changed the input
}

// Channels-last, a few cells at a time meet the best so far of every channel, so that the window is
// read in order. Each vector of channels on its own would stride through all of it.
// Without kNans, gives false if there may have been one.
template <typename Policy, bool kNans, typename T>
bool select_cells(const Geometry& g, const T* slice, Point o, float* values, int32_t* codes, T* y) {
  constexpr Index kCells = 8;
  const Range ds = g.d.taps(o.d), hs = g.h.taps(o.h), ws = g.w.taps(o.w);
  const Index inner = g.inner;
  std::fill_n(values, inner, Policy::template kIdentity<float>);
  std::fill_n(codes, inner, static_cast<int32_t>(g.code_of({ds.begin, hs.begin, ws.begin})));
  Floats sum{};  // the cheapest sign of a NaN
  for (Index d = ds.begin; d < ds.end; ++d) {
    for (Index h = hs.begin; h < hs.end; ++h) {
      for (Index w = ws.begin; w < ws.end; w += kCells) {
        const T* const cells = slice + g.input_cell(g.position(o, {d, h, w})) * inner;
        const int32_t first = static_cast<int32_t>(g.code_of({d, h, w}));
        const int32_t count = static_cast<int32_t>(lesser(kCells, ws.end - w));
        for_each_vector(inner, [&](Index c, auto vectors) POOLGRAD_INLINE_LAMBDA {
          Best best[vectors];
          for (int i = 0; i < vectors; ++i) {
            best[i] = {load(values + c + i * kLanes), load_ints(codes + c + i * kLanes)};
          }
          Ints code = splat(first);
          for (int32_t cell = 0; cell < count; ++cell, code += 1) {
            const T* const tap = cells + cell * inner + c;
            prefetch_ahead(tap + 2 * inner, vectors * kLanes * sizeof(T));
            Floats taps[kGroup] = {};
            for (int i = 0; i < vectors; ++i) {
              taps[i] = load(tap + i * kLanes);
              best[i].template meet<Policy, kNans>(taps[i], code);
            }
            sum += sum_of(taps);
          }
          for (int i = 0; i < vectors; ++i) {
            store(values + c + i * kLanes, best[i].value);
            store(codes + c + i * kLanes, best[i].code);
          }
        });
      }
    }
  }
  for (Index next = 0; next < inner; next += kLanes) {
    const Index c = lesser(next, inner - kLanes);
    store(y + c, Exact{load(values + c)});
  }
  return kNans || std::is_integral_v<T> || !any(sum != sum);
}

template <typename Policy, typename T>
bool select_wide(const Call& call, const T* x, T* y, void* code) {
  const Geometry g = call.geometry.with_global_axes_merged();
  if (g.w.kernel < kLanes || g.w.dilation > 1) return false;
  const bool many_channels = g.inner > kGroup * kLanes && g.taps() >= 32 && g.overlap() < 4;
  if (g.inner > 1 && (!many_channels || g.has_empty_window())) return false;
  parallel_boxes({g, call.dtype, call.code_type, call.services}, [&](Index outer, const Box& box) {
    const T* const slice = x + outer * g.input_cells() * g.inner;
    std::vector<float> values(many_channels ? g.inner : 0);
    std::vector<int32_t> codes(values.size());
    for (Index h = box.h.begin; h < box.h.end; ++h) {
      for (Index w = box.w.begin; w < box.w.end; ++w) {
        const Point o{box.d.begin, h, w};
        const Index at = (outer * g.output_cells() + g.output_cell(o)) * g.inner;
        if (many_channels) {
          if (!select_cells<Policy, false>(g, slice, o, values.data(), codes.data(), y + at)) {
            select_cells<Policy, !std::is_integral_v<T>>(g, slice, o, values.data(), codes.data(),
                                                         y + at);
          }
          for (Index c = 0; code && c < g.inner; ++c)
            store_code(code, call.code_type, at + c, codes[c]);
          continue;
        }
        const Winner<T> winner = select_window<Policy>(g, slice, o, code != nullptr);
        y[at] = winner.value;
        if (code) store_code(code, call.code_type, at, winner.code);
      }
    }
  });
  return true;
}

}  // namespace
}  // namespace poolgrad::cpu
