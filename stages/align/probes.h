// The alignment's awkward inputs (docs/align.md).
#pragma once

#include "verify/probes/probe.h"

namespace routerlab::align {

std::vector<probes::Probe> own_probes();
std::unique_ptr<probes::Examiner> examiner_for(const probes::Probe& probe);

// [M, k] ids, distinct within each token, in which expert e has counts[e] pairs. What the last token still needs
// goes to the last experts.
Matrix ids_with_counts(std::vector<int64_t> counts, int64_t top_k);

}  // namespace routerlab::align
