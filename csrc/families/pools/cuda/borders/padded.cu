// A thread for each element that is written.
#include "cuda/runtime/launch.h"
#include "families/pools/padded.h"

namespace poolgrad::cuda {

template <typename T>
struct PadPiece {
  Geometry g;
  Piece piece;
  const T* input;
  T* result;

  template <typename I>
  POOLGRAD_DEVICE void operator()(Item<I> item) const {
    const Point at{item.at.d, item.at.h, item.at.w};
    const Index from = piece.source(g, at);
    const Index to = (at.d * piece.h.size() + at.h) * piece.w.size() + at.w;
    result[(item.slice * piece.cells() + to) * g.inner + item.channel] =
        from < 0 ? T{} : input[(item.slice * g.input_cells() + from) * g.inner + item.channel];
  }
};

template <typename T>
struct FoldPiece {
  Geometry g;
  Piece piece;
  const T* source;
  T* result;

  template <typename I>
  POOLGRAD_DEVICE void operator()(Item<I> item) const {
    const Point i{piece.to_d.begin + item.at.d, piece.to_h.begin + item.at.h,
                  piece.to_w.begin + item.at.w};
    T& to = result[(item.slice * g.input_cells() + g.input_cell(i)) * g.inner + item.channel];
    const T* plane = source + item.slice * piece.cells() * g.inner + item.channel;
    to = piece.folded(g, plane, i, piece.adds ? widen(to) : Wide<T>{});
  }
};

struct UnpadIndices {
  Geometry g;
  Piece piece;
  Index* indices;

  POOLGRAD_DEVICE void operator()(Item<Index> item) const {
    indices[item.at.w] = piece.source(g, indices[item.at.w]);
  }
};

namespace {

template <typename Body>
void launch_on(const Call& call, Point size, const Body& body) {
  const Geometry box{call.geometry.outer, call.geometry.inner, {size.d}, {size.h}, {size.w}};
  with_index(box, [&](auto index) {
    launch(Machine(call.services), box.outer, Grid<decltype(index)>(size, box.inner), body);
  });
}

bool pad(const PieceCall& call, const Buffers& b) {
  const Piece& piece = call.settings;
  with_element(call.dtype, [&](auto element) {
    using T = Bits<decltype(element)>;
    launch_on(call, piece.size(),
              PadPiece<T>{call.geometry, piece, static_cast<const T*>(b.source),
                          static_cast<T*>(b.result)});
  });
  return true;
}

bool fold(const PieceCall& call, const Buffers& b) {
  const Piece& piece = call.settings;
  return with_elements(call, b, [&](auto* source, auto* result) {
    using T = std::remove_pointer_t<decltype(result)>;
    launch_on(call, piece.written(), FoldPiece<T>{call.geometry, piece, source, result});
    return true;
  });
}

bool unpad(const PieceCall& call, const Buffers& b) {
  const Geometry& g = call.geometry;
  launch(Machine(call.services), 1, Grid<Index>({1, 1, g.outer * g.output_cells() * g.inner}, 1),
         UnpadIndices{g, call.settings, static_cast<Index*>(b.result)});
  return true;
}

constexpr Kernel kKernels[] = {
    kPad.kernel<always, pad>("pad.any"),
    kFold.kernel<always, fold>("fold.any"),
    kUnpad.kernel<always, unpad>("unpad.any"),
};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda
