// The ops that pool boxes of feature maps into bins, and their adjoints. `sizes` is the count of
// images, a map's height and width, and a box's bins down and across. A box is a row of (image, x1,
// y1, x2, y2).
#include "families/regions/cpu/reference.h"
#include "torch/checks.h"
#include "torch/definitions.h"
#include "torch/devices.h"
#include "torch/tensors.h"

namespace poolgrad {
namespace {

Regions parse_regions(const Tensor& source, const char* name, const Tensor& boxes,
                      const Sizes& sizes, bool channels_last, double scale) {
  if (source.dim() != 4) refuse(name, " must have 4 axes; got shape ", source.sizes().vec());
  if (dtype_of(source) > Dtype::kFloat64) {
    refuse(name, " must be floating-point; got ", toString(source.scalar_type()));
  }
  if (boxes.dim() != 2 || boxes.sizes()[1] != 5) {
    refuse("boxes must have shape (K, 5); got ", boxes.sizes().vec());
  }
  check_device(boxes, "boxes", source);
  const auto wide = dtype_of(source) == Dtype::kFloat64 ? ScalarType::Double : ScalarType::Float;
  if (boxes.scalar_type() != wide) {
    refuse("boxes must be ", toString(wide), "; got ", toString(boxes.scalar_type()));
  }
  const auto is_plane = [](Index h, Index w) { return h > 0 && w > 0 && h <= kMaxRegion / w; };
  if (sizes.size() != 5 || sizes[0] < 0 || !is_plane(sizes[1], sizes[2]) ||
      !is_plane(sizes[3], sizes[4])) {
    refuse("sizes must be a count of images, then the two sides of a map and of the output, ",
           "which have 1 to 2^30 cells each; got ", sizes);
  }
  if (!std::isfinite(scale)) refuse("spatial_scale must be finite; got ", scale);
  Regions r{};
  r.images = sizes[0], r.channels = source.sizes()[1], r.boxes = boxes.sizes()[0];
  r.height = sizes[1], r.width = sizes[2], r.bins_down = sizes[3], r.bins_across = sizes[4];
  r.scale = scale, r.channels_last = channels_last;
  while (Index{1} << r.column_bits < r.width) ++r.column_bits;
  return r;
}

// Of one side. The two differ in their first axis, so neither can be had from the other's tensor.
Shapes shapes_of(const Regions& r, Index items, Index height, Index width) {
  product(product(greater<Index>(items, 1), greater<Index>(r.channels, 1), "a tensor's size"),
          height * width, "a tensor's size");
  static char element;
  const Tensor shape_only = torch::stable::from_blob(
      &element, Sizes{items, r.channels, height, width}, Sizes(4, 0),
      torch::stable::Device(torch::headeronly::DeviceType::CPU), ScalarType::Byte);
  return {shape_only,
          "",
          Side::kInput,
          {height, 1, 0, 1, 1, 0, 0, width, 1, 0, 1, 1, 0, 0},
          r.channels_last};
}

Strides strides_of(const Shapes& shapes) {
  const Sizes strides = shapes.strides(Side::kInput);
  return {strides[0], strides[1], strides[3]};
}

// One call of an op. Its source is the maps, or if it is transposed, one value for each bin.
class Pooling {
 public:
  Pooling(const Tensor& source, bool transposed, const Tensor& boxes, const Sizes& sizes,
          bool channels_last, double scale)
      : source_(source),
        boxes_(boxes),
        transposed_(transposed),
        r_(parse_regions(source, transposed ? "values" : "input", boxes, sizes, channels_last,
                         scale)),
        maps_(shapes_of(r_, r_.images, r_.height, r_.width)),
        bins_(shapes_of(r_, r_.boxes, r_.bins_down, r_.bins_across)),
        memory_(source) {
    (transposed ? bins_ : maps_).expect(source, transposed ? "values" : "input", Side::kInput);
    r_.maps = strides_of(maps_), r_.bins = r_.values = strides_of(bins_);
  }

  Tensor align(const RegionsOp& op, Index sampling_ratio, bool aligned) {
    if (sampling_ratio > kMaxSamplingRatio) {
      refuse("sampling_ratio must be at most ", kMaxSamplingRatio, "; got ", sampling_ratio);
    }
    r_.sampling_ratio = greater<Index>(sampling_ratio, 0), r_.aligned = aligned;
    return run(op, nullptr, nullptr);
  }

  std::tuple<Tensor, Tensor> select() {
    r_.maximum = true;
    const Tensor code = memory_.empty(bins_, Side::kInput, ScalarType::Int);
    return {run(kRoiPool, nullptr, code.data_ptr()), code};
  }

  Tensor follow(const RegionsOp& op, const Tensor& code) {
    r_.maximum = true;
    bins_.expect(code, "code", Side::kInput);
    check_device(code, "code", source_);
    if (code.scalar_type() != ScalarType::Int) {
      refuse("code must be Int; got ", toString(code.scalar_type()));
    }
    return run(op, code.numel() ? memory_.dense(code, bins_, Side::kInput) : nullptr, nullptr);
  }

 private:
  Tensor run(const RegionsOp& op, const void* code, void* result_code) {
    const void* const boxes = r_.boxes ? checked_boxes() : nullptr;
    Tensor result = memory_.empty(transposed_ ? maps_ : bins_, Side::kInput, source_.scalar_type());
    if (result.numel() == 0) return result;
    if (r_.boxes == 0) return torch::stable::zero_(result);
    const void* const source = transposed_ ? values() : memory_.dense(source_, maps_, Side::kInput);
    const RegionsCall call{{maps_.geometry(), dtype_of(source_), CodeType::kInt32, memory_}, r_};
    serve(memory_.cuda(),
          op.request(call, {{source, code, result.data_ptr(), result_code}, boxes}));
    return result;
  }

  // On a GPU, where a check here would have to wait, the kernels check the boxes.
  const void* checked_boxes() {
    if (r_.images == 0) refuse("boxes must be empty for an input of no images; got ", r_.boxes);
    const Shapes rows(boxes_, "boxes", Side::kInput, {5, 1, 1, 1, 1, 0, 0}, false);
    const void* const boxes = memory_.dense(boxes_, rows, Side::kInput);
    if (!memory_.cuda()) cpu::check_boxes(r_, boxes_.scalar_type() == ScalarType::Double, boxes);
    return boxes;
  }

  // A gradient is read where it lies, if its bins have one stride. It is often expanded, or comes
  // from a linear layer in the other layout.
  const void* values() {
    const auto s = source_.strides();
    const void* const data = source_.const_data_ptr();
    const bool one_stride =
        r_.bins_down == 1 || r_.bins_across == 1 || s[2] == s[3] * r_.bins_across;
    if (!one_stride || reinterpret_cast<uintptr_t>(data) % source_.element_size()) {
      return memory_.dense(source_, bins_, Side::kInput);
    }
    check_storage(source_, data);
    r_.values = {s[0], s[1], r_.bins_across == 1 ? s[2] : s[3]};
    return data;
  }

  const Tensor &source_, &boxes_;
  const bool transposed_;
  Regions r_;
  const Shapes maps_, bins_;
  Memory memory_;
};

Tensor roi_align(const Tensor& input, const Tensor& boxes, const Sizes& sizes, bool channels_last,
                 double scale, int64_t sampling_ratio, bool aligned) {
  return Pooling(input, false, boxes, sizes, channels_last, scale)
      .align(kRoiAlign, sampling_ratio, aligned);
}

Tensor roi_align_transposed(const Tensor& values, const Tensor& boxes, const Sizes& sizes,
                            bool channels_last, double scale, int64_t sampling_ratio,
                            bool aligned) {
  return Pooling(values, true, boxes, sizes, channels_last, scale)
      .align(kRoiAlignTransposed, sampling_ratio, aligned);
}

std::tuple<Tensor, Tensor> roi_pool(const Tensor& input, const Tensor& boxes, const Sizes& sizes,
                                    bool channels_last, double scale) {
  return Pooling(input, false, boxes, sizes, channels_last, scale).select();
}

Tensor roi_gather(const Tensor& input, const Tensor& boxes, const Tensor& code, const Sizes& sizes,
                  bool channels_last, double scale) {
  return Pooling(input, false, boxes, sizes, channels_last, scale).follow(kRoiGather, code);
}

Tensor roi_scatter(const Tensor& values, const Tensor& boxes, const Tensor& code,
                   const Sizes& sizes, bool channels_last, double scale) {
  return Pooling(values, true, boxes, sizes, channels_last, scale).follow(kRoiScatter, code);
}

}  // namespace

constexpr Definition kOps[] = {
    {TORCH_BOX(&roi_align),
     "roi_align(Tensor input, Tensor boxes, SymInt[] sizes, bool channels_last, "
     "float spatial_scale, int sampling_ratio, bool aligned) -> Tensor"},
    {TORCH_BOX(&roi_align_transposed),
     "roi_align_transposed(Tensor values, Tensor boxes, SymInt[] sizes, bool channels_last, "
     "float spatial_scale, int sampling_ratio, bool aligned) -> Tensor"},
    {TORCH_BOX(&roi_pool),
     "roi_pool(Tensor input, Tensor boxes, SymInt[] sizes, bool channels_last, "
     "float spatial_scale) -> (Tensor, Tensor)"},
    {TORCH_BOX(&roi_gather),
     "roi_gather(Tensor input, Tensor boxes, Tensor code, SymInt[] sizes, bool channels_last, "
     "float spatial_scale) -> Tensor"},
    {TORCH_BOX(&roi_scatter),
     "roi_scatter(Tensor values, Tensor boxes, Tensor code, SymInt[] sizes, bool channels_last, "
     "float spatial_scale) -> Tensor"},
};
POOLGRAD_DEFINE(kOps)

}  // namespace poolgrad
