// The cross-entropy of resized scores and its gradient, with a column in each lane.
// Built for: avx512 avx2 sse2 neon
#include "families/resize/cpu/softmax.h"

namespace poolgrad::cpu {
namespace {

bool loss(const ResizeCall& call, const LossBuffers& b) {
  const Criterion criterion(call, b);
  const Index classes = criterion.settings.classes;
  float *losses = static_cast<float*>(b.result),
        *cell_weights = static_cast<float*>(b.loss.cell_weights);
  parallel_blocks(call, b, [&](float* block, Index at, Index count) {
    const Criterion::Labels labels = criterion.labels(at, count);
    Softmax softmax(block, classes);
    softmax.add_up<false>(block, classes);
    for (Index i = 0, half = 0; half < count; ++i, half += kLanes) {
      const Floats log_sum = logarithm(softmax.sum[i]), weight = load(labels.weights + half);
      const Floats own = from_lanes([&](int lane) {
        return block[greater(labels.classes[half + lane], 0) * kBlock + half + lane];
      });
      Floats loss = weight * (log_sum - (own - softmax.top[i]));
      if (criterion.smoothing != 0) {
        Floats weighted{};
        for (Index c = 0; c < classes; ++c) {
          weighted += criterion.weights[c] * (load(block + c * kBlock + half) - softmax.top[i]);
        }
        loss = (1 - criterion.smoothing) * loss +
               criterion.share * (criterion.total_weight * log_sum - weighted);
      }
      store(losses + at + half, keep(load_ints(labels.classes + half) >= 0, loss), count - half);
      store(cell_weights + at + half, weight, count - half);
    }
  });
  return true;
}

// A block of a row's sums, and the weight with which an output row reads that row.
struct Share {
  float* sums;
  float weight;
};

// Multiplies a block's exponentials by their factors, which with class gradients differ by class.
POOLGRAD_INLINE void tilt_block(float* block, Index classes, const float* class_grad,
                                const Softmax& softmax, const Ints (&label)[2],
                                Floats (&scale)[2]) {
  Floats tilted[2] = {}, tilt[2], rest[2];
  for (Index c = 0; c < classes; ++c) {
    for (int i = 0; i < 2; ++i) tilted[i] += class_grad[c] * load(block + c * kBlock + i * kLanes);
  }
  for (int i = 0; i < 2; ++i) {
    tilt[i] = keep(label[i] >= 0, 1 / softmax.sum[i]);
    rest[i] = scale[i] - tilt[i] * tilted[i] / softmax.sum[i], scale[i] = splat(1.0f);
  }
  for (Index c = 0; c < classes; ++c, block += kBlock) {
    const float own = class_grad[c];
    for (int i = 0; i < 2; ++i) {
      store(block + i * kLanes, (rest[i] + tilt[i] * own) * load(block + i * kLanes));
    }
  }
}

// Adds the derivatives of a block's losses (see Slope) to some rows. It spoils the block.
void differentiate(const Criterion& criterion, const float* grad, const float* class_grad,
                   float* block, Index at, Index count, const Share* shares, Index rows) {
  const Index classes = criterion.settings.classes;
  const Criterion::Labels labels = criterion.labels(at, count);
  Softmax softmax(block, classes);
  softmax.add_up<true>(block, classes);
  float spare[kBlock];
  grad = readable(grad + at, grad + at + count, spare);
  Floats scale[2], hit[2], spread[2];
  Ints label[2];
  for (int i = 0; i < 2; ++i) {
    label[i] = load_ints(labels.classes + i * kLanes);
    const Floats g = load(grad + i * kLanes);
    hit[i] = keep(label[i] >= 0, g * (1 - criterion.smoothing) * load(labels.weights + i * kLanes));
    spread[i] = criterion.smoothing == 0 ? Floats{} : keep(label[i] >= 0, g * criterion.share);
    scale[i] = (hit[i] + spread[i] * criterion.total_weight) / softmax.sum[i];
  }
  if (class_grad) tilt_block(block, classes, class_grad, softmax, label, scale);
  const float* weights = criterion.weights;
  // Two rows at a time, so that their misses in the first-level cache overlap.
  for (Index t = 0; t < rows; t += 2) {
    const bool both = t + 1 < rows;
    const Share first = shares[t], second = shares[t + both];
    for (Index c = 0; c < classes; ++c) {
      const float weight = weights[c];
      for (int i = 0; i < 2; ++i) {
        const Index j = c * kBlock + i * kLanes;
        const Floats wanted = keep(label[i] == int32_t(c), hit[i]) + spread[i] * weight;
        const Floats slope = scale[i] * load(block + j) - wanted;
        store(first.sums + j, load(first.sums + j) + first.weight * slope);
        if (both) store(second.sums + j, load(second.sums + j) + second.weight * slope);
      }
    }
  }
}

// For a count of whole vectors.
POOLGRAD_INLINE void add_scaled(float* to, const float* from, float weight, Index count) {
  for (Index i = 0; i < count; i += kLanes) store(to + i, load(to + i) + weight * load(from + i));
}

// Sums a tile of the gradient from all the output cells that read it. Cells on a tile's edge are
// worked out by its neighbours too, so threads share nothing. It undoes the steps of Scores.
class Tile {
 public:
  Tile(const ResizeCall& call, const LossBuffers& b, const Resizer<float>& r, Point size,
       Index width)
      : call_(call),
        buffers_(b),
        r_(r),
        criterion_(call, b),
        scores_(call, b, r, width),
        width_(width),
        row_size_(width * r.classes),
        padded_(round_up(r.classes, kLanes)),
        rows_(r.h.count * row_size_ + kLanes * kBlock),
        sums_(size.d * size.h * size.w * padded_) {
    // Vectors of classes read on past the last.
    std::fill_n(rows_.data(), r.h.count * row_size_ + kLanes * kBlock, 0.0f);
    std::fill_n(held_, kMostRows, -1);
  }

