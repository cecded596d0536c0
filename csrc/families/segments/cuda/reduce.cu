// Selects and sums over groups of rows. A group is cut into pieces of a fixed length, counted from
// its start, and each later launch merges 64 pieces into one. So one huge group has as many threads
// as many small ones, and the host needs to know nothing of the groups.
#include "families/segments/cuda/sort.h"

namespace poolgrad::cuda::segments {

// Each sample's rows, listed by group.
struct Members {
  const uint8_t* mask;     // If there is one, the one group lists all rows, and some do not count.
  const int64_t* offsets;  // into the list
  const int32_t* order;    // the list; null where it is all rows in order
  Index rows, size;

  POOLGRAD_DEVICE Range of(Index sample, Index group) const {
    if (!offsets) return {0, rows};
    const int64_t* own = offsets + sample * (size + 1) + group;
    const Index begin = clamped<Index>(read(own), 0, rows);
    return {begin, clamped<Index>(read(own + 1), begin, rows)};
  }

  POOLGRAD_DEVICE Index group_at(Index sample, Index position) const {
    return offsets ? group_around(offsets + sample * (size + 1), size, position) : 0;
  }

  // Or -1, if it is masked.
  POOLGRAD_DEVICE int32_t row_at(Index sample, Index position) const {
    const Index at = sample * rows + position;
    if (order) return read(order + at);
    return mask && !read(mask + at) ? -1 : int32_t(position);
  }
};

inline Members list_members(const SegmentsCall& call, const void* groups) {
  const Segments& s = call.settings;
  Members members{nullptr, nullptr, nullptr, s.rows, s.size};
  if (s.by == GroupBy::kMask) {
    members.mask = static_cast<const uint8_t*>(groups);
  } else if (s.by == GroupBy::kOffsets) {
    CheckOffsets::run(call, groups);
    members.offsets = static_cast<const int64_t*>(groups);
  } else if (s.rows > 0) {
    const Keys keys{static_cast<const int64_t*>(groups), s.samples, s.rows, s.size, true};
    const Listing listing = s.sorted ? list_sorted(call, keys) : list_by_group(call, keys);
    members.offsets = listing.offsets, members.order = listing.order;
  }
  return members;
}

// Of some members, in one channel. The tag is the winner, or for a sum, how many there are.
template <typename W>
struct Part {
  W value;
  int32_t tag;
};

struct Selecting {
  static constexpr bool kSelects = true;
  static constexpr int32_t kNone = -1;

  POOLGRAD_DEVICE static int32_t tag_of(int32_t row) { return row; }

  template <typename W>
  POOLGRAD_DEVICE static Part<W> merge(const Segments& s, Part<W> early, Part<W> late) {
    const bool beats = s.reduction == Reduction::kMin ? Min::wins(late.value, early.value)
                                                      : Max::wins(late.value, early.value);
    const bool wins = late.tag >= 0 && (early.tag < 0 || beats);
    return {wins ? late.value : early.value, wins ? late.tag : early.tag};
  }
};

struct Summing {
  static constexpr bool kSelects = false;
  static constexpr int32_t kNone = 0;

  POOLGRAD_DEVICE static int32_t tag_of(int32_t /*row*/) { return 1; }

  template <typename W>
  POOLGRAD_DEVICE static Part<W> merge(const Segments&, Part<W> early, Part<W> late) {
    return {add(early.value, late.value), early.tag + late.tag};
  }
};

// The pieces of 2^bits members, and the partial results of those that are not a whole group.
template <typename W>
struct Level {
  Level(const SegmentsCall& call, int piece_bits) : bits(piece_bits) {
    const Segments& s = call.settings;
    if (s.rows <= length()) return;
    stretches = ceil_div(s.rows, length());
    const Index count = s.samples * 2 * stretches * s.channels;
    values = allocate<W>(call, count), tags = allocate<int32_t>(call, count);
  }

  POOLGRAD_SHARED Index length() const { return Index{1} << bits; }

  POOLGRAD_DEVICE Index slot(Index sample, Index position, Range group) const {
    return sample * 2 * stretches + slot_of_piece(position, bits, position == group.begin);
  }

  int bits;
  Index stretches = 0;  // of a sample's list; none at the last level
  W* values = nullptr;
  int32_t* tags = nullptr;
};

struct Piece {
  Index sample, group;  // The group is -1 if there is no such piece.
  Range all, own;       // of the list
};

// What one launch reads and writes. A sample has a unit of threads for each group's first piece,
// and one for each stretch of its list, in which a later piece may start.
template <typename T, typename Reducer>
struct Pass {
  using W = Wide<T>;

  Segments s;
  Members members;
  Level<W> level;
  const T* source;
  T* result;
  int32_t* result_code;

  Index units() const { return s.size + level.stretches; }

  POOLGRAD_DEVICE Piece piece(Index sample, Index unit) const {
    const bool first = unit < s.size;
    const Index stretch = (unit - s.size) * level.length();
    const Index group = first ? unit : members.group_at(sample, stretch);
    const Range all = group < 0 ? Range{0, 0} : members.of(sample, group);
    const Index begin =
        all.begin + (first ? 0 : (stretch - all.begin + level.length() - 1) & -level.length());
    if (!first && (begin <= all.begin || begin >= all.end)) return {sample, -1, {0, 0}, {0, 0}};
    return {sample, group, all, {begin, lesser(begin + level.length(), all.end)}};
  }

  // Takes every `stride`-th member from the `offset`-th on, with four loads in flight.
  template <int kCount>
  POOLGRAD_DEVICE void walk(const Piece& piece, Index channel, int32_t offset, int32_t stride,
                            Part<W> (&parts)[kCount]) const {
    POOLGRAD_UNROLL
    for (Part<W>& part : parts) part = {0, Reducer::kNone};
    const T* const column = source + s.source.at(piece.sample, 0, channel);
    const int32_t count = int32_t(piece.own.size());
    POOLGRAD_NO_UNROLL
    for (int32_t first = offset; first < count; first += 4 * stride) {
      int32_t rows[4];
      Pack<T, kCount> loaded[4] = {};
      POOLGRAD_UNROLL
      for (int n = 0; n < 4; ++n) {
        const int32_t i = first + n * stride;
        rows[n] = i < count ? members.row_at(piece.sample, piece.own.begin + i) : -1;
      }
      POOLGRAD_UNROLL
      for (int n = 0; n < 4; ++n) {
        if (rows[n] >= 0) loaded[n] = load<kCount>(column + rows[n] * s.source.row);
      }
      POOLGRAD_UNROLL
      for (int n = 0; n < 4; ++n) {
        if (rows[n] < 0) continue;
        POOLGRAD_UNROLL
        for (int c = 0; c < kCount; ++c) {
          parts[c] =
              Reducer::merge(s, parts[c], {widen(loaded[n].at[c]), Reducer::tag_of(rows[n])});
        }
      }
    }
  }

  template <int kCount>
  POOLGRAD_DEVICE void put(const Piece& piece, Index channel,
                           const Part<W> (&parts)[kCount]) const {
    Pack<W, kCount> values;
    Pack<int32_t, kCount> tags;
    POOLGRAD_UNROLL
    for (int c = 0; c < kCount; ++c) values.at[c] = parts[c].value, tags.at[c] = parts[c].tag;
    if (piece.all.size() > level.length()) {
      const Index at = level.slot(piece.sample, piece.own.begin, piece.all) * s.channels + channel;
      return store(level.values + at, values), store(level.tags + at, tags);
    }
    const Index at = s.dense(s.size).at(piece.sample, piece.group, channel);
    if constexpr (Reducer::kSelects) {
      store(result_code + at, tags);
    } else {
      if (channel == 0) write(result_code + piece.sample * s.size + piece.group, tags.at[0]);
      if (s.reduction == Reduction::kMean) {
        POOLGRAD_UNROLL
        for (W& value : values.at) value = divided(value, Weight<T>(greater(tags.at[0], 1)));
      }
    }
    store(result + at, rounded<T>(values));
  }
};

// A thread takes one channel of a piece.
template <typename T, typename Reducer>
struct ReducePieces {
  Pass<T, Reducer> pass;

