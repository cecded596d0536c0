// A thread's working memory.
#pragma once

#include <memory>
#include <new>

#include "../portable.h"

namespace poolgrad::cpu {

// Uninitialised, and aligned to a cache line.
template <typename T>
class Scratch {
 public:
  explicit Scratch(Index count) : memory_(::operator new(count * sizeof(T), kLine)) {}
  T* data() const { return static_cast<T*>(memory_.get()); }

 private:
  static constexpr std::align_val_t kLine{64};
  struct Free {
    void operator()(void* memory) const { ::operator delete(memory, kLine); }
  };
  std::unique_ptr<void, Free> memory_;
};

}  // namespace poolgrad::cpu
