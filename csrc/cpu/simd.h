// A thin layer over the compiler's vectors, at the target's width. Every element type is computed
// in float lanes, and every code in int32 lanes. Conversions use intrinsics, since g++ spends
// dozens of instructions on a __builtin_convertvector between widths.
#pragma once

#include "targets.h"

#define POOLGRAD_INLINE inline __attribute__((always_inline))
#define POOLGRAD_INLINE_LAMBDA __attribute__((always_inline))

namespace poolgrad::cpu {
namespace {

#ifdef POOLGRAD_AVX2
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

// Vectors worked on together, to hide latency and share a loop's overhead.
constexpr int kGroup = 4;

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));

template <typename V>
POOLGRAD_INLINE V read(const void* from) {
  V v;
  std::memcpy(&v, from, sizeof v);
  return v;
}

template <typename V>
POOLGRAD_INLINE void write(void* to, V v) {
  std::memcpy(to, &v, sizeof v);
}

POOLGRAD_INLINE Floats splat(float x) { return x - Floats{}; }
POOLGRAD_INLINE Ints splat(int32_t x) { return x - Ints{}; }

// Lanes of a, then of b, numbered from 0.
template <int... kPicks>
POOLGRAD_INLINE Floats shuffle(Floats a, Floats b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, kPicks...);
#else
  return __builtin_shuffle(a, b, Ints{kPicks...});
#endif
}

struct Pair {
  Floats first, second;
};

// What each target spells its own way:
//   blend       a where the mask is set, else b
//   larger      a > b ? a : b, so b on a tie or a NaN; smaller likewise
//   unzip, zip  two vectors to their even and odd lanes, and back
//   load_ints   unsigned 8 or 16 bits to lanes; store_ints keeps the low bits of lanes that fit
//   load_high   16 bits to the high half of each lane; store_high is the reverse
#if defined(POOLGRAD_AVX2)

constexpr Ints kLaneNumbers{0, 1, 2, 3, 4, 5, 6, 7};

POOLGRAD_INLINE Floats blend(Ints mask, Floats a, Floats b) {
  return _mm256_blendv_ps(b, a, Floats(mask));
}
POOLGRAD_INLINE Floats larger(Floats a, Floats b) { return _mm256_max_ps(a, b); }
POOLGRAD_INLINE Floats smaller(Floats a, Floats b) { return _mm256_min_ps(a, b); }
POOLGRAD_INLINE unsigned lane_bits(Ints mask) { return _mm256_movemask_ps(Floats(mask)); }

