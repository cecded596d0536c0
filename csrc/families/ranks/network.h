// Builds selection networks for a block of overlapping windows, at compile time or at run time.
//
// The cells that all the windows have are sorted once. The block is then halved, and each half
// merges in the cells that all of its own windows have, down to single windows. On the way, values
// too low or too high to be the answer are dropped. The merges are Batcher's.
#pragma once

#include <utility>

#include "core/common.h"

namespace poolgrad {
namespace {  // Each instruction set has its own.

// Along D, H and W. Cells and windows are numbered row-major.
struct WindowBlock {
  int kernel[3], shift[3], windows[3];
  const uint8_t* footprint;  // dense, or null
  int taps;
  int lowest, highest;  // the ranks wanted of each window

  constexpr int extent(int axis) const { return (windows[axis] - 1) * shift[axis] + kernel[axis]; }
  constexpr int cells() const { return extent(0) * extent(1) * extent(2); }

  constexpr int coordinate(int cell, int axis) const {
    for (int a = 2; a > axis; --a) cell /= extent(a);
    return cell % extent(axis);
  }
};

// Wires 0 to cells - 1 are the cells. Comparator c puts its minimum on wire cells + 2c, and its
// maximum on the next; not all of them lead to a result. `Storage` has two kinds of vector.
template <typename Storage>
class SelectionNetwork {
 public:
  using List = typename Storage::template Short<int>;

  struct Comparator {
    int a = 0, b = 0;
  };

  struct Result {
    int window = 0;
    int comparators = 0;  // how many it needs
    List wires{};         // one for each rank
  };

  using LongList = typename Storage::template Long<int>;

  typename Storage::template Long<Comparator> comparators{};
  typename Storage::template Short<Result> results{};

  constexpr explicit SelectionNetwork(const WindowBlock& block) : block_(block) {
    List cells{};
    for (int cell = 0; cell < block.cells(); ++cell) cells.push_back(cell), last_use_.push_back(-1);
    const Windows all{{}, {block.windows[0], block.windows[1], block.windows[2]}};
    select(all, cells, {}, block.taps, block.lowest);
  }

  // For each wire: the results, and the comparators that lead to one, that read it.
  constexpr LongList readers() const {
    LongList counts = last_use_;
    for (int wire = 0; wire < size(counts); ++wire) counts[wire] = 0;
    for (int i = 0; i < size(results); ++i) {
      for (int j = 0; j < size(results[i].wires); ++j) ++counts[results[i].wires[j]];
    }
    for (int c = size(comparators) - 1; c >= 0; --c) {
      const bool is_needed = counts[cells_ + 2 * c] || counts[cells_ + 2 * c + 1];
      counts[comparators[c].a] += is_needed, counts[comparators[c].b] += is_needed;
    }
    return counts;
  }

 private:
  struct Windows {
    int begin[3], end[3];
  };

  template <typename Vector>
  static constexpr int size(const Vector& vector) {
    return static_cast<int>(vector.size());
  }

  // The wire of the minimum. Windows share a comparator by asking for the same one.
  constexpr int compare(int a, int b) {
    int c = last_use_[a];
    while (c >= 0 && comparators[c].b != b) c = earlier_use_[c];
    if (c < 0) {
      c = size(comparators);
      comparators.push_back({a, b});
      earlier_use_.push_back(last_use_[a]);
      last_use_[a] = c;
      last_use_.push_back(-1), last_use_.push_back(-1);
    }
    return cells_ + 2 * c;
  }

  static constexpr List every_other(const List& list, int first) {
    List half{};
    for (int i = first; i < size(list); i += 2) half.push_back(list[i]);
    return half;
  }

