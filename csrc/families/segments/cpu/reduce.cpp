// A piece of a group's rows, with a channel in each lane. Members are met in order in both layouts,
// so every kernel gives the bits of the reference.
// Built for: avx2 sse2 neon
#include "cpu/simd/argmax.h"
#include "families/segments/cpu/reference.h"

namespace poolgrad::cpu {
namespace {

class Selecting {
 public:
  using State = Argmax;
  static constexpr bool kCoded = true;

  Selecting(const Segments& s, const Piece& piece)
      : oriented_(s.reduction == Reduction::kMin), first_(piece.order[0]), base_(piece.base) {}

  POOLGRAD_INLINE State start() const { return {splat(-__builtin_inff()), splat(first_)}; }
  POOLGRAD_INLINE void add(State& best, Floats v, Ints row) const {
    v = oriented_(v);
    const Ints wins = (v > best.value) | (v != v);
    best = {blend(wins, v, best.value), blend(wins, row, best.code)};
  }
  POOLGRAD_INLINE Floats values(State best) const { return oriented_(best.value); }
  POOLGRAD_INLINE Ints winners(State best) const { return best.code + base_; }

 private:
  Orientation oriented_;
  int32_t first_, base_;
};

class Summing {
 public:
  using State = Floats;
  static constexpr bool kCoded = false;

  Summing(const Segments& s, const Piece& piece)
      : divisor_(s.reduction == Reduction::kMean && piece.whole ? float(piece.count) : 1) {}

  POOLGRAD_INLINE State start() const { return Floats{}; }
  POOLGRAD_INLINE void add(State& sum, Floats v, Ints) const { sum += v; }
  POOLGRAD_INLINE Floats values(State sum) const { return divisor_ == 1 ? sum : sum / divisor_; }

 private:
  float divisor_;
};

template <typename T, typename V>
POOLGRAD_INLINE void store_strided(T* to, Index step, V v) {
  if (step == 1) return store(to, v);
  T lanes[kLanes];
  store(lanes, v);
  for (int i = 0; i < kLanes; ++i) to[i * step] = lanes[i];
}

template <typename T, typename Reducer>
POOLGRAD_INLINE void finish(const Piece& piece, Index channel, const Reducer& reducer,
                            typename Reducer::State state) {
  const Index at = channel * piece.step;
  if (kIsHalf<T> && piece.whole) {
    store_strided(static_cast<T*>(piece.values) + at, piece.step, reducer.values(state));
  } else {
    store_strided(static_cast<float*>(piece.values) + at, piece.step, reducer.values(state));
  }
  if constexpr (Reducer::kCoded)
    store_strided(piece.winners + at, piece.step, reducer.winners(state));
}

// Channels-last. A few rows at a time are read from end to end, into states that stay in L1. The
// last vector steps back to end with the row, and has a state of its own.
template <typename T, typename Reducer>
void reduce_rows(const Segments& s, const Piece& given) {
  const Piece piece = given;  // which no store can change
  const Reducer reducer(s, piece);
  const T* const source = static_cast<const T*>(piece.source);
  const Index pitch = s.source.row, vectors = ceil_div<Index>(piece.channels, kLanes);
  // Members may lie anywhere, so the processor cannot guess the next.
  const Index bytes = piece.channels * sizeof(T);
  const Index ahead = bytes > 512   ? kGroup
                      : bytes > 128 ? Piece::kLookahead / 2
                                    : Piece::kLookahead;
  typename Reducer::State states[kPieceChannels / kLanes];

  const auto add_rows = [&](Index first, auto count) POOLGRAD_INLINE_LAMBDA {
    const T* rows[count];
    uintptr_t later[count];
    Ints numbers[count];
    for (int i = 0; i < count; ++i) {
      rows[i] = source + piece.order[first + i] * pitch;
      later[i] = uintptr_t(source) + piece.order[first + i + ahead] * pitch * sizeof(T);
      numbers[i] = splat(piece.order[first + i]);
    }
    for (Index v = 0; v < vectors; ++v) {
      const Index c = lesser(v * kLanes, piece.channels - kLanes);
      if (v * kLanes * sizeof(T) % 64 == 0) {
        for (int i = 0; i < count; ++i) prefetch_line(later[i] + c * sizeof(T));
      }
      auto state = first == 0 ? reducer.start() : states[v];
      for (int i = 0; i < count; ++i) reducer.add(state, load(rows[i] + c), numbers[i]);
      states[v] = state;
    }
    for (int i = 0; i < count; ++i) prefetch_line(later[i] + bytes - 1);
  };
  Index i = 0;
  for (; i + kGroup <= piece.count; i += kGroup) add_rows(i, Count<kGroup>{});
  for (; i < piece.count; ++i) add_rows(i, Count<1>{});
  for (Index v = 0; v < vectors; ++v) {
    finish<T>(piece, lesser(v * kLanes, piece.channels - kLanes), reducer, states[v]);
  }
}

// Channels-first. Consecutive members are transposed a square at a time, and others are gathered.
template <typename T, typename Reducer>
void reduce_planes(const Segments& s, const Piece& given) {
  const Piece piece = given;
  const Reducer reducer(s, piece);
  const Index pitch = s.source.channel;
  for (Index next = 0; next < piece.channels; next += kLanes) {
    const Index c = lesser(next, piece.channels - kLanes);
    const T* const planes = static_cast<const T*>(piece.source) + c * pitch;
    auto state = reducer.start();
    for (Index i = 0; i < piece.count;) {
      const int32_t row = piece.order[i];
      const T* const column = planes + row;
      if (i + kLanes <= piece.count && piece.order[i + kLanes - 1] - row == kLanes - 1) {
        Floats square[kLanes];
        load_transposed(column, pitch, square);
        for (int k = 0; k < kLanes; ++k) reducer.add(state, square[k], splat(row) + k);
        i += kLanes;
      } else {
        const auto lane = [&](int k)
                              POOLGRAD_INLINE_LAMBDA { return load_one(column + k * pitch); };
        reducer.add(state, from_lanes(lane), splat(row));
        ++i;
      }
    }
    finish<T>(piece, c, reducer, state);
  }
}

bool supports(const SegmentsCall& call) {
  return call.has_floats() && call.settings.channels >= kLanes;
}

template <typename Reducer>
bool reduce(const SegmentsCall& call, const Buffers& b) {
  return with_floats(call, b, [&](auto*, auto* result) {
    using T = std::decay_t<decltype(*result)>;
    const bool last = call.settings.channels_last;
    reduce_in_pieces(call, b, last ? reduce_rows<T, Reducer> : reduce_planes<T, Reducer>);
    return true;
  });
}

constexpr Kernel kKernels[] = {
    kSegmentSelect.kernel<supports, reduce<Selecting>>("segment_select.channels"),
    kSegmentSum.kernel<supports, reduce<Summing>>("segment_sum.channels"),
};

}  // namespace
}  // namespace poolgrad::cpu
