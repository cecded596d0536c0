// What the CPU's kernels of the segments family share. The work is cut up and dealt to threads in
// one place, and a kernel brings only its innermost loops.
#pragma once

#include "families/segments/segments.h"

namespace poolgrad::cpu {

constexpr int kPieceBits = 8;
constexpr Index kPieceRows = 1 << kPieceBits, kPieceChannels = 1024;

// What the sums of a group's pieces are added in.
template <typename T>
using PiecesSum = std::conditional_t<std::is_integral_v<T>, int64_t, double>;

// Some members of one group, in some channels. There is at least one of each.
struct Piece {
  // How many entries of `order` may be read past the last. They are mostly of the next pieces.
  static constexpr Index kLookahead = 32;

  const void* source;    // the first channel of row `base`
  const int32_t* order;  // the members' rows, less `base`; ascending
  int32_t base;
  Index count, channels;
  bool whole;        // If so, `values` are results. If not, they are partial, in the wide type.
  void* values;      // of the first channel, as are the winners
  int32_t* winners;  // null for a sum
  Index step;        // from one channel of those to the next
};

// A guess from a few entries, by which kernels that exist to spare the sort stand aside.
inline bool seems_to_ascend(const int64_t* index, Index rows) {
  const Index step = rows / 64 + 1;
  for (Index row = step; row < rows; row += step) {
    if (index[row] < index[row - step] || index[row] < index[row - 1]) return false;
  }
  return true;
}

// Serves a select or a sum. A piece has at least 16 channels if the call has.
void reduce_in_pieces(const SegmentsCall&, const Buffers&,
                      void (*reduce)(const Segments&, const Piece&));

template <typename T>
struct RowArithmetic {
  Wide<T> (*dot)(const T* a, const T* b, Index count);
  void (*add_scaled)(Wide<T>* sums, Wide<T> scale, const T* row, Index count);
};

// Serves any of the three ops of a LinearGather. Rows are cut only at multiples of 16.
template <typename T>
void follow_winners(const LinearGatherCall&, const Buffers&, RowArithmetic<T>);

}  // namespace poolgrad::cpu
