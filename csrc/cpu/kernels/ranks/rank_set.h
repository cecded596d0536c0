// The ranks that a sliding window holds, a bit for each.
#pragma once

#include "cpu/simd/lanes.h"

namespace poolgrad::cpu {
namespace {

// With kPaged, it also counts the members of each page of 4096 ranks. A search then leaps over
// empty pages, and cells that do not count can be given a rank on a last page of their own.
template <bool kPaged>
class RankSet {
 public:
  static constexpr uint32_t kPage = 4096, kWords = kPage / 64;

  // Empty, on memory for that many pages.
  RankSet(uint64_t* words, int32_t* counts, Index pages) : words_(words), counts_(counts) {
    std::fill_n(words, pages * kWords, 0);
    std::fill_n(counts, pages, 0);
  }

  template <int kChange>
  POOLGRAD_INLINE void toggle(uint32_t rank) {
    words_[rank / 64] ^= uint64_t{1} << rank % 64;
    below_ += kChange * (rank / 64 < word_);
    if constexpr (kPaged) counts_[rank / kPage] += kChange;
  }

  int32_t on_page_of(uint32_t rank) const { return counts_[rank / kPage]; }

  // The member with n others below it. The search starts where the last one ended.
  POOLGRAD_INLINE uint32_t nth(int32_t n) {
    while (below_ > n) {
      while (kPaged && word_ % kWords == 0 && counts_[word_ / kWords - 1] == 0) word_ -= kWords;
      below_ -= __builtin_popcountll(words_[--word_]);
    }
    for (int count; below_ + (count = __builtin_popcountll(words_[word_])) <= n;) {
      below_ += count, word_ = after(word_);
    }
    return word_ * 64 + nth_bit(words_[word_], n - below_);
  }

  // The first member from that rank on, which must exist.
  POOLGRAD_INLINE uint32_t first_from(uint32_t rank) const {
    uint32_t word = rank / 64;
    uint64_t bits = words_[word] >> rank % 64 << rank % 64;
    while (bits == 0) bits = words_[word = after(word)];
    return word * 64 + __builtin_ctzll(bits);
  }

 private:
  POOLGRAD_INLINE uint32_t after(uint32_t word) const {
    ++word;
    while (kPaged && word % kWords == 0 && counts_[word / kWords] == 0) word += kWords;
    return word;
  }

  // Without a branch, since none could be predicted.
  POOLGRAD_INLINE static uint32_t nth_bit(uint64_t bits, int32_t n) {
    uint32_t at = 0;
    for (uint32_t half = 32; half > 0; half /= 2) {
      const int32_t low = __builtin_popcountll(bits >> at & ((uint64_t{1} << half) - 1));
      const int32_t passes = -(low <= n);
      n -= low & passes, at += half & passes;
    }
    return at;
  }

  uint64_t* const words_;
  int32_t* const counts_;
  uint32_t word_ = 0;
  int32_t below_ = 0;  // the members before that word
};

}  // namespace
}  // namespace poolgrad::cpu
