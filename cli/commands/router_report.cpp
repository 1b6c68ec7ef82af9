// router-report: works on the files that the other commands wrote.
#include <fstream>

#include "cli/compare_outputs.h"
#include "cli/main.h"
#include "cli/merge_command.h"
#include "core/files.h"
#include "core/text.h"
#include "reports/compare_results.h"
#include "reports/comparison_report.h"

namespace routerlab::cli {
namespace {

struct CompareOptions {
  std::vector<std::string> files;
  std::vector<std::string> outputs;
  std::string markdown;
  std::string json;
};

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

void require_report_path(const std::string& path, const Inputs& inputs) {
  if (path.empty()) return;
  for (const auto* paths : {&inputs.results, &inputs.outputs}) {
    for (const std::string& input : *paths) {
      std::error_code ignored;
      if (std::filesystem::equivalent(path, input, ignored)) {
        throw bad_input("{} is one of the files to compare: write the report to another", path);
      }
    }
  }
  require_writable(path);
}

Comparison compare_inputs(const Inputs& inputs) {
  Comparison comparison;
  if (!inputs.results.empty()) {
    const Results before = read_results(inputs.results[0]);
    if (!inputs.outputs.empty() && !std::holds_alternative<VerifyResults>(before)) {
      throw bad_input("saved outputs go with the results of router-verify, and {} is a profile", inputs.results[0]);
    }
    comparison = compare_results(before, read_results(inputs.results[1]));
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

ExitCode compare(const CompareOptions& options, const std::string& command) {
  const Inputs inputs = sort_inputs(options);
  require_report_path(options.markdown, inputs);
  require_report_path(options.json, inputs);
  Comparison comparison = compare_inputs(inputs);
  comparison.command = command;
  const Document document = comparison_report(comparison);
  fmt::print("{}", to_terminal(document, stdout_takes_colour()));
  if (!options.markdown.empty()) write_text_file(options.markdown, to_markdown(document));
  if (!options.json.empty()) write_text_file(options.json, to_json_text(comparison));
  return changed(comparison) ? ExitCode::check_failed : ExitCode::ok;
}

}  // namespace
}  // namespace routerlab::cli

int main(int argc, char** argv) {
  using namespace routerlab::cli;
  CLI::App app("Works on the results that router-verify and router-profile wrote.", "router-report");
  app.require_subcommand(1);

  CompareOptions options;
  CLI::App* command = app.add_subcommand("compare", "Do two runs give the same bits, and launch the same kernels?");
  command
      ->add_option("files", options.files,
                   "Before, then after: two --json results, two --save-outputs files, or all four")
      ->type_name("FILE");
  command
      ->add_option("--outputs", options.outputs,
                   "The --save-outputs files of both runs, to name the values that differ")
      ->expected(2)
      ->allow_extra_args(false)
      ->type_name("FILE");
  command->add_option("--markdown", options.markdown, "Also write the report as markdown")->type_name("FILE");
  command->add_option("--json", options.json, "Also write the comparison as JSON")->type_name("FILE");
  command->footer("Exit: 0 nothing changed, 1 something changed or no longer runs, 2 the runs cannot be compared.");

  MergeCommand merge;
  merge.add_flags(*app.add_subcommand("merge", "Join the shards of router-verify --shard into the result of one run"));

  return run_command(app, argc, argv,
                     [&](const std::string& line) { return command->parsed() ? compare(options, line) : merge.run(); });
}
