// The resized scores of a segment of an output row, a few columns at a time.
//
// An input row is blended along D and resized along W once, and kept while output rows read it.
// Each output row then costs one blend along H, of memory that lies in one run.
#pragma once

#include "cpu/simd/simd.h"
#include "families/resize/cpu/reference.h"

namespace poolgrad::cpu {
namespace {

#if POOLGRAD_LANES == 16  // No other family needs these at this width.
POOLGRAD_INLINE Floats permute(Floats v, Ints picks) { return permute(v, v, picks); }

POOLGRAD_INLINE void load_transposed(const float* p, Index pitch, Floats (&v)[kLanes]) {
  for (int i = 0; i < kLanes; ++i) v[i] = load(p + i * pitch);
  for (int round = 1; round < kLanes; round *= 2) {
    Pair zipped[kLanes / 2];
    for (int i = 0; i < kLanes / 2; ++i) zipped[i] = zip(v[i], v[i + kLanes / 2]);
    for (int i = 0; i < kLanes / 2; ++i)
      v[2 * i] = zipped[i].first, v[2 * i + 1] = zipped[i].second;
  }
}
#endif

// Columns lie in blocks, each of which is [class][kBlock]. Two vectors hide each other's latency.
constexpr Index kBlock = 2 * kLanes;
constexpr Index kMostRows = 8, kClassesAhead = 8;

// Classes are counted in float lanes, and columns in int32 lanes.
inline bool has_few_rows(const ResizeCall& call) {
  const Resize& r = call.settings;
  return call.has_floats() && taps_per_output(call.geometry.h, r.filter[1]) <= kMostRows &&
         r.classes <= 1 << 24 && call.geometry.w.input <= INT32_MAX;
}

// The width of equal segments, whose kept rows stay in the second-level cache.
inline Index segment_width(Index columns, Index classes) {
  const Index most = clamped<Index>(24576 / classes, kBlock, 1024);
  return round_up(ceil_div(columns, ceil_div(columns, most)), kBlock);
}

template <typename T>
void transpose(const float* from, Index from_pitch, Index rows, Index columns, T* to,
               Index to_pitch) {
  if (rows < kLanes || columns < kLanes) {
    for (Index j = 0; j < columns; ++j) {
      for (Index i = 0; i < rows; ++i) to[j * to_pitch + i] = narrow<T>(from[i * from_pitch + j]);
    }
    return;
  }
  for (Index left = 0; left < columns; left += kLanes) {
    for (Index top = 0; top < rows; top += kLanes) {
      const Index i = lesser(top, rows - kLanes), j = lesser(left, columns - kLanes);
      Floats v[kLanes];
      load_transposed(from + i * from_pitch + j, from_pitch, v);
      for (int k = 0; k < kLanes; ++k) store(to + (j + k) * to_pitch + i, v[k]);
    }
  }
}

class Scores {
 public:
  Scores(const ResizeCall& call, const Buffers& b, const Resizer<float>& r, Index width)
      : call_(call),
        buffers_(b),
        r_(r),
        row_size_(width * r.classes),
        chunk_(clamped<Index>(2048 / kBlock / r.classes, 1, width / kBlock)),
        picks_(width / kLanes * r.w.count),
        rows_(r.h.count * row_size_),
        scores_(chunk_ * kBlock * r.classes) {}

  // Goes on to a segment of at most the width.
  void set_columns(Range columns) {
    columns_ = columns, inputs_ = r_.w.reads(columns), sample_ = -1;
    blocks_ = ceil_div(columns.size(), kBlock);
    pitch_ = inputs_.size() + kLanes;  // A vector is loaded from any input on.
    lines_.reserve(pitch_ * r_.classes);
    if (r_.step.w > 1) cells_.reserve(inputs_.size() * r_.classes);
    Picks* p = picks_.data();
    for (Index first = columns.begin; first < columns.begin + blocks_ * kBlock; first += kLanes) {
      for (Index t = 0; t < r_.w.count; ++t, ++p) {
        const Index start = r_.w.of(lesser(first, columns.end - 1))[t].input;
        for (int i = 0; i < kLanes; ++i) {
          const Tap<float> tap = r_.w.of(lesser(first + i, columns.end - 1))[t];
          p->lanes[i] = static_cast<int32_t>(tap.input - start), p->weights[i] = tap.weight;
        }
        p->start = start - inputs_.begin;
      }
    }
  }

