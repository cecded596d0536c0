// poolgrad._C. Importing it registers the ops.
#include "cpu/runtime/interrupts.h"
#include "cpu/tables.h"
#include "torch/devices.h"
#include "torch/tensors.h"

#undef TORCH_TARGET_VERSION  // The pybind11 that comes with torch 2.11 refuses to build under it.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

poolgrad::Failure poolgrad::diagnose(int gpu, const Sizes& sizes, int item_bytes, bool sorting) {
  const pybind11::gil_scoped_acquire gil;
  const auto repeat = pybind11::module_::import("poolgrad._core._native").attr("diagnose");
  const auto [out_of_memory, message] =
      repeat(gpu, sizes, item_bytes, sorting).cast<std::pair<bool, std::string>>();
  return {out_of_memory, message};
}

namespace {

unsigned long main_thread;

// Runs Python's handlers of signals, which only its main thread can. What they raise passes through
// torch as the exception of a kernel written in Python does.
void check_signals() {
  if (PyThread_get_thread_ident() != main_thread) return;
  const pybind11::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw pybind11::error_already_set();
}

}  // namespace

PYBIND11_MODULE(_C, m) {
  using namespace poolgrad;
  const auto threading = pybind11::module_::import("threading");
  main_thread = threading.attr("main_thread")().attr("ident").cast<unsigned long>();
  cpu::set_interrupt_check(check_signals);

  m.def("instruction_sets", [] {
    std::vector<std::string> names;
    for (const Table& table : cpu::tables()) names.emplace_back(table.name);
    return names;
  });
  m.def("kernels", [](bool cuda) {
    std::vector<std::string> labels;
    for (const auto& [op, entries] : table_for(cuda).entries) {
      for (const Table::Entry& entry : entries) labels.push_back(entry.label);
    }
    return labels;
  });
  m.def("set_overrides", [](const std::string& forced, const std::vector<std::string>& left_out) {
    set_overrides({forced, left_out});
  });
  m.def("open_record", &open_record);
  m.def("take_record", &take_record);
  m.def("close_record", &close_record);
  m.def("use_instruction_set", &use_instruction_set);
  m.def("load_kernels", &load_kernels);
  m.def("cpu_kernels", [] { return table_for(false).name; });
#ifdef _OPENMP
  m.attr("openmp") = true;
#else
  m.attr("openmp") = false;
#endif
}