POOLGRAD_INLINE Pair swap_halves(Floats a, Floats b) {
  return {_mm256_permute2f128_ps(a, b, 0x20), _mm256_permute2f128_ps(a, b, 0x31)};
}
POOLGRAD_INLINE Pair unzip(Floats a, Floats b) {
  const auto [low, high] = swap_halves(a, b);
  return {_mm256_shuffle_ps(low, high, 0x88), _mm256_shuffle_ps(low, high, 0xdd)};
}
POOLGRAD_INLINE Pair zip(Floats a, Floats b) {
  return swap_halves(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
}

POOLGRAD_INLINE Ints load_ints(const uint8_t* p) {
  return Ints(_mm256_cvtepu8_epi32(_mm_loadu_si64(p)));
}
POOLGRAD_INLINE __m128i pack_words(Ints v) {
  const __m256i x = __m256i(v);
  return _mm_packus_epi32(_mm256_castsi256_si128(x), _mm256_extracti128_si256(x, 1));
}
POOLGRAD_INLINE void store_ints(uint8_t* p, Ints v) {
  write(p, _mm_cvtsi128_si64(_mm_packus_epi16(pack_words(v), pack_words(v))));
}

// One shuffle each way, within the halves of a vector.
POOLGRAD_INLINE Ints load_high(const uint16_t* p) {
  const __m256i both = _mm256_broadcastsi128_si256(read<__m128i>(p));
  return Ints(_mm256_shuffle_epi8(both, __m256i(0x01008080 + 0x02020000 * kLaneNumbers)));
}
POOLGRAD_INLINE void store_high(uint16_t* p, Ints v) {
  const __m256i words = _mm256_shuffle_epi8(__m256i(v), _mm256_set1_epi64x(0x0f0e0b0a07060302));
  write(p, _mm256_castsi256_si128(_mm256_permute4x64_epi64(words, 0x08)));
}

POOLGRAD_INLINE Floats load(const Half* p) { return _mm256_cvtph_ps(read<__m128i>(p)); }
POOLGRAD_INLINE void store(Half* p, Floats v) {
  write(p, _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

#else

constexpr Ints kLaneNumbers{0, 1, 2, 3};

POOLGRAD_INLINE Floats blend(Ints mask, Floats a, Floats b) {
  return Floats((mask & Ints(a)) | (~mask & Ints(b)));
}
POOLGRAD_INLINE Pair unzip(Floats a, Floats b) {
  return {shuffle<0, 2, 4, 6>(a, b), shuffle<1, 3, 5, 7>(a, b)};
}
POOLGRAD_INLINE Pair zip(Floats a, Floats b) {
  return {shuffle<0, 4, 1, 5>(a, b), shuffle<2, 6, 3, 7>(a, b)};
}

#if defined(__x86_64__)

POOLGRAD_INLINE Floats larger(Floats a, Floats b) { return _mm_max_ps(a, b); }
POOLGRAD_INLINE Floats smaller(Floats a, Floats b) { return _mm_min_ps(a, b); }
POOLGRAD_INLINE unsigned lane_bits(Ints mask) { return _mm_movemask_ps(Floats(mask)); }

POOLGRAD_INLINE Ints load_ints(const uint8_t* p) {
  const __m128i words = _mm_unpacklo_epi8(_mm_cvtsi32_si128(read<int32_t>(p)), __m128i{});
  return Ints(_mm_unpacklo_epi16(words, __m128i{}));
}
POOLGRAD_INLINE Ints load_ints(const uint16_t* p) {
  return Ints(_mm_unpacklo_epi16(_mm_cvtsi64_si128(read<int64_t>(p)), __m128i{}));
}
POOLGRAD_INLINE void store_ints(uint16_t* p, Ints v) {
  const __m128i extended = __m128i(Ints(Words(v) << 16) >> 16);  // SSE2 packs only signed words
  write(p, _mm_cvtsi128_si64(_mm_packs_epi32(extended, extended)));
}
POOLGRAD_INLINE void store_ints(uint8_t* p, Ints v) {
  const __m128i words = _mm_packs_epi32(__m128i(v), __m128i(v));
  write(p, _mm_cvtsi128_si32(_mm_packus_epi16(words, words)));
}

// The vector forms of widen and narrow in element.h.
POOLGRAD_INLINE Floats load(const Half* p) {
  const Ints half = load_ints(&p->bits), magnitude = half & 0x7fff;
  const Ints normal = (magnitude << 13) + 0x38000000 + ((magnitude >= 0x7c00) & 0x38000000);
  const Floats subnormal = __builtin_convertvector(magnitude, Floats) * 0x1p-24f;
  const Words sign = Words(half & 0x8000) << 16;
  return Floats(Words(blend(magnitude < 0x0400, subnormal, Floats(normal))) | sign);
}
POOLGRAD_INLINE void store(Half* p, Floats v) {
  const Ints magnitude = Ints(v) & 0x7fffffff;
  Ints bits = (magnitude - 0x38000000 + 0xfff + (magnitude >> 13 & 1)) >> 13;
  bits = magnitude < 0x38800000 ? Ints(Floats(magnitude) + 0.5f) : bits;
  bits = magnitude >= 0x47800000 ? 0x7c00 | ((magnitude > 0x7f800000) & 0x200) : bits;
  store_ints(&p->bits, bits | (Ints(v) >> 16 & 0x8000));
}

#elif defined(__aarch64__)

POOLGRAD_INLINE Floats larger(Floats a, Floats b) { return blend(a > b, a, b); }
POOLGRAD_INLINE Floats smaller(Floats a, Floats b) { return blend(a < b, a, b); }
POOLGRAD_INLINE unsigned lane_bits(Ints mask) { return vaddvq_s32(mask & (1 << kLaneNumbers)); }

POOLGRAD_INLINE Ints load_ints(const uint8_t* p) {
  return Ints(vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(read<uint32_t>(p))))));
}
POOLGRAD_INLINE Ints load_ints(const uint16_t* p) { return Ints(vmovl_u16(read<uint16x4_t>(p))); }
POOLGRAD_INLINE void store_ints(uint16_t* p, Ints v) { write(p, vmovn_s32(v)); }
POOLGRAD_INLINE void store_ints(uint8_t* p, Ints v) {
  const int8x8_t bytes = vmovn_s16(vcombine_s16(vmovn_s32(v), vmovn_s32(v)));
  write(p, vget_lane_s32(vreinterpret_s32_s8(bytes), 0));
}

