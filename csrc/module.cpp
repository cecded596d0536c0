// poolgrad._C. Importing it registers the ops; the module itself knows nothing of torch.
#undef TORCH_TARGET_VERSION  // The pybind11 that comes with torch 2.11 refuses to build under it.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "backends.h"

PYBIND11_MODULE(_C, m) {
  m.def("instruction_sets", &poolgrad::instruction_sets);
  m.def("use_instruction_set", &poolgrad::use_instruction_set);
  m.def("load_kernels", &poolgrad::load_kernels);
  m.def("cpu_kernels", [] { return poolgrad::kernels_for(false).name; });
#ifdef _OPENMP
  m.attr("openmp") = true;
#else
  m.attr("openmp") = false;
#endif
}
