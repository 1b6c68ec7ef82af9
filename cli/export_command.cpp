#include "cli/report_commands.h"
#include "core/files.h"
#include "reports/profile_report.h"
#include "reports/results_json.h"
#include "reports/verify_report.h"

namespace routerlab::cli {

void require_new_outputs(const std::vector<std::string>& outputs, const std::vector<std::string>& inputs) {
  std::set<std::filesystem::path> written;
  for (const std::string& path : outputs) {
    if (path.empty()) continue;
    std::error_code ignored;
    for (const std::string& input : inputs) {
      if (std::filesystem::equivalent(path, input, ignored))
        throw bad_input("{} is one of the files to read: write the report to another", path);
    }
    const auto identity = std::filesystem::weakly_canonical(std::filesystem::absolute(path, ignored), ignored);
    if (!path.starts_with("/dev/") && !written.insert(identity).second)
      throw bad_input("{} is named for two outputs: give each a file of its own", path);
    require_writable(path);
  }
}

ExitCode export_command(const ExportCommandOptions& options) {
  if ((options.csv_path + options.junit_path + options.svg_folder + options.markdown).empty())
    throw bad_input("say what to write: --csv FILE, --junit FILE, --markdown FILE or --svg FOLDER");
  require_new_outputs({options.csv_path, options.junit_path, options.markdown}, {options.file});
  const Results results = read_results(options.file);
  options.require_folder_usable();
  options.write(std::visit([](const auto& kind) { return to_json_text(kind); }, results));
  if (!options.markdown.empty()) {
    const auto* verified = std::get_if<VerifyResults>(&results);
    write_text_file(options.markdown,
                    to_markdown(verified != nullptr ? verify_report(*verified)
                                                    : profile_report(std::get<ProfileResults>(results))));
  }
  return ExitCode::ok;
}

}  // namespace routerlab::cli
