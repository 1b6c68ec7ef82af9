#include "cli/report/merge_command.h"

#include <CLI/CLI.hpp>

#include "cli/common/run_options.h"
#include "cli/verify/verify_outcome.h"
#include "core/support/text.h"
#include "reports/files/results_json.h"
#include "reports/pages/verify/verify_report.h"
#include "verify/shards/shards.h"

namespace routerlab::cli {

void MergeCommand::add_flags(CLI::App& app) {
  app.add_option("files", files_, "The --json file of each shard, in any order")->required()->type_name("FILE");
  app.add_option("--markdown", markdown_path_, "Also write the report as markdown")->type_name("FILE");
  app.add_option("--json", json_path_, "Also write the results as JSON")->type_name("FILE");
  app.add_flag("--details", details_, "Print everything, and not one screen");
  app.footer("Exit: as router-verify would for the whole run; 2 if a shard is missing, repeated or of another run.");
}

ExitCode MergeCommand::run() const {
  const RunOptions outputs{.details = details_, .json_path = json_path_, .markdown_path = markdown_path_};
  outputs.require_outputs_writable(files_);
  std::vector<ShardFile> files;
  for (const std::string& path : files_) {
    Results results = read_results(path);
    auto* verified = std::get_if<VerifyResults>(&results);
    if (verified == nullptr) throw bad_input("{} is a profile: only router-verify has shards", path);
    files.push_back({path, std::move(*verified)});
  }
  const Shard any = files.front().results.shard.value_or(Shard{});
  const VerifyResults merged = merge_shards(std::move(files));
  outputs.publish(verify_report(merged), to_json_text(merged));
  if (!merged.missing_shards.empty()) {
    const bool one = merged.missing_shards.size() == 1;
    throw bad_input("{} {} of {} {} missing: run router-verify with --shard {}/{}{}, then merge again",
                    one ? "shard" : "shards", format_number_list(merged.missing_shards), any.count, one ? "is" : "are",
                    merged.missing_shards.front(), any.count, one ? "" : " and the others");
  }
  return verify_exit_code(merged, any.required_audits);
}

}  // namespace routerlab::cli
