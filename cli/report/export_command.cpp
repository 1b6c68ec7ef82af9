#include "cli/report/report_commands.h"
#include "core/support/files.h"
#include "reports/files/results_json.h"
#include "reports/pages/profile/profile_report.h"
#include "reports/pages/verify/verify_report.h"

namespace routerlab::cli {

ExitCode export_command(const ExportCommandOptions& options) {
  if ((options.csv_path + options.junit_path + options.svg_folder + options.markdown).empty())
    throw bad_input("say what to write: --csv FILE, --junit FILE, --markdown FILE or --svg FOLDER");
  require_new_outputs({options.csv_path, options.junit_path, options.markdown}, {options.file});
  const Results results = read_results(options.file);
  options.require_folder_usable();
  Delivery delivery;
  options.write(std::visit([](const auto& kind) { return to_json_text(kind); }, results), delivery);
  delivery.file(options.markdown, [&] {
    const auto* verified = std::get_if<VerifyResults>(&results);
    return to_markdown(verified != nullptr ? verify_report(*verified)
                                           : profile_report(std::get<ProfileResults>(results)));
  });
  delivery.finish();
  return ExitCode::ok;
}

}  // namespace routerlab::cli
