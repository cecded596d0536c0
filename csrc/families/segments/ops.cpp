// The ops on groups of rows, whose tensors are [..., channels, rows or groups], and those on the
// winners of a linear layer.
#include "families/segments/segments.h"
#include "torch/checks.h"
#include "torch/definitions.h"
#include "torch/devices.h"
#include "torch/tensors.h"

namespace poolgrad {
namespace {

Sizes leading(const Tensor& tensor, const char* name, size_t own_axes) {
  Sizes sizes = tensor.sizes().vec();
  if (sizes.size() < own_axes) {
    refuse(name, " must have at least ", own_axes, " axes; got shape ", sizes);
  }
  sizes.resize(sizes.size() - own_axes);
  return sizes;
}

Sizes joined(Sizes first, const Sizes& rest) {
  first.insert(first.end(), rest.begin(), rest.end());
  return first;
}

Index count_of(const Sizes& sizes) {
  Index count = 1;
  for (Index size : sizes) count = product(count, size, "a tensor's size");
  return count;
}

Index from_end(const Tensor& tensor, size_t axis) { return tensor.sizes()[tensor.dim() - axis]; }

Index checked_count(const char* name, Index count) {
  if (count < 0 || count > INT32_MAX) {
    refuse(name, " must be from 0 to ", INT32_MAX, "; got ", count);
  }
  return count;
}

// Of a tensor [..., rows, channels], if one step leads through all its leading axes.
std::optional<Steps> steps_in_place(const Tensor& tensor) {
  if (tensor.numel() == 0) return {};
  const auto sizes = tensor.sizes(), strides = tensor.strides();
  const Index axes = tensor.dim() - 2;
  Steps steps{0, strides[axes], strides[axes + 1]};
  for (Index i = axes - 1, samples = 1; i >= 0; samples *= sizes[i--]) {
    if (samples == 1) steps.sample = sizes[i] > 1 ? strides[i] : 0;
    if (sizes[i] > 1 && strides[i] != steps.sample * samples) return {};
  }
  const void* data = tensor.const_data_ptr();
  check_storage(tensor, data);
  if (reinterpret_cast<uintptr_t>(data) % tensor.element_size()) return {};
  return steps;
}

// The tensors of one call, on the device of the first. Unlike a window's, any axis may be empty.
class Tensors {
 public:
  explicit Tensors(const Tensor& first) : first_(first), memory_(first) {}

  void expect(const Tensor& tensor, const char* name, const Sizes& sizes, ScalarType type) const {
    if (!tensor.sizes().equals(sizes)) {
      refuse(name, " must have shape ", sizes, "; got ", tensor.sizes().vec());
    }
    if (tensor.scalar_type() != type) {
      refuse(name, " must be ", toString(type), "; got ", toString(tensor.scalar_type()));
    }
    check_device(tensor, name, first_);
  }

  Tensor empty(const Sizes& sizes, ScalarType type, bool channels_last = false) const {
    if (sizes.back() == 0) return torch::stable::new_empty(first_, sizes, type);
    return memory_.empty(shapes(sizes, channels_last), Side::kOutput, type);
  }

  const void* dense(const Tensor& tensor, bool channels_last = false) {
    if (tensor.numel() == 0) return nullptr;
    return memory_.dense(tensor, shapes(tensor.sizes().vec(), channels_last), Side::kOutput);
  }

  Call call(const Geometry& g) { return {g, dtype_of(first_), CodeType::kFlat, memory_}; }

  void run(const Request& request) const { serve(memory_.cuda(), request); }

 private:
  // With these sizes on the output's side.
  static Shapes shapes(const Sizes& sizes, bool channels_last) {
    return {sizes, "a tensor", {1, sizes.back(), 1, 1, 1, 0, 0}, channels_last};
  }

