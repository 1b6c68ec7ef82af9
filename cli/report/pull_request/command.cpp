#include <algorithm>

#include "cli/report/emitted_test.h"
#include "cli/report/pull_request/runs.h"
#include "core/support/files.h"
#include "core/support/names.h"
#include "core/support/progress.h"
#include "reports/files/results_json.h"
#include "reports/print/printable.h"
#include "reports/pull_request/pull_request.h"
#include "reports/pull_request/speeds.h"

namespace routerlab::cli {
namespace {

namespace fs = std::filesystem;

constexpr uintmax_t max_model_run_bytes = uintmax_t{1} << 29;
constexpr size_t most_purpose_characters = 16384;

Evidence read_evidence(const PullRequestOptions& options) {
  std::vector<std::string> for_running = options.run.names();
  for (const auto& [flag, given] : {std::pair("--keep", !options.keep_folder.empty()),
                                    {"--peers", !options.peers.empty()},
                                    {"--peer-timeout", options.peer_seconds.has_value()},
                                    {"--json", !options.json_path.empty()},
                                    {"--csv", !options.exports.csv_path.empty()},
                                    {"--junit", !options.exports.junit_path.empty()}}) {
    if (given) for_running.emplace_back(flag);
  }
  if (!for_running.empty())
    throw bad_input("{} is for running the tiers, and there are results to read: give one or the other",
                    for_running.front());
  Evidence evidence;
  for (const std::string& file : options.files) {
    Results results = read_results(file);
    if (auto* profiled = std::get_if<ProfileResults>(&results)) {
      evidence.profiled.push_back(std::move(*profiled));
    } else if (evidence.verified.emplace_back(std::get<VerifyResults>(std::move(results))).partial()) {
      throw bad_input("{} holds only part of a run: merge all its shards first, with router-report merge", file);
    }
  }
  if (evidence.profiled.empty()) throw bad_input("none of the files is from router-profile: add its --json file");
  return evidence;
}

std::vector<std::string> tiers_in(const Evidence& evidence) {
  std::vector<std::string> names;
  for (const ProfileResults& results : evidence.profiled) {
    for (const ProfileRun& run : results.runs) {
      for (const ProfiledTier& tier : run.tiers) add_once(names, tier.name);
    }
  }
  return names;
}

std::vector<ModelRun> read_model_runs(const std::vector<std::string>& files) {
  std::vector<ModelRun> runs;
  for (const std::string& file : files)
    std::ranges::move(parse_model_runs(read_text_file(file, max_model_run_bytes), file), std::back_inserter(runs));
  return runs;
}

// Named after the body, so that several bodies can share a folder.
std::string picture_path(const PullRequestOptions& options) {
  if (options.exports.svg_folder.empty()) return {};
  const std::string stem = fs::path(options.output).stem();
  return fs::path(options.exports.svg_folder) / (stem.empty() ? "speed-up.svg" : stem + "-speed-up.svg");
}

void require_outputs_writable(const PullRequestOptions& options, const std::optional<Runs>& runs) {
  std::vector<std::string> inputs = runs ? runs->inputs() : files_of_tiers(options.baseline + "," + options.candidates);
  for (const auto* more : {&options.files, &options.before, &options.after})
    inputs.insert(inputs.end(), more->begin(), more->end());
  std::error_code ignored;  // the check below says what is wrong
  if (runs && !options.keep_folder.empty()) fs::create_directories(options.keep_folder, ignored);
  options.exports.require_folder_usable();
  std::vector<std::string> outputs = runs ? runs->outputs() : std::vector<std::string>();
  outputs.insert(outputs.end(), {options.output, options.test_path, picture_path(options)});
  require_new_outputs(outputs, inputs);
}

// Each is mentioned in the body only once it is there.
void write_companions(const PullRequestOptions& options, PullRequest& request, Delivery& delivery) {
  if (!options.test_path.empty()) {
    delivery.attempt([&] {
      std::vector<std::string> candidates;
      for (const Contest& contest : request.contests) add_once(candidates, contest.candidate.name);
      require_test_emittable(candidates, stage_of(request.contests.front().run->stage));
      require_new_outputs({options.test_path}, files_of_tiers(candidates.front()));
      write_text_file(options.test_path, emitted_test(candidates.front(), request.evidence, options.test_path));
      request.test_file = options.test_path;
    });
  }
  const std::string path = picture_path(options);
  if (path.empty()) return;
  const std::string picture = speed_up_picture(request.contests);
  if (picture.empty()) return tell("note: no speed-up can be claimed, so there is nothing to draw");
  delivery.attempt([&] {
    write_text_file(path, picture);
    request.picture = fs::proximate(fs::absolute(path), (fs::current_path() / options.output).parent_path());
  });
}

ExitCode complain(const std::vector<Contest>& contests) {
  std::vector<std::string> complaints;
  bool failed = false;
  for (const Contest& contest : contests) {
    const Side& side = contest.candidate;
    failed |= side.standing == Standing::failed;
    if (side.standing == Standing::verified) continue;
    add_once(complaints, fmt::format("{} {} {}", side.name,
                                     side.standing == Standing::failed ? "failed" : "is not verified:", side.why));
  }
  for (const std::string& complaint : complaints) tell("warning: {}", printable(complaint));
  return failed ? ExitCode::check_failed : ExitCode::ok;
}

}  // namespace

ExitCode pull_request_command(const PullRequestOptions& options) {
  if (options.run.has("--list-tiers")) {
    RunFlags flags = options.run;
    if (!options.stage.empty()) flags.set("--stage", options.stage);
    print_tier_list(flags.verify_options());
    return ExitCode::ok;
  }
  ContestChoice choice{options.baseline};
  if (!options.candidates.empty()) choice.candidates = split(options.candidates, ',');
  if (!options.stage.empty()) choice.stage = parse_step(options.stage, "--stage");
  if (!options.method.empty()) choice.method = parse_name<Method>(join(split(options.method, '-'), "_"), "--method");
  if (options.purpose.size() > most_purpose_characters)
    throw bad_input("--purpose has {} characters: the limit is {}", options.purpose.size(), most_purpose_characters);
  std::optional<Runs> runs;
  if (options.files.empty()) runs.emplace(options);
  require_outputs_writable(options, runs);
  if (runs && !options.test_path.empty()) require_test_emittable(runs->candidates(), runs->stage());
  std::vector<ModelRunPair> end_to_end =
      pair_model_runs(read_model_runs(options.before), read_model_runs(options.after));

  Delivery delivery;
  Evidence evidence = runs ? Evidence() : read_evidence(options);
  choice.labels = parse_labels(options.labels, runs ? runs->possible_tiers() : tiers_in(evidence));
  if (runs) evidence = runs->gather(choice, delivery);
  PullRequest request{
      evidence,      find_contests(evidence, choice), std::move(end_to_end), options.purpose, options.command(),
      options.source};
  write_companions(options, request, delivery);
  const std::string body = pull_request_body(request);
  options.output.empty() ? delivery.print(body)
                         : delivery.file(options.output, [&]() -> const std::string& { return body; });
  delivery.finish();
  return complain(request.contests);
}

}  // namespace routerlab::cli