POOLGRAD_INLINE Floats load(const Half* p) { return vcvt_f32_f16(read<float16x4_t>(p)); }
POOLGRAD_INLINE void store(Half* p, Floats v) { write(p, vcvt_f16_f32(v)); }

#else
#error "poolgrad has kernels for x86-64 and AArch64 only"
#endif

POOLGRAD_INLINE Ints load_high(const uint16_t* p) { return Ints(Words(load_ints(p)) << 16); }
POOLGRAD_INLINE void store_high(uint16_t* p, Ints v) { store_ints(p, Ints(Words(v) >> 16)); }

#endif

POOLGRAD_INLINE Ints blend(Ints mask, Ints a, Ints b) {
  return Ints(blend(mask, Floats(a), Floats(b)));
}
POOLGRAD_INLINE bool any(Ints mask) { return lane_bits(mask) != 0; }

// Lane i of the result is f(i).
template <typename F>
POOLGRAD_INLINE Floats from_lanes(const F& f) {
#ifdef POOLGRAD_AVX2
  return Floats{f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7)};
#else
  return Floats{f(0), f(1), f(2), f(3)};
#endif
}

// Lane i of the result is lane picks[i] of v.
POOLGRAD_INLINE Floats permute(Floats v, Ints picks) {
#ifdef POOLGRAD_AVX2
  return _mm256_permutevar8x32_ps(v, __m256i(picks));
#else
  return from_lanes([&](int i) { return v[picks[i]]; });
#endif
}

template <int kPhase, int... kLane>
POOLGRAD_INLINE Floats every_third(const Floats (&v)[3], std::integer_sequence<int, kLane...>) {
  const Floats early = shuffle<(3 * kLane + kPhase) % (2 * kLanes)...>(v[0], v[1]);
  return shuffle<(3 * kLane + kPhase < 2 * kLanes ? kLane : 3 * kLane + kPhase - kLanes)...>(early,
                                                                                             v[2]);
}

// Deals consecutive elements out like cards: v[p] gets elements p, p + kHands, and so on.
template <int kHands>
POOLGRAD_INLINE void deal(Floats (&v)[kHands]) {
  if constexpr (kHands == 2) {
    const Pair both = unzip(v[0], v[1]);
    v[0] = both.first, v[1] = both.second;
  } else if constexpr (kHands == 3) {
    constexpr std::make_integer_sequence<int, kLanes> lanes{};
    const Floats a = every_third<0>(v, lanes), b = every_third<1>(v, lanes);
    v[2] = every_third<2>(v, lanes), v[0] = a, v[1] = b;
  } else if constexpr (kHands == 4) {
    const Pair low = unzip(v[0], v[1]), high = unzip(v[2], v[3]);
    const Pair even = unzip(low.first, high.first), odd = unzip(low.second, high.second);
    v[0] = even.first, v[1] = odd.first, v[2] = even.second, v[3] = odd.second;
  }
}

