// The exit code of a verification, for router-verify and for the merge of its shards.
#pragma once

#include "core/results/verify_results.h"
#include "core/support/error.h"

namespace routerlab::cli {

// Throws machine_unable, with the cause, where a named tier or one of `required_audits` did not run.
ExitCode verify_exit_code(const VerifyResults& results, const std::vector<Check>& required_audits);

}  // namespace routerlab::cli
