// The ops that resize class scores and reduce them at once. The classes are the axis before those
// of the windows.
#include "families/resize/binary.h"
#include "families/resize/cpu/reference.h"
#include "torch/checks.h"
#include "torch/definitions.h"
#include "torch/devices.h"
#include "torch/tensors.h"

namespace poolgrad {
namespace {

// `filters` is a name for each axis, with commas between them, and may end as `resample`'s filter.
void parse_filters(Resize& settings, const Shapes& shapes, const std::string& filters,
                   bool doubles) {
  std::istringstream list(filters.substr(0, filters.find('/')));
  std::vector<Filter> named;
  for (std::string name; std::getline(list, name, ',');) {
    const Filter f = named.emplace_back(parse_filter(name));
    if (!blends(f) && f != Filter::kMean && f != Filter::kNearest && f != Filter::kNearestExact) {
      refuse("filters must be nearest, nearest_exact, linear, cubic or mean; got '", name, "'");
    }
  }
  const int rank = shapes.rank(), first = 3 - rank;
  if (named.size() != static_cast<size_t>(rank)) {
    refuse("filters must have one name for each of ", rank, " axes; got '", filters, "'");
  }
  const Origin origin = parse_origin(filters);
  const Geometry& g = shapes.geometry();
  const bool kept = g.d.input == g.d.output && g.h.input == g.h.output && g.w.input == g.w.output;
  for (int i = 0; i < 3; ++i) {
    settings.filter[i] = Filter::kNearest;
    if (i < first) continue;
    if (!axis_of(g, i).adaptive) refuse("a resize needs windows with a kernel of 0");
    if (kept && origin == Origin::kCuda && blends(named[i - first])) continue;  // Torch copies.
    // An axis rounds as in a call of torch's that resizes only those with its filter.
    Resampling r{named[i - first], {}, false, false, rank};
    Geometry alone = g;
    Axis* const axes[] = {&alone.d, &alone.h, &alone.w};
    for (int j = first; j < 3; ++j) {
      if (named[j - first] != r.filter) axes[j]->output = axes[j]->input;
    }
    if (!blends(r.filter)) follow_torch(r, alone, origin, doubles);
    settings.filter[i] = r.filter;
  }
}

// One call of an op, described by its scores.
struct Resizing {
  Resizing(const Tensor& scores, const Sizes& windows, bool channels_last,
           const std::string& filters, bool align_corners, Index least_classes = 1)
      : input(scores),
        shapes(input, "input", Side::kInput, windows, channels_last),
        memory(input),
        dtype(dtype_of(input)) {
    if (dtype > Dtype::kFloat64) {
      refuse("input must be floating-point; got ", toString(input.scalar_type()));
    }
    const Index axis = input.dim() - shapes.rank() - 1;
    settings.classes = axis < 0 ? -1 : input.sizes()[axis];
    if (settings.classes < least_classes) {
      refuse("input must have an axis of at least one class; got shape ", input.sizes().vec());
    }
    settings.align_corners = align_corners;
    parse_filters(settings, shapes, filters, dtype == Dtype::kFloat64);
  }

  ScalarType wide_type() const {
    return dtype == Dtype::kFloat64 ? ScalarType::Double : ScalarType::Float;
  }

  Tensor empty_cells(ScalarType type) const {
    return memory.empty(shapes.without_channels(), Side::kOutput, type);
  }

  void set_label_type(const Tensor& labels, const char* name) {
    settings.label_type = dtype_of(labels);
    if (settings.label_type < Dtype::kUInt8) {
      refuse(name, " must be of integers; got ", toString(labels.scalar_type()));
    }
  }

  void check_cells(const Tensor& tensor, const char* name) const {
    shapes.without_channels().expect(tensor, name, Side::kOutput);
    check_device(tensor, name, input);
  }

  void check_wide(const Tensor& tensor, const char* name) const {
    if (tensor.scalar_type() == wide_type()) return;
    refuse(name, " must be ", toString(wide_type()), "; got ", toString(tensor.scalar_type()));
  }

  const void* dense_cells(const Tensor& tensor) {
    return memory.dense(tensor, shapes.without_channels(), Side::kOutput);
  }

  void set_loss(const Tensor& target, const Tensor& weight, Index ignore_index, double smoothing) {
    check_cells(target, "target");
    set_label_type(target, "target");
    if (!weight.sizes().equals({settings.classes})) {
      refuse("weight must have shape (", settings.classes, "); got ", weight.sizes().vec());
    }
    check_device(weight, "weight", input);
    check_wide(weight, "weight");
    if (!(smoothing >= 0 && smoothing <= 1)) {
      refuse("label_smoothing must be from 0 to 1; got ", smoothing);
    }
    settings.ignore_index = ignore_index, settings.smoothing = smoothing;
  }