  const Tensor& first_;
  Memory memory_;
};

// One call of a segment op. Its source has the rows or the groups, and its result `other` of the
// others.
class Grouped : public Tensors {
 public:
  Grouped(const Tensor& source, const char* name, Side side, Index other, bool channels_last)
      : Tensors(source),
        source_(source),
        leading_(leading(source, name, 2)),
        channels_last_(channels_last),
        other_(other) {
    if (dtype_of(source) > Dtype::kFloat64 && dtype_of(source) != Dtype::kInt64) {
      refuse(name, " must be floating-point or Long; got ", toString(source.scalar_type()));
    }
    s.samples = count_of(leading_), s.channels = from_end(source, 2);
    s.rows = checked_count("rows", side == Side::kInput ? from_end(source, 1) : other);
    s.size = checked_count("size", side == Side::kInput ? other : from_end(source, 1));
    s.channels_last = channels_last && s.channels > 1;
    s.source = s.dense(from_end(source, 1));
  }

  void take_groups(const Tensor& groups, const std::string& by, bool covering = false) {
    if (by == "mask") {
      if (s.size != 1) refuse("size must be 1 with a mask; got ", s.size);
      s.by = GroupBy::kMask;
    } else if (by == "index" || by == "sorted index") {
      s.by = GroupBy::kIndex, s.sorted = by != "index";
    } else if (by == "offsets") {
      s.by = GroupBy::kOffsets;
    } else {
      refuse("by must be 'mask', 'index', 'sorted index' or 'offsets'; got '", by, "'");
    }
    const Index length = s.by == GroupBy::kOffsets ? s.size + 1 : s.rows;
    expect(groups, by.c_str(), joined(leading_, {length}),
           s.by == GroupBy::kMask ? ScalarType::Bool : ScalarType::Long);
    if (s.by == GroupBy::kIndex && s.size == 0 && groups.numel() > 0) {
      refuse("index is out of bounds: there are rows, but size is 0");
    }
    s.covering = covering && s.by == GroupBy::kOffsets;
    if (s.covering && s.size == 0 && s.rows > 0 && s.samples > 0) {  // No kernel would run.
      refuse("offsets must run from 0 to the number of rows, ", s.rows, "; got only one offset");
    }
    code_ = dense(groups);
  }

  void take_winners(const Tensor& winners) {
    expect(winners, "winners", joined(leading_, {s.channels, s.size}), ScalarType::Int);
    code_ = dense(winners, channels_last_);
  }

  void take_counts(const std::optional<Tensor>& counts) {
    if (!counts) refuse("counts must be given for a mean; got None");
    expect(*counts, "counts", joined(leading_, {s.size}), ScalarType::Int);
    s.counts = static_cast<const int32_t*>(dense(*counts));
  }

  Tensor empty_result(ScalarType type) const {
    return empty(joined(leading_, {s.channels, other_}), type, channels_last_);
  }

  Tensor empty_counts() const { return empty(joined(leading_, {s.size}), ScalarType::Int); }

  Tensor reduce(const Op<SegmentsCall>& op, Reduction reduction, Tensor& result_code) {
    s.reduction = reduction;
    Tensor result = empty_result(source_.scalar_type());
    if (result.numel() == 0) return torch::stable::zero_(result_code), result;
    const void* data = source_data();
    run(op.request({call(geometry()), s},
                   {data, code_, result.data_ptr(), result_code.data_ptr()}));
    return result;
  }

  Tensor move(const Op<SegmentsCall>& op) {
    Tensor result = empty_result(source_.scalar_type());
    if (result.numel() == 0) return result;
    const void* data = dense(source_, channels_last_);
    run(op.request({call(geometry()), s}, {data, code_, result.data_ptr(), nullptr}));
    return result;
  }

 private:
  Geometry geometry() const {
    Geometry g;
    g.inner = s.channels_last ? s.channels : 1, g.outer = s.samples * s.channels / g.inner;
    g.w.input = s.rows, g.w.output = s.size;
    return g;
  }

