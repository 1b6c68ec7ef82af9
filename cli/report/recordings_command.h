// router-report recordings: how a trainer's routes differ from a server's.
#pragma once

#include <string>
#include <vector>

#include "core/support/error.h"

namespace routerlab::cli {

struct RecordingsCommand {
  std::vector<std::string> sides;  // each FILE or FILE:NAME
  std::string json_path, markdown_path;

  ExitCode run(const std::string& command) const;
};

}  // namespace routerlab::cli
