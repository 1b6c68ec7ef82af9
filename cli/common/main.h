// What every command's main does around its own work.
#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <string>

#include "core/support/error.h"

namespace routerlab::cli {

// Parses the arguments and runs `work`. Errors become a message on stderr and an exit code, and Ctrl-C leaves no
// half-written file. `work` gets the command line as it could be typed again.
int run_command(CLI::App& app, int argc, char** argv, const std::function<ExitCode(const std::string&)>& work);

}  // namespace routerlab::cli
