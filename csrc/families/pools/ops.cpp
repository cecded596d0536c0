// The native ops: each checks its arguments, allocates its result and calls one kernel.
// Exported programs store these schemas, so they may only gain trailing arguments with defaults.
#include "torch/ops.h"

#include <torch/csrc/stable/library.h>

#include "families/pools/cpu/reference/reference.h"
#include "families/pools/fractional.h"
#include "families/pools/padded_call.h"
#include "torch/borders.h"
#include "torch/devices.h"
#include "torch/tensors.h"

namespace poolgrad {
namespace {

// One call of an op, described by its first tensor.
struct Invocation {
  Invocation(const Tensor& tensor, const char* name, Side side, const Sizes& windows,
             bool channels_last, const std::string& mode = "")
      : shapes(tensor, name, side, windows, channels_last),
        memory(tensor),
        dtype(dtype_of(tensor)),
        border(mode.empty() ? Border::kNone : parse_border(mode, shapes.geometry())) {}

  Tensor empty(Side side, ScalarType type) const { return memory.empty(shapes, side, type); }
  const void* dense(const Tensor& tensor, Side side) { return memory.dense(tensor, shapes, side); }

  Call call(Op op, CodeType type) {
    if (border != Border::kNone && op != Op::kResample && is_flat(type)) {
      refuse("a padding_mode needs a code of taps; got flat indices");
    }
    return {op, coded_geometry(shapes, type, border), dtype, type, memory};
  }

  // A trusted code is one that select or keep_last made. Made-up ones are safe with every kernel,
  // but on the CPU, where it needs no synchronisation, they are also refused.
  const void* dense_code(const Call& call, const Tensor& code, bool trusted) {
    const void* data = dense(code, Side::kOutput);
    if (trusted || !call.has_tap_codes() || memory.cuda()) return data;
    const Geometry& g = call.geometry;
    cpu::check_codes(call.with(border == Border::kNone ? g : on_padded_input(g)), data);
    return data;
  }

  void run(const Call& call, const Buffers& buffers) const {
    const auto unpadded = [&](Call piece, const Buffers& its) {
      drop_unit_axes(piece);
      serve(memory.cuda(), piece, its);
    };
    if (border == Border::kNone) return unpadded(call, buffers);
    PaddedCall(memory.cuda(), call, border, buffers, unpadded).run();
  }

  // Kernels work along W, so a column is better seen as a row. Codes and indices stay the same.
  static void drop_unit_axes(Call& call) {
    Geometry& g = call.geometry;
    Resampling& r = call.resampling;
    if (call.op == Op::kResample && !is_pool(r.filter)) return;
    for (int i = 0; i < 2 && g.w.input == 1 && g.w.is_identity() && g.d.input * g.h.input > 1;
         ++i) {
      g.w = g.h, g.h = g.d, g.d = {};
      // A sum's divisor is the product of its scales.
      r.scale[2] *= r.scale[1], r.scale[1] = r.scale[0], --r.rank;
    }
  }

