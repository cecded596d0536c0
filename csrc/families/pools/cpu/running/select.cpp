// `select` for stride-1 windows, on keys, a row at a time. Along W, a window takes log(kernel)
// steps. Down H it takes three meetings however tall it is, by the method of van Herk, Gil and
// Werman: rows come in blocks of a window's height, so a window is the end of one block and the
// start of the next. It declines where keys are not exact.
//
// Built for: avx512 avx2 neon

#include "cpu/simd/argmax.h"
#include "families/pools/cpu/running/key_rows.h"
#include "families/pools/cpu/running/tiles.h"

namespace poolgrad::cpu {
namespace {

// One thread's work.
template <typename T, typename Code>
class RunningSelector {
 public:
  using Key = KeyOf<T>;
  using Lanes = KeyLanes<Key>;
  using Steps = std::vector<std::vector<Index>>;
  static constexpr Index kCount = Lanes::kCount, kArrays = kCoded<Code> ? 2 : 1;

  RunningSelector(const Geometry& g, const RunningTiles& tiles, const Steps& steps)
      : g_(g), tiles_(tiles), steps_(steps) {}

  // Gives false if the keys were not exact.
  bool select(const RunningTile& p, Keyer<T> keyer, const T* x, T* y, Code* code) {
    if (!RunningTiles::alike(p, tile_)) prepare(p);
    // With dilation, only windows that far apart share rows.
    for (Index first = p.rows.begin; first < lesser(p.rows.end, p.rows.begin + g_.h.dilation);
         ++first) {
      if (!go_down(p, first, keyer, x, y, code)) return false;
    }
    return keyer.exact();
  }

 private:
  using Packed = KeyRow<Key, false>;
  using Row = KeyRow<Key, kCoded<Code>>;
  using Argmax = KeyArgmax<Key>;

  // What a row of inputs adds.
  struct Descent {
    Index place;   // in its block
    bool follows;  // whether the window that it ends starts in the block before
    bool closes;   // whether that window is one of the tile's
    typename Lanes::Code row_code, origin;
    T* y;
    Code* code;
  };

  // For the windows from a first one on. Rows are numbered as that one's taps, and further.
  bool go_down(const RunningTile& p, Index first, Keyer<T>& keyer, const T* x, T* y,
               Code* code) const {
    using Number = typename Lanes::Code;
    const Axis& h = g_.h;
    const Index inputs = g_.w.input * g_.inner, outputs = g_.w.output * g_.inner;
    const Index top = h.taps(first).begin;
    const Index end = ceil_div(p.rows.end - first, h.dilation) + h.kernel - 1;
    for (Index number = top, place = 0; number < end; ++number) {
      const Index row = h.position(first, number), window = number + 1 - h.kernel;  // that it ends
      const Index output = first + greater<Index>(window, 0) * h.dilation;
      const Index to = (p.planes.begin * h.output + output) * outputs + p.channels.begin;
      const Descent d{place,
                      window > top && place + 1 < h.kernel,
                      window >= 0,
                      static_cast<Number>(number * g_.w.kernel),
                      static_cast<Number>(window * g_.w.kernel),
                      y + to,
                      kCoded<Code> ? code + to : code};
      if (row >= h.input) {
        descend(d, Packed{blank(), 0}, one_tap_, keyer);
      } else {
        pack(x + (p.planes.begin * h.input + row) * inputs + p.channels.begin, keyer);
        steps_.size() == 1 ? descend(d, Packed{packed(), 0}, steps_[0], keyer)
                           : descend(d, sweep(), steps_.back(), keyer);
      }
      if (++place < h.kernel || number + 1 == end) continue;
      if (!keyer.exact()) return false;
      end_block();
      place = 0;
    }
    return true;
  }

  Index tap_distance() const { return g_.w.dilation * tile_.channels.size(); }

  Key* packed() const { return scratch_.data(); }
  Key* blank() const { return packed() + pitch_; }
  Row swept() const { return {blank() + pitch_, pitch_}; }

  // A row of a block; after the last comes the best of those so far.
  Row held(Index place) const {
    return {swept().keys + kArrays * (pitch_ + place * width_), kCount};
  }

  void prepare(const RunningTile& p) {
    tile_ = p;
    tiles_.list_inputs(p, inputs_), tiles_.list_outputs(p, outputs_);
    pitch_ = round_up(tiles_.length(p), kCount) + (kGroup + 1) * kCount;
    width_ = outputs_.list.size() * kCount;
    scratch_.reserve(2 * pitch_ + kArrays * (pitch_ + (g_.h.kernel + 1) * width_));
    std::fill_n(packed(), 2 * pitch_, Lanes::kPadding);
    const bool abreast = p.planes.size() > 1;
    const auto ahead = [&](Index rows, Index columns) -> size_t {
      const Index bytes = columns * g_.inner * sizeof(T);
      return abreast    ? p.planes.size() * rows * bytes
             : rows > 1 ? 2 * g_.h.dilation * bytes
                        : kAhead;
    };
    reads_ahead_ = ahead(g_.h.input, g_.w.input), writes_ahead_ = ahead(g_.h.output, g_.w.output);
  }

  __attribute__((noinline)) void pack(const T* x, Keyer<T>& callers) const {
    Keyer<T> keyer = callers;  // copies stay in registers across the stores
    Key* const row = packed();
    const Index room = inputs_.room;
    const size_t ahead = reads_ahead_;
    for (const Move move : inputs_.list) {
      prefetch(x + move.tensor, ahead, 1);
      Lanes::store(row + move.packed, keyer.load(x + move.tensor, room), room);
    }
    callers = keyer;
  }

