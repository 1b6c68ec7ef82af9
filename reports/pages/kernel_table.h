// Which kernels ran at which batch sizes.
#pragma once

#include "core/results/results.h"
#include "reports/print/document.h"

namespace routerlab {

// Drops the return type and the parameters, then namespaces, then the end, until `width` is met.
std::string short_kernel_name(std::string_view demangled, size_t width);

struct KernelsAt {
  int64_t batch_size = 0;
  std::vector<KernelLaunch> kernels;
};

Table empty_kernel_table();

// One row for each run of neighbouring batch sizes whose kernels have the same names.
void add_kernel_rows(Table& table, const std::string& tier, const std::vector<KernelsAt>& calls);

}  // namespace routerlab
