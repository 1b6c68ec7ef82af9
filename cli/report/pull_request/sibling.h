// Running router-verify or router-profile for its results.
#pragma once

#include "reports/files/results_json.h"

namespace routerlab::cli {

// As a shell would need it typed.
std::string command_line(std::vector<std::string> words);

// Of a tier that was named, or an audit that was asked for.
enum class Absence { is_an_error, is_allowed };

// A failed check is no error. The command's report is shown, on stderr, only under --details.
Results run_sibling(const std::string& program, std::vector<std::string> words, Absence absence);

}  // namespace routerlab::cli