  // On a GPU, where a check here would have to wait, the kernels check the target.
  LossTensors loss_tensors(const Tensor& target, const Tensor& weight) {
    const Shapes row(weight, "weight", Side::kInput, {settings.classes, 1, 1, 1, 1, 0, 0}, false);
    const void* labels = dense_cells(target);
    if (!memory.cuda()) cpu::check_target(call(), labels);
    return {labels, memory.dense(weight, row, Side::kInput), nullptr, nullptr};
  }

  const void* dense_class_grad(const Tensor& class_grad) {
    const Sizes all = input.sizes().vec(), wanted(all.begin(), all.end() - shapes.rank());
    if (class_grad.sizes().vec() != wanted) {
      refuse("class_grad must have shape ", wanted, "; got ", class_grad.sizes().vec());
    }
    check_device(class_grad, "class_grad", input);
    check_wide(class_grad, "class_grad");
    const Shapes rows(class_grad, "class_grad", Side::kInput, {settings.classes, 1, 1, 1, 1, 0, 0},
                      false);
    return class_grad.numel() == 0 ? nullptr : memory.dense(class_grad, rows, Side::kInput);
  }

  Tensor gradient(const Tensor& grad, const Tensor& target, const Tensor& weight,
                  const void* class_grad) {
    check_cells(grad, "grad");
    check_wide(grad, "grad");
    Tensor result = memory.empty(shapes, Side::kInput, input.scalar_type());
    if (grad.numel() == 0) return torch::stable::zero_(result);
    LossTensors loss = loss_tensors(target, weight);
    loss.grad = dense_cells(grad), loss.class_grad = class_grad;
    run(kResizeLossBackward, result, loss);
    return result;
  }

  ResizeCall call() { return {{shapes.geometry(), dtype, CodeType::kFlat, memory}, settings}; }

  Buffers buffers(const Tensor& result) {
    return {memory.dense(input, shapes, Side::kInput), nullptr, result.data_ptr(), nullptr};
  }

  void run(const Op<ResizeCall>& op, const Tensor& result) {
    serve(memory.cuda(), op.request(call(), buffers(result)));
  }

  void run(const Op<ResizeCall, ArgmaxBuffers>& op, const Tensor& result, void* maxima) {
    serve(memory.cuda(), op.request(call(), {buffers(result), maxima}));
  }

  void run(const Op<ResizeCall, LossBuffers>& op, const Tensor& result, const LossTensors& loss) {
    serve(memory.cuda(), op.request(call(), {buffers(result), loss}));
  }

