// `morph` for any footprint, type and layout. A task packs a tile with its padding into one flat
// buffer, in which every tap is an offset. It tabulates the runs that the chords need, and then
// joins the chords for a row of outputs at a time.
//
// A large footprint makes even the least tile large. The threads then work on one tile together,
// and it has few tables, so that scratch grows with neither the threads nor the chords.
//
// Built for: avx2 neon

#include "cpu/runtime/interrupts.h"
#include "families/morphology/cpu/chords.h"
#include "families/morphology/cpu/rows.h"

namespace poolgrad::cpu {
namespace {

// A tile above this size is shared. All the tables of a tile keep to a budget, or else to a count.
constexpr Index kMostOwnBytes = 2 << 20, kBudget = 16 << 20, kFewTables = 4;

// The outputs and channels of a task, and how its buffers lie.
struct Tiles {
  Tiles(const Geometry& g, Index lane_bytes, Index threads) : size(g.output_size()) {
    // A few tables of this size stay in L2, and rows this long are read at the speed of memory.
    constexpr Index kTableBytes = 96 << 10, kRowBytes = 256;
    const Index most_channels = (g.taps() > kMaxByteTaps ? 64 : 256) / lane_bytes;
    channels = ceil_div(g.inner, ceil_div(g.inner, most_channels));
    cell = channels * lane_bytes;
    // Halves the side that is longest for its margin. Past a point the margins cost more than the
    // cache saves; later in a volume, where there are far more chords than tables.
    const double least = g.d.kernel > 1 ? 1 : 2;
    Index* const sides[] = {&size.d, &size.h, &size.w};
    const double margins[] = {g.d.reach() + 0.25, g.h.reach() + 0.5,
                              g.w.reach() + 0.5 + double(kRowBytes) / double(cell)};
    for (;;) {
      row = (size.w + g.w.reach()) * cell;
      slab = (size.h + g.h.reach()) * row;
      bytes = (size.d + g.d.reach()) * slab;
      counts = {ceil_div(g.d.output, size.d), ceil_div(g.h.output, size.h),
                ceil_div(g.w.output, size.w)};
      count = g.outer * counts.d * counts.h * counts.w * ceil_div(g.inner, channels);
      const auto room = [&](int i) { return *sides[i] > 1 ? double(*sides[i]) / margins[i] : 0; };
      int cut = 0;
      for (int i : {1, 2}) cut = room(i) > room(cut) ? i : cut;
      const bool too_few = count < threads && !is_shared();
      if (too_few ? room(cut) == 0 : bytes <= kTableBytes || room(cut) <= least) break;
      *sides[cut] = ceil_div<Index>(*sides[cut], 2);
    }
  }

  bool is_shared() const { return bytes > kMostOwnBytes; }
  Index offset(Point p) const { return p.d * slab + p.h * row + p.w * cell; }

  Point size, counts;
  Index channels, count;
  Index cell, row, slab, bytes;  // in bytes, with the margins
};

// What the threads of a call share.
struct Plan {
  Plan(const MorphologyCall& call, const MorphBuffers& b)
      : g(call.geometry.with_planes_stacked()),
        m(call.settings),
        rows(row_functions(call, m.weighted)),
        tiles(g, rows.lane_bytes, threads_for(call)),
        chords(chords_of(g, m, b.footprint.on)),
        lengths(table_lengths(chords, greater(kFewTables, kBudget / tiles.bytes))) {
    const void* const weight = b.footprint.weight;
    for (const Chord& chord : chords) {
      const Index at = m.entry(chord.first);
      const double w = !weight                ? 0
                       : rows.lane_bytes == 4 ? static_cast<const float*>(weight)[at]
                                              : static_cast<const double*>(weight)[at];
      weights.push_back(call.minimum ? -w : w);
      finite &= std::isfinite(w), keeps_padding &= weights.back() < INFINITY;
    }
  }

  // The winner of a window that holds only the lowest value.
  int32_t first_tap_inside(Point o) const {
    const Range ds = g.d.taps(o.d), hs = g.h.taps(o.h), ws = g.w.taps(o.w);
    for (const auto& [tap, length] : chords) {
      const Index w = greater(tap.w, ws.begin);
      if (ds.contains(tap.d) && hs.contains(tap.h) && w < lesser(tap.w + length, ws.end)) {
        return static_cast<int32_t>(g.code_of({tap.d, tap.h, w}));
      }
    }
    return -1;
  }

  const Geometry g;
  const Morphology& m;
  const RowFunctions rows;
  const Tiles tiles;
  const std::vector<Chord> chords;
  const std::vector<Index> lengths;
  std::vector<double> weights;  // of each chord, mirrored
  bool finite = true;           // whether a sum with a weight is NaN only if its input is
  bool keeps_padding = true;    // whether -inf plus any weight is -inf
};

class TileMorpher {
 public:
  TileMorpher(const MorphologyCall& call, const MorphBuffers& b, const Plan& plan)
      : call_(call),
        buffers_(b),
        plan_(plan),
        g_(plan.g),
        t_(plan.tiles),
        rows_(plan.rows),
        // A join may run up to a group over, and the pitch keeps tables out of each other's sets.
        pitch_((round_up(t_.bytes, 128) + kGroupBytes) | 64),
        tables_(static_cast<Index>(plan.lengths.size())),
        memory_((call.coded ? 2 * tables_ - 1 : tables_) * pitch_ + t_.row),
        padding_(memory_.data() + (call.coded ? 2 * tables_ - 1 : tables_) * pitch_),
        steps_(tables_) {
    const int64_t zero = 0;
    std::memcpy(padding_, rows_.lowest, rows_.lane_bytes);
    if (plan.m.border == Border::kZeros) {
      rows_.pack(reinterpret_cast<const char*>(&zero), padding_, 1, call.minimum);
    }
    for (Index n = rows_.lane_bytes; n < t_.row; n *= 2) {
      std::memcpy(padding_ + n, padding_, lesser(n, t_.row - n));
    }
    for (Index i = 1; i < tables_; ++i) look_up(steps_[i], i - 1, {{}, plan.lengths[i]}, 0);
    for (size_t i = 0; i < plan.chords.size(); ++i) {
      Index table = tables_ - 1;
      while (plan.lengths[table] > plan.chords[i].length) --table;
      look_up(chords_, table, plan.chords[i], plan.weights[i]);
    }
  }

  void run(Index task) {
    const auto next = [&task](Index size, Index total) {
      const Index count = ceil_div(total, size), begin = task % count * size;
      task /= count;
      return Range{begin, lesser(begin + size, total)};
    };
    channels_ = next(t_.channels, g_.inner);
    box_.w = next(t_.size.w, g_.w.output), box_.h = next(t_.size.h, g_.h.output);
    box_.d = next(t_.size.d, g_.d.output), outer_ = task;

    const Point size{box_.d.size(), box_.h.size(), box_.w.size()};
    std::atomic<bool> nans{!plan_.finite};
    share((size.d + g_.d.reach()) * (size.h + g_.h.reach()), [&](Range rows) {
      if (pack(rows)) nans = true;
    });
    const Join join = nans ? rows_.join_nans : rows_.join;
    const Index end =
        t_.offset({size.d + g_.d.reach() - 1, size.h + g_.h.reach() - 1, size.w + g_.w.reach()});
    for (Index i = 1; i < tables_; ++i) {
      share(ceil_div(end - (plan_.lengths[i] - 1) * t_.cell, kGroupBytes), [&](Range groups) {
        const Index from = groups.begin * kGroupBytes;
        join_heeding(join, steps_[i], from, groups.size() * kGroupBytes, values(i) + from,
                     call_.coded ? codes(i) + from : nullptr);
      });
    }
    // Short rows go together, margins and all.
    const Index length = size.w * t_.cell;
    const bool together = length < 4 * kGroupBytes && t_.row < round_up(length, kGroupBytes);
    const Index count = together ? size.h : 1, bytes = (count - 1) * t_.row + length;
    share(size.d * size.h / count, [&](Range parts) {
      const Scratch<char> results(2 * round_up(bytes, kGroupBytes));
      char *const best = results.data(), *const winners = best + round_up(bytes, kGroupBytes);
      for_each_row({size.d, size.h / count, 1}, parts, [&](Index, Index, Index d, Index h) {
        join_heeding(join, chords_, t_.offset({d, h, 0}), bytes, best, winners);
        for (Index i = 0; i < count; ++i) {
          unpack(box_.d.begin + d, box_.h.begin + h + i, best + i * t_.row, winners + i * t_.row);
        }
      });
    });
  }

 private:
  // Calls f(range) for some parts of the work on a tile.
  template <typename F>
  void share(Index parts, const F& f) const {
    t_.is_shared() ? parallel(call_, parts, f) : f(Range{0, parts});
  }

  // A long join goes in pieces, and heeds interrupts between them.
  void join_heeding(Join join, const std::vector<Lookup>& lookups, Index from, Index bytes,
                    char* best, char* winners) const {
    const Index count = Index(lookups.size());
    if (count * bytes < 1 << 16) return join(lookups, from, bytes, best, winners);
    const Index piece = round_up((1 << 26) / count + 1, kGroupBytes);
    for (Index at = 0; at < bytes; at += piece) {
      heed_interrupts();
      join(lookups, from + at, lesser(piece, bytes - at), best + at,
           winners ? winners + at : winners);
    }
  }

  char* values(Index table) const { return memory_.data() + table * pitch_; }
  char* codes(Index table) const {
    return call_.coded && table > 0 ? values(tables_ - 1 + table) : nullptr;
  }

  void look_up(std::vector<Lookup>& lookups, Index table, const Chord& chord, double weight) const {
    for_each_run(chord.length, plan_.lengths[table], [&](Index start) {
      const Point tap{chord.first.d, chord.first.h, chord.first.w + start};
      const Index at = t_.offset(tap);
      lookups.push_back({values(table) + at, codes(table) ? codes(table) + at : nullptr,
                         static_cast<int32_t>(g_.code_of(tap)), weight});
    });
  }

