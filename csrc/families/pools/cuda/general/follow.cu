// `gather` and `locate` for any windows, type and code.

#include "families/pools/cuda/indices/flat_index.h"
#include "families/pools/pools.h"

namespace poolgrad::cuda {

// Follows each code to its cell. It writes the input there or, with no input, the cell's number.
template <typename T, typename Code, typename I>
struct Follow {
  GeometryOf<I> g;
  const T* input;
  const Code* code;
  T* result;

  POOLGRAD_DEVICE void operator()(Item<I> item) const {
    const Index at =
        (item.slice * g.output_cells() + g.output_cell(item.at)) * g.inner + item.channel;
    I cell;
    if constexpr (kIsFlat<Code>) {
      const int64_t index = flat_index(code[at]);
      cell = names_a_cell(index, g.input_cells()) ? static_cast<I>(index) : -1;
    } else {
      cell = g.locate(item.at, code[at]);
    }
    if (!input) {
      result[at] = static_cast<T>(cell);
    } else {
      result[at] =
          cell < 0 ? T{} : input[(item.slice * g.input_cells() + cell) * g.inner + item.channel];
    }
  }
};

template <typename T>
void follow(const Call& call, const T* input, const void* code, T* result) {
  const Geometry& g = call.geometry;
  with_code(call.code_type, [&](auto code_element) {
    with_index(g, [&](auto index) {
      using Code = decltype(code_element);
      using I = decltype(index);
      launch(Machine(call.services), g.outer, Grid<I>(g.output_size(), g.inner),
             Follow<T, Code, I>{geometry_in<I>(g), input, static_cast<const Code*>(code), result});
    });
  });
}

namespace {

bool gather(const Call& call, const Buffers& b) {
  with_element(call.dtype, [&](auto element) {
    using T = Bits<decltype(element)>;
    follow(call, static_cast<const T*>(b.source), b.code, static_cast<T*>(b.result));
  });
  return true;
}

bool locate(const Call& call, const Buffers& b) {
  follow<uint64_t>(call, nullptr, b.code, static_cast<uint64_t*>(b.result));
  return true;
}

constexpr Kernel kKernels[] = {
    kGather.kernel<always, gather>("gather.any"),
    kLocate.kernel<always, locate>("locate.any"),
};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda
