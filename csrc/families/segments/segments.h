// Ops on groups of rows that the data decides, and on the winners of a linear layer.
#pragma once

#include "core/kernel.h"

namespace poolgrad {

// How a sample's rows are grouped.
enum class GroupBy {
  kMask,     // a byte per row; those that are not zero make the one group
  kIndex,    // an int64 per row, the number of its group
  kOffsets,  // size + 1 ascending int64; a row before the first or from the last on has no group
};

enum class Reduction { kMax, kMin, kSum, kMean };

// Its geometry is one row of numbers, and it gives a bool for each.
inline constexpr Op<> kSegmentMask{"segment_mask"};

// What that takes. Any other float is a weight or a term to add, and so is a negative integer.
template <typename W>
POOLGRAD_SHARED bool is_mask_entry(W value) {
  return std::is_integral_v<W> ? value >= 0 : (value == 0) | (value == 1);
}

// In elements.
struct Steps {
  Index sample, row, channel;

  POOLGRAD_SHARED Index at(Index s, Index r, Index c) const {
    return s * sample + r * row + c * channel;
  }
};

// The settings of the segment ops. Each sample has `rows` rows, which may be none, in `size`
// groups. Both fit in int32. The kernels check the groups.
//
//                     source   code      result   result_code
//   segment_select    rows     groups    groups   winners: int32, like the result; a row or -1
//   segment_sum       rows     groups    groups   counts: int32, [samples, size]
//   segment_spread    groups   groups    rows
//   segment_scatter   groups   winners   rows
//   segment_gather    rows     winners   groups
//
// A winner that is no row counts as none. Where winners repeat, which of them a scatter keeps is
// unspecified.
struct Segments {
  Index samples, channels, rows, size;
  bool channels_last;  // with a single channel, never
  GroupBy by;
  bool covering;  // whether offsets must leave no row out
  bool sorted;    // whether an index must not decrease, in a select or a sum
  Reduction reduction;
  Steps source;  // Of a select or a sum, it may be a slice: only its innermost axis is dense.
  const int32_t* counts;  // A spread divides by these, if it has them, as a mean does.

  POOLGRAD_SHARED bool selects() const { return reduction <= Reduction::kMin; }

  // Of a dense tensor with that many rows, or groups.
  POOLGRAD_SHARED Steps dense(Index count) const {
    return {count * channels, channels_last ? channels : 1, channels_last ? 1 : count};
  }
};

using SegmentsCall = CallWith<Segments>;
inline constexpr Op<SegmentsCall> kSegmentSelect{"segment_select"};
inline constexpr Op<SegmentsCall> kSegmentSum{"segment_sum"};
inline constexpr Op<SegmentsCall> kSegmentSpread{"segment_spread"};
inline constexpr Op<SegmentsCall> kSegmentScatter{"segment_scatter"};
inline constexpr Op<SegmentsCall> kSegmentGather{"segment_gather"};

// A long group is reduced in pieces of 2^bits members, counted from its start, so that its result
// depends on nothing but its own rows. With all the groups' members in one list, each stretch of
// 2^bits holds the start of at most one long group, and of at most one later piece. So each piece
// finds a slot of its own for its partial result, without a scan.
POOLGRAD_SHARED Index slot_of_piece(Index position, int bits, bool first) {
  return 2 * (position >> bits) + first;
}

// Calls f with a value of the element type of a segment op, whose only integers are int64.
template <typename F>
bool with_segment_element(Dtype dtype, const F& f) {
  return with_element(dtype, [&](auto element) {
    using T = decltype(element);
    return f(std::conditional_t<std::is_integral_v<T>, int64_t, T>{}), true;
  });
}

// The same for ops that only move elements.
template <typename F>
bool with_segment_bits(Dtype dtype, const F& f) {
  const Index bytes = size_of(dtype);
  return bytes == 2 ? f(uint16_t{}) : bytes == 4 ? f(uint32_t{}) : f(uint64_t{}), true;
}

// The settings of the three derivatives of
//   the sum, over samples s and features f, of grad[s, f] * dot(input[s, winners[s, f]],
//   weight[f]):
// linear_gather by grad, linear_gather_grad_input and linear_gather_grad_weight. None of the sizes
// is 0, and rows and features fit in int32. The code is the winners, in int64; one that is no row
// counts as none.
struct LinearGather {
  Index samples, rows, width, features;
  const void *grad, *input, *weight;  // null for the one that the op gives
  Steps input_steps;                  // The others are dense.

  POOLGRAD_SHARED bool is_row(int64_t winner) const { return winner >= 0 && winner < rows; }
};

using LinearGatherCall = CallWith<LinearGather>;
inline constexpr Op<LinearGatherCall> kLinearGather{"linear_gather"};
inline constexpr Op<LinearGatherCall> kLinearGatherGradInput{"linear_gather_grad_input"};
inline constexpr Op<LinearGatherCall> kLinearGatherGradWeight{"linear_gather_grad_weight"};

// Calls f with a value of a floating-point type.
template <typename F>
bool with_real_element(Dtype dtype, const F& f) {
  return with_element(dtype, [&](auto element) {
    using T = decltype(element);
    return f(std::conditional_t<std::is_integral_v<T>, double, T>{}), true;
  });
}

}  // namespace poolgrad
