// poolgrad._C. Importing it registers the ops.
#include "cpu/tables.h"
#include "torch/devices.h"
#include "torch/ops.h"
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

PYBIND11_MODULE(_C, m) {
  using namespace poolgrad;
  m.def("instruction_sets", [] {
    std::vector<std::string> names;
    for (const Table& table : cpu::tables()) names.emplace_back(table.name);
    return names;
  });
  m.def("kernels", [](bool cuda) {
    std::vector<std::string> labels;
    for (const auto& entries : table_for(cuda).entries) {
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
  m.def("approve", &approve);
  m.def("cpu_kernels", [] { return table_for(false).name; });
#ifdef _OPENMP
  m.attr("openmp") = true;
#else
  m.attr("openmp") = false;
#endif

  static const Ops ops{poolgrad::select, select_values, scatter,    gather,     locate,
                       keep_last,        resample,      fractional, is_approved};
  m.attr("ops") = pybind11::capsule(&ops, kOpsCapsule);
}