  void run(Index sample, const Box& box) {
    box_ = box;
    std::fill_n(sums_.data(), box.d.size() * box.h.size() * box.w.size() * padded_, 0.0f);
    const Range slices = r_.d.readers(box.d), rows = r_.h.readers(box.h);
    const Range columns = r_.w.readers(box.w);
    for (Index left = columns.begin; left < columns.end; left += width_) {
      columns_ = {left, lesser(left + width_, columns.end)};
      scores_.set_columns(columns_);
      for (d_ = slices.begin; d_ < slices.end; ++d_) {
        for (Index h = rows.begin; h < rows.end; ++h) add_row(sample, h);
        for (Index slot = 0; slot < r_.h.count; ++slot) hold(slot, -1);
      }
    }
    with_floats(call_, buffers_,
                [&](auto*, auto* result) { return write(result + sample * r_.sample_step), true; });
  }

 private:
  float* sums_at(Index d, Index h, Index w) const {
    const Index row = (d - box_.d.begin) * box_.h.size() + h - box_.h.begin;
    return sums_.data() + (row * box_.w.size() + w - box_.w.begin) * padded_;
  }

  void add_row(Index sample, Index h) {
    Share shares[kMostRows];
    Index taps = 0;
    for (Index t = 0; t < r_.h.count; ++t) {
      const Tap<float> tap = r_.h.of(h)[t];
      if (!box_.h.contains(tap.input)) continue;
      shares[taps++] = {hold(tap.input % r_.h.count, tap.input), tap.weight};
    }
    const float* grad = static_cast<const float*>(buffers_.loss.grad);
    const Index start = r_.output_cell(sample, {d_, h, 0}), classes = r_.classes;
    const float* class_grad = class_grad_of<float>(buffers_.loss.class_grad, sample, classes);
    scores_.for_each_block(sample, d_, h, [&](float* block, Index column, Index count) {
      differentiate(criterion_, grad, class_grad, block, start + column, count, shares, taps);
      for (Index t = 0; t < taps; ++t) shares[t].sums += kBlock * classes;
    });
  }

  // The sums of an input row, still in output columns. The row that had the slot is complete.
  float* hold(Index slot, Index h) {
    float* row = rows_.data() + slot * row_size_;
    const Index before = std::exchange(held_[slot], h);
    if (before == h || before < 0) return row;
    narrow_row(row, before);
    std::fill_n(row, round_up(columns_.size(), kBlock) * r_.classes, 0.0f);
    return row;
  }

