// The line between the ops, which know torch, and the kernels, which do not.
#pragma once

#include <cstddef>

#include "bands.h"
#include "element.h"
#include "geometry.h"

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

// The ops have checked the geometry, and the tensors are dense in its layout and aligned to their
// elements. The tensor written is never empty, nor is an input plane.
struct Call {
  Geometry geometry;
  Dtype dtype;
  CodeType code_type;
  Services& services;
};

// One backend: an instruction set, or CUDA. Each function writes all of its result. A tap code that
// names no input counts as "none"; a flat index outside [-1, cells) is an error.
struct Kernels {
  const char* name;

  // `code` is null when none is wanted. Never called with flat codes.
  void (*select)(const Call&, bool minimum, const void* input, void* values, void* code);

  // Sums in ascending output order, starting from +0. `distinct` promises that no flat index
  // repeats within a plane; if one does, the sum there is unspecified. Narrow ones are always
  // distinct.
  void (*scatter)(const Call&, bool distinct, const void* values, const void* code, void* result);

  void (*gather)(const Call&, const void* input, const void* code, void* result);

  // Turns tap codes into flat indices.
  void (*locate)(const Call&, const void* code, int64_t* indices);

  // Copies flat indices into codes of the call's type, with -1 for each that comes again later in
  // its plane.
  void (*keep_last)(const Call&, const int64_t* indices, void* kept);

  // Integers come only with uniform filters, untransposed, and their division truncates.
  void (*resample)(const Call&, const Resampling&, const void* input, void* result);
};

// A shared library offers its backend through a C function of this name and type.
constexpr const char* kEntryPoint = "poolgrad_kernels";
using EntryPoint = const Kernels* (*)();

}  // namespace poolgrad
