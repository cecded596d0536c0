#include "cuda/separable/strips.h"

#include <utility>

namespace poolgrad::cuda::separable {

// A slice is one weight. Those of the three axes follow each other.
struct TabulateStrips {
  struct Table {
    Matrix matrix;
    Strips strips;
    Index rows, end;
  };

  Table tables[3];

  POOLGRAD_DEVICE void operator()(Item<Index> item) const {
    const int axis = (item.slice >= tables[0].end) + (item.slice >= tables[1].end);
    const auto& [matrix, strips, rows, end] = tables[axis];
    const Index at = item.slice - (axis ? tables[axis - 1].end : 0);
    const Index tap = at / (rows * strips.count), result = at % (rows * strips.count);
    const Index first = result & -rows;
    const Range sources = matrix.sources_of({first, lesser(first + rows, matrix.results())});
    const bool exists = result < matrix.results() && tap < sources.size();
    strips.weights[at] =
        exists ? matrix.weight(result, sources.begin + tap) : bit_cast<float>(kAbsent);
    if (tap > 0 || result >= matrix.results()) return;
    const float divisor = matrix.divides() ? matrix.bands.divisor(result) : 1;
    strips.divisors[result] = {divisor, 1 / divisor};
    if (result > first) return;
    strips.sources[first / rows] = {int32_t(sources.begin), int32_t(sources.size())};
  }
};

Tables tabulate(const Call& call, const Matrices& matrices) {
  Index weights = 0, bytes = 0;
  const auto table = [&](int axis, Index rows) {
    const Matrix& matrix = matrices.axes[axis];
    const Index count = ceil_div(matrix.results(), rows);
    weights += matrix.most_sources(rows) * count * rows;
    bytes += count * sizeof(Sources) + matrix.results() * sizeof(Divisor);
    return TabulateStrips::Table{matrix, {{}, {}, {}, int32_t(count)}, rows, weights};
  };
  TabulateStrips body{{table(0, 1), table(1, kStrip), table(2, 1)}};
  constexpr Index kAlignment = 16, kArrays = 9;
  char* memory = allocate<char>(call, bytes + weights * sizeof(float) + kArrays * kAlignment);
  const auto take = [&](auto*& array, Index count) {
    array = reinterpret_cast<std::remove_reference_t<decltype(array)>>(memory);
    memory += round_up(count * sizeof *array, kAlignment);
  };
  Index begin = 0;
  for (TabulateStrips::Table& own : body.tables) {
    take(own.strips.sources, own.strips.count);
    take(own.strips.weights, own.end - std::exchange(begin, own.end));
    take(own.strips.divisors, own.matrix.results());
  }
  launch(Machine(call.services), weights, Grid<Index>({1, 1, 1}, 1), body);
  return {body.tables[0].strips, body.tables[1].strips, body.tables[2].strips};
}

}  // namespace poolgrad::cuda::separable
