// How an op is declared, and how its kernels, its rows and its calls come by their types:
//
//   inline constexpr Op<QuantileCall> kQuantile{"quantile"};     in the family's header
//   kQuantile.kernel<supports, run>("quantile.fixed")            in a file of kernels
//   kQuantile.row<is_preferred>("quantile.fixed")                in the heuristics
//   serve(cuda, kQuantile.request(call, buffers))                in ops.cpp
//
// A device's table holds the kernels of all ops, so these three forget the types. Op is the only
// place that casts them back.
#pragma once

#include <stdexcept>
#include <string_view>
#include <vector>

#include "core/call.h"

namespace poolgrad {

struct Kernel {
  const char* name;  // the op's, a dot, and its own
  // Whether it gives the right result. When it is also the quickest is for a Row to say.
  bool (*supports)(const Call&);
  // Writes all of the result. Or it gives false, and leaves the work to the next kernel, for what
  // only the buffers show: a NaN, say, or their alignment.
  bool (*run)(const Call&, const void* buffers);
};

// A line of a heuristics file. `lanes` is the width of the variant in question, in floats.
struct Row {
  const char* name;
  bool (*preferred)(const Call&, int lanes);
};

// A call on its way to a kernel. It lasts no longer than the arguments of Op::request.
struct Request {
  std::string_view op;
  const Call& call;
  const void* buffers;
};

inline bool always(const Call&) { return true; }
inline bool always_preferred(const Call&, int /*lanes*/) { return true; }

// The functions of its kernels and rows take these types, or bases of them.
template <typename OwnCall = Call, typename OwnBuffers = Buffers>
class Op {
 public:
  constexpr explicit Op(std::string_view name) : name_(name) {}

  constexpr std::string_view name() const { return name_; }

  template <auto kSupports, auto kRun>
  constexpr Kernel kernel(const char* name) const {
    return {checked(name), ask<kSupports>, run<kRun>};
  }

  template <auto kPreferred = always_preferred>
  constexpr Row row(const char* name) const {
    return {checked(name), ask<kPreferred, int>};
  }

  Request request(const OwnCall& call, const OwnBuffers& buffers) const {
    return {name_, call, &buffers};
  }

 private:
  // Kernels and rows are constants, so it is the compiler that refuses.
  constexpr const char* checked(const char* name) const {
    const std::string_view full = name;
    if (full.substr(0, full.find('.')) != name_) throw std::logic_error("not this op's kernel");
    return name;
  }

  template <auto kQuestion, typename... Rest>
  static bool ask(const Call& call, Rest... rest) {
    return kQuestion(static_cast<const OwnCall&>(call), rest...);
  }

  template <auto kRun>
  static bool run(const Call& call, const void* buffers) {
    return kRun(static_cast<const OwnCall&>(call), *static_cast<const OwnBuffers*>(buffers));
  }

  std::string_view name_;
};

// A kernel as it was compiled: for an instruction set, for CUDA, or ("") in plain C++.
struct Variant {
  Kernel kernel;
  const char* target;
};

// What this library has. Each source file adds its own when the library is loaded. All of an op's
// rows are in one file, so the order of the files does not matter.
struct Offers {
  std::vector<Variant> variants;
  std::vector<Row> rows;
};

inline Offers& offers() {
  static Offers all;
  return all;
}

template <size_t kCount>
bool offer(const Kernel (&kernels)[kCount], const char* target) {
  for (const Kernel& kernel : kernels) offers().variants.push_back({kernel, target});
  return true;
}

template <size_t kCount>
bool offer(const Row (&rows)[kCount]) {
  for (const Row& row : rows) offers().rows.push_back(row);
  return true;
}

}  // namespace poolgrad
