// The CUDA library's entry point.
#include "core/table.h"

extern "C" __attribute__((visibility("default"))) const poolgrad::Table* poolgrad_table() {
  static const poolgrad::Table table("cuda", {{"cuda", 32}});
  return &table;
}
