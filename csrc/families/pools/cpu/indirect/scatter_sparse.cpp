// `scatter` for small planes with far fewer outputs than inputs. The result is cleared a block at a
// time, and filled in from one table of where each code of each output points.
//
// Built for: avx2 neon

#include "cpu/simd/simd.h"

namespace poolgrad::cpu {
namespace {

class Places {
 public:
  explicit Places(const Geometry& g) : taps_(g.taps()), offsets_(g.output_cells() * taps_, -1) {
    const IndirectionBuffer<int32_t> lists = list_taps<int32_t>(g, g.inner);
    const auto* tap = lists.entries.data();
    for (size_t output = 0; output < lists.counts.size(); ++output) {
      for (const auto* const end = tap + lists.counts[output]; tap != end; ++tap) {
        offsets_[output * taps_ + tap->tag] = tap->offset;
      }
    }
  }

  // For some whole slices of the result, of `size` elements each. Halves must not share inputs.
  template <typename T, typename Inner>
  __attribute__((noinline)) void fill_in(const T* values, const uint8_t* code, Inner inner,
                                         Index slices, Index size, T* result) const {
    const Index taps = taps_;
    const int32_t *const first = offsets_.data(), *const last = first + offsets_.size();
    for (; slices > 0; --slices, result += size) {
      for (const int32_t* offsets = first; offsets != last; offsets += taps) {
        for (Index c = 0; c < inner; ++c) {
          const Index offset = __builtin_expect(code[c] < taps, 1) ? offsets[code[c]] : -1;
          if (__builtin_expect(offset < 0, 0)) continue;
          T& sum = result[offset + c];
          if constexpr (kIsHalf<T>) {
            sum = sum_of_one(values[c]);
          } else {
            sum += values[c];
          }
        }
        values += inner, code += inner;
      }
    }
  }

 private:
  const Index taps_;
  std::vector<int32_t> offsets_;  // -1 for padding
};

template <typename T>
bool scatter_sparse(const Call& call, const T* values, const uint8_t* code, T* result) {
  const Geometry& g = call.geometry;
  const Index inputs = g.input_cells() * g.inner, outputs = g.output_cells() * g.inner;
  const Places places(g);
  const Index block = greater<Index>(2048 / inputs, 1);
  parallel(call, g.outer, [&](Range share) {
    for (Index first = share.begin; first < share.end; first += block) {
      const Index slices = lesser(block, share.end - first);
      T* const to = result + first * inputs;
      clear_ahead(to, slices * inputs);
      const auto fill_in = [&](auto inner) {
        places.fill_in(values + first * outputs, code + first * outputs, inner, slices, inputs, to);
      };
      g.inner == 1 ? fill_in(Count<1>{}) : fill_in(g.inner);
    }
  });
  return true;
}

bool supports(const Call& call) {
  const Geometry& g = call.geometry;
  return call.has_floats() && call.has_byte_codes() && can_list_taps(g) &&
         (call.dtype == Dtype::kFloat32 || !g.shares_inputs());
}

bool run(const Call& call, const Buffers& b) {
  return with_coded_floats<false>(
      call, b, [&](auto*... tensors) { return scatter_sparse(call, tensors...); });
}

constexpr Kernel kKernels[] = {kScatter.kernel<supports, run>("scatter.sparse")};

}  // namespace
}  // namespace poolgrad::cpu
