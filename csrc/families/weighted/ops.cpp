// The ops of separable weighted windows. `weights` holds those of each axis in turn, in the input's
// wide type. For a pool, it may have such a row for each sample.
//
// Without a padding mode, padding is zeros. All but the pools also take the mode "inside", in which
// it does not count.
#include "families/weighted/weighted.h"
#include "torch/borders.h"
#include "torch/definitions.h"
#include "torch/devices.h"
#include "torch/tensors.h"

namespace poolgrad {
namespace {

void check_type(const Tensor& tensor, const char* name, ScalarType type) {
  if (tensor.scalar_type() == type) return;
  refuse(name, " must be ", toString(type), "; got ", toString(tensor.scalar_type()));
}

// One call of an op, described by its input.
struct Weighing {
  Weighing(const Tensor& tensor, Side side, const Sizes& windows, bool channels_last,
           const std::string& mode)
      : input(tensor),
        windows(windows),
        shapes(input, "input", side, windows, channels_last),
        channels_last(channels_last && input.dim() > shapes.rank()),
        memory(input),
        dtype(dtype_of(input)),
        wide(dtype == Dtype::kFloat64 ? ScalarType::Double : ScalarType::Float) {
    if (dtype > Dtype::kUInt8) {
      refuse("input must be floating-point or uint8; got ", toString(input.scalar_type()));
    }
    const Geometry& g = shapes.geometry();
    if (g.adaptive()) refuse("weighted windows need a kernel of at least 1; got 0");
    for (const Axis* a : {&g.d, &g.h, &g.w}) {
      const Index count = floor_div(a->input + a->low + a->high - a->reach() - 1, a->stride) + 1;
      if (count < 1 || a->output != count) {
        refuse("an output size must count the windows that fit, at least 1; got ", a->output,
               " where ", greater<Index>(count, 0), " fit");
      }
    }
    settings.border = parse_border(mode == "inside" ? "replicate" : mode, g);
    settings.clipped = mode == "inside" && settings.border != Border::kNone;
    settings.rank = shapes.rank(), settings.inputs = 1;
  }

  bool is_empty() const { return input.numel() == 0; }

  // The same shapes, with `size` outputs along each axis.
  Shapes resized(Index size) const {
    Sizes changed = windows;
    for (int i = 0; i < shapes.rank(); ++i) changed[i * kAxisFields + 1] = size;
    return Shapes(input, "input", Side::kInput, changed, channels_last);
  }

  // The steps of a tensor, if one will do for all its outer axes. An axis of one is broadcast.
  std::optional<Place> steps_of(const Sizes& sizes, const Sizes& strides) const {
    Place step{};
    Index* const inward[] = {&step.w, &step.h, &step.d};
    int axis = static_cast<int>(sizes.size()) - 1;
    for (int i = 0; i < shapes.rank() + channels_last; ++i, --axis) {
      (i < shapes.rank() ? *inward[i] : step.inner) = sizes[axis] > 1 ? strides[axis] : 0;
    }
    for (Index count = 1; axis >= 0; count *= sizes[axis--]) {
      if (sizes[axis] == 1) continue;
      if (count == 1) step.outer = strides[axis];
      if (strides[axis] != step.outer * count) return std::nullopt;
    }
    return step;
  }

  View view(const Tensor& tensor, const char* name, const Shapes& of, Side side, ScalarType type) {
    of.expect(tensor, name, side);
    check_device(tensor, name, input);
    check_type(tensor, name, type);
    if (is_empty()) return {};
    const void* data = tensor.const_data_ptr();
    check_storage(tensor, data);
    auto step = steps_of(of.sizes(side), tensor.strides().vec());
    if (!step || reinterpret_cast<uintptr_t>(data) % tensor.element_size() != 0) {
      data = memory.dense(tensor, of, side), step = steps_of(of.sizes(side), of.strides(side));
    }
    return {const_cast<void*>(data), dtype_of(tensor), *step};
  }