  // With a class in each lane, a column adds to its taps without any shuffle.
  void narrow_row(const float* row, Index h) {
    const Range inputs = r_.w.reads(columns_);
    const Index classes = r_.classes, padded = padded_, count = r_.w.count;
    float* line = line_.reserve(inputs.size() * padded);
    std::fill_n(line, inputs.size() * padded, 0.0f);
    for (Index first = 0; first < columns_.size(); first += kLanes) {
      const float* block = row + first / kBlock * kBlock * classes + first % kBlock;
      const Index columns = lesser<Index>(kLanes, columns_.size() - first);
      float* const cells = cells_.reserve(kLanes * padded);
      transpose(block, kBlock, padded, kLanes, cells, padded);
      const Tap<float>* tap = r_.w.of(columns_.begin + first);
      for (Index i = 0; i < columns; ++i) {
        for (Index t = 0; t < count; ++t, ++tap) {
          add_scaled(line + (tap->input - inputs.begin) * padded, cells + i * padded, tap->weight,
                     padded);
        }
      }
    }
    const Range own{greater(inputs.begin, box_.w.begin), lesser(inputs.end, box_.w.end)};
    for (Index t = 0; t < r_.d.count; ++t) {
      const Tap<float> tap = r_.d.of(d_)[t];
      if (!box_.d.contains(tap.input)) continue;
      add_scaled(sums_at(tap.input, h, own.begin), line + (own.begin - inputs.begin) * padded,
                 tap.weight, own.size() * padded);
    }
  }

  template <typename T>
  void write(T* result) const {
    for (Index d = box_.d.begin; d < box_.d.end; ++d) {
      for (Index h = box_.h.begin; h < box_.h.end; ++h) {
        const float* from = sums_at(d, h, box_.w.begin);
        T* to = result + r_.offset({d, h, box_.w.begin});
        if (r_.step.w == 1) {
          transpose(from, padded_, box_.w.size(), r_.classes, to, r_.class_step);
          continue;
        }
        for (Index w = 0; w < box_.w.size(); ++w, from += padded_, to += r_.classes) {
          for (Index c = 0; c < r_.classes; c += kLanes) {
            store(to + c, load(from + c), r_.classes - c);
          }
        }
      }
    }
  }

  const ResizeCall& call_;
  const LossBuffers& buffers_;
  const Resizer<float> r_;
  const Criterion criterion_;
  Scores scores_;
  const Index width_, row_size_, padded_;
  Scratch<float> rows_, sums_, line_{0}, cells_{0};
  Index held_[kMostRows];
  Box box_{};
  Range columns_{};
  Index d_ = 0;
};

// Large enough that edges cost little, and small enough for the cache and to share out. The threads
// have no say, so they have none in the order of a sum.
Point tile_size(const Geometry& g, const Resizer<float>& r, Index width) {
  const auto extent = [](const Axis& a, Index taps, Index outputs) {
    const double inputs = double(outputs) * double(a.input) / double(a.output);
    return lesser(static_cast<Index>(clamped(inputs - double(taps), 8.0, 1024.0)), a.input);
  };
  Point size{extent(g.d, r.d.count, 32), extent(g.h, r.h.count, 96), extent(g.w, r.w.count, width)};
  const Index most = greater<Index>((1 << 18) / round_up(r.classes, kLanes), 8);
  while (size.d * size.h * size.w > most) {
    Index& longest = size.w > 2 * greater(size.d, size.h) ? size.w
                     : size.h > size.d                    ? size.h
                                                          : size.d;
    longest = longest * 3 / 4;
  }
  return size;
}

bool loss_backward(const ResizeCall& call, const LossBuffers& b) {
  const Geometry& g = call.geometry;
  const Resizer<float> r = make_resizer<float>(call);
  const Index width = segment_width(g.w.output, r.classes) + kBlock;
  const Point size = tile_size(g, r, width);
  const Point tiles{ceil_div(g.d.input, size.d), ceil_div(g.h.input, size.h),
                    ceil_div(g.w.input, size.w)};
  parallel(call, r.samples * tiles.d * tiles.h * tiles.w, [&](Range tasks) {
    Tile tile(call, b, r, size, width);
    for (Index task = tasks.begin; task < tasks.end; ++task) {
      const Index row = task / tiles.w, slice = row / tiles.h;
      tile.run(slice / tiles.d, {part_of(g.d.input, tiles.d, slice % tiles.d),
                                 part_of(g.h.input, tiles.h, row % tiles.h),
                                 part_of(g.w.input, tiles.w, task % tiles.w)});
    }
  });
  return true;
}

constexpr Kernel kKernels[] = {
    kResizeLoss.kernel<has_few_rows, loss>("resize_loss.rows"),
    kResizeLossBackward.kernel<has_few_rows, loss_backward>("resize_loss_backward.tiles"),
};

}  // namespace
}  // namespace poolgrad::cpu
