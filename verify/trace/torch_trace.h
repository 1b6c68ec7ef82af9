// The dispatch audit of a torch profiler trace, such as one from a running server (docs/audits.md).
#pragma once

#include <filesystem>

#include "verify/audits/dispatch_audit.h"

namespace routerlab {

// One tier, named after the file, whose cases are the batch sizes in the trace with the kernels that ran at each.
// Without expectations its verdict is skipped. Throws bad_input for a file that does not tell the batch sizes.
VerifyRun audit_trace(const std::filesystem::path& path, const std::vector<KernelExpectation>& expectations);

}  // namespace routerlab
