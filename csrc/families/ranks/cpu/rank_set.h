// The ranks that a sliding window holds. Each has a byte, so that a change is a plain store that
// waits for no other. A search reads them 64 at a time, as the bits of a word.
#pragma once

#include "cpu/simd/lanes.h"

namespace poolgrad::cpu {
namespace {

constexpr uint32_t kPage = 4096;

// A rank's byte. Transposing each 8x8 square lets eight shifts put a word's bits in order.
constexpr uint32_t place_of(uint32_t rank) { return rank / 64 * 64 + rank % 8 * 8 + rank / 8 % 8; }

// With kPaged, it also counts the members of each page of ranks, and a search leaps over the empty.
template <bool kPaged>
class RankSet {
 public:
  // Empty, on memory for that many pages.
  RankSet(uint8_t* bytes, int32_t* counts, Index pages) : bytes_(bytes), counts_(counts) {
    std::fill_n(bytes, pages * kPage, 0);
    std::fill_n(counts, pages, 0);
  }

  POOLGRAD_INLINE void insert(uint32_t place) {
    bytes_[place] = 1, below_ += place < pivot_;
    if constexpr (kPaged) ++counts_[place / kPage];
  }

  POOLGRAD_INLINE void erase(uint32_t place) {
    bytes_[place] = 0, below_ -= place < pivot_;
    if constexpr (kPaged) --counts_[place / kPage];
  }

  // The member with n others below it. The search starts where the last one ended.
  POOLGRAD_INLINE uint32_t nth(int32_t n) {
    uint64_t bits = word_at(pivot_);
    while (below_ > n) {
      while (kPaged && pivot_ % kPage == 0 && counts_[pivot_ / kPage - 1] == 0) pivot_ -= kPage;
      below_ -= __builtin_popcountll(bits = word_at(pivot_ -= 64));
    }
    for (int count; below_ + (count = __builtin_popcountll(bits)) <= n;) {
      below_ += count, bits = word_at(pivot_ = after(pivot_));
    }
    return pivot_ + nth_bit(bits, n - below_);
  }

  // The first member of a range, or if it has none, a rank past it. There must be one from `begin`
  // on.
  POOLGRAD_INLINE uint32_t first_of(uint32_t begin, uint32_t end) const {
    uint32_t start = begin / 64 * 64;
    uint64_t bits = word_at(start) >> begin % 64 << begin % 64;
    while (bits == 0 && start + 64 < end) bits = word_at(start = after(start));
    return bits ? start + __builtin_ctzll(bits) : end;
  }

 private:
  POOLGRAD_INLINE uint64_t word_at(uint32_t start) const {
    uint64_t bits = 0;
    for (int i = 7; i >= 0; --i) bits = 2 * bits + read<uint64_t>(bytes_ + start + 8 * i);
    return bits;
  }

  POOLGRAD_INLINE uint32_t after(uint32_t start) const {
    start += 64;
    while (kPaged && start % kPage == 0 && counts_[start / kPage] == 0) start += kPage;
    return start;
  }

  // Finds the byte by its running count, and then the bit likewise. No branch could be predicted.
  POOLGRAD_INLINE static uint32_t nth_bit(uint64_t bits, int32_t n) {
    constexpr uint64_t kEach = 0x0101010101010101;
    const auto passed = [](uint64_t running, uint64_t most) {
      return uint32_t((((most | 0x80) * kEach - running) >> 7 & kEach) * kEach >> 56);
    };
    uint64_t counts = bits - (bits >> 1 & 0x55 * kEach);
    counts = (counts & 0x33 * kEach) + (counts >> 2 & 0x33 * kEach);
    const uint64_t running = ((counts + (counts >> 4)) & 0x0f * kEach) * kEach;
    const uint32_t byte = 8 * passed(running, n);
    const uint64_t spread = (bits >> byte & 0xff) * kEach & 0x8040201008040201;
    const uint64_t ones = (spread + 0x7f * kEach) >> 7 & kEach;
    return byte + passed(ones * kEach, n - (running << 8 >> byte & 0xff));
  }

  uint8_t* const bytes_;
  int32_t* const counts_;
  uint32_t pivot_ = 0;  // the first rank of a word
  int32_t below_ = 0;   // the members before it
};

}  // namespace
}  // namespace poolgrad::cpu