  // Calls f(block, its first column, how many it has) along a row. It may overwrite the block.
  template <typename F>
  POOLGRAD_INLINE void for_each_block(Index sample, Index d, Index h, const F& f) {
    keep_rows(sample, d, h);
    const Index size = kBlock * r_.classes;
    for (Index first = 0; first < blocks_; first += chunk_) {
      const Index count = lesser(chunk_, blocks_ - first);
      blend_rows(r_.h.of(h), first * size, count * size);
      for (Index i = 0; i < count; ++i) {
        const Index column = columns_.begin + (first + i) * kBlock;
        f(scores_.data() + i * size, column, lesser(kBlock, columns_.end - column));
      }
    }
  }

 private:
  // One tap of a vector of columns. Columns past the segment's end repeat its last.
  struct Picks {
    Ints lanes;
    Floats weights;
    Index start;
  };

  void keep_rows(Index sample, Index d, Index h) {
    if (sample != sample_ || d != d_) std::fill_n(held_, kMostRows, -1);
    sample_ = sample, d_ = d;
    for (Index t = 0; t < r_.h.count; ++t) {
      const Index input = r_.h.of(h)[t].input, slot = input % r_.h.count;
      float* row = reading_[t] = rows_.data() + slot * row_size_;
      if (std::exchange(held_[slot], input) == input) continue;
      with_floats(call_, buffers_, [&](auto* scores, auto*) {
        return load_lines(scores + sample * r_.sample_step + r_.offset({0, input, inputs_.begin})),
               true;
      });
      resize_lines(row);
    }
  }

  template <typename T>
  void load_lines(const T* from) {
    const Index count = inputs_.size(), classes = r_.classes;
    if (r_.step.w > 1) {
      blend_slices(from, count * classes, cells_.data());
      return transpose(cells_.data(), classes, count, classes, lines_.data(), pitch_);
    }
    for (Index c = 0; c < classes; ++c) {
      // Each class is a short run in a plane of its own, which the processor cannot foresee.
      if (c + kClassesAhead < classes) {
        const T* ahead = from + (c + kClassesAhead) * r_.class_step;
        for (Index t = 0; t < r_.d.count; ++t) {
          const T* run = ahead + r_.d.of(d_)[t].input * r_.step.d;
          for (Index i = 0; i < count; i += 64 / sizeof(T)) __builtin_prefetch(run + i);
          __builtin_prefetch(run + count - 1);
        }
      }
      blend_slices(from + c * r_.class_step, count, lines_.data() + c * pitch_);
    }
  }

  template <typename T>
  POOLGRAD_INLINE void blend_slices(const T* from, Index count, float* to) const {
    const Tap<float>* taps = r_.d.of(d_);
    const Index slices = r_.d.count, step = r_.step.d;
    const T *first = from + taps[0].input * step, *last = from + taps[slices - 1].input * step;
    const float first_weight = taps[0].weight, last_weight = taps[slices - 1].weight;
    const auto blended = [&](Index i, const auto& get) POOLGRAD_INLINE_LAMBDA {
      auto sum = first_weight * get(first + i);
      if (slices == 1) return sum;
      for (Index t = 1; t < slices - 1; ++t) {
        sum += taps[t].weight * get(from + taps[t].input * step + i);
      }
      return sum + last_weight * get(last + i);
    };
    if (count < kLanes) {
      for (Index i = 0; i < count; ++i) to[i] = blended(i, [&](const T* p) { return load_one(p); });
      return;
    }
    for (Index start = 0; start < count; start += kLanes) {
      const Index i = lesser(start, count - kLanes);
      store(to + i, blended(i, [&](const T* p) POOLGRAD_INLINE_LAMBDA { return load(p); }));
    }
  }

