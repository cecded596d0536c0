// What an op, which knows torch, hands to a kernel, which does not.
#pragma once

#include <cstddef>

#include "core/element.h"
#include "core/geometry.h"

namespace poolgrad {

// What a kernel may ask of torch. Memory is on the tensors' device and lasts until the op returns.
class Services {
 public:
  struct Sorted {
    const int64_t* keys;   // [outer, cells, inner], ascending along cells
    const int64_t* order;  // the cell that each key came from; equal keys keep their order
  };

  virtual int threads() const = 0;
  virtual int device() const = 0;
  virtual void* allocate(size_t bytes) = 0;
  virtual Sorted sort_planes(const int64_t* keys, Index outer, Index cells, Index inner) = 0;

 protected:
  ~Services() = default;
};

// All that the choice of a kernel may depend on. The op has checked the geometry. The tensor
// written is never empty, nor is an input plane.
struct Call {
  Geometry geometry;
  Dtype dtype;
  CodeType code_type;
  Services& services;
  bool minimum = false, coded = false;  // of an op that selects, and whether it writes codes
  // Of a scatter: no flat index repeats within a plane, or the sum there is unspecified. Narrow
  // ones are always distinct.
  bool distinct = false;
  // Tells the CPU's threads how soon to look for an interrupt. Other kernels look for themselves.
  bool reads_every_tap = false;

  bool has_floats() const { return dtype <= Dtype::kBFloat16; }  // float32 or halves
  bool has_tap_codes() const { return !is_flat(code_type); }
  bool has_byte_codes() const { return code_type == CodeType::kByte; }

  Call with(const Geometry& other) const {
    Call call = *this;
    call.geometry = other;
    return call;
  }
};

// The call of an op that has settings of its own.
template <typename Settings>
struct CallWith : Call {
  Settings settings;

  CallWith with(const Geometry& other) const { return {Call::with(other), settings}; }
};

// Dense in the geometry's layout, and aligned to their elements. A tap code that names no input
// counts as "none"; a flat index outside [-1, cells) is an error.
struct Buffers {
  const void *source, *code;
  void *result, *result_code;
};

// Gives f(source, result) with their types, for a call that has floats.
template <typename F>
bool with_floats(const Call& call, const Buffers& b, const F& f) {
  const auto as = [&](auto element) {
    using T = decltype(element);
    return f(static_cast<const T*>(b.source), static_cast<T*>(b.result));
  };
  return call.dtype == Dtype::kFloat32   ? as(float{})
         : call.dtype == Dtype::kFloat16 ? as(Half{})
                                         : as(BFloat16{});
}

// The same for any type.
template <typename F>
bool with_elements(const Call& call, const Buffers& b, const F& f) {
  return with_element(call.dtype, [&](auto element) {
    using T = decltype(element);
    return f(static_cast<const T*>(b.source), static_cast<T*>(b.result));
  });
}

// Gives f(source, code, result), for floats and byte codes, or with kWide, any tap codes.
template <bool kWide, typename F>
bool with_coded_floats(const Call& call, const Buffers& b, const F& f) {
  return with_floats(call, b, [&](auto* source, auto* result) {
    if constexpr (kWide) {
      if (!call.has_byte_codes()) return f(source, static_cast<const int32_t*>(b.code), result);
    }
    return f(source, static_cast<const uint8_t*>(b.code), result);
  });
}

}  // namespace poolgrad
