// The tensors of a tile, which its threads read and write a few rows of a column at a time.
#pragma once

#include "families/weighted/cuda/axes.h"

namespace poolgrad::cuda::weighted {

// An address in global memory, so many steps on. Written in any plainer way, it takes nvcc three
// instructions, and not one.
POOLGRAD_DEVICE char* stepped(char* p, uint32_t count, uint32_t step) {
#ifdef __CUDA_ARCH__
  asm("{ .reg .u32 low, high; mov.b64 {low, high}, %0; mad.lo.cc.u32 low, %1, %2, low;"
      " madc.hi.u32 high, %1, %2, high; mov.b64 %0, {low, high}; }"
      : "+l"(p)
      : "r"(count), "r"(step));
  __builtin_assume(__isGlobal(p));
  return p;
#else
  return p + uint64_t{count} * step;
#endif
}

// Steps are in bytes. Lanes go `across`, a block marches `down`, and other blocks are `beside` it.
struct Strided {
  char* data;
  Index outer, beside, inner;
  uint32_t down, across;
};

// The places of a launch's tensors. Maps are floats that lie at the sources.
constexpr int kInputs = 0, kMaps = 2, kGrad = 7, kResults = 8, kTensors = kResults + kMostResults;

struct Tensors {
  Strided at[kTensors];
  uint32_t present;  // a bit for each
  Dtype input_type, result_type;
  Measure measure;
  float constants[2];
  bool mixes;
  bool partial;  // whether the results are the sums of cells, for a launch along D to finish
  float factor;  // of a gradient
};

template <int kCount>
struct ListedRows {
  static constexpr int kSize = kCount;

  uint32_t limit;  // in one comparison, leaves out the negative rows, or all
  int32_t rows[kCount];

  POOLGRAD_DEVICE static ListedRows if_there(bool any) {
    return {uint32_t(pinned(any ? INT32_MAX : 0)), {}};
  }

  POOLGRAD_DEVICE bool has(int i) const { return uint32_t(rows[i]) < limit; }
  POOLGRAD_DEVICE int32_t operator[](int i) const { return rows[i]; }
};

template <int kCount>
struct EvenRows {
  static constexpr int kSize = kCount;

  int32_t first, step, count;

  POOLGRAD_DEVICE bool has(int i) const { return i < count; }
  POOLGRAD_DEVICE int32_t operator[](int i) const { return first + i * step; }
};

template <typename F>
POOLGRAD_DEVICE void with_type(Dtype type, const F& f) {
  if (type == Dtype::kFloat32) return f(float{});
  if (type == Dtype::kBFloat16) return f(BFloat16{});
  return type == Dtype::kFloat16 ? f(Half{}) : f(uint8_t{});
}

template <typename Rows>
struct Column {
  static constexpr int kSize = Rows::kSize;
  using Values = Fields<float, kSize>;

  const Tensors& tensors;
  char* const* planes;  // of each tensor, the block's own
  int32_t column, channel;
  bool has_channels;
  Rows rows;

  POOLGRAD_DEVICE bool has(int tensor) const { return tensors.present >> tensor & 1; }

  POOLGRAD_DEVICE char* top(int tensor) const {
    char* const p = stepped(planes[tensor], column, tensors.at[tensor].across);
    return has_channels ? stepped(p, channel, uint32_t(tensors.at[tensor].inner)) : p;
  }

  // Of tensors in a row. Rows that are missing give zeros. All the loads are in flight together.
  template <int kCount, typename T = float>
  POOLGRAD_DEVICE Fields<Values, kCount> get(int first) const {
    T loaded[kCount][kSize] = {};
    POOLGRAD_UNROLL
    for (int n = 0; n < kCount; ++n) {
      char* const p = top(first + n);
      POOLGRAD_UNROLL
      for (int i = 0; i < kSize; ++i) {
        const T* const at = reinterpret_cast<T*>(stepped(p, rows[i], tensors.at[first + n].down));
        if (rows.has(i)) loaded[n][i] = read(at);
      }
    }
    Fields<Values, kCount> values;
    POOLGRAD_UNROLL
    for (int i = 0; i < kCount * kSize; ++i) {
      values[i / kSize][i % kSize] = float(widen(loaded[i / kSize][i % kSize]));
    }
    return values;
  }

  template <int kCount>
  POOLGRAD_DEVICE Fields<Values, kCount> inputs(bool mixes = false) const {
    Fields<Values, kCount> values;
    with_type(tensors.input_type, [&](auto t) { values = get<kCount, decltype(t)>(kInputs); });
    POOLGRAD_UNROLL
    for (int i = 0; i < kSize; ++i) {
      if (mixes) mix(values[0][i], values[kCount - 1][i]);
    }
    return values;
  }

  template <typename T = float, typename Value>
  POOLGRAD_DEVICE void put(int tensor, const Value& value) const {
    char* const p = top(tensor);
    POOLGRAD_UNROLL
    for (int i = 0; i < kSize; ++i) {
      T* const at = reinterpret_cast<T*>(stepped(p, rows[i], tensors.at[tensor].down));
      if constexpr (std::is_same_v<T, uint8_t>) {
        if (rows.has(i)) write(at, uint8_t(rounded_to_byte(value(i))));
      } else {
        if (rows.has(i)) write(at, narrow<T>(value(i)));
      }
    }
  }

  template <typename Value>
  POOLGRAD_DEVICE void put_result(const Value& value) const {
    with_type(tensors.result_type, [&](auto t) { put<decltype(t)>(kResults, value); });
  }
};

}  // namespace poolgrad::cuda::weighted
