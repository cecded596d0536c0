// The distance transform, in place in its result.
#include "families/morphology/distance.h"

#include "cpu/runtime/parallel.h"
#include "cpu/runtime/scratch.h"

namespace poolgrad::cpu {
namespace {

template <typename T>
void mark_zeros(const void* source, Index start, Index step, Index length, uint64_t magnitude,
                int32_t* zeros) {
  const T* const x = static_cast<const T*>(source) + start;
  for (Index i = 0; i < length; ++i) zeros[i] = (x[i * step] & T(magnitude)) == 0 ? 0 : -1;
}

void first_pass(const DistanceCall& call, const Lines lines, const void* x, float* y) {
  constexpr uint32_t kFar = 1u << 31;  // It stays beyond any axis, and does not wrap around.
  const int bytes = call.settings.bytes;
  const auto mark = bytes == 1   ? mark_zeros<uint8_t>
                    : bytes == 2 ? mark_zeros<uint16_t>
                    : bytes == 4 ? mark_zeros<uint32_t>
                                 : mark_zeros<uint64_t>;
  const Index length = lines.length, step = lines.after;
  parallel(call, lines.before * step, [&](Range share) {
    const Scratch<int32_t> scratch(length);
    int32_t* const gaps = scratch.data();
    for (Index line = share.begin; line < share.end; ++line) {
      const Index start = line / step * length * step + line % step;
      mark(x, start, step, length, call.settings.magnitude, gaps);
      uint32_t gap = kFar;
      for (Index i = 0; i < length; ++i) gaps[i] = int32_t(gap = (gap + 1) & uint32_t(gaps[i]));
      gap = kFar;
      for (Index i = length - 1; i >= 0; --i) {
        gap = lesser(gap + 1, uint32_t(gaps[i]));
        const double steps = gap;
        y[start + i * step] =
            gap >= kFar ? INFINITY : lines.stored(float(lines.weight * steps * steps));
      }
    }
  });
}

// Lines that share their cache lines are copied out together, each into a row of its own.
void later_pass(const Call& call, const Lines lines, float* y) {
  const Index length = lines.length, width = lesser<Index>(lines.after, 16);
  const Index strips = ceil_div(lines.after, width), pitch = length | 16;
  parallel(call, lines.before * strips, [&](Range share) {
    const Scratch<float> scratch(width * pitch);
    const Scratch<Parabola> stack(length);
    float* const rows = scratch.data();
    for (Index task = share.begin; task < share.end; ++task) {
      const Index left = task % strips * width, count = lesser(width, lines.after - left);
      float* const strip = y + task / strips * length * lines.after + left;
      for (Index i = 0; i < length; ++i) {
        for (Index c = 0; c < count; ++c) rows[c * pitch + i] = strip[i * lines.after + c];
      }
      for (Index c = 0; c < count; ++c) lower_envelope(lines, rows + c * pitch, stack.data(), 1);
      for (Index i = 0; i < length; ++i) {
        for (Index c = 0; c < count; ++c) strip[i * lines.after + c] = rows[c * pitch + i];
      }
    }
  });
}

bool run(const DistanceCall& call, const Buffers& b) {
  const DistancePasses passes(call);
  float* const y = static_cast<float*>(b.result);
  first_pass(call, passes.lines[0], b.source, y);
  for (int i = 1; i < passes.count; ++i) later_pass(call, passes.lines[i], y);
  return true;
}

constexpr Kernel kKernels[] = {kDistance.kernel<always, run>("distance.reference")};
[[maybe_unused]] const bool offered = offer(kKernels, "");

}  // namespace
}  // namespace poolgrad::cpu
