// Gives a family's ops to torch's dispatcher.
#pragma once

#include <torch/csrc/stable/library.h>

#include <cstring>
#include <string>

namespace poolgrad {

// Exported programs store the schemas, so a new argument needs a new op.
struct Definition {
  void (*boxed)(StableIValue*, uint64_t, uint64_t);  // a TORCH_BOX, or null if it is in Python
  const char* schema;

  std::string name() const { return {schema, std::strcspn(schema, "(")}; }
};

}  // namespace poolgrad

// The functions serve CUDA tensors too, which Python sends here once it has tested their GPU.
#define POOLGRAD_DEFINE(definitions)                           \
  STABLE_TORCH_LIBRARY_FRAGMENT(poolgrad, m) {                 \
    for (const Definition& op : definitions) m.def(op.schema); \
  }                                                            \
  STABLE_TORCH_LIBRARY_IMPL(poolgrad, CPU, m) {                \
    for (const Definition& op : definitions) {                 \
      if (op.boxed) m.impl(op.name().c_str(), op.boxed);       \
    }                                                          \
  }
