// What router-report's compare, pr and export do, apart from their flags.
#pragma once

#include "cli/common/export_options.h"
#include "reports/compare/comparison.h"

namespace routerlab::cli {

struct CompareOptions {
  std::vector<std::string> files;
  std::vector<std::string> outputs;
  std::string markdown, json, csv, junit;
  RegressionLimits limits;
};

ExitCode compare_command(const CompareOptions& options, const std::string& command);

struct PullRequestOptions {
  std::vector<std::string> files;
  std::string baseline, candidates, stage, method, purpose;
  std::vector<std::string> before, after;
  std::string output;
  // Without files, both commands are run with these flags. Their results are kept if there is a folder.
  std::vector<std::string> run_flags;
  std::string keep_folder;
};

ExitCode pull_request_command(const PullRequestOptions& options, const std::string& command);

struct ExportCommandOptions : ExportOptions {
  std::string file;
  std::string markdown;
};

ExitCode export_command(const ExportCommandOptions& options);

}  // namespace routerlab::cli