  constexpr List merge(const List& a, const List& b) {
    if (size(a) == 0 || size(b) == 0) return size(a) == 0 ? b : a;
    const bool single = size(a) + size(b) == 2;
    const List even = single ? a : merge(every_other(a, 0), every_other(b, 0));
    const List odd = single ? b : merge(every_other(a, 1), every_other(b, 1));
    List merged{};
    int e = 0, o = 0;
    if (!single) merged.push_back(even[e++]);
    while (e < size(even) && o < size(odd)) {
      const int low = compare(even[e++], odd[o++]);
      merged.push_back(low), merged.push_back(low + 1);
    }
    if (e < size(even)) merged.push_back(even[e]);
    if (o < size(odd)) merged.push_back(odd[o]);
    return merged;
  }

  constexpr bool is_central(int cell, int axis) const {
    const int at = block_.coordinate(cell, axis);
    return at >= block_.extent(axis) - block_.kernel[axis] && at < block_.kernel[axis];
  }

  // Cuts the cells so that the same pieces come up for many windows: first into the rows or columns
  // that lie beside the block's centre, then into the part of each that runs along it and the rest.
  constexpr List sort(const List& cells) {
    if (size(cells) < 2) return cells;
    int axis = 0, middle = 0, urgency = 0;
    for (int a = 0; a < 3; ++a) {
      int low = block_.extent(a), high = 0, central = 0;
      for (int i = 0; i < size(cells); ++i) {
        const int at = block_.coordinate(cells[i], a);
        low = at < low ? at : low, high = at > high ? at : high;
        central += is_central(cells[i], a);
      }
      const int own = low == high ? 0 : central == 0 ? 3 : central < size(cells) ? 2 : 1;
      if (own > urgency) axis = a, middle = (low + high) / 2, urgency = own;
    }
    List parts[2] = {};
    for (int i = 0; i < size(cells); ++i) {
      const int cell = cells[i];
      const bool second =
          urgency == 2 ? !is_central(cell, axis) : block_.coordinate(cell, axis) > middle;
      parts[second].push_back(cell);
    }
    const List first = sort(parts[0]);
    return merge(first, sort(parts[1]));
  }

  constexpr bool all_have(const Windows& windows, int cell) const {
    int first[3] = {}, last[3] = {};  // the cell's taps
    for (int a = 0; a < 3; ++a) {
      first[a] = block_.coordinate(cell, a) - (windows.end[a] - 1) * block_.shift[a];
      last[a] = block_.coordinate(cell, a) - windows.begin[a] * block_.shift[a];
      if (first[a] < 0 || last[a] >= block_.kernel[a]) return false;
    }
    for (int d = first[0]; block_.footprint && d <= last[0]; d += block_.shift[0]) {
      for (int h = first[1]; h <= last[1]; h += block_.shift[1]) {
        for (int w = first[2]; w <= last[2]; w += block_.shift[2]) {
          if (!block_.footprint[(d * block_.kernel[1] + h) * block_.kernel[2] + w]) return false;
        }
      }
    }
    return true;
  }

  // Each window has `unseen` of the pending cells. Among those and the sorted wires, the lowest
  // rank that is wanted is `rank`.
  constexpr void select(const Windows& windows, const List& pending, const List& sorted, int unseen,
                        int rank) {
    List shared{}, rest{}, kept{};
    for (int i = 0; i < size(pending); ++i) {
      (all_have(windows, pending[i]) ? shared : rest).push_back(pending[i]);
    }
    const List merged = merge(sorted, sort(shared));
    unseen -= size(shared);
    const int dropped = rank > unseen ? rank - unseen : 0;
    const int highest = rank + block_.highest - block_.lowest;
    for (int i = dropped; i < size(merged) && i <= highest; ++i) kept.push_back(merged[i]);

    int axis = 0, number = 0;
    for (int a = 0; a < 3; ++a) {
      if (windows.end[a] - windows.begin[a] > windows.end[axis] - windows.begin[axis]) axis = a;
      number = number * block_.windows[a] + windows.begin[a];
    }
    if (windows.end[axis] - windows.begin[axis] == 1) {
      return results.push_back({number, size(comparators), kept});
    }
    Windows low = windows, high = windows;
    low.end[axis] = high.begin[axis] = (windows.begin[axis] + windows.end[axis]) / 2;
    select(low, rest, kept, unseen, rank - dropped);
    select(high, rest, kept, unseen, rank - dropped);
  }

