// router-profile --tune (docs/kernels.md).
#pragma once

#include "cli/common/run_options.h"

namespace routerlab::cli {

// Adds the routers of `options` to the table at `path`, or starts one there.
ExitCode tune(const std::string& path, const RunOptions& options, int rounds);

}  // namespace routerlab::cli
