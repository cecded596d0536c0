// What all the kernels of `quantile` read and write.
#pragma once

#include "core/ranks.h"
#include "cuda/runtime/launch.h"

namespace poolgrad::cuda {

template <typename Key, typename I>
struct Ranked {
  Ranked(const Call& call, const Buffers& b)
      : g(geometry_in<I>(call.geometry)),
        rule(call.settings<Quantile>()),
        order(rule.encoding),
        x(static_cast<const Key*>(b.source)),
        y(static_cast<Key*>(b.result)),
        code(b.result_code),
        code_type(call.code_type) {}

  POOLGRAD_DEVICE const Key* plane(Index slice, I channel) const {
    return x + slice * (g.input_cells() * g.inner) + channel;
  }

  // A negative offset gives a zero.
  POOLGRAD_DEVICE static Key bits_at(const Key* plane, I offset) {
    return offset < 0 ? Key{} : read(plane + offset);
  }

  POOLGRAD_DEVICE Key key_at(const Key* plane, I offset) const {
    return order.key_of(bits_at(plane, offset));
  }

  POOLGRAD_DEVICE void put(const Item<I>& window, Key bits, int32_t winner) const {
    const Index at = window.slice * (g.output_cells() * g.inner) +
                     (g.output_cell(window.at) * g.inner + window.channel);
    write(y + at, bits);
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
  Order<Key> order;
  const Key* x;
  Key* y;
  void* code;
  CodeType code_type;
};

inline bool has_32_bit_offsets(const Call& call) { return fits_32_bits(call.geometry); }

// Runs blocks 0 to count - 1, in as many launches as the limits need.
template <typename Block>
void launch_blocks(const Call& call, Index count, Index shared_bytes, Block block) {
  const Machine machine(call.services);
  const Index most = ceil_div<Index>(Machine::max_threads(), Block::kThreads);
  for (block.first = 0; block.first < count; block.first += most) {
    machine.run(lesser(most, count - block.first), shared_bytes, block);
  }
}

}  // namespace poolgrad::cuda
