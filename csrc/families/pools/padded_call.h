// Serves the primitives under a padding mode, with the kernels of unpadded windows. The padded
// input exists only a piece at a time, in a buffer that stays in the cache.
#pragma once

#include "cpu/runtime/interrupts.h"
#include "families/pools/padded.h"
#include "torch/devices.h"

namespace poolgrad {

// The same windows, on the input with its padding.
inline Geometry on_padded_input(Geometry g) {
  for (Axis* a : {&g.d, &g.h, &g.w}) a->input += a->low + a->high, a->low = a->high = 0;
  return g;
}

// What an op does with the cells of the padded input.
enum class Access { kReads, kWrites, kLocates };

template <typename Serve>
class PaddedCall {
 public:
  // `serve_piece(geometry, buffers)` runs the call on unpadded windows.
  PaddedCall(bool cuda, const Call& call, Access access, Border border, const Buffers& buffers,
             const Serve& serve_piece)
      : cuda_(cuda),
        call_(call),
        g_(call.geometry),
        padded_(on_padded_input(g_)),
        buffers_(buffers),
        serve_piece_(serve_piece),
        whole_{border,          counted(border, g_.d), counted(border, g_.h), counted(border, g_.w),
               {0, g_.d.input}, {0, g_.h.input},       {0, g_.w.input}},
        cell_bytes_(g_.inner * size_of(call.dtype)),
        access_(access) {}

  void run() {
    const cpu::Interruptible interruptible;
    if (access_ == Access::kLocates) {
      serve_piece_(padded_, buffers_);
      return serve_own(kUnpad, g_, whole_, nullptr, buffers_.result);
    }
    // The size depends on neither the batch nor the threads, and so no order of sums does.
    const Index piece_bytes = cuda_ ? 16 << 20 : 2 << 20;
    if (const Index slices = piece_bytes / cell_bytes_ / whole_.cells(); slices > 0) {
      return in_slices(lesser(slices, g_.outer));
    }
    in_rows(piece_bytes);
  }

 private:
  void in_slices(Index slices) {
    scratch_ = allocate(slices * whole_.cells());
    for (Index first = 0; first < g_.outer; first += slices) {
      Geometry g = padded_;
      g.outer = lesser(slices, g_.outer - first);
      run_piece(g, whole_, first, 0, 0);
    }
  }

