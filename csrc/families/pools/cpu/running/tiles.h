// Cuts stride-1 windows into tiles, whose rows are packed one at a time. A packed row is a run of
// cells with its padding, of some of their channels; or of several narrow planes, side by side.
#pragma once

#include "cpu/simd/simd.h"

namespace poolgrad::cpu {
namespace {

// Outputs that are computed together.
struct RunningTile {
  Range planes, rows, columns, channels;
};

// Where a vector lies in the packed row, and in the tensor, from the tile's first plane and
// channel.
struct Move {
  Index packed, tensor;
};

// The vectors that cover one row of a tile's inputs, or of its outputs: whole groups of them.
struct Moves {
  std::vector<Move> list;
  Index room;  // how many lanes of each count
};

class RunningTiles {
 public:
  RunningTiles(const Call& call, Index key_bytes)
      : g_(call.geometry), lanes_(sizeof(Ints) / key_bytes), planes_(g_.outer * g_.d.input) {
    const Index threads = threads_for(call);
    blocks_ = greater<Index>(g_.inner * key_bytes / kBlockBytes, 1);
    const Index cells = kRowBytes / key_bytes / ceil_div(g_.inner, blocks_);
    segments_ = greater<Index>(g_.w.output / greater(greater(cells, lanes_), 4 * g_.w.reach()), 1);
    const Index abreast = blocks_ == 1 ? greater<Index>(cells / span(g_.w.output), 1) : 1;
    groups_ = lesser(round_up(ceil_div(planes_, abreast), threads), planes_);
    bands_ = lesser(even_pieces(groups_ * segments_ * blocks_, threads), g_.h.output);
  }

  Index count() const { return groups_ * bands_ * segments_ * blocks_; }

  RunningTile operator[](Index number) const {
    const auto next = [&](Index parts, Index total, Index multiple) {
      return part_of(total, parts, std::exchange(number, number / parts) % parts, multiple);
    };
    RunningTile p;
    p.channels = next(blocks_, g_.inner, lanes_), p.columns = next(segments_, g_.w.output, 1);
    p.rows = next(bands_, g_.h.output, 1), p.planes = next(groups_, planes_, 1);
    return p;
  }

  // The elements in a row of a tile's outputs, about at most.
  Index width() const {
    return ceil_div(planes_, groups_) * ceil_div(g_.w.output, segments_) *
           ceil_div(g_.inner, blocks_);
  }

  // The elements of a packed row.
  Index length(const RunningTile& p) const {
    return p.planes.size() * span(p.columns.size()) * p.channels.size();
  }

  // Whether two tiles have the same Moves.
  static bool alike(const RunningTile& a, const RunningTile& b) {
    return a.planes.size() == b.planes.size() && a.channels.size() == b.channels.size() &&
           a.columns.begin == b.columns.begin && a.columns.end == b.columns.end;
  }

  void list_inputs(const RunningTile& p, Moves& moves) const {
    const Index first = g_.w.origin(p.columns.begin);
    const Range cells{greater<Index>(first, 0), lesser(first + span(p.columns.size()), g_.w.input)};
    list(p, cells, first, g_.h.input * g_.w.input, moves);
  }

  // An output has the place of its first tap.
  void list_outputs(const RunningTile& p, Moves& moves) const {
    list(p, p.columns, p.columns.begin, g_.h.output * g_.w.output, moves);
  }

 private:
  // A few packed rows fit L1, and a cell's share of one is whole lines.
  static constexpr Index kRowBytes = 1536, kBlockBytes = 128;

  Index span(Index outputs) const { return outputs + g_.w.reach(); }

  void list(const RunningTile& p, Range cells, Index first, Index plane_cells, Moves& moves) const {
    const Index unit = p.channels.size();
    const Index step = unit == g_.inner ? cells.size() : 1, run = step * unit;
    moves.room = lesser(run, lanes_);
    moves.list.clear();
    for (Index plane = 0; plane < p.planes.size(); ++plane) {
      for (Index w = cells.begin; w < cells.end; w += step) {
        for (Index next = 0; next < run; next += lanes_) {
          const Index at = lesser(next, run - moves.room);
          moves.list.push_back({(plane * span(p.columns.size()) + w - first) * unit + at,
                                (plane * plane_cells + w) * g_.inner + at});
        }
      }
    }
    moves.list.resize(round_up(moves.list.size(), kGroup), Move{moves.list.back()});
  }

  const Geometry& g_;
  const Index lanes_, planes_;
  Index blocks_, segments_, bands_, groups_;  // of channels, columns, rows and planes
};

}  // namespace
}  // namespace poolgrad::cpu