  const Shapes shapes;
  Memory memory;
  const Dtype dtype;
  const Border border;
};

Tensor run_select(Invocation& op, const Tensor& input, bool minimum, void* code) {
  Tensor values = op.empty(Side::kOutput, input.scalar_type());
  if (values.numel() == 0) return values;
  Call call = op.call(Op::kSelect, op.shapes.tap_code_type());
  call.minimum = minimum, call.coded = code != nullptr;
  op.run(call, {op.dense(input, Side::kInput), nullptr, values.data_ptr(), code});
  return values;
}

}  // namespace

std::tuple<Tensor, Tensor> select(const Tensor& input, const Sizes& windows, bool channels_last,
                                  bool minimum, const std::string& mode) {
  Invocation op(input, "input", Side::kInput, windows, channels_last, mode);
  Tensor code = op.empty(Side::kOutput, scalar_type_of(op.shapes.tap_code_type()));
  return {run_select(op, input, minimum, code.data_ptr()), code};
}

Tensor select_values(const Tensor& input, const Sizes& windows, bool channels_last, bool minimum,
                     const std::string& mode) {
  Invocation op(input, "input", Side::kInput, windows, channels_last, mode);
  return run_select(op, input, minimum, nullptr);
}

Tensor scatter(const Tensor& values, const Tensor& code, const Sizes& windows, bool channels_last,
               bool trusted, const std::string& mode) {
  Invocation op(values, "values", Side::kOutput, windows, channels_last, mode);
  const CodeType code_type = check_code(code, values, op.shapes, trusted);
  Tensor result = op.empty(Side::kInput, values.scalar_type());
  if (values.numel() == 0) return torch::stable::zero_(result);
  Call call = op.call(Op::kScatter, code_type);
  call.distinct = trusted;
  op.run(call, {op.dense(values, Side::kOutput), op.dense_code(call, code, trusted),
                result.data_ptr(), nullptr});
  return result;
}

Tensor gather(const Tensor& input, const Tensor& code, const Sizes& windows, bool channels_last,
              bool trusted, const std::string& mode) {
  Invocation op(input, "input", Side::kInput, windows, channels_last, mode);
  const CodeType code_type = check_code(code, input, op.shapes, trusted);
  Tensor result = op.empty(Side::kOutput, input.scalar_type());
  if (result.numel() == 0) return result;
  const Call call = op.call(Op::kGather, code_type);
  op.run(call, {op.dense(input, Side::kInput), op.dense_code(call, code, trusted),
                result.data_ptr(), nullptr});
  return result;
}

Tensor locate(const Tensor& code, const Sizes& windows, bool channels_last, bool trusted,
              const std::string& mode) {
  Invocation op(code, "code", Side::kOutput, windows, channels_last, mode);
  const CodeType code_type = check_code(code, code, op.shapes, trusted);
  if (is_flat(code_type)) {
    refuse("code must be ", toString(scalar_type_of(op.shapes.tap_code_type())),
           ", as select gives; got ", toString(code.scalar_type()));
  }
  Tensor indices = op.empty(Side::kOutput, ScalarType::Long);
  if (indices.numel() == 0) return indices;
  const Call call = op.call(Op::kLocate, code_type);
  op.run(call, {nullptr, op.dense_code(call, code, trusted), indices.data_ptr(), nullptr});
  return indices;
}

Tensor keep_last(const Tensor& indices, const Sizes& windows, bool channels_last) {
  Invocation op(indices, "indices", Side::kOutput, windows, channels_last);
  if (op.dtype != Dtype::kInt64) {
    refuse("indices must be Long; got ", toString(indices.scalar_type()));
  }
  const CodeType code_type = op.shapes.kept_code_type();
  Tensor kept = op.empty(Side::kOutput, scalar_type_of(code_type));
  if (kept.numel() == 0) return kept;
  op.run(op.call(Op::kKeepLast, code_type),
         {nullptr, op.dense(indices, Side::kOutput), kept.data_ptr(), nullptr});
  return kept;
}

Tensor resample(const Tensor& input, const Sizes& windows, bool channels_last,
                const std::string& filter, const std::vector<double>& scales, bool align_corners,
                bool transposed, const std::string& mode) {
  const Side from = transposed ? Side::kOutput : Side::kInput;
  Invocation op(input, "input", from, windows, channels_last, mode);
  const Resampling resampling =
      parse_resampling(op.shapes, op.dtype, filter, scales, align_corners, transposed);
  if (op.border != Border::kNone && !is_pool(resampling.filter)) {
    refuse("a padding_mode needs the filter sum, mean or mean_padded; got '", filter, "'");
  }
  Tensor result = op.empty(transposed ? Side::kInput : Side::kOutput, input.scalar_type());
  if (input.numel() == 0 || result.numel() == 0) return torch::stable::zero_(result);
  Call call = op.call(Op::kResample, CodeType::kFlat);
  call.resampling = resampling;
  if (is_pool(resampling.filter)) call.geometry = call.geometry.with_even_windows_fixed();
  op.run(call, {op.dense(input, from), nullptr, result.data_ptr(), nullptr});
  return result;
}

// The flat index of each fractional window's maximum.
Tensor fractional(const Tensor& input, const Tensor& samples, const Sizes& windows,
                  bool channels_last) {
  Invocation op(input, "input", Side::kInput, windows, channels_last);
  const Geometry& g = op.shapes.geometry();
  const int rank = op.shapes.rank();
  if (op.dtype > Dtype::kFloat64 || dtype_of(samples) > Dtype::kFloat64) {
    refuse("input and samples must be floating-point; got ", toString(input.scalar_type()), " and ",
           toString(samples.scalar_type()));
  }
  if (g.adaptive() || g.d.kernel > g.d.input || g.h.kernel > g.h.input || g.w.kernel > g.w.input) {
    refuse("a fractional window must be from 1 to the input's size; got windows ", windows);
  }
  Sizes shape = input.sizes().vec();
  shape.resize(shape.size() - rank), shape.push_back(rank);
  if (!samples.sizes().equals(shape))
    refuse("samples must have shape ", shape, "; got ", samples.sizes().vec());
  check_device(samples, "samples", input);
  Tensor indices = op.empty(Side::kOutput, ScalarType::Long);
  if (indices.numel() == 0) return indices;
  const Shapes rows(samples, "samples", Side::kInput, {rank, 1, 1, 1, 1, 0, 0}, false);
  const Fractional places(g, rank, op.memory.dense(samples, rows, Side::kInput), dtype_of(samples));
  Call call = op.call(Op::kOther, CodeType::kFlat);
  call.name = "fractional", call.own_settings = &places;
  serve(op.memory.cuda(), call,
        {op.dense(input, Side::kInput), nullptr, indices.data_ptr(), nullptr});
  return indices;
}

STABLE_TORCH_LIBRARY(poolgrad, m) {
  m.def(
      "select(Tensor input, SymInt[] windows, bool channels_last, bool minimum, str "
      "padding_mode='') -> (Tensor, Tensor)");
  m.def(
      "select_values(Tensor input, SymInt[] windows, bool channels_last, bool minimum, str "
      "padding_mode='') -> Tensor");
  m.def(
      "scatter(Tensor values, Tensor code, SymInt[] windows, bool channels_last, bool trusted, str "
      "padding_mode='') -> Tensor");
  m.def(
      "gather(Tensor input, Tensor code, SymInt[] windows, bool channels_last, bool trusted, str "
      "padding_mode='') -> Tensor");
  m.def(
      "locate(Tensor code, SymInt[] windows, bool channels_last, bool trusted, str "
      "padding_mode='') -> Tensor");
  m.def("fractional(Tensor input, Tensor samples, SymInt[] windows, bool channels_last) -> Tensor");
  m.def("keep_last(Tensor indices, SymInt[] windows, bool channels_last) -> Tensor");
  m.def(
      "resample(Tensor input, SymInt[] windows, bool channels_last, str filter, float[] scales, "
      "bool align_corners, bool transposed, str padding_mode='') -> Tensor");
}

// These serve CUDA tensors too, which reach them through _ops.py.
STABLE_TORCH_LIBRARY_IMPL(poolgrad, CPU, m) {
  m.impl("select", TORCH_BOX(&select));
  m.impl("select_values", TORCH_BOX(&select_values));
  m.impl("scatter", TORCH_BOX(&scatter));
  m.impl("gather", TORCH_BOX(&gather));
  m.impl("locate", TORCH_BOX(&locate));
  m.impl("fractional", TORCH_BOX(&fractional));
  m.impl("keep_last", TORCH_BOX(&keep_last));
  m.impl("resample", TORCH_BOX(&resample));
}

}  // namespace poolgrad
