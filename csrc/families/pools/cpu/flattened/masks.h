// Windows of stride 1 that keep the size of small planes. There, a tap lies at one distance in
// memory from every output. So a run of whole slices can be flattened into one long row, whose
// vectors are full however narrow the planes are. Masks say in which lanes a tap stays inside its
// plane.
#pragma once

#include "cpu/simd/overread.h"

namespace poolgrad::cpu {
namespace {

// A bit for each lane of a group of vectors.
using GroupMask = uint64_t;
constexpr Index kGroupSize = kGroup * kLanes;
static_assert(kGroupSize == 64);

// Some taps, from the highest code down.
struct MaskedTaps {
  struct Tap {
    int32_t distance, code;
  };
  std::vector<Tap> taps;
  std::vector<GroupMask> inside;  // [group][tap]

  // Each of these with each of some along a later axis.
  MaskedTaps times(const MaskedTaps& later) const {
    MaskedTaps both;
    const size_t count = taps.size(), more = later.taps.size();
    both.taps.reserve(count * more), both.inside.resize(inside.size() * more);
    for (const Tap a : taps) {
      for (const Tap b : later.taps)
        both.taps.push_back({a.distance + b.distance, a.code + b.code});
    }
    for (size_t i = 0; i < inside.size(); ++i) {
      const GroupMask* const group = &later.inside[i / count * more];
      for (size_t j = 0; j < more; ++j) both.inside[i * more + j] = inside[i] & group[j];
    }
    return both;
  }
};

class FlatRuns {
 public:
  static bool suits(const Geometry& g) {
    for (const Axis* a : {&g.d, &g.h, &g.w}) {
      if (a->adaptive || a->stride != 1 || a->output != a->input) return false;
    }
    return g.input_cells() * g.inner <= kLargestSlice && !g.has_empty_window();
  }

  explicit FlatRuns(const Call& call)
      : call_(call),
        slice_(call.geometry.input_cells() * call.geometry.inner),
        size_(call.geometry.outer * slice_),
        length_(clamped<Index>(kLength / slice_, 1,
                               ceil_div<Index>(size_ / slice_, threads_for(call))) *
                slice_) {}

  // Room for a run, and for what is read around it on each side.
  Index length() const { return round_up(length_, kGroupSize); }
  Index margin() const { return round_up(slice_, kGroupSize) + kGroupSize; }

  template <typename T>
  Overread<T> with_margins(const T* tensor) const {
    return {tensor, size_, margin(), margin()};
  }

  // The way from outputs to their inputs along an axis, or with a sign of -1, the way back.
  MaskedTaps along(Index Point::* which, int sign) const {
    const Geometry& g = call_.geometry;
    const Axis& axis = which == &Point::w ? g.w : which == &Point::h ? g.h : g.d;
    Point one{};
    one.*which = 1;
    const Index step = g.input_cell(one) * g.inner;
    const Range used{axis.taps(axis.output - 1).begin, axis.taps(0).end};
    MaskedTaps result;
    result.taps.reserve(used.size()), result.inside.resize(length() / kGroupSize * used.size());
    for (Index tap = used.end - 1; tap >= used.begin; --tap) {
      const Index shift = sign * axis.position(0, tap);
      GroupMask* mask = &result.inside[result.taps.size()];
      result.taps.push_back(
          {static_cast<int32_t>(shift * step), static_cast<int32_t>(tap * g.code_of(one))});
      // The tap is inside for a run of each period.
      const int32_t period = axis.input * step, advance = kLanes % period;
      const int32_t begin = greater<Index>(-shift, 0) * step;
      const uint32_t run = period - std::abs(shift) * step;
      Ints phase = kLaneNumbers;
      while (any(phase >= period)) phase = blend(phase >= period, phase - period, phase);
      for (Index start = 0; start < length_; start += kGroupSize, mask += used.size()) {
        for (int i = 0; i < kGroup; ++i) {
          *mask |= GroupMask{lane_bits(Words(phase - begin) < run)} << i * kLanes;
          phase += advance, phase = blend(phase >= period, phase - period, phase);
        }
      }
    }
    return result;
  }

  // Calls work(first element, length) for each run, where `work` is a thread's own prepare().
  template <typename F>
  void for_each(const F& prepare) const {
    parallel(call_, ceil_div(size_, length_), [&](Range share) {
      auto work = prepare();
      for (Index i = share.begin; i < share.end; ++i)
        work(i * length_, lesser(length_, size_ - i * length_));
    });
  }

 private:
  // In elements. A run and its scratch must stay in the cache.
  static constexpr Index kLargestSlice = 4096, kLength = 1536;

  const Call& call_;
  const Index slice_, size_, length_;
};

// Stores vector(i) for a group, as far as there is room.
template <typename T, typename F>
POOLGRAD_INLINE void store_group(T* to, Index room, const F& vector) {
  if (__builtin_expect(room >= kGroupSize, 1)) {
    for (int i = 0; i < kGroup; ++i) store(to + i * kLanes, vector(i));
  } else {
    for (int i = 0; i < kGroup; ++i) store_in_row(to + i * kLanes, vector(i), room - i * kLanes);
  }
}

}  // namespace
}  // namespace poolgrad::cpu
