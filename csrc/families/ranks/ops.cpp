// The ops that take a quantile or the mode of each window. Their codes are those of `select`, so
// `scatter`, `gather` and `locate` follow them.
#include "families/ranks/mode.h"
#include "families/ranks/ranks.h"
#include "torch/borders.h"
#include "torch/definitions.h"
#include "torch/devices.h"
#include "torch/tensors.h"

namespace poolgrad {
namespace {

Encoding encoding_of(const Tensor& input) {
  const int bytes = static_cast<int>(input.element_size());
  switch (const ScalarType type = input.scalar_type()) {
    case ScalarType::Half:
      return {bytes, true, 0x7c00};
    case ScalarType::BFloat16:
      return {bytes, true, 0x7f80};
    case ScalarType::Float:
      return {bytes, true, 0x7f800000};
    case ScalarType::Double:
      return {bytes, true, 0x7ff0000000000000};
    case ScalarType::Char:
    case ScalarType::Short:
    case ScalarType::Int:
    case ScalarType::Long:
      return {bytes, true, 0};
    case ScalarType::Bool:
    case ScalarType::Byte:
    case ScalarType::UInt16:
    case ScalarType::UInt32:
      return {bytes, false, 0};
    default:
      refuse("input must be floating-point, bool, or of integers other than uint64; got ",
             toString(type));
  }
}

// The bits of the element that equals a number, if the input's type has one.
std::optional<int64_t> bits_of(int64_t number, const Tensor& input) {
  const auto if_exact = [&](auto element) -> std::optional<int64_t> {
    const double value = widen(element);
    if (!(std::abs(value) < 0x1p63) || static_cast<int64_t>(value) != number) return std::nullopt;
    return static_cast<int64_t>(bit_cast<Bits<decltype(element)>>(element));
  };
  const ScalarType type = input.scalar_type();
  if (type == ScalarType::Half) return if_exact(narrow<Half>(float(number)));
  if (type == ScalarType::BFloat16) return if_exact(narrow<BFloat16>(float(number)));
  if (type == ScalarType::Float) return if_exact(float(number));
  if (type == ScalarType::Double) return if_exact(double(number));
  const Encoding e = encoding_of(input);
  const int64_t rest = number >> (8 * e.bytes - e.is_signed);
  if (rest == 0 || (rest == -1 && e.is_signed)) return number;
  return std::nullopt;
}

Index count_taps(const Geometry& g, const Footprint& footprint) {
  Index count = 0;
  for (Index d = 0; d < g.d.kernel; ++d) {
    for (Index h = 0; h < g.h.kernel; ++h) {
      for (Index w = 0; w < g.w.kernel; ++w) count += footprint.has(d, h, w);
    }
  }
  return count;
}

// One call of an op.
class Ranking {
 public:
  Ranking(const Tensor& input, const std::optional<Tensor>& footprint, const Sizes& windows,
          bool channels_last, double q, const std::string& mode)
      : input_(input),
        shapes_(input, "input", Side::kInput, windows, channels_last),
        memory_(input) {
    if (shapes_.geometry().adaptive())
      refuse("a quantile needs sliding windows; got adaptive ones");
    if (!(q >= 0 && q <= 1)) refuse("q must be from 0 to 1; got ", q);
    rule_ = {q, parse_border(mode, shapes_.geometry()), encoding_of(input), {}, 0};
    geometry_ = coded_geometry(shapes_, shapes_.tap_code_type(), rule_.border);
    rule_.taps = geometry_.taps();
    check_size();
    if (footprint) set_footprint(*footprint);
  }

  Tensor empty_code() const {
    return memory_.empty(shapes_, Side::kOutput, scalar_type_of(shapes_.tap_code_type()));
  }

  Tensor run(void* code) { return run(kQuantile, rule_, code); }

  Tensor run_mode(std::optional<int64_t> ignore_index, void* code) {
    const auto ignored = ignore_index ? bits_of(*ignore_index, input_) : std::nullopt;
    return run(kMode, Mode{rule_, ignored.has_value(), ignored.value_or(0)}, code);
  }

 private:
  template <typename Rule>
  Tensor run(const Op<CallWith<Rule>>& op, const Rule& rule, void* code) {
    Tensor values = memory_.empty(shapes_, Side::kOutput, input_.scalar_type());
    if (values.numel() == 0) return values;
    CallWith<Rule> call{{geometry_, Dtype::kUInt8, shapes_.tap_code_type(), memory_}, rule};
    call.coded = code != nullptr;
    const void* source = memory_.dense(input_, shapes_, Side::kInput);
    serve(memory_.cuda(), op.request(call, {source, nullptr, values.data_ptr(), code}));
    return values;
  }

