// A device's kernels, in the order they are tried.
#pragma once

#include <algorithm>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "core/kernel.h"

namespace poolgrad {

// A line of a heuristics file. `lanes` is the width of the variant in question, in floats.
struct Row {
  const char* name;
  bool (*preferred)(const Call&, int lanes) = [](const Call&, int) { return true; };
};

// A heuristics file adds its rows when the library is loaded. All of an op's are in one file, so
// the order of the files does not matter.
struct Rows {
  explicit Rows(std::initializer_list<Row> rows) { all().insert(all().end(), rows); }

  static std::vector<Row>& all() {
    static std::vector<Row> rows;
    return rows;
  }
};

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
    std::string op;

    bool is_for(const Call& call) const { return call.op != Op::kOther || op == call.name; }
  };

  // All the rows that were compiled for the first target come before those for the next.
  Table(const char* name, const std::vector<Target>& targets) : name(name) {
    for (const Target& target : targets) {
      for (const Row& row : Rows::all()) {
        for (const auto& [kernel, built_for] : variants()) {
          if (std::strcmp(kernel.name, row.name) || std::strcmp(built_for, target.name)) continue;
          const std::string label = kernel.name + (*built_for ? "/" + std::string(built_for) : "");
          const std::string op = label.substr(0, label.find('.'));
          const auto list = std::find(kOpNames, std::end(kOpNames), op) - kOpNames;
          entries[list].push_back({kernel, label, row.preferred, target.lanes, op});
        }
      }
    }
  }

  // Calls attempt(entry), which is to run the kernel, until one has done the work.
  template <typename Attempt>
  const Entry& serve(const Call& call, const Overrides& overrides, const Attempt& attempt) const {
    const std::vector<Entry>& list = entries[static_cast<int>(call.op)];
    for (size_t i = 0; !overrides.forced.empty() && i < list.size(); ++i) {
      const Entry& e = list[i];
      if (overrides.forced != e.kernel.name || !e.is_for(call)) continue;
      if (e.kernel.supports(call) && attempt(e)) return e;
    }
    const auto& out = overrides.left_out;
    for (const Entry& e : list) {
      if (!e.is_for(call) || std::count(out.begin(), out.end(), e.kernel.name)) continue;
      if (e.preferred(call, e.lanes) && e.kernel.supports(call) && attempt(e)) return e;
    }
    throw std::runtime_error(std::string("poolgrad: no kernel is left for a ") + call.op_name());
  }

  const char* const name;
  std::vector<Entry> entries[std::size(kOpNames) + 1];  // The last is for all of Op::kOther.
};

// A shared library offers its table through a C function of this name and type.
constexpr const char* kEntryPoint = "poolgrad_table";
using EntryPoint = const Table* (*)();

}  // namespace poolgrad
