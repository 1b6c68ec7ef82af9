// The aligned tables on the CPU. The arguments and the result are those of kernels/align/align.h.
#pragma once

#include "kernels/align/align_tables.h"

namespace routerlab::kernels {

// The arguments must pass can_align.
void cpu_align(const Alignment& alignment, const View& ids, const AlignTables& tables);

}  // namespace routerlab::kernels