  // Cuts each slice along its first axis that is longer than one.
  void in_rows(Index piece_bytes) {
    const int cut = padded_.d.input > 1 || g_.d.output > 1   ? 0
                    : padded_.h.input > 1 || g_.h.output > 1 ? 1
                                                             : 2;
    constexpr Axis Geometry::* kAxes[] = {&Geometry::d, &Geometry::h, &Geometry::w};
    constexpr Range Piece::* kHeld[] = {&Piece::d, &Piece::h, &Piece::w};
    constexpr Range Piece::* kWritten[] = {&Piece::to_d, &Piece::to_h, &Piece::to_w};
    const Axis &axis = g_.*kAxes[cut], &a = padded_.*kAxes[cut];
    const Index row_cells = whole_.cells() / a.input, row_outputs = g_.output_cells() / a.output;
    // Neighbouring pieces share a window's reach, which must be a small part of each.
    const Index step =
        lesser(a.input, greater(piece_bytes / cell_bytes_ / row_cells, 8 * a.reach() + 1));
    const Index unread =
        greater<Index>(-a.overhang(), 0);  // The last window's piece has these too.
    scratch_ = allocate(lesser(a.input, step + 2 * (a.reach() + a.stride) + unread) * row_cells);

    // Runs some windows. To be folded, the buffer must also hold `rows` of the padded input.
    const auto run_windows = [&](Index slice, Range windows, Range rows, Piece piece) {
      const Index top = a.origin(windows.begin);
      const Index bottom =
          lesser(a.input, greater(rows.end, a.origin(windows.end - 1) + a.reach() + 1));
      Geometry g = padded_;
      g.outer = 1, (g.*kAxes[cut]).input = bottom - top, (g.*kAxes[cut]).output = windows.size();
      if (access_ == Access::kReads) rows = {top, bottom};
      piece.*kHeld[cut] = {rows.begin - axis.low, rows.end - axis.low};
      run_piece(g, piece, slice, windows.begin * row_outputs, (rows.begin - top) * row_cells);
    };
    // Folds some positions. Every window that reads them is run, so their sums are whole.
    const auto fold_rows = [&](Index slice, Range positions, bool adds) {
      for (Index p = positions.begin; p < positions.end; p += step) {
        const Index end = lesser(p + step, positions.end);
        const Range rows{p + axis.low, end + axis.low};
        Range windows = a.readers(rows);
        windows.begin = lesser(windows.begin, lesser(rows.begin / a.stride, a.output - 1));
        windows.end = greater(windows.end, windows.begin + 1);
        const Index first = source_of(whole_.border, p, axis.input);
        const Index last = source_of(whole_.border, end - 1, axis.input);
        Piece piece = whole_;
        piece.adds = adds;
        if (!adds || repeats_once(whole_.border, axis)) {
          piece.*kWritten[cut] = {lesser(first, last), greater(first, last) + 1};
        }
        run_windows(slice, windows, rows, piece);
      }
    };
    for (Index slice = 0; slice < g_.outer; ++slice) {
      if (access_ == Access::kWrites) {
        fold_rows(slice, {0, axis.input}, false);
        if (whole_.border == Border::kZeros) continue;
        fold_rows(slice, {-axis.low, 0}, true);
        fold_rows(slice, {axis.input, axis.input + axis.high}, true);
        continue;
      }
      const Index count = ceil_div(step, a.stride);
      for (Index o = 0; o < a.output; o += count) {
        run_windows(slice, {o, lesser(o + count, a.output)}, {}, whole_);
      }
    }
  }

  // `g` is of the buffer, in which the piece starts after `skipped` cells. Its results start at
  // cell `output` of a slice.
  void run_piece(const Geometry& g, const Piece& piece, Index slice, Index output, Index skipped) {
    const Index outputs = slice * g_.output_cells() + output, inputs = slice * g_.input_cells();
    const Index code_bytes = g_.inner * (call_.code_type == CodeType::kByte ? 1 : 4);
    const void* code = moved(buffers_.code, outputs * code_bytes);
    Geometry own = g_;
    own.outer = g.outer;
    if (access_ == Access::kWrites) {
      serve_piece_(g, {moved(buffers_.source, outputs * cell_bytes_), code, scratch_, nullptr});
      serve_own(kFold, own, piece, scratch_ + skipped * cell_bytes_,
                moved(buffers_.result, inputs * cell_bytes_));
    } else {
      serve_own(kPad, own, piece, moved(buffers_.source, inputs * cell_bytes_), scratch_);
      serve_piece_(g, {scratch_, code, moved(buffers_.result, outputs * cell_bytes_),
                       moved(buffers_.result_code, outputs * code_bytes)});
    }
  }

  void serve_own(const Op<PieceCall>& op, const Geometry& g, const Piece& piece, const void* source,
                 void* result) const {
    const PieceCall call{{g, call_.dtype, CodeType::kFlat, call_.services}, piece};
    serve(cuda_, op.request(call, {source, nullptr, result, nullptr}));
  }

  char* allocate(Index cells) const {
    return static_cast<char*>(call_.services.allocate(cells * cell_bytes_));
  }

  static void* moved(const void* data, Index bytes) {
    return data ? const_cast<char*>(static_cast<const char*>(data)) + bytes : nullptr;
  }

  const bool cuda_;
  const Call& call_;
  const Geometry g_, padded_;
  const Buffers& buffers_;
  const Serve& serve_piece_;
  const Piece whole_;
  const Index cell_bytes_;
  const Access access_;
  char* scratch_ = nullptr;
};

}  // namespace poolgrad
