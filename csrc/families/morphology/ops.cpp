// The ops of dilation and erosion, of the soft skeleton, and of the distance transform.
#include "families/morphology/morphology.h"

#include <algorithm>
#include <cmath>

#include "families/morphology/distance.h"
#include "families/morphology/skeleton.h"
#include "families/pools/ops.h"
#include "torch/borders.h"
#include "torch/definitions.h"
#include "torch/devices.h"
#include "torch/tensors.h"

namespace poolgrad {
namespace {

// Windows of one tap on the last axes, for tensors that only need a layout.
Sizes cells_of(const Sizes& sizes, size_t rank) {
  Sizes windows;
  for (size_t i = sizes.size() - rank; i < sizes.size(); ++i) {
    windows.insert(windows.end(), {sizes[i], sizes[i], 1, 1, 1, 0, 0});
  }
  return windows;
}

// One call of an op with a footprint, described by a tensor of the input's shape.
struct Morphing {
  Morphing(const Tensor& tensor, const char* name, const Sizes& windows, bool channels_last,
           const std::string& mode)
      : first(tensor),
        shapes(tensor, name, Side::kInput, windows, channels_last),
        memory(tensor),
        dtype(dtype_of(tensor)) {
    const Geometry& whole = shapes.geometry();
    for (int i = 3 - shapes.rank(); i < 3; ++i) {
      const Axis& a = axis_of(whole, i);
      if (a.adaptive || a.stride != 1 || a.dilation != 1 || a.output != a.input ||
          a.low + a.high != a.reach()) {
        refuse("a footprint needs undilated windows of stride 1 that keep the size; got ", windows);
      }
      kernel.push_back(a.kernel);
    }
    product(product(whole.d.kernel, whole.h.kernel, "a footprint's size"), whole.w.kernel,
            "a footprint's size");
    settings.border = parse_border(mode, whole);
    Geometry& g = geometry = coded_geometry(shapes, shapes.tap_code_type(), settings.border);
    Point &size = settings.size, &start = settings.first;
    size = {whole.d.kernel, whole.h.kernel, whole.w.kernel};
    start = {whole.d.low - g.d.low, whole.h.low - g.h.low, whole.w.low - g.w.low};
    // Kernels work along W, so a column is better seen as a row. Codes stay the same.
    for (int i = 0; i < 2 && g.w.input == 1 && size.w == 1; ++i) {
      g.w = g.h, g.h = g.d, g.d = {};
      size = {1, size.d, size.h}, start = {0, start.d, start.h};
    }
  }

  ScalarType wide_type(const char* name) const {
    if (dtype > Dtype::kFloat64) {
      refuse(name, " must be floating-point; got ", toString(first.scalar_type()));
    }
    return dtype == Dtype::kFloat64 ? ScalarType::Double : ScalarType::Float;
  }

  // Of a tensor with an entry per tap.
  const void* dense_taps(const Tensor& tensor, const char* name, ScalarType type) {
    if (!tensor.sizes().equals(kernel) || tensor.scalar_type() != type) {
      refuse(name, " must be ", toString(type), " of shape ", kernel, "; got ",
             toString(tensor.scalar_type()), " of shape ", tensor.sizes().vec());
    }
    check_device(tensor, name, first);
    const Shapes taps(tensor, name, Side::kInput, cells_of(kernel, kernel.size()), false);
    return memory.dense(tensor, taps, Side::kInput);
  }

  MorphologyCall call() { return {{geometry, dtype, shapes.tap_code_type(), memory}, settings}; }

  void take(const Tensor& footprint, const std::optional<Tensor>& weight) {
    taps.on = static_cast<const uint8_t*>(dense_taps(footprint, "footprint", ScalarType::Bool));
    if (weight) taps.weight = dense_taps(*weight, "weight", wide_type("with a weight, input"));
  }

  // A max pool has the same codes, and for these types its cost hardly grows with its window. Only
  // the host can look at a footprint without a wait.
  bool is_max_pool() const {
    const bool tuned = dtype <= Dtype::kBFloat16 || dtype == Dtype::kUInt8;
    return tuned && !taps.weight && !memory.cuda() && !std::memchr(taps.on, 0, settings.entries());
  }