  Index element(Point cell) const {
    return (outer_ * g_.input_cells() + g_.input_cell(cell)) * g_.inner + channels_.begin;
  }

  // How many of some cells lie as one run of elements, in the tensors and in the buffers.
  Index cells_in_a_run(Index cells) const { return t_.channels == g_.inner ? cells : 1; }

  // Gives whether these rows of the tile have a NaN.
  bool pack(Range rows) const {
    const Border border = plan_.m.border;
    const Range ws{g_.w.origin(box_.w.begin), g_.w.origin(box_.w.end) + g_.w.reach()};
    const Range inside{greater<Index>(ws.begin, 0), lesser(ws.end, g_.w.input)};
    const Index run = cells_in_a_run(inside.size()), step = g_.inner * rows_.element_bytes;
    const Point size{box_.d.size() + g_.d.reach(), box_.h.size() + g_.h.reach(), 1};
    bool nans = false;
    for_each_row(size, rows, [&](Index, Index, Index d, Index h) {
      const Index id = source_of(border, g_.d.position(box_.d.begin, d), g_.d.input);
      const Index ih = source_of(border, g_.h.position(box_.h.begin, h), g_.h.input);
      char* const row = values(0) + t_.offset({d, h, 0});
      if (id < 0 || ih < 0) return void(std::memcpy(row, padding_, t_.row));
      const char* const x =
          static_cast<const char*>(buffers_.source) + element({id, ih, 0}) * rows_.element_bytes;
      const auto copy = [&](Index from, Index to, Index cells) {
        nans |= rows_.pack(x + from * step, row + (to - ws.begin) * t_.cell,
                           cells * channels_.size(), call_.minimum);
      };
      for (Index w = inside.begin; w < inside.end; w += run) copy(w, w, run);
      for (const Range& side : {Range{ws.begin, inside.begin}, Range{inside.end, ws.end}}) {
        if (border == Border::kNone || border == Border::kZeros) {
          std::memcpy(row + (side.begin - ws.begin) * t_.cell, padding_, side.size() * t_.cell);
          continue;
        }
        for (Index w = side.begin; w < side.end; ++w) copy(source_of(border, w, g_.w.input), w, 1);
      }
    });
    return nans;
  }

  // Writes a row of outputs.
  void unpack(Index d, Index h, const char* best, const char* winners) const {
    const Index run = cells_in_a_run(box_.w.size()), count = run * channels_.size();
    const Index code_bytes = call_.code_type == CodeType::kByte ? 1 : 4;
    for (Index w = box_.w.begin; w < box_.w.end; w += run, best += t_.cell, winners += t_.cell) {
      const Index at = element({d, h, w});
      rows_.unpack(best, static_cast<char*>(buffers_.result) + at * rows_.element_bytes, count,
                   call_.minimum, plan_.m.weighted);
      if (!call_.coded) continue;
      char* const code = static_cast<char*>(buffers_.result_code) + at * code_bytes;
      const bool lowest = rows_.unpack_codes(best, winners, code, count);
      if (lowest && plan_.m.border == Border::kNone) correct_codes({d, h, w}, run, best, code);
    }
  }

  // Padding ties with -inf, but must not win.
  void correct_codes(Point o, Index cells, const char* best, char* code) const {
    const Range interior = g_.d.interior().contains(o.d) && g_.h.interior().contains(o.h)
                               ? g_.w.interior()
                               : Range{0, 0};
    for (Index cell = 0; cell < cells; ++cell, ++o.w) {
      if (interior.contains(o.w)) continue;
      for (Index i = cell * channels_.size(); i < (cell + 1) * channels_.size(); ++i) {
        if (std::memcmp(best + i * rows_.lane_bytes, rows_.lowest, rows_.lane_bytes) != 0) continue;
        store_code(code, call_.code_type, i, plan_.first_tap_inside(o));
      }
    }
  }

  const MorphologyCall& call_;
  const MorphBuffers& buffers_;
  const Plan& plan_;
  const Geometry& g_;
  const Tiles& t_;
  const RowFunctions& rows_;
  const Index pitch_, tables_;
  const Scratch<char> memory_;
  char* const padding_;                     // a row of it
  std::vector<std::vector<Lookup>> steps_;  // what each table joins
  std::vector<Lookup> chords_;
  Index outer_ = 0;
  Box box_{};
  Range channels_{};
};

// Integers have no gradient, and so no use for codes.
bool supports(const MorphologyCall& call) { return !call.coded || call.dtype <= Dtype::kFloat64; }

bool run(const MorphologyCall& call, const MorphBuffers& b) {
  const Plan plan(call, b);
  if (plan.chords.empty() || !plan.keeps_padding) return false;
  const auto morph = [&](Range tasks) {
    TileMorpher morpher(call, b, plan);
    for (Index task = tasks.begin; task < tasks.end; ++task) heed_interrupts(), morpher.run(task);
  };
  plan.tiles.is_shared() ? morph({0, plan.tiles.count}) : parallel(call, plan.tiles.count, morph);
  return true;
}

constexpr Kernel kKernels[] = {kMorph.kernel<supports, run>("morph.chords")};

}  // namespace
}  // namespace poolgrad::cpu
