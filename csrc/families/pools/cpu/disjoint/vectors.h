// The ways in which vectors cover a row of side-by-side windows, kWidth taps wide. Each has:
//   parts        how many pieces of a row threads can share
//   for_each     calls f(input, output) with the offsets of the vectors of some pieces
//   read, write  move one row of the windows, as a vector for each tap; V is Exact or Floats
//   lanes        how many outputs a vector holds
#pragma once

#include "cpu/simd/simd.h"

namespace poolgrad::cpu {
namespace {

// Channels-first, vectors run along W, and shuffles turn kWidth of them into one per tap, or back.
// A row's last vector steps back to end with the row, and so is in one part with the one before.
template <int kTaps>
class AlongRows {
 public:
  static constexpr int kWidth = kTaps;

  explicit AlongRows(const Geometry& g) : width_(g.w.output) {}

  Index parts() const { return width_ / kLanes; }

  template <typename F>
  POOLGRAD_INLINE void for_each(Range parts, const F& f) const {
    const Index end = parts.end == this->parts() ? width_ : parts.end * kLanes;
    for (Index w = parts.begin * kLanes; w < end; w += kLanes) {
      const Index output = lesser(w, width_ - kLanes);
      f(output * kWidth, output);
    }
  }

  template <typename T>
  POOLGRAD_INLINE void read(const T* from, Floats (&taps)[kWidth]) const {
    load_deinterleaved(from, taps);
  }

  template <typename V, typename T>
  POOLGRAD_INLINE void write(T* to, Floats (&taps)[kWidth]) const {
    store_interleaved<V>(to, taps);
  }

  Index lanes() const { return kLanes; }

 private:
  Index width_;
};

#if POOLGRAD_LANES == 16

// The same for rows of pairs that fill more than half of one vector.
class InShortRows {
 public:
  static constexpr int kWidth = 2;

  static bool suits(const Geometry& g) {
    return g.w.kernel == kWidth && g.w.output >= kNarrowest && g.w.output < kLanes;
  }

  explicit InShortRows(const Geometry& g) : width_(g.w.output) {}

  Index parts() const { return 1; }

  template <typename F>
  POOLGRAD_INLINE void for_each(Range, const F& f) const {
    f(0, 0);
  }

  // The second vector of inputs steps back to end with the row.
  template <typename T>
  POOLGRAD_INLINE void read(const T* from, Floats (&taps)[kWidth]) const {
    const Floats low = load(from), high = load(from + back());
    for (int i = 0; i < kWidth; ++i) taps[i] = permute(low, high, evens() + i);
  }

  template <typename V, typename T>
  POOLGRAD_INLINE void write(T* to, Floats (&taps)[kWidth]) const {
    store(to, V{zip_from(0, taps[0], taps[1])});
    store(to + back(), V{zip_from(static_cast<int32_t>(back() / 2), taps[0], taps[1])});
  }

  Index lanes() const { return width_; }

 private:
  Index back() const { return 2 * width_ - kLanes; }
  Ints evens() const {
    return 2 * kLaneNumbers +
           ((2 * kLaneNumbers >= kLanes) & static_cast<int32_t>(kLanes - back()));
  }

  Index width_;
};

#endif

// Channels-last, vectors run along the channels, and each tap is a load.
class AlongChannels {
 public:
  static constexpr int kWidth = 2;

  explicit AlongChannels(const Geometry& g) : width_(g.w.output), inner_(g.inner) {}

  Index parts() const { return width_; }

  template <typename F>
  POOLGRAD_INLINE void for_each(Range parts, const F& f) const {
    for (Index cell = parts.begin * inner_; cell < parts.end * inner_; cell += inner_) {
      for (Index next = 0; next < inner_; next += kLanes) {
        const Index channel = lesser(next, inner_ - kLanes);
        f(cell * kWidth + channel, cell + channel);
      }
    }
  }

  template <typename T>
  POOLGRAD_INLINE void read(const T* from, Floats (&taps)[kWidth]) const {
    for (int i = 0; i < kWidth; ++i) taps[i] = load(from + i * inner_);
  }

  template <typename V, typename T>
  POOLGRAD_INLINE void write(T* to, Floats (&taps)[kWidth]) const {
    for (int i = 0; i < kWidth; ++i) store(to + i * inner_, V{taps[i]});
  }

  Index lanes() const { return kLanes; }

 private:
  Index width_, inner_;
};

}  // namespace
}  // namespace poolgrad::cpu