  POOLGRAD_DEVICE void operator()(Item<Index> item) const {
    const Piece piece = pass.piece(item.slice, item.at.w);
    if (piece.group < 0) return;
    Part<Wide<T>> parts[1];
    pass.walk(piece, item.channel, 0, 1, parts);
    pass.put(piece, item.channel, parts);
  }
};

// A team of lanes takes some channels of a piece, and interleaves its rows. Neighbouring lanes are
// in different teams, so they read neighbouring channels, unless the team is the whole warp.
template <typename T, typename Reducer, int kCount>
struct ReduceInTeams {
  static constexpr int kThreads = 128, kRegisters = kCount == 8 ? 96 : 64;
  static constexpr bool kCooperates = true;

  Pass<T, Reducer> pass;
  int32_t team_bits;
  Grid<int32_t> grid{{1, 1, pass.units()}, pass.s.channels / kCount};

  POOLGRAD_DEVICE void operator()(Thread thread) const {
    const int32_t teams = 32 >> team_bits, lane = thread.id % 32, member = lane >> (5 - team_bits);
    const int32_t warp = thread.block * (kThreads / 32) + thread.id / 32;
    const Item<int32_t> item = grid.item(warp * teams + (lane & (teams - 1)));
    Piece piece{0, -1, {0, 0}, {0, 0}};
    if (item.slice < pass.s.samples) piece = pass.piece(item.slice, item.at.w);
    Part<float> parts[kCount];
    pass.walk(piece, item.channel * kCount, member, 1 << team_bits, parts);
    POOLGRAD_NO_UNROLL
    for (int mask = teams; mask < 32; mask *= 2) {
      POOLGRAD_UNROLL
      for (Part<float>& own : parts) {
        const Part<float> other{shuffled(own.value, mask), shuffled(own.tag, mask)};
        // It is the rows that say which of two winners was met first.
        own = own.tag < other.tag ? Reducer::merge(pass.s, own, other)
                                  : Reducer::merge(pass.s, other, own);
      }
    }
    if (piece.group >= 0 && member == 0) pass.put(piece, item.channel * kCount, parts);
  }
};

// Only long groups take part. Where groups outnumber the stretches of the level below, a long one's
// first piece falls to the first stretch that starts within it, and short ones get no threads.
template <typename T, typename Reducer>
struct MergePieces {
  static constexpr int kBits = 6;
  Pass<T, Reducer> pass;
  Level<Wide<T>> below;

  POOLGRAD_SHARED Index firsts() const { return lesser(pass.s.size, below.stretches); }

