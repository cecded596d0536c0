// Which table of kernels serves each device, and a record of those that ran.
#pragma once

#include <string>
#include <vector>

#include "core/table.h"

namespace poolgrad {

void use_instruction_set(const std::string& name);

// Takes a device's table from a shared library.
void load_kernels(bool cuda, const std::string& path);

const Table& table_for(bool cuda);

// For the whole process.
void set_overrides(const Overrides&);

// Runs a call on its device's kernels, under the name of each in torch's profiler.
void serve(bool cuda, const Request&);

// While some record is open, each call that is served leaves the label of its kernel in it.
void open_record();
std::vector<std::string> take_record();
void close_record();

}  // namespace poolgrad
