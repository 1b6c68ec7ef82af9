// What router-report's compare, pr and export do, apart from their flags.
#pragma once

#include "cli/export_options.h"
#include "reports/comparison.h"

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

// Before any work: each output that is named can be written, and is no input or other output.
void require_new_outputs(const std::vector<std::string>& outputs, const std::vector<std::string>& inputs);

}  // namespace routerlab::cli