  Row sweep() const {
    const Index distance = tap_distance();
    Index length = tiles_.length(tile_);
    for (size_t i = 0; i + 1 < steps_.size(); ++i) {
      length -= steps_[i].back() * distance;
      i == 0 ? sweep_keys(steps_[i], distance, Packed{packed(), 0}, swept(), length)
             : sweep_keys(steps_[i], distance, swept(), swept(), length);
    }
    return swept();
  }

  // Takes the last step along W, and the next down H.
  template <typename From>
  __attribute__((noinline)) void descend(const Descent d, From from,
                                         const std::vector<Index>& starts,
                                         Keyer<T>& callers) const {
    Keyer<T> keyer = callers;
    const Index *const first = starts.data(), *const end = first + starts.size();
    const Index distance = tap_distance(), room = outputs_.room;
    const size_t ahead = writes_ahead_;
    const Row mine = held(d.place), earlier = held(d.place + 1), so_far = held(g_.h.kernel);
    Index slot = 0;
    for (const Move *move = outputs_.list.data(), *last = move + outputs_.list.size(); move != last;
         move += kGroup) {
      Argmax rows[kGroup];
      from.join(first, end, distance,
                {move[0].packed, move[1].packed, move[2].packed, move[3].packed}, rows);
#pragma GCC unroll 4
      for (int i = 0; i < kGroup; ++i, slot += kArrays * kCount) {
        Argmax best{rows[i].key, rows[i].code + d.row_code};
        const auto follow = [&](Argmax above)
                                POOLGRAD_INLINE_LAMBDA { above.update(best), best = above; };
        if (d.place > 0) mine.store(slot, best), follow(so_far.load(slot));
        so_far.store(slot, best);
        if (!d.closes) continue;
        if (d.follows) follow(earlier.load(slot));
        const Index to = move[i].tensor;
        prefetch(d.y + to, ahead, 1);
        keyer.store(d.y + to, best.key, room);
        if constexpr (kCoded<Code>) {
          prefetch(d.code + to, ahead / sizeof(T) * sizeof(Code), 1);
          Lanes::store(d.code + to, typename Lanes::Keys(best.code - d.origin), room);
        }
      }
    }
    callers = keyer;
  }

  // Leaves in each row of a block the best from there to its end.
  __attribute__((noinline)) void end_block() const {
    const Index length = kArrays * width_;
    for (Index place = g_.h.kernel - 2; place > 0; --place) {
      const Row row = held(place), below = held(place + 1);
      for (Index slot = 0; slot < length; slot += kArrays * kCount) {
        Argmax best = row.load(slot);
        best.update(below.load(slot));
        row.store(slot, best);
      }
    }
  }

  const Geometry& g_;
  const RunningTiles& tiles_;
  const Steps& steps_;
  const std::vector<Index> one_tap_{0};  // for a row of padding
  RunningTile tile_{};
  Moves inputs_, outputs_;
  Index pitch_ = 0, width_ = 0;  // of a packed row, and of a row of outputs
  size_t reads_ahead_ = 0, writes_ahead_ = 0;
  Scratch<Key> scratch_{0};
};

template <typename T, typename Code>
bool select_on_keys(const Call& call, bool minimum, uint32_t infinity, const T* x, T* y,
                    Code* code) {
  using Selector = RunningSelector<T, Code>;
  const Geometry& g = call.geometry;
  const RunningTiles tiles(call, sizeof(KeyOf<T>));
  const typename Selector::Steps steps = steps_of_runs(g.w.kernel, g.w.kernel <= 7 ? 7 : 4);
  std::atomic<bool> exact{true};
  parallel(call, tiles.count(), [&](Range tasks) {
    Selector selector(g, tiles, steps);
    for (Index i = tasks.begin; i < tasks.end && exact; ++i) {
      if (!selector.select(tiles[i], Keyer<T>(minimum, infinity), x, y, code)) exact = false;
    }
  });
  return exact;
}

template <typename T, typename Code>
bool select_running(const Call& call, bool minimum, const T* x, T* y, Code* code) {
  if constexpr (std::is_same_v<T, Half>) {  // whose keys are those of bfloat16
    return select_on_keys(call, minimum, 0x7c00, reinterpret_cast<const BFloat16*>(x),
                          reinterpret_cast<BFloat16*>(y), code);
  } else {
    return select_on_keys(call, minimum, sizeof(T) == 4 ? 0x7f800000 : 0x7f80, x, y, code);
  }
}

bool supports(const Call& call) {
  const Geometry& g = call.geometry;
  for (const Axis* a : {&g.h, &g.w}) {
    const bool mostly_padding = a->output + a->reach() > 4 * a->input + 32;
    if (a->adaptive || a->stride != 1 || mostly_padding) return false;
  }
  // Codes must fit the narrowest lanes.
  if (!is_selectable(call) || !g.d.is_identity() || g.has_empty_window() || g.taps() > INT16_MAX)
    return false;
  const Index key_bytes = call.dtype == Dtype::kFloat32 ? 4 : 2, lanes = sizeof(Ints) / key_bytes;
  if (lesser(g.w.input, g.w.output) * g.inner < (kMasks ? lanes / 2 + 1 : lanes)) return false;
  // A block of rows must stay in L2, or all threads' under the size of the result.
  const Index share =
      g.outer * g.output_cells() * g.inner * size_of(call.dtype) / threads_for(call);
  const Index block =
      g.h.kernel * RunningTiles(call, key_bytes).width() * (1 + call.coded) * key_bytes;
  return block <= greater<Index>(share, 512 << 10);
}

bool run(const Call& call, const Buffers& b) {
  return with_selectable<true>(
      call, b, [&](auto*... tensors) { return select_running(call, call.minimum, tensors...); });
}

constexpr Kernel kKernels[] = {kSelect.kernel<supports, run>("select.running")};

}  // namespace
}  // namespace poolgrad::cpu