  WindowBlock block_;
  int cells_ = block_.cells();
  // For each wire, a chain of the comparators whose first input it is.
  LongList last_use_{}, earlier_use_{};
};

// Puts two values in order. On vectors of 64 bytes, Intel has one port for integer minima and
// maxima, and two for logic.
template <typename V>
POOLGRAD_SHARED void exchange(V& a, V& b) {
  const V minimum = a < b ? a : b;
  b = sizeof(V) == 64 ? a ^ b ^ minimum : a > b ? a : b;
  a = minimum;
}

// A vector for constant expressions.
template <typename T, int kCapacity>
struct InlineVector {
  T items[kCapacity] = {};
  int count = 0;

  constexpr int size() const { return count; }
  constexpr void push_back(const T& item) { items[count++] = item; }
  constexpr T& operator[](int i) { return items[i]; }
  constexpr const T& operator[](int i) const { return items[i]; }
};

// The medians of kRows squares, one below another, as straight-line code for scalars or vectors.
// With a depth, they are boxes.
template <int kSide, int kRows, int kDepth = 1>
class SquareMedians {
 public:
  static constexpr int kTaps = kDepth * kSide * kSide,
                       kCells = kDepth * (kRows + kSide - 1) * kSide;

  // cell(i) is the value of a cell, of which there are kSide in a row.
  template <typename V, typename Cell>
  POOLGRAD_SHARED static void find(const Cell& cell, V (&medians)[kRows]) {
    find(cell, medians, std::make_integer_sequence<int, kComparators>{},
         std::make_integer_sequence<int, kRows>{});
  }

 private:
  struct Storage {
    template <typename T>
    using Short = InlineVector<T, kCells>;
    template <typename T>
    using Long = InlineVector<T, 4 * kDepth * kSide * kCells>;
  };

  static constexpr SelectionNetwork<Storage> kNetwork{WindowBlock{
      {kDepth, kSide, kSide}, {1, 1, 1}, {1, kRows, 1}, nullptr, kTaps, kTaps / 2, kTaps / 2}};

  static constexpr auto kReaders = kNetwork.readers();

  // Device code may name only scalar constants.
  static constexpr int kComparators = kNetwork.comparators.size();
  template <int kNumber>
  static constexpr int kFirst = kNetwork.comparators[kNumber].a;
  template <int kNumber>
  static constexpr int kSecond = kNetwork.comparators[kNumber].b;
  template <int kNumber>
  static constexpr bool kNeedsMinimum = kReaders[kCells + 2 * kNumber] > 0;
  template <int kRow>
  static constexpr int kMedian = kNetwork.results[kRow].wires[0];

  template <typename V, typename Cell>
#ifdef __SANITIZE_ADDRESS__  // Each copy would be instrumented anew.
  __attribute__((noinline))
#else
  POOLGRAD_SHARED
#endif
  static void compare(const Cell& cell, V* wires, int number, int first, int second,
                      bool needs_minimum) {
    V a = first < kCells ? cell(first) : wires[first - kCells];
    V b = second < kCells ? cell(second) : wires[second - kCells];
    const V maximum = a > b ? a : b;
    exchange(a, b);
    wires[2 * number] = a, wires[2 * number + 1] = needs_minimum ? b : maximum;
  }

  template <typename V, typename Cell, int... kNumber, int... kRow>
  POOLGRAD_SHARED static void find(const Cell& cell, V (&medians)[kRows],
                                   std::integer_sequence<int, kNumber...>,
                                   std::integer_sequence<int, kRow...>) {
    V wires[2 * kComparators];
    (compare(cell, wires, kNumber, kFirst<kNumber>, kSecond<kNumber>, kNeedsMinimum<kNumber>), ...);
    ((medians[kRow] = wires[kMedian<kRow> - kCells]), ...);
  }
};

}  // namespace
}  // namespace poolgrad
