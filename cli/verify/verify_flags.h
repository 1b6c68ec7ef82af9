// The flags of router-verify. router-report pr takes them too.
#pragma once

#include "cli/verify/verify_fixtures.h"

namespace routerlab::cli {

void add_verify_flags(CLI::App& app, VerifyOptions& options);

}  // namespace routerlab::cli
