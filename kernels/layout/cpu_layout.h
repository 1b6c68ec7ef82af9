// Layout, dispatch and combine on the CPU. The arguments and the bits are those of kernels/layout/layout.h and
// exchange.h.
#pragma once

#include "kernels/layout/layout_tables.h"

namespace routerlab::kernels {

void cpu_layout(const ExpertPlacement& placed, int rank, const View& ids, const View& weights,
                const LayoutTables& tables);

void cpu_dispatch(const View& hidden, int ranks, const LayoutTables& tables, const View& packed,
                  int32_t* packed_tokens);

void cpu_combine(const View& expert_rows, const int32_t* scatter, const View& weights, const View& combined);

}  // namespace routerlab::kernels
