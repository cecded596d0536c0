// A device's kernels, in the order they are tried.
#pragma once

#include <algorithm>
#include <cstring>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "core/kernel.h"

namespace poolgrad {

struct Target {
  const char* name;
  int lanes;
};

// What tests and benchmarks may change. They name kernels without their target.
struct Overrides {
  std::string forced;  // runs wherever it supports a call
  std::vector<std::string> left_out;
};

class Table {
 public:
  struct Entry {
    Kernel kernel;
    std::string label;  // "select.fixed/avx2"
    bool (*preferred)(const Call&, int);
    int lanes;
  };

  // All the rows that were compiled for the first target come before those for the next.
  Table(const char* name, const std::vector<Target>& targets) : name(name) {
    for (const Target& target : targets) {
      for (const Row& row : offers().rows) {
        for (const auto& [kernel, built_for] : offers().variants) {
          if (std::strcmp(kernel.name, row.name) || std::strcmp(built_for, target.name)) continue;
          const std::string label = kernel.name + (*built_for ? "/" + std::string(built_for) : "");
          const std::string_view op(kernel.name, std::strcspn(kernel.name, "."));
          entries[op].push_back({kernel, label, row.preferred, target.lanes});
        }
      }
    }
  }

  const std::vector<Entry>& entries_of(std::string_view op) const {
    static const std::vector<Entry> none;
    const auto found = entries.find(op);
    return found == entries.end() ? none : found->second;
  }

  // Calls attempt(entry), which is to run the kernel, until one has done the work.
  template <typename Attempt>
  const Entry& serve(const Request& request, const Overrides& overrides,
                     const Attempt& attempt) const {
    const Call& call = request.call;
    const std::vector<Entry>& list = entries_of(request.op);
    for (size_t i = 0; !overrides.forced.empty() && i < list.size(); ++i) {
      const Entry& e = list[i];
      if (overrides.forced == e.kernel.name && e.kernel.supports(call) && attempt(e)) return e;
    }
    const auto& out = overrides.left_out;
    for (const Entry& e : list) {
      if (std::count(out.begin(), out.end(), e.kernel.name)) continue;
      if (e.preferred(call, e.lanes) && e.kernel.supports(call) && attempt(e)) return e;
    }
    throw std::runtime_error("poolgrad: no kernel is left for a " + std::string(request.op));
  }

  const char* const name;
  std::map<std::string_view, std::vector<Entry>> entries;  // by op
};

// A shared library offers its table through a C function of this name and type.
constexpr const char* kEntryPoint = "poolgrad_table";
using EntryPoint = const Table* (*)();

}  // namespace poolgrad