// The inverse of deal, for two or four hands.
template <int kHands>
POOLGRAD_INLINE void collect(Floats (&v)[kHands]) {
  if constexpr (kHands == 2) {
    const Pair both = zip(v[0], v[1]);
    v[0] = both.first, v[1] = both.second;
  } else {
    const Pair even = zip(v[0], v[2]), odd = zip(v[1], v[3]);
    const Pair low = zip(even.first, odd.first), high = zip(even.second, odd.second);
    v[0] = low.first, v[1] = low.second, v[2] = high.first, v[3] = high.second;
  }
}

// Like unzip, but cheaper: it leaves the lanes in an order that in_order puts right, or makes.
POOLGRAD_INLINE Pair unzip_halves(Floats a, Floats b) {
#ifdef POOLGRAD_AVX2
  return {_mm256_shuffle_ps(a, b, 0x88), _mm256_shuffle_ps(a, b, 0xdd)};
#else
  return unzip(a, b);
#endif
}
template <typename V>
POOLGRAD_INLINE V in_order(V v) {
#ifdef POOLGRAD_AVX2
  return V(_mm256_permute4x64_pd(__m256d(v), 0xd8));
#else
  return v;
#endif
}

// v[i] is column i of the square whose rows start `pitch` apart.
POOLGRAD_INLINE void load_transposed(const float* p, Index pitch, Floats (&v)[kLanes]) {
#ifdef POOLGRAD_AVX2
  // The loads exchange the halves, which leaves the shuffles within them.
  for (int i = 0; i < kLanes; i += 4) {
    Floats r[4];
    for (int j = 0; j < 4; ++j)
      r[j] = _mm256_loadu2_m128(p + (j + 4) * pitch + i, p + j * pitch + i);
    const Floats a = _mm256_unpacklo_ps(r[0], r[1]), b = _mm256_unpacklo_ps(r[2], r[3]);
    const Floats c = _mm256_unpackhi_ps(r[0], r[1]), d = _mm256_unpackhi_ps(r[2], r[3]);
    v[i] = _mm256_shuffle_ps(a, b, 0x44), v[i + 1] = _mm256_shuffle_ps(a, b, 0xee);
    v[i + 2] = _mm256_shuffle_ps(c, d, 0x44), v[i + 3] = _mm256_shuffle_ps(c, d, 0xee);
  }
#else
  for (int i = 0; i < kLanes; ++i) v[i] = read<Floats>(p + i * pitch);
  collect(v);
#endif
}

POOLGRAD_INLINE Floats sum_of(const Floats (&v)[kGroup]) { return (v[0] + v[1]) + (v[2] + v[3]); }

POOLGRAD_INLINE float sum_of_lanes(Floats v) {
  float sum = 0;
  for (int i = 0; i < kLanes; i += 4) sum += (v[i] + v[i + 2]) + (v[i + 1] + v[i + 3]);
  return sum;
}

// Zero where the mask is clear, even in place of an infinity or a NaN.
POOLGRAD_INLINE Floats keep(Ints mask, Floats v) { return Floats(mask & Ints(v)); }

// Each four lanes of a vector can pick among four floats of their own, which on AMD costs half of
// a shuffle across the vector. A lane's pick is the numbers of its bytes, or none for a zero.
constexpr int kQuads = kLanes / 4;
constexpr int32_t kPickNone = -1;
POOLGRAD_INLINE Ints pick_of(Ints numbers) { return 0x03020100 + 0x04040404 * numbers; }

POOLGRAD_INLINE Floats pick(const float* p, const Index (&quads)[kQuads], Ints picks) {
#if defined(POOLGRAD_AVX2)
  const Floats both = _mm256_loadu2_m128(p + quads[1], p + quads[0]);
  return Floats(_mm256_shuffle_epi8(__m256i(both), __m256i(picks)));
#elif defined(__aarch64__)
  return Floats(vqtbl1q_u8(read<uint8x16_t>(p + quads[0]), uint8x16_t(picks)));
#else
  return keep(picks >= 0, permute(read<Floats>(p + quads[0]), picks >> 2 & 3));
#endif
}

POOLGRAD_INLINE Ints load_ints(const int32_t* p) { return read<Ints>(p); }
POOLGRAD_INLINE void store_ints(int32_t* p, Ints v) { write(p, v); }

