#include "cli/report/pull_request/options.h"

#include <CLI/CLI.hpp>

#include "cli/report/pull_request/sibling.h"

namespace routerlab::cli {

void PullRequestOptions::add_flags(CLI::App& app) {
  const auto add = [&](const char* names, auto& value, const char* type, const char* help) {
    return app.add_option(names, value, help)->type_name(type)->allow_extra_args(false);
  };
  app.add_option("files", files, "The --json results of both commands, from any number of GPUs")->type_name("FILE");
  add("--candidate,--tiers", candidates, "LIST", "The tiers to present (default: those that a profile named)");
  add("--baseline", baseline, "TIER", "The tier to beat (default: vllm where it is installed; or the profile's)");
  add("--stage", stage, "STAGE", "Such as norm, or one step such as logits (default: the candidate's own)");
  add("--method", method, "METHOD", "Of the main table (default: behind-producer)");
  add("--purpose", purpose, "TEXT", "What the change is for, in your words");
  add("--label", labels, "[TIER=]TEXT", "What to call the candidate, or another tier; may be repeated");
  add("--install-from", source, "SOURCE", "Where the Test Plan's pip gets routerlab (default: a checkout)");
  add("--before", before, "FILE", "JSON from vllm bench or lm_eval, without the change; may be repeated");
  add("--after", after, "FILE", "The same with the change, in the same order");
  add("-o,--output,--markdown", output, "FILE", "Where to write the body (default: stdout)");
  add("--emit-test", test_path, "FILE", "Write a pytest of the candidate that does not need routerlab");
  add("--svg", exports.svg_folder, "FOLDER", "Draw the speed-ups into this folder, and show them in the body");

  const auto add_for_running = [&](const char* name, auto& value, const char* type, const char* help) {
    return add(name, value, type, help)->group("Without files");
  };
  add_for_running("--peers", peers, "LIST",
                  "Tiers that get a column if they beat the baseline, or none (default: peers; with --quick, none)");
  add_for_running("--peer-timeout", peer_seconds, "SECONDS", "How long each may take to compile and run (default: 20)")
      ->check(CLI::Range(0.1, 1e6).description(""));
  add_for_running("--keep", keep_folder, "FOLDER", "Keep verify.json and profile.json here");
  add_for_running("--json", json_path, "FILE", "Write the results: r.json gives r-verify.json and r-profile.json");
  add_for_running("--csv", exports.csv_path, "FILE", "Likewise, as flat tables");
  add_for_running("--junit", exports.junit_path, "FILE", "Likewise, as JUnit XML");
  run.add_to(app);
  app.footer("Exit: 0 written, 1 written and a candidate failed, 2 bad input, 3 this machine cannot run a tier.");
}

std::string PullRequestOptions::command() const {
  Words words = {"router-report", "pr"};
  words.insert(words.end(), files.begin(), files.end());
  const auto add = [&](const char* flag, const std::string& value) {
    if (!value.empty()) words.insert(words.end(), {flag, value});
  };
  add("--candidate", candidates);
  add("--baseline", baseline);
  add("--stage", stage);
  add("--method", method);
  add("--peers", peers);
  add("--peer-timeout", peer_seconds ? fmt::format("{:g}", *peer_seconds) : "");
  std::ranges::copy(run.all_words(), std::back_inserter(words));
  return command_line(words);
}

}  // namespace routerlab::cli