  // The kernels hold a window's taps. Without a border, only those that reach the input are left.
  void check_size() const {
    const Index most = greater<Index>(1 << 22, 8 * geometry_.input_cells());
    if (rule_.border == Border::kNone || rule_.taps <= most) return;
    refuse("with a padding_mode, kernel_size may give up to ", most, " taps on this input; got ",
           Sizes{geometry_.d.kernel, geometry_.h.kernel, geometry_.w.kernel},
           " along D, H and W. Without one, a window may be of any size");
  }

  // On a GPU, where counting would have to wait, an empty footprint gives empty windows.
  void set_footprint(const Tensor& footprint) {
    const Geometry& g = shapes_.geometry();
    Sizes kernel, windows;
    for (int i = 3 - shapes_.rank(); i < 3; ++i) {
      kernel.push_back(axis_of(g, i).kernel);
      windows.insert(windows.end(), {kernel.back(), 1, 1, 1, 1, 0, 0});
    }
    if (footprint.scalar_type() != ScalarType::Bool || !footprint.sizes().equals(kernel)) {
      refuse("footprint must be Bool, of the kernel's shape ", kernel, "; got ",
             toString(footprint.scalar_type()), " of shape ", footprint.sizes().vec());
    }
    check_device(footprint, "footprint", input_);
    const Shapes shape(footprint, "footprint", Side::kInput, windows, false);
    Footprint& f = rule_.footprint;
    f = {static_cast<const uint8_t*>(memory_.dense(footprint, shape, Side::kInput)),
         g.h.kernel * g.w.kernel, g.w.kernel};
    if (!memory_.cuda() && count_taps(g, f) == 0) refuse("footprint must have a tap; got none");
    // The coded geometry may lack taps that never reach the input.
    const auto lost = [&](int i) {
      return (axis_of(g, i).low - axis_of(geometry_, i).low) / axis_of(g, i).dilation;
    };
    f.marks += lost(0) * f.layer + lost(1) * f.row + lost(2);
    if (memory_.cuda()) return;
    rule_.taps = count_taps(geometry_, f);
    if (rule_.taps == geometry_.taps()) f = {};
  }

  const Tensor& input_;
  const Shapes shapes_;
  Memory memory_;
  Quantile rule_;
  Geometry geometry_;
};

std::tuple<Tensor, Tensor> quantile(const Tensor& input, const std::optional<Tensor>& footprint,
                                    const Sizes& windows, bool channels_last, double q,
                                    const std::string& mode) {
  Ranking op(input, footprint, windows, channels_last, q, mode);
  Tensor code = op.empty_code();
  return {op.run(code.data_ptr()), code};
}

Tensor quantile_values(const Tensor& input, const std::optional<Tensor>& footprint,
                       const Sizes& windows, bool channels_last, double q,
                       const std::string& mode) {
  return Ranking(input, footprint, windows, channels_last, q, mode).run(nullptr);
}

std::tuple<Tensor, Tensor> commonest(const Tensor& input, const std::optional<Tensor>& footprint,
                                     const Sizes& windows, bool channels_last,
                                     std::optional<int64_t> ignore_index, const std::string& mode) {
  Ranking op(input, footprint, windows, channels_last, 0, mode);
  Tensor code = op.empty_code();
  return {op.run_mode(ignore_index, code.data_ptr()), code};
}

Tensor commonest_values(const Tensor& input, const std::optional<Tensor>& footprint,
                        const Sizes& windows, bool channels_last,
                        std::optional<int64_t> ignore_index, const std::string& mode) {
  return Ranking(input, footprint, windows, channels_last, 0, mode).run_mode(ignore_index, nullptr);
}

}  // namespace

constexpr Definition kOps[] = {
    {TORCH_BOX(&quantile),
     "quantile(Tensor input, Tensor? footprint, SymInt[] windows, bool channels_last, float q, "
     "str padding_mode) -> (Tensor, Tensor)"},
    {TORCH_BOX(&quantile_values),
     "quantile_values(Tensor input, Tensor? footprint, SymInt[] windows, bool channels_last, "
     "float q, str padding_mode) -> Tensor"},
    {TORCH_BOX(&commonest),
     "mode(Tensor input, Tensor? footprint, SymInt[] windows, bool channels_last, "
     "int? ignore_index, str padding_mode) -> (Tensor, Tensor)"},
    {TORCH_BOX(&commonest_values),
     "mode_values(Tensor input, Tensor? footprint, SymInt[] windows, bool channels_last, "
     "int? ignore_index, str padding_mode) -> Tensor"},
};
POOLGRAD_DEFINE(kOps)

}  // namespace poolgrad
