// The soft skeleton, as passes that each device runs in its own way.
//
//   x[0] is the input, and x[i + 1] the minimum of x[i] over a cross
//   ridge[i] = relu(x[i] - the maximum of x[i + 1] over a box)
//   s starts as ridge[0], and each further ridge adds relu(ridge - s * ridge)
//
// The cross lies within the box, so one pass over each x[i], a Level, takes both extremes. The
// backward runs the levels again, and this time keeps the ridges, and codes of both winners.
// Buffers::source is the input, and for the backward Buffers::code is the gradient.
#pragma once

#include "core/kernel.h"
#include "core/policy.h"

namespace poolgrad {

struct SkeletonSettings {
  Index ridges;  // one more than the iterations
  // Probabilities may pass 0 and 1 by this much, and others by infinitely much. An error calls them
  // by their name.
  double slack;
  const char* name;
};

using SkeletonCall = CallWith<SkeletonSettings>;
inline constexpr Op<SkeletonCall> kSkeleton{"skeleton"};
inline constexpr Op<SkeletonCall> kSkeletonBackward{"skeleton_backward"};

namespace skeleton {

// A NaN is not: it gives a NaN, which a gradient scaler expects to see.
template <typename W>
POOLGRAD_SHARED bool is_outside(W value, W slack) {
  return (value < -slack) | (value > 1 + slack);
}

// Level 0 has no `outer`, and the last no `eroded`. The forward has `skeleton`, and the backward
// `ridge` and `code`.
template <typename W>
struct Level {
  const W *image, *outer;  // x[i] and x[i - 1]
  W* eroded;               // x[i + 1], which may take the place of `outer`
  W* skeleton;
  bool starts;  // whether this is ridge 0
  W* ridge;
  uint8_t* code;
};

// Turns each ridge into the gradient by it, in place.
template <typename W>
struct Slopes {
  const W* grad;
  W* ridges;
  Index count, pitch;
};

// The gradient by x[i], from those by ridge[i], x[i + 1] and ridge[i - 1], where these exist.
template <typename W>
struct Adjoint {
  const W *own, *eroded, *opened;
  const uint8_t* code;
  W* result;
};

// Two images, and for the backward a ridge per ridge and a code per level, each `pitch` apart.
template <typename W>
struct Workspace {
  W *images, *ridges;
  uint8_t* codes;
  Index pitch;

  POOLGRAD_SHARED W* image(Index i) const { return images + i % 2 * pitch; }
  POOLGRAD_SHARED W* ridge(Index i) const { return ridges + i * pitch; }
  POOLGRAD_SHARED uint8_t* code(Index i) const { return codes + i * pitch; }
};

// Calls run(pass) for each pass. Without a skeleton, the levels keep what the backward needs.
template <typename W, typename Run>
void forward(Index ridges, const W* input, W* skeleton, const Workspace<W>& work, const Run& run) {
  const auto image = [&](Index i) { return i < 0 ? nullptr : i == 0 ? input : work.image(i); };
  for (Index i = 0; i <= ridges; ++i) {
    run(Level<W>{image(i), image(i - 1), i < ridges ? work.image(i + 1) : nullptr, skeleton, i == 1,
                 skeleton || i == 0 ? nullptr : work.ridge(i - 1),
                 skeleton ? nullptr : work.code(i)});
  }
}

// The result may take the place of the input or of the gradient.
template <typename W, typename Run>
void backward(Index ridges, const W* input, const W* grad, W* result, const Workspace<W>& work,
              const Run& run) {
  forward<W>(ridges, input, nullptr, work, run);
  run(Slopes<W>{grad, work.ridges, ridges, work.pitch});
  for (Index i = ridges; i >= 0; --i) {
    run(Adjoint<W>{i < ridges ? work.ridge(i) : nullptr, i < ridges ? work.image(i + 1) : nullptr,
                   i > 0 ? work.ridge(i - 1) : nullptr, work.code(i),
                   i > 0 ? work.image(i) : result});
  }
}

// What follows serves numbers and vectors alike.

template <typename V>
POOLGRAD_SHARED V relu(V v) {
  return v <= 0 ? V{} : v;
}

// What a ridge adds to the skeleton. Whether that is zero decides where gradients go, so the
// product must be rounded, as in torch. Adding 0 leaves a fused multiply-add nothing else to take
// in.
template <typename V>
POOLGRAD_SHARED V gain(V skeleton, V ridge) {
  return relu<V>(ridge - (skeleton * ridge + 0));
}

// One minus the skeleton is the product of (1 - ridge) over the ridges that gain. So the slope by
// one of them is that product without its own factor, and no earlier skeleton need be kept. At most
// one factor is zero, since nothing gains after it. `at(i)` reads ridge i, and `set` writes it.
template <typename V, typename At, typename Set>
POOLGRAD_SHARED void take_slopes(Index count, V grad, const At& at, const Set& set) {
  V skeleton{}, all = grad, but_zero = grad;
  for (Index i = 0; i < count; ++i) {
    const V gained = i == 0 ? at(i) : gain<V>(skeleton, at(i));
    const V ridge = gained == 0 ? V{} : at(i), factor = 1 - ridge;
    skeleton += gained, all *= factor, but_zero = factor == 0 ? but_zero : but_zero * factor;
    set(i, ridge);
  }
  for (Index i = 0; i < count; ++i) {
    const V ridge = at(i), factor = 1 - ridge;
    set(i, ridge == 0 ? V{} : factor == 0 ? but_zero : all / (factor == 0 ? ridge : factor));
  }
}

// The passes for one element of a dense tensor, for any values.
template <typename I>
class Cell {
 public:
  POOLGRAD_SHARED Cell(const GeometryOf<I>& g, Index slice, PointOf<I> at, I channel)
      : element_(slice * g.input_cells() * g.inner + (g.input_cell(at) * g.inner + channel)),
        step_{g.h.input * g.w.input * g.inner, g.w.input * g.inner, g.inner},
        at_(at),
        size_(g.input_size()) {}

