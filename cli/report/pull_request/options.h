// The flags of router-report pr, and its entry.
#pragma once

#include "cli/report/pull_request/run_flags.h"

namespace routerlab::cli {

struct PullRequestOptions {
  std::vector<std::string> files;
  std::string baseline, candidates, stage, method;
  // How the body reads.
  std::string purpose, source;
  std::vector<std::string> labels, before, after;
  std::string output, test_path;
  ExportOptions exports;
  // These are for running the tiers, when there are no files.
  RunFlags run;
  std::string peers;
  std::optional<double> peer_seconds;
  std::string keep_folder, json_path;

  void add_flags(CLI::App& app);
  // With only what decides the results, so that a reviewer can paste it.
  std::string command() const;
};

ExitCode pull_request_command(const PullRequestOptions& options);

}  // namespace routerlab::cli
