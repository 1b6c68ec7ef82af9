// router-report: works on the files that the other commands wrote.
#include "cli/common/main.h"
#include "cli/report/merge_command.h"
#include "cli/report/pull_request/options.h"
#include "cli/report/recordings_command.h"
#include "cli/report/report_commands.h"
#include "core/support/text.h"

namespace routerlab::cli {
namespace {

CLI::App* add_compare(CLI::App& app, CompareOptions& options) {
  CLI::App* command = app.add_subcommand("compare", "Did bits, kernels, speed or accuracy change between two runs?");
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
  const CLI::Validator a_number(
      [](const std::string& text) { return lower_case(text).find("nan") == std::string::npos ? "" : "give a number"; },
      "");
  const auto set_both = [&limits = options.limits](double percent) {
    limits.slowdown_percent = limits.host_slowdown_percent = percent;
  };
  command
      ->add_option_function<double>("--threshold", set_both,
                                    "How much slower is a regression (default: 5, or 15 by the host's clock)")
      ->check(a_number & CLI::Range(0.0, 1e6).description(""))
      ->type_name("PERCENT");
  command
      ->add_option("--error-factor", options.limits.error_factor, "How many times larger an error may get (default: 2)")
      ->check(a_number & CLI::Range(1.0, 1e30).description(""))
      ->type_name("N");
  command->add_flag("--regressions-only", options.limits.regressions_only, "Exit 0 if only bits or kernels changed");
  command->add_option("--markdown", options.markdown, "Also write the report as markdown")->type_name("FILE");
  command->add_option("--json", options.json, "Also write the comparison as JSON")->type_name("FILE");
  command->add_option("--csv", options.csv, "Also write it as one flat table")->type_name("FILE");
  command->add_option("--junit", options.junit, "Also write it as JUnit XML")->type_name("FILE");
  command->footer("Exit: 0 nothing changed, 1 a change or a regression, 2 the runs cannot be compared.");
  return command;
}

CLI::App* add_recordings(CLI::App& app, RecordingsCommand& options) {
  CLI::App* command =
      app.add_subcommand("recordings", "Where two recordings' routes differ, and what caused each flip");
  command
      ->add_option("recordings", options.sides,
                   "Two fixtures, folders of them or dumps of ids; or one fixture with two recordings")
      ->type_name("PATH[:NAME]");
  command->add_option("--dump-shape", options.dump_shape, "Of SGLang's base64, if the other side does not show it")
      ->type_name("LAYERS,K");
  command
      ->add_option("--token-text", options.token_text_path,
                   "A JSON list with the text of each of the first side's tokens")
      ->type_name("FILE");
  command->add_option("--markdown", options.markdown_path, "Also write the report as markdown")->type_name("FILE");
  command->add_option("--json", options.json_path, "Also write the comparison as JSON")->type_name("FILE");
  command->add_option("--svg", options.svg_folder, "Draw flips.svg into this folder")->type_name("FOLDER");
  command->footer("Exit: 0 nothing differs, 1 something does, 2 the sides cannot be compared.");
  return command;
}

CLI::App* add_export(CLI::App& app, ExportCommandOptions& options) {
  CLI::App* command = app.add_subcommand("export", "Turn --json results into CSV, JUnit XML, markdown or pictures");
  command->add_option("file", options.file, "From router-verify or router-profile")->required()->type_name("FILE");
  add_export_flags(*command, options);
  command->add_option("--markdown", options.markdown, "Write the report as markdown")->type_name("FILE");
  return command;
}

}  // namespace
}  // namespace routerlab::cli

int main(int argc, char** argv) {
  using namespace routerlab::cli;
  CLI::App app("Works on the results that router-verify and router-profile wrote.", "router-report");
  app.require_subcommand(1);
  PullRequestOptions pull_request;
  CompareOptions comparison;
  ExportCommandOptions exports;
  MergeCommand merge;
  CLI::App* is_pull_request =
      app.add_subcommand("pr", "Write the Purpose, Test Plan and Test Result of a pull request");
  pull_request.add_flags(*is_pull_request);
  const CLI::App* is_compare = add_compare(app, comparison);
  const CLI::App* is_export = add_export(app, exports);
  merge.add_flags(*app.add_subcommand("merge", "Join the shards of router-verify --shard into the result of one run"));

  RecordingsCommand recordings;
  const CLI::App* routes = add_recordings(app, recordings);

  return run_command(app, argc, argv, [&](const std::string& line) {
    if (is_pull_request->parsed()) return pull_request_command(pull_request);
    if (routes->parsed()) return recordings.run(line);
    if (is_compare->parsed()) return compare_command(comparison, line);
    return is_export->parsed() ? export_command(exports) : merge.run();
  });
}
