// The names of csrc/cuda/runtime/machine.h, for the host. Blocks run one after another, and their
// threads as fibers, each until it has to wait for others. This proves indexing and
// synchronisation, and counts traffic; it says nothing of speed, streams or graphs.
#pragma once

#include <cmath>
#include <functional>
#include <typeinfo>
#include <utility>

#include "core/kernel.h"
#include "core/policy.h"

// A request to memory is known by the address of its instruction, so each needs its own.
#ifdef __SANITIZE_ADDRESS__
#define POOLGRAD_DEVICE inline
#else
#define POOLGRAD_DEVICE POOLGRAD_SHARED
#endif
#define POOLGRAD_UNROLL
#define POOLGRAD_UNROLL_4
#define POOLGRAD_NO_UNROLL

namespace poolgrad::cuda {

struct Thread {
  int32_t block, id;
};

struct Settings {
  bool reverse = false;  // threads in descending order, and so few per launch that grids are split
  bool wide = false;     // as for tensors beyond 32 bits
  bool counting = false;
};
extern Settings settings;

// Huge as a float of any size, and as an index.
constexpr int kPoison = 0x7b;

struct Launch {
  const std::type_info& kernel;
  Index blocks, shared_bytes;
  int threads;
  bool cooperates;
  std::function<void(Thread)> run;
};

// Throws where a GPU would refuse the launch, hang or assert.
void emulate(const Launch&);

class Machine {
 public:
  static Index max_threads() { return settings.reverse ? 1000 : Index{1} << 29; }
  static Index max_offset() { return settings.wide ? 0 : Index{1} << 30; }

  explicit Machine(const Services&) {}

  // So that small tensors are planned as those that fill a GPU, and in reverse as those that do
  // not.
  Index multiprocessors() const { return settings.reverse ? 132 : 1; }

  template <typename Block>
  void run(Index blocks, Index shared_bytes, const Block& block) const {
    emulate({typeid(Block), blocks, shared_bytes, Block::kThreads, Block::kCooperates,
             std::cref(block)});
  }
};

// Notes an access to global memory, and checks its alignment.
void access(const void* p, size_t bytes);

template <typename T>
POOLGRAD_DEVICE T read(const T* p) {
  access(p, sizeof(T));
  return *p;
}

template <typename T>
POOLGRAD_DEVICE void write(T* p, T value) {
  access(p, sizeof(T));
  *p = value;
}

char* shared_memory();
void copy_async(void* to, const void* from);
void await_copies();

// Threads must meet at the same line.
bool any_in_block(bool condition, int line = __builtin_LINE());
inline void barrier(int line = __builtin_LINE()) { any_in_block(false, line); }
uint32_t shuffle_bits(uint32_t bits, int mask, int line);

template <typename T>
T shuffle_xor(T value, int mask, int line = __builtin_LINE()) {
  return bit_cast<T>(shuffle_bits(bit_cast<uint32_t>(value), mask, line));
}

inline uint32_t atomic_or(uint32_t* p, uint32_t bits) { return std::exchange(*p, *p | bits); }
inline int32_t atomic_increment(int32_t* p) { return (*p)++; }
inline void atomic_min(int32_t* p, int32_t value) { *p = lesser(*p, value); }
template <typename I>
void atomic_max(I* p, I value) {
  *p = greater(*p, value);
}

template <typename I>
I pinned(I number) {
  return number;
}

inline float exponential(float x) { return std::exp2(x * 1.44269504f); }
inline float reciprocal(float x) { return 1 / x; }
inline uint32_t shift_left(uint32_t bits, uint32_t count) { return count < 32 ? bits << count : 0; }
inline int32_t lowest_bit(uint32_t bits) { return __builtin_ctz(bits); }

template <typename T>
uint32_t winning_lanes(uint32_t tap, uint32_t best) {
  const auto lane = [&](int shift) {
    const T a{static_cast<uint16_t>(tap >> shift)}, b{static_cast<uint16_t>(best >> shift)};
    return Max::wins(widen(a), widen(b)) ? 0xffffu << shift : 0;
  };
  return lane(0) | lane(16);
}

template <typename T>
uint32_t narrow_pair(float low, float high) {
  return narrow<T>(low).bits | uint32_t{narrow<T>(high).bits} << 16;
}

void refuse_value(const char* rule, double got);
#define POOLGRAD_REFUSE(rule, got) ::poolgrad::cuda::refuse_value(rule, static_cast<double>(got))

}  // namespace poolgrad::cuda