  Tensor extremes(bool minimum, void* code) {
    Tensor values = memory.empty(shapes, Side::kOutput, first.scalar_type());
    if (values.numel() == 0) return values;
    settings.weighted = taps.weight != nullptr;
    MorphologyCall morph = call();
    morph.minimum = minimum, morph.coded = code != nullptr;
    const void* source = memory.dense(first, shapes, Side::kInput);
    serve(memory.cuda(), kMorph.request(morph, {{source, nullptr, values.data_ptr(), code}, taps}));
    return values;
  }

  const Tensor& first;
  const Shapes shapes;
  Memory memory;
  const Dtype dtype;
  Sizes kernel;
  Geometry geometry;
  Morphology settings{};
  StructuringElement taps{};
};

std::tuple<Tensor, Tensor> morph(const Tensor& input, const Tensor& footprint,
                                 const std::optional<Tensor>& weight, const Sizes& windows,
                                 bool channels_last, bool minimum, const std::string& mode) {
  Morphing op(input, "input", windows, channels_last, mode);
  op.take(footprint, weight);
  if (op.is_max_pool()) return select(input, windows, channels_last, minimum, mode);
  Tensor code =
      op.memory.empty(op.shapes, Side::kOutput, scalar_type_of(op.shapes.tap_code_type()));
  return {op.extremes(minimum, code.data_ptr()), code};
}

Tensor morph_values(const Tensor& input, const Tensor& footprint,
                    const std::optional<Tensor>& weight, const Sizes& windows, bool channels_last,
                    bool minimum, const std::string& mode) {
  Morphing op(input, "input", windows, channels_last, mode);
  op.take(footprint, weight);
  if (op.is_max_pool()) return select_values(input, windows, channels_last, minimum, mode);
  return op.extremes(minimum, nullptr);
}

Tensor morph_tap_sums(const Tensor& values, const Tensor& code, const Sizes& windows,
                      bool channels_last, const std::string& mode) {
  Morphing op(values, "values", windows, channels_last, mode);
  if (is_flat(check_code(code, values, op.shapes, /*trusted=*/false))) {
    refuse("code must be ", toString(scalar_type_of(op.shapes.tap_code_type())),
           ", as morph gives; got ", toString(code.scalar_type()));
  }
  Tensor sums = torch::stable::new_empty(values, op.kernel, op.wide_type("values"));
  if (values.numel() == 0) return torch::stable::zero_(sums);
  const Buffers buffers{op.memory.dense(values, op.shapes, Side::kOutput),
                        op.memory.dense(code, op.shapes, Side::kOutput), sums.data_ptr(), nullptr};
  serve(op.memory.cuda(), kMorphTapSums.request(op.call(), buffers));
  return sums;
}

// The skeleton, or with a gradient by it, the gradient by the input. An input that has a `name`
// must lie between 0 and 1, give or take the slack.
Tensor run_skeleton(const Tensor& input, const Tensor* grad, Index rank, bool channels_last,
                    Index iterations, const std::string& name = "", double slack = 0) {
  if (rank < 1 || rank > lesser<Index>(input.dim(), 3)) {
    refuse("rank must be from 1 to 3, and at most the input's; got ", rank, " for shape ",
           input.sizes().vec());
  }
  if (iterations < 0) refuse("iterations must be at least 0; got ", iterations);
  const Dtype dtype = dtype_of(input);
  if (dtype != Dtype::kFloat32 && dtype != Dtype::kFloat64) {
    refuse("input must be Float or Double; got ", toString(input.scalar_type()));
  }
  const Shapes shapes(input, "input", Side::kInput, cells_of(input.sizes().vec(), rank),
                      channels_last);
  if (grad) {
    shapes.expect(*grad, "grad", Side::kOutput);
    check_device(*grad, "grad", input);
    if (grad->scalar_type() != input.scalar_type()) {
      refuse("grad must be ", toString(input.scalar_type()), "; got ",
             toString(grad->scalar_type()));
    }
  }
  Memory memory(input);
  Tensor result = memory.empty(shapes, Side::kInput, input.scalar_type());
  if (result.numel() == 0) return result;
  const Geometry& g = shapes.geometry();
  // After as many erosions as its sides add up to, a plane is flat, and more change nothing.
  const SkeletonSettings settings{lesser(iterations, g.d.input + g.h.input + g.w.input) + 1,
                                  name.empty() ? INFINITY : slack, name.c_str()};
  product(result.numel(), 64, "the input's size");
  if (grad) product(64 * result.numel(), settings.ridges, "the input's size times the iterations");
  const SkeletonCall call{{g, dtype, CodeType::kByte, memory}, settings};
  const Buffers buffers{memory.dense(input, shapes, Side::kInput),
                        grad ? memory.dense(*grad, shapes, Side::kOutput) : nullptr,
                        result.data_ptr(), nullptr};
  serve(memory.cuda(), (grad ? kSkeletonBackward : kSkeleton).request(call, buffers));
  return result;
}

Tensor soft_skeleton(const Tensor& input, int64_t rank, bool channels_last, int64_t iterations,
                     const std::string& name, double slack) {
  return run_skeleton(input, nullptr, rank, channels_last, iterations, name, slack);
}

Tensor soft_skeleton_backward(const Tensor& grad, const Tensor& input, int64_t rank,
                              bool channels_last, int64_t iterations) {
  return run_skeleton(input, &grad, rank, channels_last, iterations);
}

Distance distance_settings(const Tensor& input, const std::vector<double>& spacing) {
  const double unit = *std::min_element(spacing.begin(), spacing.end());
  double weights[3] = {1, 1, 1};
  for (size_t i = 0; i < spacing.size(); ++i) {
    const double ratio = spacing[i] / unit;
    if (!(unit > 0 && ratio <= kMostSpacingRatio)) {
      refuse("each spacing must be positive, finite, and at most ", kMostSpacingRatio,
             " times the least; got ", spacing[i], " beside ", unit);
    }
    weights[3 - spacing.size() + i] = ratio * ratio;
  }
  const int bytes = static_cast<int>(input.element_size());
  const ScalarType type = input.scalar_type();
  const bool unsigned_only = type == ScalarType::Bool || type == ScalarType::UInt16 ||
                             type == ScalarType::UInt32 || type == ScalarType::UInt64;
  const bool floating = !unsigned_only && dtype_of(input) <= Dtype::kFloat64;
  const uint64_t magnitude = ~uint64_t{0} >> (64 - 8 * bytes + floating);
  return {bytes, magnitude, unit, {weights[0], weights[1], weights[2]}};
}

Tensor distance_transform(const Tensor& input, const std::vector<double>& spacing,
                          bool channels_last) {
  const Sizes sizes = input.sizes().vec();
  if (spacing.empty() || spacing.size() > lesser<size_t>(sizes.size(), 3)) {
    refuse("spacing must have 1 to 3 entries, and no more than the input has axes; got ",
           spacing.size(), " for shape ", sizes);
  }
  if (*std::max_element(sizes.end() - spacing.size(), sizes.end()) > kLongestDistanceAxis) {
    refuse("a spatial axis of input may have up to 2^30 elements; got shape ", sizes);
  }
  const Distance settings = distance_settings(input, spacing);
  const Shapes shapes(input, "input", Side::kInput, cells_of(sizes, spacing.size()), channels_last);
  Memory memory(input);
  Tensor result = memory.empty(shapes, Side::kInput, ScalarType::Float);
  if (result.numel() == 0) return result;
  const DistanceCall call{{shapes.geometry(), Dtype::kFloat32, CodeType::kByte, memory}, settings};
  const void* source = memory.dense(input, shapes, Side::kInput);
  serve(memory.cuda(), kDistance.request(call, {source, nullptr, result.data_ptr(), nullptr}));
  return result;
}

}  // namespace

constexpr Definition kOps[] = {
    {TORCH_BOX(&morph),
     "morph(Tensor input, Tensor footprint, Tensor? weight, SymInt[] windows, "
     "bool channels_last, bool minimum, str padding_mode) -> (Tensor, Tensor)"},
    {TORCH_BOX(&morph_values),
     "morph_values(Tensor input, Tensor footprint, Tensor? weight, SymInt[] windows, "
     "bool channels_last, bool minimum, str padding_mode) -> Tensor"},
    {TORCH_BOX(&morph_tap_sums),
     "morph_tap_sums(Tensor values, Tensor code, SymInt[] windows, bool channels_last, "
     "str padding_mode) -> Tensor"},
    {TORCH_BOX(&soft_skeleton),
     "skeleton(Tensor input, int rank, bool channels_last, int iterations, str name=\"\", "
     "float slack=0.) -> Tensor"},
    {TORCH_BOX(&soft_skeleton_backward),
     "skeleton_backward(Tensor grad, Tensor input, int rank, bool channels_last, int iterations) "
     "-> Tensor"},
    {TORCH_BOX(&distance_transform),
     "distance(Tensor input, float[] spacing, bool channels_last) -> Tensor"},
};
POOLGRAD_DEFINE(kOps)

}  // namespace poolgrad
