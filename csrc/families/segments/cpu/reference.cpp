// Selects and sums over groups of rows: how they are cut into pieces, and a piece of any type.
#include "families/segments/cpu/reference.h"

#include "core/policy.h"
#include "cpu/runtime/prefetch.h"
#include "families/segments/cpu/groups.h"

namespace poolgrad::cpu {
namespace {

class Reducing {
 public:
  Reducing(const SegmentsCall& call, const Buffers& b)
      : call_(call),
        s_(call.settings),
        b_(b),
        members_(call, b.code),
        groups_(s_.samples * s_.size),
        bytes_(size_of(call.dtype)),
        wide_bytes_(greater<Index>(bytes_, 4)),
        long_groups_(s_.rows > kPieceRows ? ceil_div(members_.start(groups_), kPieceRows) : 0, -1),
        partial_values_(2 * long_groups_.size() * s_.channels * wide_bytes_),
        partial_winners_(s_.selects() ? 2 * long_groups_.size() * s_.channels : 0) {}

  // A unit of work is a member or a group, so that threads get equal shares however those are
  // mixed.
  void reduce_pieces(void (*reduce)(const Segments&, const Piece&)) {
    const Index blocks = s_.channels_last ? ceil_div(s_.channels, kPieceChannels - 32)
                                          : greater<Index>(s_.channels / 16, 1);
    const Index units = members_.start(groups_) + groups_;
    parallel(call_, blocks * units, [&](Range share) {
      for (Index block = share.begin / units; block * units < share.end; ++block) {
        const Range own{share.begin - block * units, lesser(share.end - block * units, units)};
        reduce_some(reduce, own, part_of(s_.channels, blocks, block, 16));
      }
    });
  }

  template <typename T>
  void merge_pieces() {
    long_groups_.erase(std::remove(long_groups_.begin(), long_groups_.end(), -1),
                       long_groups_.end());
    if (long_groups_.empty()) return;
    const Index blocks = ceil_div(s_.channels, kMerged);
    parallel(call_, long_groups_.size() * blocks, [&](Range tasks) {
      for (Index t = tasks.begin; t < tasks.end; ++t) {
        const Index first = t % blocks * kMerged;
        merge<T>(long_groups_[t / blocks], first, lesser(kMerged, s_.channels - first));
      }
    });
  }

 private:
  static constexpr Index kMerged = 16;  // channels at a time

  // The pieces whose first unit is one of these.
  void reduce_some(void (*reduce)(const Segments&, const Piece&), Range units, Range channels) {
    Range left{0, groups_};
    while (left.size() > 1) {
      const Index middle = left.begin + left.size() / 2;
      (members_.start(middle) + middle <= units.begin ? left.begin : left.end) = middle;
    }
    const Steps out = s_.dense(s_.size);
    int32_t* const codes = static_cast<int32_t*>(b_.result_code);
    Piece piece;
    piece.channels = channels.size();
    for (Index g = left.begin, sample = g / s_.size, own = g % s_.size;
         members_.start(g) + g < units.end; ++g, ++own) {
      if (own == s_.size) own = 0, ++sample;
      const Index start = members_.start(g), end = members_.start(g + 1);
      const Index skipped = round_up(greater<Index>(units.begin - g - start, 0), kPieceRows);
      const Index result = out.at(sample, own, channels.begin);
      piece.whole = end - start <= kPieceRows;
      if (skipped == 0 && channels.begin == 0) {
        if (!s_.selects()) codes[g] = int32_t(end - start);
        if (!piece.whole) long_groups_[start / kPieceRows] = g;
      }
      if (start == end) clear(result, channels.size(), out.channel);
      for (Index p = start + skipped; p < end && p + g < units.end; p += kPieceRows) {
        members_.aim(piece, sample, p);
        piece.count = lesser(kPieceRows, end - p);
        piece.source = static_cast<const char*>(b_.source) +
                       s_.source.at(sample, piece.base, channels.begin) * bytes_;
        const Index at = piece.whole ? result : partial(p, start) + channels.begin;
        piece.values = piece.whole ? static_cast<char*>(b_.result) + at * bytes_
                                   : partial_values_.data() + at * wide_bytes_;
        piece.winners =
            s_.selects() ? (piece.whole ? codes : partial_winners_.data()) + at : nullptr;
        piece.step = piece.whole ? out.channel : 1;
        reduce(s_, piece);
      }
    }
  }

  Index partial(Index position, Index start) const {
    return slot_of_piece(position, kPieceBits, position == start) * s_.channels;
  }

  void clear(Index first, Index count, Index step) const {
    const auto fill = [&](auto* to, auto value) {
      for (Index c = 0; c < count; ++c) to[first + c * step] = value;
    };
    with_segment_bits(call_.dtype,
                      [&](auto zero) { fill(static_cast<decltype(zero)*>(b_.result), zero); });
    if (s_.selects()) fill(static_cast<int32_t*>(b_.result_code), -1);
  }