  POOLGRAD_SHARED Index element() const { return element_; }

  template <typename W>
  POOLGRAD_SHARED void operator()(const Level<W>& level) const {
    const W* const x = level.image + element_;
    W least{}, most{};
    int cross = -1, box = -1;
    for_each_neighbour([&](int d, int h, int w) {
      const W tap = x[offset(d, h, w)];
      if (box < 0 || Max::wins(tap, most)) most = tap, box = box_code(d, h, w);
      if (!in_cross(d, h, w)) return;
      if (cross < 0 || Min::wins(tap, least)) least = tap, cross = cross_code(d, h, w);
    });
    if (level.outer) {
      const W ridge = relu(level.outer[element_] - most);
      if (level.skeleton) {
        W& s = level.skeleton[element_];
        s = level.starts ? ridge : s + gain(s, ridge);
      } else {
        level.ridge[element_] = ridge;
      }
    }
    if (level.eroded) level.eroded[element_] = least;
    if (level.code) level.code[element_] = static_cast<uint8_t>(box | cross << kCrossShift);
  }

  template <typename W>
  POOLGRAD_SHARED void operator()(const Slopes<W>& slopes) const {
    W* const ridges = slopes.ridges + element_;
    take_slopes(
        slopes.count, slopes.grad[element_], [&](Index i) { return ridges[i * slopes.pitch]; },
        [&](Index i, W value) { ridges[i * slopes.pitch] = value; });
  }

  template <typename W>
  POOLGRAD_SHARED void operator()(const Adjoint<W>& adjoint) const {
    W sum = adjoint.own ? adjoint.own[element_] : 0;
    for_each_neighbour([&](int d, int h, int w) {
      const Index reader = element_ + offset(d, h, w);
      const int code = adjoint.code[reader];
      if (adjoint.opened && (code & kBoxMask) == box_code(-d, -h, -w)) {
        sum -= adjoint.opened[reader];
      }
      if (adjoint.eroded && in_cross(d, h, w) && code >> kCrossShift == cross_code(-d, -h, -w)) {
        sum += adjoint.eroded[reader];
      }
    });
    adjoint.result[element_] = sum;
  }

 private:
  // A code has the box's winner in its low bits and the cross's above them, both counted row-major.
  static constexpr int kCrossShift = 5, kBoxMask = (1 << kCrossShift) - 1;

  // Calls f(d, h, w) for the offsets in the box that stay inside the plane, in row-major order.
  template <typename F>
  POOLGRAD_SHARED void for_each_neighbour(const F& f) const {
    for (int d = at_.d > 0 ? -1 : 0; d <= int{at_.d + 1 < size_.d}; ++d) {
#ifdef __CUDA_ARCH__
#pragma unroll
#endif
      for (int i = 0; i < 9; ++i) {
        const int h = i / 3 - 1, w = i % 3 - 1;
        if (fits(h, at_.h, size_.h) && fits(w, at_.w, size_.w)) f(d, h, w);
      }
    }
  }

  POOLGRAD_SHARED static bool in_cross(int d, int h, int w) { return d * d + h * h + w * w <= 1; }
  POOLGRAD_SHARED static int cross_code(int d, int h, int w) { return 3 + 3 * d + 2 * h + w; }
  POOLGRAD_SHARED static int box_code(int d, int h, int w) { return 13 + 9 * d + 3 * h + w; }

  POOLGRAD_SHARED static bool fits(int step, I at, I size) {
    return step == 0 || (step < 0 ? at > 0 : at + 1 < size);
  }
  POOLGRAD_SHARED Index offset(int d, int h, int w) const {
    return Index{d * step_.d} + (h * step_.h) + (w * step_.w);
  }

  const Index element_;
  const PointOf<I> step_, at_, size_;
};

// Either op, on the tensors as they are. `each(pass)` is to run a pass on every Cell.
template <typename W, typename Each>
void run_on_cells(const SkeletonCall& call, const Buffers& b, const Each& each) {
  const Geometry& g = call.geometry;
  const Index ridges = call.settings.ridges;
  const Index count = g.outer * g.input_cells() * g.inner;
  const auto allocate = [&](Index images) {
    return static_cast<W*>(call.services.allocate(images * count * sizeof(W)));
  };
  const W *input = static_cast<const W*>(b.source), *grad = static_cast<const W*>(b.code);
  W* const result = static_cast<W*>(b.result);
  if (!grad) return forward(ridges, input, result, {allocate(2), nullptr, nullptr, count}, each);
  auto* const codes = static_cast<uint8_t*>(call.services.allocate((ridges + 1) * count));
  backward(ridges, input, grad, result, {allocate(2), allocate(ridges), codes, count}, each);
}

}  // namespace skeleton
}  // namespace poolgrad
