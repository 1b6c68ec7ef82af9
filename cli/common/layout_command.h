// What both commands do with --ep: the steps after routing (docs/parallelism.md).
#pragma once

#include "cli/common/run_options.h"

namespace routerlab::cli {

class LayoutCommand {
 public:
  enum class Kind { verify, profile };

  // Adds its flags to `app`, which must outlive it, as `options` must.
  LayoutCommand(Kind kind, CLI::App& app, const RunOptions& options);

  // Whether the command line asks for these steps and not for routers.
  bool wanted() const;
  ExitCode run(const std::string& command) const;

 private:
  Kind kind_;
  const CLI::App& app_;
  const RunOptions& options_;
};

}  // namespace routerlab::cli
