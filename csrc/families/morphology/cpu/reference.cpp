// Morphology and the soft skeleton, element by element.
#include "families/morphology/morphology.h"

#include <algorithm>
#include <stdexcept>
#include <string>
#include <vector>

#include "cpu/runtime/interrupts.h"
#include "cpu/runtime/parallel.h"
#include "families/morphology/skeleton.h"

namespace poolgrad::cpu {
namespace {

// Calls f(outer, cell, channel) for every element, in parallel.
template <typename F>
void for_each_element(const Call& call, const F& f) {
  parallel_boxes(call, [&](Index outer, const Box& box) {
    for (Index h = box.h.begin; h < box.h.end; ++h) {
      for (Index w = box.w.begin; w < box.w.end; ++w) {
        for (Index c = 0; c < call.geometry.inner; ++c) f(outer, Point{box.d.begin, h, w}, c);
      }
    }
  });
}

bool morph(const MorphologyCall& call, const MorphBuffers& b) {
  const Geometry& g = call.geometry;
  const Morphology& m = call.settings;
  const StructuringElement& footprint = b.footprint;
  std::vector<Point> taps;
  for (Index code = 0; code < g.taps(); ++code) {
    if (footprint.on[m.entry(g.tap_of(code))]) taps.push_back(g.tap_of(code));
  }
  return with_elements(call, b, [&](auto* x, auto* y) {
    using T = std::remove_pointer_t<decltype(y)>;
    const auto* const weight = static_cast<const Wide<T>*>(footprint.weight);
    for_each_element(call, [&](Index outer, Point o, Index channel) {
      const Index plane = outer * g.input_cells() * g.inner + channel;
      if (taps.size() > 64 || o.w == 0) heed_interrupts();
      Leader<T> leader{call.minimum};
      for (const Point& tap : taps) {
        const Point p = g.position(o, tap);
        const Point i{source_of(m.border, p.d, g.d.input), source_of(m.border, p.h, g.h.input),
                      source_of(m.border, p.w, g.w.input)};
        const bool inside = i.d >= 0 && i.h >= 0 && i.w >= 0;
        if (!inside && m.border == Border::kNone) continue;
        const Wide<T> value = inside ? widen(x[plane + g.input_cell(i) * g.inner]) : 0;
        leader.update(weight ? value + weight[m.entry(tap)] + 0 : value, g.code_of(tap));
      }
      const Index at = plane + g.output_cell(o) * g.inner;
      y[at] = narrow<T>(leader.value);
      if (call.coded) store_code(b.result_code, call.code_type, at, leader.code);
    });
    return true;
  });
}

// Sums of fixed pieces, and then of those, so that the order does not depend on the threads.
template <typename T, typename Code>
void sum_by_tap(const MorphologyCall& call, const T* values, const Code* code, Wide<T>* result) {
  const Geometry& g = call.geometry;
  // The bin after the last tap's takes all the codes that name none.
  const Index taps = g.taps(), bins = round_up(taps + 1, 16), count = elements_of(call);
  const Index piece = greater<Index>(1 << 16, 64 * bins), pieces = ceil_div(count, piece);
  std::vector<double> sums(pieces * bins);
  parallel(call, pieces, [&](Range share) {
    for (Index p = share.begin; p < share.end; ++p) {
      double* const bin = sums.data() + p * bins;
      for (Index i = p * piece, end = lesser(i + piece, count); i < end; ++i) {
        bin[lesser<Index>(static_cast<uint32_t>(code[i]), taps)] += widen(values[i]);
      }
    }
  });
  for (Index i = bins; i < pieces * bins; ++i) sums[i % bins] += sums[i];
  const Morphology& m = call.settings;
  for (Index entry = 0; entry < m.entries(); ++entry) {
    const Index tap = m.code_at(g, entry);
    result[entry] = tap < 0 ? 0 : static_cast<Wide<T>>(sums[tap]);
  }
}

bool tap_sums(const MorphologyCall& call, const Buffers& b) {
  with_element(call.dtype, [&](auto element) {
    using T = decltype(element);
    if constexpr (!std::is_integral_v<T>) {
      with_tap_code(call.code_type, [&](auto code) {
        sum_by_tap(call, static_cast<const T*>(b.source),
                   static_cast<const decltype(code)*>(b.code), static_cast<Wide<T>*>(b.result));
      });
    }
  });
  return true;
}

template <typename W>
void check_range(const SkeletonCall& call, const W* input) {
  const SkeletonSettings& settings = call.settings;
  const W* const end = input + elements_of(call);
  const W* const wrong =
      std::find_if(input, end, [&](W v) { return skeleton::is_outside(v, W(settings.slack)); });
  if (wrong == end) return;
  throw std::runtime_error(
      std::string("poolgrad: ") + settings.name + " must hold probabilities, from 0 to 1; got " +
      std::to_string(*wrong) +
      ". Pass logits through a sigmoid or softmax, and a 0/255 mask as mask > 0");
}

bool soft_skeleton(const SkeletonCall& call, const Buffers& b) {
  call.dtype == Dtype::kFloat32 ? check_range(call, static_cast<const float*>(b.source))
                                : check_range(call, static_cast<const double*>(b.source));
  const auto each = [&](const auto& pass) {
    for_each_element(call, [&](Index outer, Point at, Index channel) {
      skeleton::Cell<Index>(call.geometry, outer, at, channel)(pass);
    });
  };
  call.dtype == Dtype::kFloat32 ? skeleton::run_on_cells<float>(call, b, each)
                                : skeleton::run_on_cells<double>(call, b, each);
  return true;
}

constexpr Kernel kKernels[] = {
    kMorph.kernel<always, morph>("morph.reference"),
    kMorphTapSums.kernel<always, tap_sums>("morph_tap_sums.reference"),
    kSkeleton.kernel<always, soft_skeleton>("skeleton.reference"),
    kSkeletonBackward.kernel<always, soft_skeleton>("skeleton_backward.reference"),
};
[[maybe_unused]] const bool offered = offer(kKernels, "");

}  // namespace
}  // namespace poolgrad::cpu
