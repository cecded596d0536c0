// poolgrad._C. Importing it registers the ops.
#include "backends.h"
#include "ops.h"

#undef TORCH_TARGET_VERSION  // The pybind11 that comes with torch 2.11 refuses to build under it.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

PYBIND11_MODULE(_C, m) {
  using namespace poolgrad;
  m.def("instruction_sets", &instruction_sets);
  m.def("use_instruction_set", &use_instruction_set);
  m.def("load_kernels", &load_kernels);
  m.def("cpu_kernels", [] { return kernels_for(false).name; });
#ifdef _OPENMP
  m.attr("openmp") = true;
#else
  m.attr("openmp") = false;
#endif

  static const Ops ops{poolgrad::select, select_values, scatter, gather,
                       locate,           keep_last,     resample};
  m.attr("ops") = pybind11::capsule(&ops, kOpsCapsule);
}
