// What all the kernels of `quantile` read and write.
#pragma once

#include "cuda/runtime/launch.h"
#include "families/ranks/ranks.h"

namespace poolgrad::cuda {

// Gives f(key), with a value of the call's type of key. A register has 32 bits anyway, so narrower
// elements go in the high bits of such a key, and need no kernels of their own.
template <typename F>
bool with_key(const QuantileCall& call, const F& f) {
  return call.settings.encoding.bytes == 8 ? f(int64_t{}) : f(int32_t{});
}

template <typename Key, typename I>
struct Ranked {
  Ranked(const QuantileCall& call, const Buffers& b)
      : g(geometry_in<I>(call.geometry)),
        rule(call.settings),
        spare_bits(8 * (int{sizeof(Key)} - rule.encoding.bytes)),
        order({sizeof(Key), rule.encoding.is_signed, rule.encoding.infinity << spare_bits}),
        x(static_cast<const char*>(b.source)),
        y(b.result),
        code(b.result_code),
        code_type(call.code_type) {}

  POOLGRAD_DEVICE int bytes() const { return sizeof(Key) == 8 ? 8 : rule.encoding.bytes; }

  POOLGRAD_DEVICE const char* plane(Index slice, I channel) const {
    return x + (slice * (g.input_cells() * g.inner) + channel) * bytes();
  }

  // bits[i] is the element at offset(i), or zero if that is negative. No load waits for another.
  template <int kCount, typename Offset>
  POOLGRAD_DEVICE void load(const char* plane, const Offset& offset, Key (&bits)[kCount]) const {
    const auto load_as = [&](auto element) {
      const auto* const elements = reinterpret_cast<const decltype(element)*>(plane);
      POOLGRAD_UNROLL
      for (int i = 0; i < kCount; ++i) bits[i] = offset(i) < 0 ? 0 : read(elements + offset(i));
    };
    bytes() == 1 ? load_as(uint8_t{}) : bytes() == 2 ? load_as(uint16_t{}) : load_as(Key{});
    POOLGRAD_UNROLL
    for (int i = 0; i < kCount; ++i) bits[i] = Key(Bits<Key>(bits[i]) << spare_bits);
  }

  POOLGRAD_DEVICE Key bits_at(const char* plane, I offset) const {
    Key bits[1];
    load(plane, [&](int) { return offset; }, bits);
    return bits[0];
  }

  POOLGRAD_DEVICE Key key_at(const char* plane, I offset) const {
    return order.key_of(bits_at(plane, offset));
  }

  POOLGRAD_DEVICE void put(const Item<I>& window, Key bits, int32_t winner) const {
    const Index at = window.slice * (g.output_cells() * g.inner) +
                     (g.output_cell(window.at) * g.inner + window.channel);
    if (bytes() == 1) write(static_cast<int8_t*>(y) + at, int8_t(bits >> 24));
    if (bytes() == 2) write(static_cast<int16_t*>(y) + at, int16_t(bits >> 16));
    if (bytes() > 2) write(static_cast<Key*>(y) + at, bits);
    if (code) store_code(code, code_type, at, winner);
  }

  // Reads the winner again, since a key has lost the sign of a zero. -1 is for no winner.
  POOLGRAD_DEVICE void put_tap(const Item<I>& window, int32_t winner) const {
    const I offset =
        winner < 0 ? -1 : offset_at(rule.border, g, g.position(window.at, g.tap_of(winner)));
    put(window, bits_at(plane(window.slice, window.channel), offset), winner);
  }

  GeometryOf<I> g;
  Quantile rule;
  int spare_bits;
  Order<Key> order;
  const char* x;
  void* y;
  void* code;
  CodeType code_type;
};

inline bool has_32_bit_offsets(const QuantileCall& call) { return fits_32_bits(call.geometry); }

// Runs blocks 0 to count - 1, in as many launches as the limits need.
template <typename Block>
void launch_blocks(const QuantileCall& call, Index count, Index shared_bytes, Block block) {
  const Machine machine(call.services);
  const Index most = ceil_div<Index>(Machine::max_threads(), Block::kThreads);
  for (block.first = 0; block.first < count; block.first += most) {
    machine.run(lesser(most, count - block.first), shared_bytes, block);
  }
}

}  // namespace poolgrad::cuda
