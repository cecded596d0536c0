// The ops of the primitives: each checks its arguments, allocates its result and calls one kernel.
#include "families/pools/ops.h"

#include "families/pools/checks.h"
#include "families/pools/cpu/reference/reference.h"
#include "families/pools/fractional.h"
#include "families/pools/padded_call.h"
#include "families/pools/pools.h"
#include "torch/borders.h"
#include "torch/definitions.h"
#include "torch/devices.h"
#include "torch/tensors.h"

namespace poolgrad {
namespace {

// Kernels work along W, so a column is better seen as a row. Codes and indices stay the same.
// Gives the number of axes dropped.
int drop_unit_axes(Call& call) {
  Geometry& g = call.geometry;
  int dropped = 0;
  while (dropped < 2 && g.w.input == 1 && g.w.is_identity() && g.d.input * g.h.input > 1) {
    g.w = g.h, g.h = g.d, g.d = {}, ++dropped;
  }
  return dropped;
}

void drop_unit_axes(ResampleCall& call) {
  Resampling& r = call.settings;
  if (!is_pool(r.filter)) return;
  for (int left = drop_unit_axes(static_cast<Call&>(call)); left > 0; --left) {
    // A sum's divisor is the product of its scales.
    r.scale[2] *= r.scale[1], r.scale[1] = r.scale[0], --r.rank;
  }
}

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

  Call call(CodeType type) {
    Call call{coded_geometry(shapes, type, border), dtype, type, memory};
    call.reads_every_tap = true;
    return call;
  }

  // A trusted code is one that select or keep_last made. Made-up ones are safe with every kernel,
  // but on the CPU, where it needs no synchronisation, they are also refused.
  const void* dense_code(const Call& call, const Tensor& code, bool trusted) {
    if (border != Border::kNone && !call.has_tap_codes()) {
      refuse("a padding_mode needs a code of taps; got flat indices");
    }
    const void* data = dense(code, Side::kOutput);
    if (trusted || !call.has_tap_codes() || memory.cuda()) return data;
    const Geometry& g = call.geometry;
    cpu::check_codes(call.with(border == Border::kNone ? g : on_padded_input(g)), data);
    return data;
  }

  template <typename OwnCall>
  void run(const Op<OwnCall>& op, const OwnCall& call, const Buffers& buffers,
           Access access = Access::kReads) const {
    const auto unpadded = [&](const Geometry& g, const Buffers& its) {
      OwnCall piece = call.with(g);
      drop_unit_axes(piece);
      serve(memory.cuda(), op.request(piece, its));
    };
    if (border == Border::kNone) return unpadded(call.geometry, buffers);
    PaddedCall(memory.cuda(), call, access, border, buffers, unpadded).run();
  }

  // Gives false unless the device has a kernel that folds this call's padding as it goes.
  bool scatters_in_one(const Call& plain, const Buffers& buffers) const {
    if (border == Border::kNone) return false;
    const BorderCall call{plain, border};
    for (const Table::Entry& e : table_for(memory.cuda()).entries_of(kPaddedScatter.name())) {
      if (!e.preferred(call, e.lanes) || !e.kernel.supports(call)) continue;
      return serve(memory.cuda(), kPaddedScatter.request(call, buffers)), true;
    }
    return false;
  }

  const Shapes shapes;
  Memory memory;
  const Dtype dtype;
  const Border border;
};

Tensor run_select(Invocation& op, const Tensor& input, bool minimum, void* code) {
  Tensor values = op.empty(Side::kOutput, input.scalar_type());
  if (values.numel() == 0) return values;
  Call call = op.call(op.shapes.tap_code_type());
  call.minimum = minimum, call.coded = code != nullptr;
  op.run(kSelect, call, {op.dense(input, Side::kInput), nullptr, values.data_ptr(), code});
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
  Call call = op.call(code_type);
  call.distinct = trusted;
  const Buffers buffers{op.dense(values, Side::kOutput), op.dense_code(call, code, trusted),
                        result.data_ptr(), nullptr};
  if (!op.scatters_in_one(call, buffers)) op.run(kScatter, call, buffers, Access::kWrites);
  return result;
}

Tensor gather(const Tensor& input, const Tensor& code, const Sizes& windows, bool channels_last,
              bool trusted, const std::string& mode) {
  Invocation op(input, "input", Side::kInput, windows, channels_last, mode);
  const CodeType code_type = check_code(code, input, op.shapes, trusted);
  Tensor result = op.empty(Side::kOutput, input.scalar_type());
  if (result.numel() == 0) return result;
  const Call call = op.call(code_type);
  op.run(kGather, call,
         {op.dense(input, Side::kInput), op.dense_code(call, code, trusted), result.data_ptr(),
          nullptr});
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
  const Call call = op.call(code_type);
  op.run(kLocate, call, {nullptr, op.dense_code(call, code, trusted), indices.data_ptr(), nullptr},
         Access::kLocates);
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
  op.run(kKeepLast, op.call(code_type),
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
  ResampleCall call{op.call(CodeType::kFlat), resampling};
  if (is_pool(resampling.filter)) call.geometry = call.geometry.with_even_windows_fixed();
  op.run(kResample, call, {op.dense(input, from), nullptr, result.data_ptr(), nullptr},
         transposed ? Access::kWrites : Access::kReads);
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
  const Buffers buffers{op.dense(input, Side::kInput), nullptr, indices.data_ptr(), nullptr};
  serve(op.memory.cuda(), kFractional.request({op.call(CodeType::kFlat), places}, buffers));
  return indices;
}

constexpr Definition kOps[] = {
    {TORCH_BOX(&select),
     "select(Tensor input, SymInt[] windows, bool channels_last, bool minimum, "
     "str padding_mode='') -> (Tensor, Tensor)"},
    {TORCH_BOX(&select_values),
     "select_values(Tensor input, SymInt[] windows, bool channels_last, bool minimum, "
     "str padding_mode='') -> Tensor"},
    {TORCH_BOX(&scatter),
     "scatter(Tensor values, Tensor code, SymInt[] windows, bool channels_last, bool trusted, "
     "str padding_mode='') -> Tensor"},
    {TORCH_BOX(&gather),
     "gather(Tensor input, Tensor code, SymInt[] windows, bool channels_last, bool trusted, "
     "str padding_mode='') -> Tensor"},
    {TORCH_BOX(&locate),
     "locate(Tensor code, SymInt[] windows, bool channels_last, bool trusted, "
     "str padding_mode='') -> Tensor"},
    {TORCH_BOX(&fractional),
     "fractional(Tensor input, Tensor samples, SymInt[] windows, bool channels_last) -> Tensor"},
    {TORCH_BOX(&keep_last),
     "keep_last(Tensor indices, SymInt[] windows, bool channels_last) -> Tensor"},
    {TORCH_BOX(&resample),
     "resample(Tensor input, SymInt[] windows, bool channels_last, str filter, float[] scales, "
     "bool align_corners, bool transposed, str padding_mode='') -> Tensor"},
};
POOLGRAD_DEFINE(kOps)

}  // namespace poolgrad
