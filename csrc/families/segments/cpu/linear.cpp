// The derivatives of a linear layer at its winners: a dot product or a scaled row for each.
#include <algorithm>

#include "cpu/runtime/parallel.h"
#include "cpu/runtime/scratch.h"
#include "families/segments/cpu/reference.h"

namespace poolgrad::cpu {
namespace {

template <typename T>
struct Winners {
  using W = Wide<T>;

  Winners(const LinearGatherCall& c, const Buffers& b, RowArithmetic<T> arithmetic)
      : call(c),
        s(c.settings),
        rows(arithmetic),
        grad(static_cast<const T*>(s.grad)),
        input(static_cast<const T*>(s.input)),
        weight(static_cast<const T*>(s.weight)),
        winners(static_cast<const int64_t*>(b.code)),
        result(static_cast<T*>(b.result)),
        tile(greater<Index>(4096 / s.width, 1)) {}

  // Null if there is none. One that is not dense is copied to `spare`.
  const T* winning_row(Index sample, Index at, Scratch<T>& spare) const {
    if (!s.is_row(winners[at])) return nullptr;
    const T* const row = input + s.input_steps.at(sample, winners[at], 0);
    if (s.input_steps.channel == 1) return row;
    T* const copy = spare.reserve(s.width);
    for (Index k = 0; k < s.width; ++k) copy[k] = row[k * s.input_steps.channel];
    return copy;
  }

  void products() const {
    parallel(call, ceil_div(s.features, tile) * s.samples, [&](Range tasks) {
      Scratch<T> spare(0);
      for (Index t = tasks.begin; t < tasks.end; ++t) {
        const Index sample = t % s.samples, first = t / s.samples * tile;
        for (Index f = first; f < lesser(first + tile, s.features); ++f) {
          const Index at = sample * s.features + f;
          const T* row = winning_row(sample, at, spare);
          result[at] = narrow<T>(row ? rows.dot(row, weight + f * s.width, s.width) : 0);
        }
      }
    });
  }

  // Calls add(sums, pitch) to fill a block of the result. Halves are summed apart, and rounded
  // once.
  template <typename F>
  void sum_into(T* to, Index height, Index width, Scratch<W>& scratch, const F& add) const {
    if constexpr (kIsHalf<T>) {
      W* const sums = scratch.reserve(height * width);
      std::fill_n(sums, height * width, W(0));
      add(sums, width);
      for (Index i = 0; i < height; ++i) {
        for (Index k = 0; k < width; ++k) to[i * s.width + k] = narrow<T>(sums[i * width + k]);
      }
    } else {
      for (Index i = 0; i < height; ++i) std::fill_n(to + i * s.width, width, T(0));
      add(to, s.width);
    }
  }

  // A task has some columns of one sample, and goes through the features in order.
  void input_gradient() const {
    const Index slices =
        lesser(even_pieces(s.samples, threads_for(call)), greater<Index>(s.width / 16, 1));
    parallel(call, s.samples * slices, [&](Range tasks) {
      Scratch<W> scratch(0);
      for (Index t = tasks.begin; t < tasks.end; ++t) {
        const Index sample = t / slices;
        const Range columns = part_of(s.width, slices, t % slices, 16);
        T* const to = result + sample * s.rows * s.width + columns.begin;
        sum_into(to, s.rows, columns.size(), scratch, [&](W* sums, Index pitch) {
          for (Index f = 0, at = sample * s.features; f < s.features; ++f, ++at) {
            if (!s.is_row(winners[at])) continue;
            rows.add_scaled(sums + winners[at] * pitch, widen(grad[at]),
                            weight + f * s.width + columns.begin, columns.size());
          }
        });
      }
    });
  }

  // A tile of features goes through the samples in order.
  void weight_gradient() const {
    parallel(call, s.features, [&](Range features) {
      Scratch<T> spare(0);
      Scratch<W> scratch(0);
      for (Index first = features.begin; first < features.end; first += tile) {
        const Index height = lesser(tile, features.end - first);
        sum_into(result + first * s.width, height, s.width, scratch, [&](W* sums, Index pitch) {
          for (Index sample = 0; sample < s.samples; ++sample) {
            for (Index i = 0, at = sample * s.features + first; i < height; ++i, ++at) {
              const T* row = winning_row(sample, at, spare);
              if (row) rows.add_scaled(sums + i * pitch, widen(grad[at]), row, s.width);
            }
          }
        });
      }
    });
  }

  const LinearGatherCall& call;
  const LinearGather& s;
  const RowArithmetic<T> rows;
  const T *grad, *input, *weight;
  const int64_t* winners;
  T* result;
  Index tile;  // the features whose rows stay in L1
};

template <typename T>
Wide<T> dot(const T* a, const T* b, Index count) {
  Wide<T> sum = 0;
  for (Index k = 0; k < count; ++k) sum += widen(a[k]) * widen(b[k]);
  return sum;
}

template <typename T>
void add_scaled(Wide<T>* sums, Wide<T> scale, const T* row, Index count) {
  for (Index k = 0; k < count; ++k) sums[k] += scale * widen(row[k]);
}

bool follow(const LinearGatherCall& call, const Buffers& b) {
  return with_real_element(call.dtype, [&](auto element) {
    using T = decltype(element);
    follow_winners<T>(call, b, {dot<T>, add_scaled<T>});
  });
}

constexpr Kernel kKernels[] = {
    kLinearGather.kernel<always, follow>("linear_gather.reference"),
    kLinearGatherGradInput.kernel<always, follow>("linear_gather_grad_input.reference"),
    kLinearGatherGradWeight.kernel<always, follow>("linear_gather_grad_weight.reference"),
};
[[maybe_unused]] const bool offered = offer(kKernels, "");

}  // namespace

template <typename T>
void follow_winners(const LinearGatherCall& call, const Buffers& b, RowArithmetic<T> arithmetic) {
  const Winners<T> w(call, b, arithmetic);
  !w.grad ? w.products() : !w.input ? w.input_gradient() : w.weight_gradient();
}

template void follow_winners(const LinearGatherCall&, const Buffers&, RowArithmetic<float>);
template void follow_winners(const LinearGatherCall&, const Buffers&, RowArithmetic<Half>);
template void follow_winners(const LinearGatherCall&, const Buffers&, RowArithmetic<BFloat16>);

}  // namespace poolgrad::cpu
