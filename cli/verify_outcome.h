// The exit code of a verification, for router-verify and for the merge of its shards.
#pragma once

#include "core/error.h"
#include "core/verify_results.h"

namespace routerlab::cli {

// Throws machine_unable, with the cause, where a named tier or one of `required_audits` did not run.
ExitCode verify_exit_code(const VerifyResults& results, const std::vector<Check>& required_audits);

}  // namespace routerlab::cli
