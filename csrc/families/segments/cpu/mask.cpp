// A mask of numbers, checked and turned into bools in one pass.
#include <algorithm>
#include <sstream>
#include <stdexcept>

#include "cpu/runtime/parallel.h"
#include "families/segments/segments.h"

namespace poolgrad::cpu {
namespace {

// _ops.py knows this error by its first words.
template <typename W>
[[noreturn]] void refuse_entry(W value) {
  std::ostringstream message;
  message.precision(9);
  message << "poolgrad: mask must hold 1 for what counts and 0 for the rest, and neither weights "
             "nor terms to add; got "
          << value << ". For an additive mask, pass mask == 0";
  throw std::runtime_error(message.str());
}

template <typename T>
void read_entries(const T* entries, Index count, uint8_t* kept) {
  uint8_t wrong = 0;
  for (Index i = 0; i < count; ++i) {
    const Wide<T> value = widen(entries[i]);
    kept[i] = value != 0, wrong |= !is_mask_entry(value);
  }
  if (!wrong) return;
  const auto is_entry = [](T entry) { return is_mask_entry(widen(entry)); };
  refuse_entry(widen(*std::find_if_not(entries, entries + count, is_entry)));
}

bool read_mask(const Call& call, const Buffers& b) {
  return with_element(call.dtype, [&](auto element) {
    parallel(call, call.geometry.w.input, [&](Range own) {
      read_entries(static_cast<const decltype(element)*>(b.source) + own.begin, own.size(),
                   static_cast<uint8_t*>(b.result) + own.begin);
    });
    return true;
  });
}

constexpr Kernel kKernels[] = {kSegmentMask.kernel<always, read_mask>("segment_mask.reference")};
[[maybe_unused]] const bool offered = offer(kKernels, "");

}  // namespace
}  // namespace poolgrad::cpu