  void resize_lines(float* row) const {
    const Index classes = r_.classes, pitch = pitch_, taps = r_.w.count;
    const Picks* picks = picks_.data();
    for (Index v = 0; v < 2 * blocks_; ++v, picks += taps) {
      float* to = row + v / 2 * kBlock * classes + v % 2 * kLanes;
      // Where the row grows, the inputs of a vector's tap lie within one vector.
      const auto is_near = [&](Index t) { return picks[t].lanes[kLanes - 1] < kLanes; };
      if (taps == 2 && is_near(0) && is_near(1)) {
        const Picks a = picks[0], b = picks[1];
        const float* line = lines_.data();
        for (Index c = 0; c < classes; ++c, line += pitch) {
          store(to + c * kBlock, a.weights * permute(load(line + a.start), a.lanes) +
                                     b.weights * permute(load(line + b.start), b.lanes));
        }
        continue;
      }
      for (Index t = 0; t < taps; ++t) {
        const Picks p = picks[t];
        const bool near = is_near(t);
        const float* line = lines_.data() + p.start;
        for (Index c = 0; c < classes; ++c, line += pitch) {
          const Floats x = near ? permute(load(line), p.lanes)
                                : from_lanes([&](int i) { return line[p.lanes[i]]; });
          store(to + c * kBlock, (t == 0 ? Floats{} : load(to + c * kBlock)) + p.weights * x);
        }
      }
    }
  }

  void blend_rows(const Tap<float>* taps, Index first, Index count) {
    float* to = scores_.data();
    const float* a = reading_[0] + first;
    if (r_.h.count == 1) return void(std::memcpy(to, a, count * sizeof(float)));
    float a_weight = taps[0].weight;
    for (Index t = 1; t < r_.h.count; ++t, a = to, a_weight = 1) {
      const float *b = reading_[t] + first, b_weight = taps[t].weight;
      for (Index i = 0; i < count; i += kBlock) {
        for (Index j : {i, i + kLanes}) {
          store(to + j, a_weight * load(a + j) + b_weight * load(b + j));
        }
      }
    }
  }

  const ResizeCall& call_;
  const Buffers& buffers_;
  const Resizer<float> r_;
  const Index row_size_, chunk_;  // floats in a kept row; blocks that are blended at once
  Scratch<Picks> picks_;
  Scratch<float> rows_, scores_;
  Scratch<float> lines_{0}, cells_{0};  // an input row, channels-first and channels-last
  Range columns_{}, inputs_{};
  Index blocks_ = 0, pitch_ = 0, sample_ = -1, d_ = -1;
  Index held_[kMostRows] = {};  // the input row in each slot
  float* reading_[kMostRows] = {};
};

// Calls f(block, the number of its first cell, how many it has) for all the output.
template <typename F>
void parallel_blocks(const ResizeCall& call, const Buffers& b, const F& f) {
  const Resizer<float> r = make_resizer<float>(call);
  const Point size = call.geometry.output_size();
  const Index rows = r.samples * size.d * size.h, width = segment_width(size.w, r.classes);
  parallel(call, ceil_div(size.w, width) * rows, [&](Range tasks) {
    Scores scores(call, b, r, width);
    for_each_segment(rows, size.w, width, tasks, [&](Range some, Range columns) {
      scores.set_columns(columns);
      for_each_row(size, some, [&](Index row, Index sample, Index d, Index h) {
        scores.for_each_block(sample, d, h,
                              [&](float* block, Index column, Index count) POOLGRAD_INLINE_LAMBDA {
                                f(block, row * size.w + column, count);
                              });
      });
    });
  });
}

}  // namespace
}  // namespace poolgrad::cpu
