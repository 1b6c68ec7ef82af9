// router-report merge: the shards of one run of router-verify become its results.
#pragma once

#include <string>
#include <vector>

#include "core/support/error.h"

namespace CLI {
class App;
}

namespace routerlab::cli {

class MergeCommand {
 public:
  void add_flags(CLI::App& app);
  ExitCode run() const;

 private:
  std::vector<std::string> files_;
  bool details_ = false;
  std::string json_path_, markdown_path_;
};

}  // namespace routerlab::cli