  POOLGRAD_DEVICE void operator()(Item<Index> item) const {
    Index unit = item.at.w;
    if (unit >= firsts()) {
      unit += pass.s.size - firsts();
    } else if (firsts() < pass.s.size) {
      const Index start = unit * below.length();
      unit = pass.members.group_at(item.slice, start);
      if (unit < 0 || start - pass.members.of(item.slice, unit).begin >= below.length()) return;
    }
    const Piece piece = pass.piece(item.slice, unit);
    if (piece.all.size() <= below.length()) return;
    Part<Wide<T>> total[1] = {{0, Reducer::kNone}};
    POOLGRAD_UNROLL_4
    for (Index p = piece.own.begin; p < piece.own.end; p += below.length()) {
      const Index at = below.slot(piece.sample, p, piece.all) * pass.s.channels + item.channel;
      *total = Reducer::merge(pass.s, *total, {read(below.values + at), read(below.tags + at)});
    }
    pass.put(piece, item.channel, total);
  }
};

// Calls first(pass) to launch the reduction of pieces of 2^bits members, and merges those.
template <typename T, typename Reducer, typename First>
void reduce(const SegmentsCall& call, const Buffers& b, int bits, const First& first) {
  const Machine machine(call.services);
  const Segments& s = call.settings;
  Pass<T, Reducer> pass{s,
                        list_members(call, b.code),
                        {call, bits},
                        static_cast<const T*>(b.source),
                        static_cast<T*>(b.result),
                        static_cast<int32_t*>(b.result_code)};
  first(pass);
  using Merge = MergePieces<T, Reducer>;
  while (pass.level.stretches > 0) {
    const Level<Wide<T>> below = pass.level;
    pass.level = {call, below.bits + Merge::kBits};
    const Merge merge{pass, below};
    launch(machine, s.samples,
           Grid<Index>({1, 1, merge.firsts() + pass.level.stretches}, s.channels), merge);
  }
}

template <typename T, typename Reducer, int kCount>
void reduce_in_teams(const SegmentsCall& call, const Buffers& b, int bits, int team_bits) {
  reduce<T, Reducer>(call, b, bits, [&](const Pass<T, Reducer>& pass) {
    const ReduceInTeams<T, Reducer, kCount> block{pass, team_bits};
    const Index threads = pass.s.samples * block.grid.items() << team_bits;
    Machine(call.services).run(ceil_div<Index>(threads, block.kThreads), 0, block);
  });
}

namespace {

constexpr int kBitsPerThread = 6, kBitsPerWarp = 10;

// One launch must number all the teams.
bool takes_teams(const SegmentsCall& call, Index teams_per_piece, int bits) {
  const Segments& s = call.settings;
  return call.has_floats() &&
         s.samples * teams_per_piece * (s.size + (s.rows >> bits) + 1) <= Machine::max_offset();
}

bool takes_packs(const SegmentsCall& call) {
  const Segments& s = call.settings;
  return s.channels_last &&
         takes_teams(call, ceil_div<Index>(s.channels * size_of(call.dtype), 16), kBitsPerThread);
}

// Long groups get teams of four, which leaves a warp 128 adjacent bytes of each row.
template <typename Reducer>
bool in_packs(const SegmentsCall& call, const Buffers& b) {
  const Segments& s = call.settings;
  const int team_bits = s.rows > s.size << kBitsPerThread ? 2 : 0;
  return with_floats(call, b, [&](auto* source, auto* result) {
    using T = std::decay_t<decltype(*result)>;
    if (!has_whole_packs<T>(s.channels | s.source.row | s.source.sample, source)) return false;
    reduce_in_teams<T, Reducer, kPerPack<T>>(call, b, kBitsPerThread + team_bits, team_bits);
    return true;
  });
}

bool takes_warps(const SegmentsCall& call) {
  return takes_teams(call, call.settings.channels, kBitsPerWarp);
}

template <typename Reducer>
bool in_warps(const SegmentsCall& call, const Buffers& b) {
  return with_floats(call, b, [&](auto*, auto* result) {
    using T = std::decay_t<decltype(*result)>;
    return reduce_in_teams<T, Reducer, 1>(call, b, kBitsPerWarp, 5), true;
  });
}

template <typename Reducer>
bool in_elements(const SegmentsCall& call, const Buffers& b) {
  return with_segment_element(call.dtype, [&](auto element) {
    using T = decltype(element);
    reduce<T, Reducer>(call, b, kBitsPerThread, [&](const Pass<T, Reducer>& pass) {
      launch(Machine(call.services), pass.s.samples,
             Grid<Index>({1, 1, pass.units()}, pass.s.channels), ReducePieces<T, Reducer>{pass});
    });
  });
}

constexpr Kernel kKernels[] = {
    kSegmentSelect.kernel<takes_packs, in_packs<Selecting>>("segment_select.packs"),
    kSegmentSelect.kernel<takes_warps, in_warps<Selecting>>("segment_select.warps"),
    kSegmentSelect.kernel<always, in_elements<Selecting>>("segment_select.any"),
    kSegmentSum.kernel<takes_packs, in_packs<Summing>>("segment_sum.packs"),
    kSegmentSum.kernel<takes_warps, in_warps<Summing>>("segment_sum.warps"),
    kSegmentSum.kernel<always, in_elements<Summing>>("segment_sum.any"),
};
[[maybe_unused]] const bool offered = offer(kKernels, "cuda");

}  // namespace
}  // namespace poolgrad::cuda::segments
