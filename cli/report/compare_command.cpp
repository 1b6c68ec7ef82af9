#include <fstream>

#include "cli/report/compare_outputs.h"
#include "cli/report/report_commands.h"
#include "core/support/files.h"
#include "core/support/text.h"
#include "reports/compare/compare_results.h"
#include "reports/compare/comparison_report.h"
#include "reports/files/csv.h"
#include "reports/files/junit.h"

namespace routerlab::cli {
namespace {

// Before, then after. Either may be empty.
struct Inputs {
  std::vector<std::string> results;
  std::vector<std::string> outputs;
};

bool is_hdf5(const std::string& path) {
  std::error_code ignored;
  if (!std::filesystem::exists(path, ignored)) throw bad_input("{} does not exist", path);
  // Looking into a pipe would use up its start, and HDF5 cannot read one anyway.
  if (!std::filesystem::is_regular_file(path, ignored)) return false;
  constexpr std::string_view signature = "\x89HDF\r\n\x1a\n";
  std::string start(signature.size(), '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return start == signature;
}

Inputs sort_inputs(const CompareOptions& options) {
  Inputs inputs;
  for (const std::string& path : options.files) (is_hdf5(path) ? inputs.outputs : inputs.results).push_back(path);
  inputs.outputs.insert(inputs.outputs.end(), options.outputs.begin(), options.outputs.end());
  const auto none_or_two = [](const std::vector<std::string>& paths) { return paths.empty() || paths.size() == 2; };
  if (!none_or_two(inputs.results) || !none_or_two(inputs.outputs) ||
      inputs.results.size() + inputs.outputs.size() == 0) {
    throw bad_input("compare takes two --json results, two --save-outputs files, or all four; it got {} and {}",
                    counted(std::ssize(inputs.results), "results file"),
                    counted(std::ssize(inputs.outputs), "outputs file"));
  }
  return inputs;
}

Comparison compare_inputs(const Inputs& inputs, const RegressionLimits& limits) {
  Comparison comparison{.limits = limits};
  if (!inputs.results.empty()) {
    const Results before = read_results(inputs.results[0]);
    if (!inputs.outputs.empty() && !std::holds_alternative<VerifyResults>(before)) {
      throw bad_input("saved outputs go with the results of router-verify, and {} is a profile", inputs.results[0]);
    }
    comparison = compare_results(before, read_results(inputs.results[1]), limits);
  }
  if (!inputs.outputs.empty()) {
    const Fixture before = read_fixture(inputs.outputs[0]);
    compare_outputs(comparison, before, read_fixture(inputs.outputs[1]));
  }
  for (const auto* paths : {&inputs.results, &inputs.outputs}) {
    if (paths->empty()) continue;
    comparison.before.files.push_back(paths->front());
    comparison.after.files.push_back(paths->back());
    std::error_code ignored;
    if (std::filesystem::equivalent(paths->front(), paths->back(), ignored)) {
      comparison.warnings.push_back(paths->front() + " is compared with itself");
    }
  }
  require_common_ground(comparison);
  return comparison;
}

}  // namespace

ExitCode compare_command(const CompareOptions& options, const std::string& command) {
  const Inputs inputs = sort_inputs(options);
  for (const auto* paths : {&inputs.results, &inputs.outputs})
    require_new_outputs({options.markdown, options.json, options.csv, options.junit}, *paths);
  Comparison comparison = compare_inputs(inputs, options.limits);
  comparison.command = command;
  const Document document = comparison_report(comparison);
  Delivery delivery;
  delivery.file(options.markdown, [&] { return to_markdown(document); });
  delivery.file(options.json, [&] { return to_json_text(comparison); });
  delivery.file(options.csv, [&] { return to_csv(comparison); });
  delivery.file(options.junit, [&] { return to_junit(comparison); });
  delivery.print(document);
  delivery.finish();
  return (options.limits.regressions_only ? regressed(comparison) : changed(comparison)) ? ExitCode::check_failed
                                                                                         : ExitCode::ok;
}

}  // namespace routerlab::cli