  template <typename T>
  void merge(Index group, Index first, Index count) const {
    using W = Wide<T>;
    using Total = PiecesSum<T>;
    const Index start = members_.start(group), end = members_.start(group + 1);
    const W* const values = reinterpret_cast<const W*>(partial_values_.data());
    Total totals[kMerged] = {};
    Index best[kMerged];
    std::iota(best, best + kMerged, partial(start, start) + first);
    for (Index p = start; p < end; p += kPieceRows) {
      for (Index c = 0, at = partial(p, start) + first; c < count; ++c, ++at) {
        if (!s_.selects()) {
          totals[c] = add<Total>(totals[c], values[at]);
        } else if (s_.reduction == Reduction::kMin ? Min::wins(values[at], values[best[c]])
                                                   : Max::wins(values[at], values[best[c]])) {
          best[c] = at;
        }
      }
    }
    const double divisor = s_.reduction == Reduction::kMean ? double(end - start) : 1;
    for (Index c = 0; c < count; ++c) {
      const Index at = s_.dense(s_.size).at(group / s_.size, group % s_.size, first + c);
      static_cast<T*>(b_.result)[at] =
          narrow<T>(s_.selects() ? values[best[c]] : W(divided(totals[c], divisor)));
      if (s_.selects())
        static_cast<int32_t*>(b_.result_code)[at] = partial_winners_.data()[best[c]];
    }
  }

  const SegmentsCall& call_;
  const Segments& s_;
  const Buffers& b_;
  const Members members_;
  const Index groups_, bytes_, wide_bytes_;
  std::vector<Index> long_groups_;  // the one that starts in each stretch of the members, or -1
  const Scratch<char> partial_values_;
  const Scratch<int32_t> partial_winners_;
};

constexpr int kRun = 32;  // The channels taken at a time, if they are adjacent in memory.

// kWidth channels, down all the members. Policy is void for a sum.
template <int kWidth, typename T, typename Policy>
void reduce_channels(const Segments& s, const Piece& piece, Index first) {
  using W = Wide<T>;
  // The compiler vectorises a choice only between things of one width.
  using Winner = std::conditional_t<kWidth == kRun, W, int32_t>;
  const T* const source = static_cast<const T*>(piece.source) + first * s.source.channel;
  const Index pitch = s.source.row, step = kWidth == kRun ? 1 : s.source.channel;
  W totals[kWidth] = {};
  Winner winners[kWidth];
  if constexpr (!std::is_void_v<Policy>) {
    for (int c = 0; c < kWidth; ++c) totals[c] = widen(source[piece.order[0] * pitch + c * step]);
    std::fill_n(winners, kWidth, piece.base + piece.order[0]);
  }
  for (Index i = 0; i < piece.count; ++i) {
    const T* const row = source + piece.order[i] * pitch;
    [[maybe_unused]] const Winner number = piece.base + piece.order[i];
    if (kWidth == kRun) prefetch(source, piece.order[i + 8] * pitch * sizeof(T), kRun * sizeof(T));
#pragma GCC unroll 8
    for (int c = 0; c < kWidth; ++c) {
      const W value = widen(row[c * step]);
      if constexpr (std::is_void_v<Policy>) {
        totals[c] = add(totals[c], value);
      } else if constexpr (kWidth == kRun) {
        const bool wins = Policy::wins(value, totals[c]);
        totals[c] = wins ? value : totals[c], winners[c] = wins ? number : winners[c];
      } else if (Policy::wins(value, totals[c])) {
        totals[c] = value, winners[c] = number;
      }
    }
  }
  for (int c = 0; c < kWidth; ++c) {
    const Index at = (first + c) * piece.step;
    if (!piece.whole) {
      static_cast<W*>(piece.values)[at] = totals[c];
    } else {
      const bool mean = std::is_void_v<Policy> && s.reduction == Reduction::kMean;
      static_cast<T*>(piece.values)[at] =
          narrow<T>(mean ? divided(totals[c], Weight<T>(piece.count)) : totals[c]);
    }
    if constexpr (!std::is_void_v<Policy>) piece.winners[at] = int32_t(winners[c]);
  }
}

template <typename T, typename Policy>
void reduce_piece(const Segments& s, const Piece& piece) {
  Index c = 0;
  if constexpr (!kInFloats<T>) {  // The other types have vector kernels for many channels.
    for (; s.channels_last && c + kRun <= piece.channels; c += kRun) {
      reduce_channels<kRun, T, Policy>(s, piece, c);
    }
    for (; c + 8 <= piece.channels; c += 8) reduce_channels<8, T, Policy>(s, piece, c);
  }
  for (; c < piece.channels; ++c) reduce_channels<1, T, Policy>(s, piece, c);
}

bool reduce(const SegmentsCall& call, const Buffers& b) {
  const Reduction reduction = call.settings.reduction;
  return with_segment_element(call.dtype, [&](auto element) {
    using T = decltype(element);
    reduce_in_pieces(call, b,
                     reduction == Reduction::kMax   ? reduce_piece<T, Max>
                     : reduction == Reduction::kMin ? reduce_piece<T, Min>
                                                    : reduce_piece<T, void>);
  });
}

constexpr Kernel kKernels[] = {
    kSegmentSelect.kernel<always, reduce>("segment_select.reference"),
    kSegmentSum.kernel<always, reduce>("segment_sum.reference"),
};
[[maybe_unused]] const bool offered = offer(kKernels, "");

}  // namespace

void reduce_in_pieces(const SegmentsCall& call, const Buffers& b,
                      void (*reduce)(const Segments&, const Piece&)) {
  Reducing reducing(call, b);
  reducing.reduce_pieces(reduce);
  with_segment_element(call.dtype,
                       [&](auto element) { reducing.merge_pieces<decltype(element)>(); });
}

}  // namespace poolgrad::cpu
