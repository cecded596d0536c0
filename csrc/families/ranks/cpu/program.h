// A selection network as a list of steps on slots of memory, for any window.
#pragma once

#include "families/ranks/network.h"

namespace poolgrad::cpu {
namespace {

// The first slots are the block's cells, which no step overwrites.
class Program {
 public:
  using Slot = uint16_t;

  struct Step {
    Slot a, b, minimum, maximum;
  };

  // When `steps` steps are done, and until the next, these slots hold a window's ranks.
  struct Result {
    int window, steps;
    std::vector<Slot> ranks;
  };

  std::vector<Step> steps;
  std::vector<Result> results;
  int slots;

  // Building one can take milliseconds, so each calling thread keeps its last few.
  static std::shared_ptr<const Program> cached(const WindowBlock& block) {
    constexpr size_t kKept = 16;
    struct Entry {
      std::vector<int> key;
      std::shared_ptr<const Program> program;
    };
    static thread_local std::vector<Entry> entries;
    std::vector<int> key{block.lowest, block.highest};
    for (const int* sizes : {block.kernel, block.shift, block.windows}) {
      key.insert(key.end(), sizes, sizes + 3);
    }
    const int taps = block.footprint ? block.kernel[0] * block.kernel[1] * block.kernel[2] : 0;
    key.insert(key.end(), block.footprint, block.footprint + taps);
    for (const Entry& entry : entries) {
      if (entry.key == key) return entry.program;
    }
    if (entries.size() == kKept) entries.erase(entries.begin());
    entries.push_back({key, std::shared_ptr<const Program>(new Program(block))});
    return entries.back().program;
  }

 private:
  struct Storage {
    template <typename T>
    using Short = std::vector<T>;
    template <typename T>
    using Long = std::vector<T>;
  };

  // Leaves out the comparators that lead to no result. A slot is used again as soon as it is free,
  // so that few are in the cache.
  explicit Program(const WindowBlock& block) {
    const SelectionNetwork<Storage> network(block);
    const int cells = block.cells();
    std::vector<int> readers = network.readers();
    const auto is_needed = [&](int c) {
      return readers[cells + 2 * c] + readers[cells + 2 * c + 1];
    };

    const int unread = cells;  // the slot for a minimum or maximum that nothing needs
    slots = cells + 1;
    std::vector<int> slot_of(readers.size()), free;
    const auto take = [&](int wire) {
      if (wire < cells) return Slot(wire);
      if (--readers[wire] == 0) free.push_back(slot_of[wire]);
      return Slot(slot_of[wire]);
    };
    const auto place = [&](int wire) {
      if (readers[wire] == 0) return Slot(unread);
      if (free.empty()) free.push_back(slots++);
      slot_of[wire] = free.back();
      free.pop_back();
      return Slot(slot_of[wire]);
    };
    // Steps of equal depth go together, so that none waits for the one before it.
    std::vector<int> depths(readers.size());
    int next = 0;
    for (const auto& result : network.results) {
      std::vector<std::pair<int, int>> order;
      for (; next < result.comparators; ++next) {
        const auto [a, b] = network.comparators[next];
        const int depth = greater(depths[a], depths[b]) + 1;
        depths[cells + 2 * next] = depths[cells + 2 * next + 1] = depth;
        if (is_needed(next)) order.emplace_back(depth, next);
      }
      std::sort(order.begin(), order.end());
      for (const auto& [depth, c] : order) {
        const auto [a, b] = network.comparators[c];
        steps.push_back({take(a), take(b), place(cells + 2 * c), place(cells + 2 * c + 1)});
      }
      results.push_back({result.window, static_cast<int>(steps.size()), {}});
      for (const int wire : result.wires) results.back().ranks.push_back(take(wire));
    }
  }
};

}  // namespace
}  // namespace poolgrad::cpu