  const Tensor& input;
  const Shapes shapes;
  Memory memory;
  const Dtype dtype;
  Resize settings{};
};

Tensor resize_argmax(const Tensor& input, const Sizes& windows, bool channels_last,
                     const std::string& filters, bool align_corners, ScalarType dtype) {
  Resizing op(input, windows, channels_last, filters, align_corners);
  Tensor labels = op.empty_cells(dtype);
  op.set_label_type(labels, "dtype");
  const Index bits = 8 * size_of(op.settings.label_type) - (dtype != ScalarType::Byte);
  if ((op.settings.classes - 1) >> bits) {
    refuse("dtype must hold ", op.settings.classes, " classes; got ", toString(dtype));
  }
  if (labels.numel() > 0) op.run(kResizeArgmax, labels, nullptr);
  return labels;
}

std::tuple<Tensor, Tensor> resize_max(const Tensor& input, const Sizes& windows, bool channels_last,
                                      const std::string& filters, bool align_corners) {
  Resizing op(input, windows, channels_last, filters, align_corners);
  Tensor maxima = op.empty_cells(op.wide_type()), labels = op.empty_cells(ScalarType::Long);
  op.set_label_type(labels, "labels");
  if (labels.numel() > 0) op.run(kResizeArgmax, labels, maxima.data_ptr());
  return {maxima, labels};
}

Tensor resize_threshold(const Tensor& input, const Sizes& windows, bool channels_last,
                        const std::string& filters, bool align_corners, double threshold) {
  Resizing op(input, windows, channels_last, filters, align_corners, /*least_classes=*/0);
  op.settings.classes = op.shapes.geometry().inner, op.settings.threshold = threshold;
  Tensor above = op.memory.empty(op.shapes, Side::kOutput, ScalarType::Bool);
  if (above.numel() > 0) op.run(kResizeThreshold, above);
  return above;
}

// Each score's loss, or with `slopes`, that loss's derivative by the score.
Tensor resize_binary(const Tensor& input, const Tensor& target, const std::optional<Tensor>& weight,
                     const std::optional<Tensor>& pos_weight, const Sizes& windows,
                     bool channels_last, const std::string& filters, bool align_corners,
                     bool slopes) {
  Resizing op(input, windows, channels_last, filters, align_corners, /*least_classes=*/0);
  op.settings.classes = op.shapes.geometry().inner;
  const bool bytes = target.scalar_type() == ScalarType::Byte;
  const auto dense = [&](const std::optional<Tensor>& tensor, const char* name, bool is_wide) {
    if (!tensor) return static_cast<const void*>(nullptr);
    op.shapes.expect(*tensor, name, Side::kOutput), check_device(*tensor, name, input);
    if (is_wide) op.check_wide(*tensor, name);
    return tensor->numel() > 0 ? op.memory.dense(*tensor, op.shapes, Side::kOutput) : nullptr;
  };
  const BinaryTerms terms{dense(target, "target", !bytes), dense(weight, "weight", true),
                          dense(pos_weight, "pos_weight", true), bytes, slopes};
  Tensor result = op.memory.empty(op.shapes, Side::kOutput, op.wide_type());
  if (result.numel() == 0) return result;
  serve(op.memory.cuda(), kResizeBinary.request(op.call(), {op.buffers(result), terms}));
  return result;
}

std::tuple<Tensor, Tensor> resize_loss(const Tensor& input, const Tensor& target,
                                       const Tensor& weight, const Sizes& windows,
                                       bool channels_last, const std::string& filters,
                                       bool align_corners, int64_t ignore_index, double smoothing) {
  Resizing op(input, windows, channels_last, filters, align_corners);
  op.set_loss(target, weight, ignore_index, smoothing);
  Tensor losses = op.empty_cells(op.wide_type()), cell_weights = op.empty_cells(op.wide_type());
  if (losses.numel() == 0) return {losses, cell_weights};
  LossTensors loss = op.loss_tensors(target, weight);
  loss.cell_weights = cell_weights.data_ptr();
  op.run(kResizeLoss, losses, loss);
  return {losses, cell_weights};
}

Tensor resize_loss_backward(const Tensor& grad, const Tensor& input, const Tensor& target,
                            const Tensor& weight, const Sizes& windows, bool channels_last,
                            const std::string& filters, bool align_corners, int64_t ignore_index,
                            double smoothing) {
  Resizing op(input, windows, channels_last, filters, align_corners);
  op.set_loss(target, weight, ignore_index, smoothing);
  return op.gradient(grad, target, weight, nullptr);
}

Tensor resize_softmax_backward(const Tensor& grad, const Tensor& class_grad, const Tensor& input,
                               const Tensor& target, const Tensor& weight, const Sizes& windows,
                               bool channels_last, const std::string& filters, bool align_corners,
                               int64_t ignore_index) {
  Resizing op(input, windows, channels_last, filters, align_corners);
  op.set_loss(target, weight, ignore_index, 0);
  return op.gradient(grad, target, weight, op.dense_class_grad(class_grad));
}

}  // namespace

constexpr Definition kOps[] = {
    {TORCH_BOX(&resize_argmax),
     "resize_argmax(Tensor input, SymInt[] windows, bool channels_last, str filters, "
     "bool align_corners, ScalarType dtype) -> Tensor"},
    {TORCH_BOX(&resize_threshold),
     "resize_threshold(Tensor input, SymInt[] windows, bool channels_last, str filters, "
     "bool align_corners, float threshold) -> Tensor"},
    {TORCH_BOX(&resize_loss),
     "resize_loss(Tensor input, Tensor target, Tensor weight, SymInt[] windows, "
     "bool channels_last, str filters, bool align_corners, int ignore_index, "
     "float label_smoothing) -> (Tensor, Tensor)"},
    {TORCH_BOX(&resize_loss_backward),
     "resize_loss_backward(Tensor grad, Tensor input, Tensor target, Tensor weight, "
     "SymInt[] windows, bool channels_last, str filters, bool align_corners, int ignore_index, "
     "float label_smoothing) -> Tensor"},
    {TORCH_BOX(&resize_max),
     "resize_max(Tensor input, SymInt[] windows, bool channels_last, str filters, "
     "bool align_corners) -> (Tensor, Tensor)"},
    {nullptr,
     "resize_softmax(Tensor input, Tensor target, Tensor weight, SymInt[] windows, "
     "bool channels_last, str filters, bool align_corners, int ignore_index) -> (Tensor, Tensor)"},
    {TORCH_BOX(&resize_softmax_backward),
     "resize_softmax_backward(Tensor grad, Tensor class_grad, Tensor input, Tensor target, "
     "Tensor weight, SymInt[] windows, bool channels_last, str filters, bool align_corners, "
     "int ignore_index) -> Tensor"},
    {TORCH_BOX(&resize_binary),
     "resize_binary(Tensor input, Tensor target, Tensor? weight, Tensor? pos_weight, "
     "SymInt[] windows, bool channels_last, str filters, bool align_corners, bool slopes) -> "
     "Tensor"},
    {nullptr,
     "resize_binary_loss(Tensor input, Tensor target, Tensor? weight, Tensor? pos_weight, "
     "SymInt[] windows, bool channels_last, str filters, bool align_corners) -> Tensor"},
    {nullptr,
     "resize_binary_loss_backward(Tensor grad, Tensor input, Tensor target, Tensor? weight, "
     "Tensor? pos_weight, SymInt[] windows, bool channels_last, str filters, "
     "bool align_corners) -> Tensor"},
};
POOLGRAD_DEFINE(kOps)

}  // namespace poolgrad
