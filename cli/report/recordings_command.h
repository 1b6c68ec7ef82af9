// router-report recordings: where and why a trainer's routes differ from a server's.
#pragma once

#include <string>
#include <vector>

#include "core/support/error.h"

namespace routerlab::cli {

struct RecordingsCommand {
  std::vector<std::string> sides;  // each a fixture, a folder of them or a dump of ids, perhaps with :NAME
  std::string dump_shape, token_text_path;
  std::string json_path, markdown_path, svg_folder;

  ExitCode run(const std::string& command) const;
};

}  // namespace routerlab::cli
