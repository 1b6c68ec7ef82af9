// What router-report's compare and export do, apart from their flags.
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

struct ExportCommandOptions : ExportOptions {
  std::string file;
  std::string markdown;
};

ExitCode export_command(const ExportCommandOptions& options);

}  // namespace routerlab::cli