  Tensor result(View& to, const Shapes& of, Side side, ScalarType type) {
    const Tensor tensor = memory.empty(of, side, type);
    if (tensor.numel() > 0) to = view(tensor, "result", of, side, type);
    return tensor;
  }

  Tensor result(int i) { return result(b.results[i], shapes, Side::kOutput, wide); }

  // With `by_sample`, they may have a row for each sample along the input's first axis.
  void set_weights(const Tensor& weights, bool by_sample = false) {
    const Index count = sweeps_of(shapes.geometry(), settings).weights();
    by_sample &= weights.dim() == 2 && input.dim() > shapes.rank() + channels_last;
    settings.samples = by_sample ? input.sizes()[0] : 1;
    const Sizes wanted = by_sample ? Sizes{settings.samples, count} : Sizes{count};
    if (weights.sizes().vec() != wanted) {
      refuse("weights must have shape ", wanted, "; got ", weights.sizes().vec());
    }
    check_device(weights, "weights", input);
    check_type(weights, "weights", wide);
    if (weights.numel() == 0) return;
    const Shapes row(weights, "weights", Side::kInput, {count, 1, 1, 1, 1, 0, 0}, false);
    b.weights = memory.dense(weights, row, Side::kInput);
  }

  void set_scales(Index weights) {
    const Geometry& g = shapes.geometry();
    for (const Axis* a : {&g.d, &g.h, &g.w}) {
      if (greater(a->low, a->high) < a->kernel) continue;
      refuse("with padding_mode 'inside', padding must be less than the kernel; got ", windows);
    }
    b.scales = memory.allocate(2 * weights * sizeof(double));
    run(kWeightedScales);
  }

  void refuse_clipping() const {
    if (settings.clipped) refuse("padding_mode 'inside' is only for local moments; got a pool");
  }

  // For moments. The weights of each axis are taken to add up to 1.
  void set_inputs(const Tensor* other, const Tensor& weights) {
    const Sweeps sweeps = sweeps_of(shapes.geometry(), settings);
    if (!sweeps.d.is_dense() || !sweeps.h.is_dense() || !sweeps.w.is_dense()) {
      refuse("local moments need windows with a stride and a dilation of 1; got ", windows);
    }
    set_weights(weights);
    if (settings.clipped) set_scales(weights.numel());
    b.input = view(input, "input", shapes, Side::kInput, input.scalar_type());
    if (!other) return;
    b.other = view(*other, "the other input", shapes, Side::kInput, input.scalar_type());
    settings.inputs = 2;
  }

  // Gives the tensor of the similarity.
  Tensor set_measure(const std::string& name, const std::vector<double>& constants, bool mean) {
    if (name != "ssim" && name != "contrast" && name != "lncc") {
      refuse("measure must be 'ssim', 'contrast' or 'lncc'; got '", name, "'");
    }
    settings.measure = name == "ssim"   ? Measure::kSsim
                       : name == "lncc" ? Measure::kLncc
                                        : Measure::kContrast;
    settings.mean = mean;
    const size_t count = settings.mixes() ? 2 : 1;
    if (constants.size() != count) {
      refuse("constants must have ", count, " entries; got ", constants.size());
    }
    for (size_t i = 0; i < count; ++i) {
      if (!((settings.constants[i] = constants[i]) >= 1e-30 && constants[i] <= 1e30)) {
        refuse("constants must be from 1e-30 to 1e30; got ", constants[i]);
      }
    }
    return result(b.results[0], mean ? resized(1) : shapes, Side::kOutput, wide);
  }

  void run(const WeightedOp& op, const Geometry& geometry) {
    if (is_empty()) return;
    serve(memory.cuda(), op.request({{geometry, dtype, CodeType::kFlat, memory}, settings}, b));
  }

  void run(const WeightedOp& op) { run(op, shapes.geometry()); }