  // A slice such as x[:, 1:] is read in place. A dense copy would read its masked rows.
  const void* source_data() {
    std::optional<Steps> steps = steps_in_place(source_);
    if (steps) std::swap(steps->row, steps->channel);
    if (!steps || (s.channels > 1 && (s.channels_last ? steps->channel : steps->row) != 1)) {
      return dense(source_, channels_last_);
    }
    return s.source = *steps, source_.const_data_ptr();
  }

  const Tensor& source_;
  const Sizes leading_;
  const bool channels_last_;
  const Index other_;
  Segments s{};
  const void* code_ = nullptr;
};

Tensor segment_mask(const Tensor& mask) {
  leading(mask, "mask", 1);
  Tensors tensors(mask);
  Tensor kept = tensors.empty(mask.sizes().vec(), ScalarType::Bool);
  if (kept.numel() == 0) return kept;
  Geometry g;
  g.w.input = g.w.output = kept.numel();
  const Buffers buffers{tensors.dense(mask), nullptr, kept.data_ptr(), nullptr};
  tensors.run(kSegmentMask.request(tensors.call(g), buffers));
  return kept;
}

std::tuple<Tensor, Tensor> segment_select(const Tensor& input, const Tensor& groups,
                                          const std::string& by, int64_t size, bool channels_last,
                                          bool minimum, bool covering) {
  Grouped op(input, "input", Side::kInput, size, channels_last);
  op.take_groups(groups, by, covering);
  Tensor winners = op.empty_result(ScalarType::Int);
  return {op.reduce(kSegmentSelect, minimum ? Reduction::kMin : Reduction::kMax, winners), winners};
}

std::tuple<Tensor, Tensor> segment_sum(const Tensor& input, const Tensor& groups,
                                       const std::string& by, int64_t size, bool channels_last,
                                       bool mean, bool covering) {
  Grouped op(input, "input", Side::kInput, size, channels_last);
  op.take_groups(groups, by, covering);
  Tensor counts = op.empty_counts();
  return {op.reduce(kSegmentSum, mean ? Reduction::kMean : Reduction::kSum, counts), counts};
}

Tensor segment_spread(const Tensor& values, const Tensor& groups, const std::string& by,
                      int64_t rows, bool channels_last, bool mean,
                      const std::optional<Tensor>& counts) {
  Grouped op(values, "values", Side::kOutput, rows, channels_last);
  op.take_groups(groups, by);
  if (mean) op.take_counts(counts);
  return op.move(kSegmentSpread);
}

Tensor segment_scatter(const Tensor& values, const Tensor& winners, int64_t rows,
                       bool channels_last) {
  Grouped op(values, "values", Side::kOutput, rows, channels_last);
  op.take_winners(winners);
  return op.move(kSegmentScatter);
}

Tensor segment_gather(const Tensor& input, const Tensor& winners, bool channels_last) {
  leading(winners, "winners", 2);
  Grouped op(input, "input", Side::kInput, from_end(winners, 1), channels_last);
  op.take_winners(winners);
  return op.move(kSegmentGather);
}

// Of grad [..., features], input [..., rows, width] and weight [features, width], gives the null
// one.
Tensor linear_derivative(const Op<LinearGatherCall>& op, const Tensor* grad, const Tensor* input,
                         const Tensor* weight, const Tensor& winners, Index rows = 0) {
  const Tensor& first = grad ? *grad : *input;
  const ScalarType type = first.scalar_type();
  if (dtype_of(first) > Dtype::kFloat64) refuse("expected floats; got ", toString(type));
  const Sizes samples = leading(winners, "winners", 1);
  leading(input ? *input : *weight, input ? "input" : "weight", 2);
  LinearGather s{};
  s.samples = count_of(samples), s.features = checked_count("features", from_end(winners, 1));
  s.rows = checked_count("rows", input ? from_end(*input, 2) : rows);
  s.width = from_end(input ? *input : *weight, 1);

  const Tensor* const given[] = {grad, input, weight};
  const char* const names[] = {"grad", "input", "weight"};
  const Sizes shapes[] = {
      joined(samples, {s.features}), joined(samples, {s.rows, s.width}), {s.features, s.width}};
  Tensors tensors(first);
  tensors.expect(winners, "winners", shapes[0], ScalarType::Long);
  for (int i = 0; i < 3; ++i) {
    if (given[i]) tensors.expect(*given[i], names[i], shapes[i], type);
  }
  Tensor result = tensors.empty(shapes[!grad ? 0 : !input ? 1 : 2], type);
  if (!s.samples || !s.rows || !s.width || !s.features) return torch::stable::zero_(result);
  if (grad) s.grad = tensors.dense(*grad);
  if (weight) s.weight = tensors.dense(*weight);
  if (input) {  // Rows that are not dense are still read in place, if few of them win.
    const std::optional<Steps> steps = steps_in_place(*input);
    const bool in_place = steps && (steps->channel == 1 || s.features < s.rows);
    s.input = in_place ? input->const_data_ptr() : tensors.dense(*input);
    s.input_steps = in_place ? *steps : Steps{s.rows * s.width, s.width, 1};
  }
  Geometry g;
  g.outer = s.samples, g.inner = s.width, g.w.input = s.rows, g.w.output = s.features;
  const Buffers buffers{nullptr, tensors.dense(winners), result.data_ptr(), nullptr};
  tensors.run(op.request({tensors.call(g), s}, buffers));
  return result;
}

Tensor linear_gather(const Tensor& input, const Tensor& weight, const Tensor& winners) {
  return linear_derivative(kLinearGather, nullptr, &input, &weight, winners);
}

Tensor linear_gather_grad_input(const Tensor& grad, const Tensor& weight, const Tensor& winners,
                                int64_t rows) {
  return linear_derivative(kLinearGatherGradInput, &grad, nullptr, &weight, winners, rows);
}

Tensor linear_gather_grad_weight(const Tensor& grad, const Tensor& input, const Tensor& winners) {
  return linear_derivative(kLinearGatherGradWeight, &grad, &input, nullptr, winners);
}

}  // namespace

constexpr Definition kOps[] = {
    {TORCH_BOX(&segment_mask), "segment_mask(Tensor mask) -> Tensor"},
    {TORCH_BOX(&segment_select),
     "segment_select(Tensor input, Tensor groups, str by, SymInt size, bool channels_last, "
     "bool minimum, bool covering=False) -> (Tensor, Tensor)"},
    {TORCH_BOX(&segment_sum),
     "segment_sum(Tensor input, Tensor groups, str by, SymInt size, bool channels_last, "
     "bool mean, bool covering=False) -> (Tensor, Tensor)"},
    {TORCH_BOX(&segment_spread),
     "segment_spread(Tensor values, Tensor groups, str by, SymInt rows, bool channels_last, "
     "bool mean=False, Tensor? counts=None) -> Tensor"},
    {TORCH_BOX(&segment_scatter),
     "segment_scatter(Tensor values, Tensor winners, SymInt rows, bool channels_last) -> Tensor"},
    {TORCH_BOX(&segment_gather),
     "segment_gather(Tensor input, Tensor winners, bool channels_last) -> Tensor"},
    // Its kernel calls torch's matrix product, and is in Python.
    {nullptr,
     "linear_max(Tensor input, Tensor weight, Tensor? bias, Tensor? mask) -> (Tensor, Tensor)"},
    {TORCH_BOX(&linear_gather),
     "linear_gather(Tensor input, Tensor weight, Tensor winners) -> Tensor"},
    {TORCH_BOX(&linear_gather_grad_input),
     "linear_gather_grad_input(Tensor grad, Tensor weight, Tensor winners, SymInt rows) -> Tensor"},
    {TORCH_BOX(&linear_gather_grad_weight),
     "linear_gather_grad_weight(Tensor grad, Tensor input, Tensor winners) -> Tensor"},
};
POOLGRAD_DEFINE(kOps)

}  // namespace poolgrad
