// `scatter` for channels-first windows that are 3 wide with stride 2, the stem of most networks.
// Vectors run along W. Each input sums the outputs that chose it, and is written once.
//
// Counted from the first window's start, input 2q + 1 is tap 1 of output q, and input 2q + 2 is
// both its tap 2 and tap 0 of output q + 1.
#pragma once

#include "simd.h"

namespace poolgrad::cpu {
namespace {

// Inputs 2q + 1 and 2q + 2, for a vector of outputs. With kLast, no output follows the vector.
template <bool kLast, typename T>
POOLGRAD_INLINE Pair sum_3_2(const Reader* row, const Reader* end, const T* values,
                             const uint8_t* code) {
  Floats middle{}, shared{};
  for (; row != end; ++row) {
    const Floats value = load(values + row->offset);
    const Ints tap = load_ints(code + row->offset) - row->code;
    middle += keep(tap == 1, value);
    shared += keep(tap == 2, value);
    if constexpr (kLast) {
      const Ints next = (kLaneNumbers + 1) & (kLanes - 1);
      shared += keep(next != 0, permute(keep(tap == 0, value), next));
    } else {
      shared +=
          keep(load_ints(code + row->offset + 1) == row->code, load(values + row->offset + 1));
    }
  }
  return zip(middle, shared);
}

template <typename T>
POOLGRAD_INLINE void scatter_row_3_2(const Reader* rows, const Reader* end, const Axis& w,
                                     const T* values, const uint8_t* code, T* result) {
  if (w.low == 0) {
    float sum = 0;
    for (const Reader* row = rows; row != end; ++row) {
      sum += keep(splat(-int32_t{code[row->offset] == row->code}),
                  splat(load_one(values + row->offset)))[0];
    }
    store(result, splat(sum), 1);
  }
  T* const row_end = result + w.input;
  result += 1 - w.low;
  const Index last = w.output - kLanes;
  for (Index q = 0; q < last; q += kLanes) {
    const Pair sums = sum_3_2<false>(rows, end, values + q, code + q);
    prefetch_ahead(result + 2 * q, 2 * kLanes * sizeof(T));
    store(result + 2 * q, sums.first), store(result + 2 * q + kLanes, sums.second);
  }
  const Pair sums = sum_3_2<true>(rows, end, values + last, code + last);
  result += 2 * last;
  prefetch_ahead(result, 2 * kLanes * sizeof(T));
  store(result, sums.first), store(result + kLanes, sums.second, row_end - result - kLanes);
  if (row_end - result > 2 * kLanes) row_end[-1] = T{};
}

template <typename T>
bool scatter_3_2(const Call& call, const T* values, const uint8_t* code, T* result) {
  const Geometry& g = call.geometry;
  const Axis& w = g.w;
  const Index beyond = -w.overhang();  // inputs past the last window
  if (g.inner > 1 || w.adaptive || w.kernel != 3 || w.stride != 2 || w.dilation != 1) return false;
  if (w.low > 1 || w.output < kLanes || beyond < -2 || beyond > 1) return false;
  const Index rows = g.outer * g.d.input * g.h.input;
  if (greater(g.d.input, g.h.input) > Readers::kMaxLength || rows < threads_for(call)) return false;

  const RowReaders row_readers(g);
  parallel(call, rows, [&](Range share) {
    const Axis axis = w;  // a copy stays in registers across the stores
    std::vector<Reader> readers;
    T* to = result + share.begin * axis.input;
    for_each_box({g.d.input, g.h.input, 1}, share, [&](Index outer, const Box& box) {
      const Index plane = outer * g.output_cells();
      for (Index h = box.h.begin; h < box.h.end; ++h, to += axis.input) {
        row_readers.list(box.d.begin, h, readers);
        scatter_row_3_2(readers.data(), readers.data() + readers.size(), axis, values + plane,
                        code + plane, to);
      }
    });
  });
  return true;
}

}  // namespace
}  // namespace poolgrad::cpu
