// Elements that are moved by one instruction, and the selection rule on 32-bit words of them.
#pragma once

#include "../policy.h"
#include "launch.h"

namespace poolgrad::cuda {

// Wider packs than 16 bytes are moved 16 at a time.
template <typename T, int kCount>
struct alignas(lesser<size_t>(sizeof(T) * kCount, 16)) Pack {
  T at[kCount];
};

template <typename T>
constexpr int kPerPack = 16 / sizeof(T);

template <int kCount, typename T>
bool is_aligned(const T* p) {
  return reinterpret_cast<uintptr_t>(p) % alignof(Pack<T, kCount>) == 0;
}

// Memory is reached in whole words, which shifts then take apart: nvcc would split an access to a
// struct of narrower members, or a memcpy, into single bytes.
template <int kWords>
POOLGRAD_SHARED Pack<uint32_t, kWords> load_words(const void* p) {
#ifdef __CUDA_ARCH__
  Pack<uint32_t, kWords> words;
  if constexpr (kWords == 1) {
    words = {{__ldg(static_cast<const uint32_t*>(p))}};
  } else if constexpr (kWords == 2) {
    const uint2 v = __ldg(static_cast<const uint2*>(p));
    words = {{v.x, v.y}};
  } else {
    POOLGRAD_UNROLL
    for (int i = 0; i < kWords; i += 4) {
      const uint4 v = __ldg(static_cast<const uint4*>(p) + i / 4);
      words.at[i] = v.x, words.at[i + 1] = v.y, words.at[i + 2] = v.z, words.at[i + 3] = v.w;
    }
  }
  return words;
#else
  return *static_cast<const Pack<uint32_t, kWords>*>(p);  // UBSan checks the alignment
#endif
}

template <int kWords>
POOLGRAD_SHARED void store_words(void* p, const Pack<uint32_t, kWords>& words) {
  *static_cast<Pack<uint32_t, kWords>*>(p) = words;
}

template <int kCount, typename T>
POOLGRAD_SHARED Pack<T, kCount> load(const T* p) {
  constexpr int kPerWord = 4 / sizeof(T);
  const auto words = load_words<kCount / kPerWord>(p);
  Pack<T, kCount> pack;
  POOLGRAD_UNROLL
  for (int i = 0; i < kCount; ++i) {
    pack.at[i] = bit_cast<T>(Bits<T>(words.at[i / kPerWord] >> 32 / kPerWord * (i % kPerWord)));
  }
  return pack;
}

template <int kCount, typename T>
POOLGRAD_SHARED void store(T* p, const Pack<T, kCount>& pack) {
  constexpr int kPerWord = 4 / sizeof(T);
  Pack<uint32_t, kCount / kPerWord> words{};
  POOLGRAD_UNROLL
  for (int i = 0; i < kCount; ++i) {
    words.at[i / kPerWord] |= uint32_t{bit_cast<Bits<T>>(pack.at[i])}
                              << 32 / kPerWord * (i % kPerWord);
  }
  store_words(p, words);
}

// The best taps so far of one float or of two halves, which stay packed, each with its code.
template <typename T>
struct Best {
  static constexpr uint32_t kEach = kIsHalf<T> ? 0x10001 : 1;  // times a code, puts it in each lane
  static constexpr uint32_t kSigns = kIsHalf<T> ? 0x80008000 : 0x80000000;

  uint32_t value, code;

  // For a maximum. A minimum flips the signs on the way in and out.
  POOLGRAD_SHARED void meet(Best tap) {
    if constexpr (kIsHalf<T>) {
      const uint32_t wins = winning_lanes(tap.value, value);
      value = (tap.value & wins) | (value & ~wins);
      code = (tap.code & wins) | (code & ~wins);
    } else {
      const bool wins = Max::wins(bit_cast<float>(tap.value), bit_cast<float>(value));
      value = wins ? tap.value : value;
      code = wins ? tap.code : code;
    }
  }

  POOLGRAD_SHARED static uint32_t winning_lanes(uint32_t tap, uint32_t best) {
#ifdef __CUDA_ARCH__
    using Two = std::conditional_t<std::is_same_v<T, Half>, __half2, __nv_bfloat162>;
    const Two a = reinterpret_cast<const Two&>(tap), b = reinterpret_cast<const Two&>(best);
    return __hgt2_mask(a, b) | __hneu2_mask(a, a);
#else
    const auto lane = [&](int shift) {
      const T a{static_cast<uint16_t>(tap >> shift)}, b{static_cast<uint16_t>(best >> shift)};
      return Max::wins(widen(a), widen(b)) ? 0xffffu << shift : 0;
    };
    return lane(0) | lane(16);
#endif
  }
};

}  // namespace poolgrad::cuda
