#include "torch/devices.h"

#include <dlfcn.h>
#include <torch/csrc/inductor/aoti_torch/c/shim.h>

#include <atomic>
#include <list>
#include <mutex>
#include <utility>

#include "cpu/runtime/interrupts.h"
#include "cpu/tables.h"

namespace poolgrad {
namespace {

// Null stands for the processor's best, which is known once all the kernels have been offered.
std::atomic<const Table*> cpu_table{nullptr}, cuda_table{nullptr};

std::mutex mutex;
std::list<Overrides> all_overrides(1);  // A call on another thread may still be reading an old one.
std::atomic<const Overrides*> overrides{&all_overrides.front()};
std::atomic<int> open_records{0};
std::vector<std::string> record;

class ProfilerRange {
 public:
  explicit ProfilerRange(const std::string& name) {
    if (aoti_record_function_start(name.c_str(), nullptr, nullptr, 0, &range_)) range_ = nullptr;
  }
  ProfilerRange(const ProfilerRange&) = delete;
  ~ProfilerRange() {
    if (range_) aoti_record_function_end(range_);
  }

 private:
  AtenRecordFunctionHandle range_ = nullptr;
};

}  // namespace

void use_instruction_set(const std::string& name) {
  for (const Table& table : cpu::tables()) {
    if (name == table.name) {
      cpu_table = &table;
      return;
    }
  }
  throw std::invalid_argument("this processor has no instruction set named " + name);
}

void load_kernels(bool cuda, const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library ? dlsym(library, kEntryPoint) : nullptr;
  if (!entry) throw std::runtime_error(dlerror());
  (cuda ? cuda_table : cpu_table) = reinterpret_cast<EntryPoint>(entry)();
}

const Table& table_for(bool cuda) {
  const Table* table = cuda ? cuda_table : cpu_table;
  if (!table && cuda) throw std::runtime_error("poolgrad: this build has no CUDA kernels");
  return table ? *table : cpu::tables().front();
}

void set_overrides(const Overrides& wanted) {
  const std::lock_guard<std::mutex> lock(mutex);
  const auto known = std::find_if(all_overrides.begin(), all_overrides.end(), [&](const auto& o) {
    return o.forced == wanted.forced && o.left_out == wanted.left_out;
  });
  overrides = known != all_overrides.end() ? &*known : &all_overrides.emplace_back(wanted);
}

void serve(bool cuda, const Request& request) {
  const cpu::Interruptible interruptible;
  const auto attempt = [&](const Table::Entry& entry) {
    const ProfilerRange range(entry.label);
    return entry.kernel.run(request.call, request.buffers);
  };
  const Table::Entry& served = table_for(cuda).serve(request, *overrides, attempt);
  if (open_records == 0) return;
  const std::lock_guard<std::mutex> lock(mutex);
  record.push_back(served.label);
}

void open_record() { ++open_records; }

std::vector<std::string> take_record() {
  const std::lock_guard<std::mutex> lock(mutex);
  return std::exchange(record, {});
}

void close_record() {
  if (--open_records == 0) take_record();
}

}  // namespace poolgrad