POOLGRAD_INLINE Floats load(const float* p) { return read<Floats>(p); }
POOLGRAD_INLINE Floats load(const BFloat16* p) { return Floats(load_high(&p->bits)); }
template <typename Integer>
POOLGRAD_INLINE Floats load(const Integer* p) {
  return __builtin_convertvector(load_ints(p), Floats);
}

POOLGRAD_INLINE void store(float* p, Floats v) { write(p, v); }
template <typename Integer>
POOLGRAD_INLINE void store(Integer* p, Floats v) {
  store_ints(p, __builtin_convertvector(v, Ints));
}
// A NaN needs no care here: one that comes of bfloat16 arithmetic has no low bits to carry.
POOLGRAD_INLINE void store(BFloat16* p, Floats v) {
  const Words bits = Words(v);
  store_high(&p->bits, Ints(bits + 0x7fffu + (bits >> 16 & 1u)));
}

template <typename T>
POOLGRAD_INLINE float load_one(const T* p) {
#ifdef POOLGRAD_AVX2
  if constexpr (std::is_same_v<T, Half>) return _cvtsh_ss(p->bits);
#endif
  return widen(*p);
}

template <typename T>
POOLGRAD_INLINE void load_transposed(const T* p, Index pitch, Floats (&v)[kLanes]) {
  float square[kLanes * kLanes];
  for (int i = 0; i < kLanes; ++i) store(square + i * kLanes, load(p + i * pitch));
  load_transposed(static_cast<const float*>(square), kLanes, v);
}

// Lanes that were loaded from the type they are stored to, and so need no rounding.
struct Exact {
  Floats lanes;
};

template <typename T>
POOLGRAD_INLINE void store(T* p, Exact v) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    store_high(&p->bits, Ints(v.lanes));
  } else {
    store(p, v.lanes);
  }
}

template <typename Code>
POOLGRAD_INLINE void store(Code* p, Ints v) {
  store_ints(p, v);
}

// Copies from 1 to 2 * kCount - 1 elements as two moves that overlap. Masked stores are far slower
// on AMD processors.
template <int kCount, typename T>
POOLGRAD_INLINE void copy_few(T* to, const T* from, Index count) {
  if constexpr (kCount == 1) {
    *to = *from;
  } else if (count < kCount) {
    copy_few<kCount / 2>(to, from, count);
  } else {
    std::memcpy(to, from, kCount * sizeof(T));
    std::memcpy(to + count - kCount, from + count - kCount, kCount * sizeof(T));
  }
}

// Stores the first lanes: at least one, and all if count is kLanes or more.
template <typename T, typename V>
POOLGRAD_INLINE void store(T* p, V v, Index count) {
  if (__builtin_expect(count >= kLanes, 1)) return store(p, v);
  T lanes[kLanes];
  store(lanes, v);
  copy_few<kLanes / 2>(p, lanes, count);
}

// Gives p, or a zero-filled copy in `spare` where kCount elements from p would pass the end.
template <int kCount, typename T>
POOLGRAD_INLINE const T* readable(const T* p, const T* end, T (&spare)[kCount]) {
  if (__builtin_expect(end - p >= kCount, 1)) return p;
  for (int i = 0; i < kCount; ++i) spare[i] = i < end - p ? p[i] : T{};
  return spare;
}

template <int kCount>
using Count = std::integral_constant<int, kCount>;

// Covers [0, length) with calls f(start, Count<vectors>). The last vector steps back to end at
// `length`, so f must not mind doing some lanes twice; only below kLanes does it stick out.
template <typename F>
POOLGRAD_INLINE void for_each_vector(Index length, const F& f) {
  Index start = 0;
  for (; start + kGroup * kLanes <= length; start += kGroup * kLanes) f(start, Count<kGroup>{});
  const Index last = greater<Index>(length - kLanes, 0);
  for (; start < length; start += kLanes) f(lesser(start, last), Count<1>{});
}

}  // namespace
}  // namespace poolgrad::cpu
