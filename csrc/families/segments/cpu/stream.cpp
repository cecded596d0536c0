// The extremes of a few groups by an index, with no sort. Each thread reads a run of rows in the
// order of memory, into a table of its own for all the groups. Merged in order, those give the same
// winners however the rows were cut. Sums would not, and so are always sorted.
// Built for: avx2 sse2 neon
#include "cpu/simd/argmax.h"
#include "families/segments/cpu/reference.h"

namespace poolgrad::cpu {
namespace {

POOLGRAD_INLINE void update(Argmax& best, Argmax later) {
  const Ints wins = (later.value > best.value) | (later.value != later.value);
  best = {blend(wins, later.value, best.value), blend(wins, later.code, best.code)};
}

// A table has `vectors` states for each group; the last vector steps back to end with the row.
class Tables {
 public:
  explicit Tables(const SegmentsCall& call)
      : s_(call.settings),
        parts_(ceil_div<Index>(threads_for(call), s_.samples)),
        vectors_(ceil_div<Index>(s_.channels, kLanes)),
        states_(count() * s_.size * vectors_),
        seen_(count() * s_.size) {}

  Index count() const { return s_.samples * parts_; }

  // Gives false at an index out of range.
  template <typename T>
  bool fill(Index table, const T* source, const int64_t* index) const {
    constexpr Index kRowsAhead = 8;
    const Index sample = table / parts_, size = s_.size, vectors = vectors_;
    const Index last = s_.channels - kLanes, pitch = s_.source.row;
    const Range rows = part_of(s_.rows, parts_, table % parts_);
    const Orientation oriented(s_.reduction == Reduction::kMin);
    Argmax* const states = states_.data() + table * size * vectors;
    bool* const seen = seen_.data() + table * size;
    std::memset(seen, 0, size);
    source += sample * s_.source.sample, index += sample * s_.rows;
    for (Index row = rows.begin; row < rows.end; ++row) {
      const Index group = index[row];
      if (uint64_t(group) >= uint64_t(size)) return false;
      const uint64_t later = index[lesser(row + kRowsAhead, rows.end - 1)];
      const uintptr_t later_states = uintptr_t(states) + later * vectors * sizeof(Argmax);
      const T* const from = source + row * pitch;
      const auto vector = [&](Index v) POOLGRAD_INLINE_LAMBDA {
        return Argmax{oriented(load(from + lesser(v * kLanes, last))), splat(int32_t(row))};
      };
      Argmax* const own = states + group * vectors;
      prefetch_ahead(from, s_.channels * sizeof(T));
      if (!seen[group]) {
        seen[group] = true;
        for (Index v = 0; v < vectors; ++v) own[v] = vector(v);
        continue;
      }
      for (Index v = 0; v < vectors; ++v) {
        __builtin_prefetch(reinterpret_cast<const void*>(later_states + v * sizeof(Argmax)));
        update(own[v], vector(v));
      }
    }
    return true;
  }

  // Of a group that is counted across the samples.
  template <typename T>
  void merge(Index group, T* values, int32_t* winners) const {
    const Orientation oriented(s_.reduction == Reduction::kMin);
    const Index first = group / s_.size * parts_ * s_.size + group % s_.size;
    for (Index v = 0; v < vectors_; ++v) {
      Argmax best{oriented(Floats{}), splat(-1)};
      for (Index p = 0, at = first; p < parts_; ++p, at += s_.size) {
        if (!seen_.data()[at]) continue;
        const Argmax part = states_.data()[at * vectors_ + v];
        best.code[0] < 0 ? void(best = part) : update(best, part);
      }
      const Index at = group * s_.channels + lesser(v * kLanes, s_.channels - kLanes);
      store(values + at, Exact{oriented(best.value)}), store(winners + at, best.code);
    }
  }

 private:
  const Segments s_;
  const Index parts_, vectors_;
  const Scratch<Argmax> states_;
  const Scratch<bool> seen_;
};

bool supports(const SegmentsCall& call) {
  const Segments& s = call.settings;
  return call.has_floats() && s.by == GroupBy::kIndex && s.channels_last && s.channels >= kLanes;
}

bool select(const SegmentsCall& call, const Buffers& b) {
  const Segments& s = call.settings;
  if (s.sorted || seems_to_ascend(static_cast<const int64_t*>(b.code), s.rows)) return false;
  const Tables tables(call);
  return with_floats(call, b, [&](auto* source, auto* result) {
    std::atomic<bool> valid{true};
    parallel(call, tables.count(), [&](Range some) {
      for (Index t = some.begin; t < some.end; ++t) {
        if (!tables.fill(t, source, static_cast<const int64_t*>(b.code))) valid = false;
      }
    });
    if (!valid) return false;  // The next kernel says what is wrong.
    parallel(call, s.samples * s.size, [&](Range groups) {
      for (Index g = groups.begin; g < groups.end; ++g) {
        tables.merge(g, result, static_cast<int32_t*>(b.result_code));
      }
    });
    return true;
  });
}

constexpr Kernel kKernels[] = {kSegmentSelect.kernel<supports, select>("segment_select.stream")};

}  // namespace
}  // namespace poolgrad::cpu
