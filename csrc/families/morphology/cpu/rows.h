// All that `morph` does with elements, as functions on rows. Halves have float lanes, and every
// other type its own. A minimum is the maximum of mirrored values: -x, or ~x for integers.
#pragma once

#include "families/morphology/cpu/vectors.h"

namespace poolgrad::cpu {
namespace {

constexpr Index kGroupBytes = kGroup * kVectorBytes;

// A table, from some tap on. Its codes count from that tap; the input itself has none.
struct Lookup {
  const char *values, *codes;
  int32_t code;
  double weight;
};

// Takes the maximum over some lookups, from a byte on and in whole groups of vectors.
using Join = void (*)(const std::vector<Lookup>&, Index from, Index bytes, char* values,
                      char* codes);

template <typename L, bool kCoded, bool kNans, bool kWeighted>
void join(const std::vector<Lookup>& lookups, Index from, Index bytes, char* values, char* codes) {
  const Lookup *const first = lookups.data(), *const end = first + lookups.size();
  for (Index at = 0; at < bytes; at += kGroupBytes) {
    Vector<L> best[kGroup];
    [[maybe_unused]] Codes<L> winner[kGroup];
    // Calls f(i, tap, code) for each vector of the group.
    const auto look = [&](const Lookup& lookup, const auto& f) POOLGRAD_INLINE_LAMBDA {
      const auto tap = [&](int i) POOLGRAD_INLINE_LAMBDA {
        const auto v = read<Vector<L>>(lookup.values + from + at + i * kVectorBytes);
        return kWeighted ? v + static_cast<L>(lookup.weight) : v;
      };
      const Codes<L> code = Codes<L>{} + static_cast<CodeLane<L>>(lookup.code);
      if (kCoded && !kWeighted && lookup.codes) {
        const char* const own = lookup.codes + from + at;
        for (int i = 0; i < kGroup; ++i)
          f(i, tap(i), code + read<Codes<L>>(own + i * kVectorBytes));
      } else {
        for (int i = 0; i < kGroup; ++i) f(i, tap(i), code);
      }
    };
    look(*first, [&](int i, Vector<L> tap, Codes<L> code)
                     POOLGRAD_INLINE_LAMBDA { best[i] = tap, winner[i] = code; });
    for (const Lookup* lookup = first + 1; lookup < end; ++lookup) {
      look(*lookup,
           [&](int i, Vector<L> tap, [[maybe_unused]] Codes<L> code) POOLGRAD_INLINE_LAMBDA {
             if constexpr (kNans) {
               const auto wins = (tap > best[i]) | (tap != tap);
               winner[i] = wins ? code : winner[i], best[i] = wins ? tap : best[i];
             } else {
               if constexpr (kCoded) winner[i] = tap > best[i] ? code : winner[i];
               best[i] = larger(tap, best[i]);
             }
           });
    }
    for (int i = 0; i < kGroup; ++i) {
      write(values + at + i * kVectorBytes, best[i]);
      if constexpr (kCoded) write(codes + at + i * kVectorBytes, winner[i]);
    }
  }
}

template <typename L>
Join join_for([[maybe_unused]] bool coded, [[maybe_unused]] bool nans,
              [[maybe_unused]] bool weighted) {
  if constexpr (std::is_integral_v<L>) {
    return join<L, false, false, false>;
  } else {
    static constexpr Join kJoins[] = {join<L, false, false, false>, join<L, false, false, true>,
                                      join<L, false, true, false>,  join<L, false, true, true>,
                                      join<L, true, false, false>,  join<L, true, false, true>,
                                      join<L, true, true, false>,   join<L, true, true, true>};
    return kJoins[4 * coded + 2 * nans + weighted];
  }
}

template <typename T>
using LaneOf = std::conditional_t<kIsHalf<T>, float, T>;

template <typename L, typename V>
POOLGRAD_INLINE V mirrored(V v, bool minimum) {
  if constexpr (std::is_integral_v<L>) {
    return minimum ? V(~v) : v;
  } else {
    return minimum ? -v : v;
  }
}

// Calls f(start) for vectors that cover at least one. The last steps back to end with the row.
template <typename L, typename F>
POOLGRAD_INLINE void cover(Index count, const F& f) {
  const Index last = count - kWidth<L>;
  for (Index i = 0; i < last; i += kWidth<L>) f(i);
  f(last);
}

// Gives whether there was a NaN.
template <typename T>
bool pack_row(const char* from, char* to, Index count, bool minimum) {
  using L = LaneOf<T>;
  const T* const x = reinterpret_cast<const T*>(from);
  L* const lanes = reinterpret_cast<L*>(to);
  if (count < kWidth<L>) {
    bool nans = false;
    for (Index i = 0; i < count; ++i) {
      lanes[i] = mirrored<L>(static_cast<L>(widen(x[i])), minimum);
      nans |= lanes[i] != lanes[i];
    }
    return nans;
  }
  Ints nans{};
  cover<L>(count, [&](Index i) POOLGRAD_INLINE_LAMBDA {
    Vector<L> v;
    if constexpr (kIsHalf<T>) {
      v = load(x + i);
    } else {
      v = read<Vector<L>>(x + i);
    }
    nans |= Ints(v != v);
    write(lanes + i, mirrored<L>(v, minimum));
  });
  return any(nans);
}

template <typename T>
void unpack_row(const char* from, char* to, Index count, bool minimum, bool weighted) {
  using L = LaneOf<T>;
  const L* const lanes = reinterpret_cast<const L*>(from);
  T* const y = reinterpret_cast<T*>(to);
  const auto result = [=](auto v) POOLGRAD_INLINE_LAMBDA {
    v = mirrored<L>(v, minimum);
    if (std::is_floating_point_v<L> && weighted) v += 0;  // never -0
    return v;
  };
  if (count < kWidth<L>) {
    for (Index i = 0; i < count; ++i) y[i] = narrow<T>(result(lanes[i]));
    return;
  }
  cover<L>(count, [&](Index i) POOLGRAD_INLINE_LAMBDA {
    if constexpr (kIsHalf<T>) {
      store(y + i, result(read<Floats>(lanes + i)));
    } else {
      write(y + i, result(read<Vector<L>>(lanes + i)));
    }
  });
}

template <typename L>
constexpr L kLowest = static_cast<L>(Max::kIdentity<L>);

// Gives whether any of the values is the lowest, for which padding may have won.
template <typename L, typename Code>
bool unpack_codes(const char* values, const char* codes, char* to, Index count) {
  const L* const best = reinterpret_cast<const L*>(values);
  const auto* const winner = reinterpret_cast<const CodeLane<L>*>(codes);
  Code* const code = reinterpret_cast<Code*>(to);
  if (count < kWidth<L>) {
    bool lowest = false;
    for (Index i = 0; i < count; ++i) {
      code[i] = static_cast<Code>(winner[i]), lowest |= best[i] == kLowest<L>;
    }
    return lowest;
  }
  Ints lowest{};
  cover<L>(count, [&](Index i) POOLGRAD_INLINE_LAMBDA {
    store_codes<L>(code + i, read<Codes<L>>(winner + i));
    lowest |= Ints(read<Vector<L>>(best + i) == kLowest<L>);
  });
  return any(lowest);
}

struct RowFunctions {
  Index element_bytes, lane_bytes;
  const void* lowest;
  Join join, join_nans;
  bool (*pack)(const char*, char*, Index, bool);
  void (*unpack)(const char*, char*, Index, bool, bool);
  bool (*unpack_codes)(const char*, const char*, char*, Index);
};

inline RowFunctions row_functions(const Call& call, bool weighted) {
  return with_element(call.dtype, [&](auto element) {
    using T = decltype(element);
    using L = LaneOf<T>;
    RowFunctions f{sizeof(T),
                   sizeof(L),
                   &kLowest<L>,
                   join_for<L>(call.coded, false, weighted),
                   join_for<L>(call.coded, true, weighted),
                   pack_row<T>,
                   unpack_row<T>,
                   nullptr};
    if constexpr (std::is_floating_point_v<L>) {
      f.unpack_codes =
          call.code_type == CodeType::kByte ? unpack_codes<L, uint8_t> : unpack_codes<L, int32_t>;
    }
    return f;
  });
}

}  // namespace
}  // namespace poolgrad::cpu
