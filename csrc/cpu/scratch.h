// A thread's working memory.
#pragma once

#include <cstdlib>
#include <memory>
#include <new>

#include "../portable.h"

namespace poolgrad::cpu {

// Uninitialised, and aligned to a cache line.
template <typename T>
class Scratch {
 public:
  explicit Scratch(Index count)
      : memory_(std::aligned_alloc(64, (count * sizeof(T) / 64 + 1) * 64)) {
    if (!memory_) throw std::bad_alloc();
  }

  T* data() const { return static_cast<T*>(memory_.get()); }

 private:
  struct Free {
    void operator()(void* memory) const { std::free(memory); }
  };
  std::unique_ptr<void, Free> memory_;
};

}  // namespace poolgrad::cpu
