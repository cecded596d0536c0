// Indirection buffers, for small planes: what each cell of results reads, listed once for all of
// them.
#pragma once

#include <vector>

#include "families/pools/cpu/band_table.h"
#include "families/pools/pools.h"

namespace poolgrad::cpu {

// Whether a list of all taps stays small, and its offsets within 32 bits.
inline bool can_list_taps(const Geometry& g) {
  return !g.has_empty_window() && double(g.output_cells()) * double(g.taps()) <= 1 << 16 &&
         greater(g.input_cells(), g.output_cells()) * g.inner <= 1 << 22;
}

// The entries in all the bands of a plane, or somewhat more.
inline double band_entries(const ResampleCall& call) {
  double entries = 1;
  for (int i = 0; i < 3; ++i) {
    const Bands<float> bands = call.settings.bands<float>(call.geometry, i);
    const Axis& a = bands.axis();
    const Index longest = bands.pools() ? a.kernel : bands.uniform() ? 1 : bands.longest();
    entries *= double(a.output) * double(lesser(longest, a.input));
  }
  return entries;
}

// A Tag is a tap's code, or its weight.
template <typename Tag>
struct IndirectionBuffer {
  struct Entry {
    int32_t offset;
    Tag tag;
  };
  std::vector<Entry> entries;   // one cell's after another's
  std::vector<int32_t> counts;  // for each cell
};

// The taps inside the input of every window, in the order of the codes.
template <typename Code>
IndirectionBuffer<Code> list_taps(const Geometry& g, Index cell_size) {
  IndirectionBuffer<Code> lists;
  lists.entries.resize(g.output_cells() * g.taps()), lists.counts.reserve(g.output_cells());
  auto* next = lists.entries.data();
  const auto list = [&](Point origin, Range ds, Range hs, Range ws) {
    lists.counts.push_back(static_cast<int32_t>(ds.size() * hs.size() * ws.size()));
    for (Index d = ds.begin; d < ds.end; ++d) {
      for (Index h = hs.begin; h < hs.end; ++h) {
        const Index row =
            g.input_cell({origin.d + d * g.d.dilation, origin.h + h * g.h.dilation, 0});
        for (Index w = ws.begin; w < ws.end; ++w) {
          *next++ = {static_cast<int32_t>((row + origin.w + w * g.w.dilation) * cell_size),
                     static_cast<Code>(g.code_of({d, h, w}))};
        }
      }
    }
  };
  for (Index d = 0; d < g.d.output; ++d) {
    for (Index h = 0; h < g.h.output; ++h) {
      const Range ds = g.d.taps(d), hs = g.h.taps(h);
      for (Index w = 0; w < g.w.output; ++w) list(g.position({d, h, w}, {}), ds, hs, g.w.taps(w));
    }
  }
  lists.entries.resize(next - lists.entries.data());
  return lists;
}

// The bands of `resample` along all axes.
class PlaneBands {
  using Table = BandTable<float>;

 public:
  PlaneBands(const Geometry& g, const Resampling& r)
      : ds_(r.bands<float>(g, 0), r.transposed),
        hs_(r.bands<float>(g, 1), r.transposed),
        ws_(r.bands<float>(g, 2), r.transposed) {
    ds_.tabulate(), hs_.tabulate(), ws_.tabulate();
  }

  const Table& ds() const { return ds_; }
  const Table& hs() const { return hs_; }
  const Table& ws() const { return ws_; }

  Index rows() const { return ds_.results() * hs_.results(); }
  Index entries() const { return ds_.entries() * hs_.entries() * ws_.entries(); }

  // For each cell of results.
  std::vector<float> divisors() const {
    std::vector<float> all;
    all.reserve(rows() * ws_.results());
    for (const Table::Row& d : ds_) {
      for (const Table::Row& h : hs_) {
        for (const Table::Row& w : ws_) all.push_back(d.divisor * h.divisor * w.divisor);
      }
    }
    return all;
  }

  struct Lists : IndirectionBuffer<float> {
    std::vector<float> divisors;
  };

  Lists list(Index cell_size) const {
    Lists lists{{}, divisors()};
    lists.entries.resize(entries()), lists.counts.reserve(lists.divisors.size());
    auto* next = lists.entries.data();
    const auto add = [&](const Table::Row& d, const Table::Row& h, const Table::Row& w) {
      lists.counts.push_back(static_cast<int32_t>(d.count * h.count * w.count));
      for (Index i = 0; i < d.count; ++i) {
        for (Index j = 0; j < h.count; ++j) {
          const Index layer = ds_.reach().begin + d.position(i);
          const Index row = layer * hs_.sources() + hs_.reach().begin + h.position(j);
          for (Index k = 0; k < w.count; ++k) {
            const Index cell = row * ws_.sources() + ws_.reach().begin + w.position(k);
            *next++ = {static_cast<int32_t>(cell * cell_size),
                       d.weight(i) * h.weight(j) * w.weight(k)};
          }
        }
      }
    };
    for (const Table::Row& d : ds_) {
      for (const Table::Row& h : hs_) {
        for (const Table::Row& w : ws_) add(d, h, w);
      }
    }
    return lists;
  }

 private:
  Table ds_, hs_, ws_;
};

}  // namespace poolgrad::cpu