  const Tensor& input;
  const Sizes& windows;
  const Shapes shapes;
  const bool channels_last;
  Memory memory;
  const Dtype dtype;
  const ScalarType wide;
  Weighted settings{};
  WeightedBuffers b{};
};

// Bytes are rounded, and saturate.
Tensor weighted_pool(const Tensor& input, const Tensor& weights, const Sizes& windows,
                     bool channels_last, const std::string& mode, bool transposed) {
  const Side from = transposed ? Side::kOutput : Side::kInput;
  const Side to = transposed ? Side::kInput : Side::kOutput;
  Weighing op(input, from, windows, channels_last, mode);
  op.refuse_clipping();
  op.settings.transposed = transposed;
  op.set_weights(weights, /*by_sample=*/true);
  op.b.input = op.view(input, "input", op.shapes, from, input.scalar_type());
  const Tensor result = op.result(op.b.results[0], op.shapes, to, input.scalar_type());
  return op.run(kWeightedPool), result;
}

// For each tap along an axis, the sum over all windows of `grad` times the input under that tap.
Tensor weighted_pool_lags(const Tensor& grad, const Tensor& input, const Sizes& windows,
                          bool channels_last, const std::string& mode, int64_t axis) {
  Weighing op(input, Side::kInput, windows, channels_last, mode);
  op.refuse_clipping();
  const int rank = op.shapes.rank();
  if (axis < 0 || axis >= rank) refuse("axis must be from 0 to ", rank - 1, "; got ", axis);
  const Geometry& g = op.shapes.geometry();
  Geometry line{g.outer, g.inner, {}, {}, axis_of(g, 3 - rank + int(axis))};
  for (int i = 0; i < rank; ++i) {
    const Axis& other = axis_of(g, 3 - rank + i);
    if (i == axis) continue;
    if (!other.is_identity()) refuse("the windows must leave all other axes alone; got ", windows);
    (i < axis ? line.outer : line.inner) *= other.input;
  }
  op.shapes.expect(grad, "grad", Side::kOutput);
  check_device(grad, "grad", input);
  check_type(input, "input", op.wide), check_type(grad, "grad", op.wide);
  Tensor lags = torch::stable::new_empty(input, {line.w.kernel});
  if (op.is_empty()) return torch::stable::zero_(lags);
  op.b.input.data = const_cast<void*>(op.memory.dense(input, op.shapes, Side::kInput));
  op.b.other.data = const_cast<void*>(op.memory.dense(grad, op.shapes, Side::kOutput));
  op.b.results[0] = {lags.data_ptr(), op.dtype, {1, 0, 0, 0, 0}};
  return op.run(kWeightedLags, line), lags;
}

std::tuple<Tensor, Tensor> local_variance(const Tensor& input, const Tensor& weights,
                                          const Sizes& windows, bool channels_last,
                                          const std::string& mode) {
  Weighing op(input, Side::kInput, windows, channels_last, mode);
  op.set_inputs(nullptr, weights);
  const std::tuple results{op.result(0), op.result(1)};
  return op.run(kLocalMoments), results;
}

// Both means, both variances, and the covariance.
std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> local_covariance(
    const Tensor& input, const Tensor& other, const Tensor& weights, const Sizes& windows,
    bool channels_last, const std::string& mode) {
  Weighing op(input, Side::kInput, windows, channels_last, mode);
  op.set_inputs(&other, weights);
  const std::tuple results{op.result(0), op.result(1), op.result(2), op.result(3), op.result(4)};
  return op.run(kLocalMoments), results;
}

// The gradient by u of the sum of by_mean * mean(u) + by_input * cov(u, input) + by_other * cov(u,
// other).
Tensor local_moments_backward(const Tensor& by_mean, const Tensor& by_input, const Tensor& by_other,
                              const Tensor& input, const Tensor& other, const Tensor& weights,
                              const Sizes& windows, bool channels_last, const std::string& mode) {
  Weighing op(input, Side::kInput, windows, channels_last, mode);
  op.set_inputs(&other, weights);
  op.b.slopes[0] = op.view(by_mean, "by_mean", op.shapes, Side::kOutput, op.wide);
  op.b.slopes[1] = op.view(by_input, "by_input", op.shapes, Side::kOutput, op.wide);
  op.b.slopes[2] = op.view(by_other, "by_other", op.shapes, Side::kOutput, op.wide);
  // The means that the forward gave are rounded, and so would be a poor centre.
  op.settings.measure = Measure::kOffsets;
  const Tensor gradient =
      op.result(op.b.gradients[0], op.shapes, Side::kInput, input.scalar_type());
  return op.run(kLocalGradient), gradient;
}

// For each window, or with `mean`, for each plane, whose axes are kept.
Tensor local_similarity(const Tensor& input, const Tensor& target, const Tensor& weights,
                        const Sizes& windows, bool channels_last, const std::string& mode,
                        const std::string& measure, const std::vector<double>& constants,
                        bool mean) {
  Weighing op(input, Side::kInput, windows, channels_last, mode);
  op.set_inputs(&target, weights);
  const Tensor values = op.set_measure(measure, constants, mean);
  return op.run(kLocalMoments), values;
}

// Each plane's mean and, in the wide type, its gradients; or with a `grad`, those of the sum of
// that times the windows' values. A gradient that is not asked for is empty.
std::tuple<Tensor, Tensor, Tensor> local_similarity_gradients(
    const Tensor& input, const Tensor& target, const Tensor& weights,
    const std::optional<Tensor>& grad, const Sizes& windows, bool channels_last,
    const std::string& mode, const std::string& measure, const std::vector<double>& constants,
    bool by_input, bool by_target) {
  Weighing op(input, Side::kInput, windows, channels_last, mode);
  op.set_inputs(&target, weights);
  const Tensor means = op.set_measure(measure, constants, true);
  if (grad) op.b.grad = op.view(*grad, "grad", op.shapes, Side::kOutput, op.wide);
  const auto gradient = [&](int side, bool wanted) {
    if (!wanted) return op.memory.empty(op.resized(0), Side::kOutput, op.wide);
    return op.result(op.b.gradients[side], op.shapes, Side::kInput, op.wide);
  };
  const std::tuple results{means, gradient(0, by_input), gradient(1, by_target)};
  return op.run(by_input || by_target ? kLocalGradient : kLocalMoments), results;
}

}  // namespace

constexpr Definition kOps[] = {
    {TORCH_BOX(&weighted_pool),
     "weighted_pool(Tensor input, Tensor weights, SymInt[] windows, bool channels_last, "
     "str padding_mode, bool transposed) -> Tensor"},
    {TORCH_BOX(&weighted_pool_lags),
     "weighted_pool_lags(Tensor grad, Tensor input, SymInt[] windows, bool channels_last, "
     "str padding_mode, int axis) -> Tensor"},
    {TORCH_BOX(&local_variance),
     "local_variance(Tensor input, Tensor weights, SymInt[] windows, bool channels_last, "
     "str padding_mode) -> (Tensor, Tensor)"},
    {TORCH_BOX(&local_covariance),
     "local_covariance(Tensor input, Tensor other, Tensor weights, SymInt[] windows, "
     "bool channels_last, str padding_mode) -> (Tensor, Tensor, Tensor, Tensor, Tensor)"},
    {TORCH_BOX(&local_moments_backward),
     "local_moments_backward(Tensor by_mean, Tensor by_input, Tensor by_other, Tensor input, "
     "Tensor other, Tensor weights, SymInt[] windows, bool channels_last, str padding_mode) "
     "-> Tensor"},
    {TORCH_BOX(&local_similarity),
     "local_similarity(Tensor input, Tensor target, Tensor weights, SymInt[] windows, "
     "bool channels_last, str padding_mode, str measure, float[] constants, bool mean) -> Tensor"},
    {TORCH_BOX(&local_similarity_gradients),
     "local_similarity_gradients(Tensor input, Tensor target, Tensor weights, Tensor? grad, "
     "SymInt[] windows, bool channels_last, str padding_mode, str measure, float[] constants, "
     "bool by_input, bool by_target) -> (Tensor, Tensor, Tensor)"},
};
POOLGRAD_DEFINE(kOps)

}  // namespace poolgrad
