#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>

#include "cli/common/list_fixtures.h"
#include "cli/common/run_options.h"
#include "cli/report/report_commands.h"
#include "core/support/files.h"
#include "core/support/names.h"
#include "core/support/progress.h"
#include "fixtures/fixture.h"
#include "reports/files/results_json.h"
#include "reports/print/printable.h"
#include "reports/pull_request/pull_request.h"
#include "runtime/client/tier_list.h"

namespace routerlab::cli {
namespace {

constexpr uintmax_t max_model_run_bytes = uintmax_t{1} << 29;
constexpr size_t most_purpose_characters = 16384;

struct Finished {
  int status;
  std::string json;
};

// Runs one of our commands, which dies with this one. Its JSON comes through a pipe, so Ctrl-C leaves no file.
Finished run_for_json(std::vector<std::string> words) {
  const std::string program = (installation_root() / "bin" / words.front()).string();
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) throw machine_unable("cannot start {}: {}", program, std::strerror(errno));
  words.insert(words.end(), {"--json", fmt::format("/dev/fd/{}", ends[1])});
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  const pid_t child = fork();
  if (child < 0) throw machine_unable("cannot start {}: {}", program, std::strerror(errno));
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    dup2(open("/dev/null", O_WRONLY), STDOUT_FILENO);
    fcntl(ends[1], F_SETFD, 0);
    execv(program.c_str(), arguments.data());
    _exit(static_cast<int>(ExitCode::machine_unable));
  }
  Finished finished{};
  // Not until the end of the pipe, which something that a tier started may hold open.
  fcntl(ends[0], F_SETFL, O_NONBLOCK);
  for (bool running = true; running;) {
    running = waitpid(child, &finished.status, WNOHANG) == 0;
    std::array<char, 65536> buffer{};
    for (ssize_t count = 0; (count = read(ends[0], buffer.data(), buffer.size())) > 0;)
      finished.json.append(buffer.data(), count);
    if (running) usleep(5000);
  }
  close(ends[0]);
  close(ends[1]);
  return finished;
}

std::string kept_path(const std::string& folder, const std::string& name) {
  return folder.empty() ? "" : std::filesystem::path(folder) / (name + ".json");
}

Results run_sibling(const std::string& name, const std::vector<std::string>& flags, const std::string& keep_folder,
                    Delivery& delivery) {
  std::vector<std::string> words = {"router-" + name};
  words.insert(words.end(), flags.begin(), flags.end());
  std::vector<std::string> quoted(words.size());
  std::ranges::transform(words, quoted.begin(), shell_quoted);
  tell("{}", join(quoted, " "));
  const Finished finished = run_for_json(words);
  const int code = WIFEXITED(finished.status) ? WEXITSTATUS(finished.status) : -1;
  if (finished.json.empty() || (code != 0 && code != 1))
    throw Error(code == 2 ? ExitCode::bad_input : ExitCode::machine_unable,
                words.front() + " could not run, so there is no body");
  Results results = parse_results(finished.json, words.front() + "'s output");
  std::visit(
      [&](auto& kind) {
        kind.command = join(quoted, " ");
        delivery.file(kept_path(keep_folder, name), [&] { return to_json_text(kind); });
      },
      results);
  return results;
}

void add_results(Evidence& evidence, Results results, const std::string& source) {
  if (auto* profiled = std::get_if<ProfileResults>(&results)) return evidence.profiled.push_back(std::move(*profiled));
  auto& verified = std::get<VerifyResults>(results);
  if (verified.partial())
    throw bad_input("{} holds only part of a run: merge all its shards first, with router-report merge", source);
  evidence.verified.push_back(std::move(verified));
}

Evidence read_evidence(const PullRequestOptions& options) {
  if (!options.run_flags.empty() || !options.keep_folder.empty()) {
    throw bad_input("{} is for running the tiers, and there are results to read: give one or the other",
                    options.run_flags.empty() ? "--keep" : options.run_flags.front());
  }
  Evidence evidence;
  for (const std::string& file : options.files) add_results(evidence, read_results(file), file);
  if (evidence.profiled.empty()) throw bad_input("none of the files is from router-profile: add its --json file");
  return evidence;
}

// As the commands will choose it.
const StageInfo& stage_to_run(const PullRequestOptions& options) {
  RunOptions run{.tiers = options.baseline + "," + options.candidates, .step = options.stage};
  for (const std::string& word : options.run_flags) run.stage_flags.emplace(word, "");
  return run.stage().info();
}

// As the commands spell them in their results.
std::vector<std::string> spelt_names(const std::string& list, const StageInfo& stage) {
  std::vector<std::string> names;
  for (const ListedTier& tier : list_tiers(list, stage)) names.push_back(tier.name);
  return names;
}

// Every size that was timed, so that each time has its error, and some that fill no tile.
std::string sizes_to_verify(const ProfileResults& profiled) {
  std::set<int64_t> sizes = {1, 3, 17, 129};
  for (const ProfileRun& run : profiled.runs) {
    for (const Timing& timing : run.timings) sizes.insert(timing.batch_size);
  }
  std::string list = format_number_list({sizes.begin(), sizes.end()});
  std::erase(list, ' ');
  return list;
}

Evidence gather_evidence(const PullRequestOptions& options, ContestChoice& choice, Delivery& delivery) {
  if (options.baseline.empty() || options.candidates.empty())
    throw bad_input(
        "give the --json files of router-verify and router-profile, or else --baseline and --candidate to run them");
  const StageInfo& stage = stage_to_run(options);
  const std::vector<std::string> baselines = spelt_names(options.baseline, stage);
  if (baselines.size() != 1) throw bad_input("--baseline is '{}': name one tier", options.baseline);
  choice.baseline = baselines.front();
  choice.candidates = spelt_names(options.candidates, stage);
  if (choice.candidates == baselines) throw bad_input("the candidate and the baseline are both '{}'", choice.baseline);
  std::vector<std::string> flags = options.run_flags;
  flags.insert(flags.end(), {"--tiers", choice.baseline + "," + options.candidates});
  std::vector<std::string> timing_flags = flags;
  timing_flags.insert(timing_flags.end(), {"--baseline", choice.baseline});
  if (choice.stage) timing_flags.insert(timing_flags.end(), {"--stage", *choice.stage});
  // A tier is verified whole, and the main step of a pair would turn away a tier of one half.
  if (choice.stage && !stage.pair) flags.insert(flags.end(), {"--stage", stage.name});
  if (choice.method == Method::eager) timing_flags.insert(timing_flags.end(), {"--methods", "eager,span"});
  Evidence evidence;
  add_results(evidence, run_sibling("profile", timing_flags, options.keep_folder, delivery), "router-profile");
  if (std::ranges::count(flags, "--batch-sizes") == 0)
    flags.insert(flags.end(), {"--batch-sizes", sizes_to_verify(evidence.profiled.front())});
  add_results(evidence, run_sibling("verify", flags, options.keep_folder, delivery), "router-verify");
  return evidence;
}

std::vector<ModelRun> read_model_runs(const std::vector<std::string>& files) {
  std::vector<ModelRun> runs;
  for (const std::string& file : files)
    std::ranges::move(parse_model_runs(read_text_file(file, max_model_run_bytes), file), std::back_inserter(runs));
  return runs;
}

void require_outputs_writable(const PullRequestOptions& options) {
  std::vector<std::string> inputs = files_of_tiers(options.baseline + "," + options.candidates);
  inputs.push_back(shipped_fixture_path());
  for (const auto* more : {&options.files, &options.before, &options.after})
    inputs.insert(inputs.end(), more->begin(), more->end());
  for (size_t i = 1; i < options.run_flags.size(); ++i) {
    if (options.run_flags[i - 1] == "--fixture")
      std::ranges::copy(list_fixture_files({options.run_flags[i]}), std::back_inserter(inputs));
  }
  const std::string folder = options.files.empty() ? options.keep_folder : "";
  std::error_code ignored;  // the next line says what is wrong
  if (!folder.empty()) std::filesystem::create_directories(folder, ignored);
  require_new_outputs({options.output, kept_path(folder, "verify"), kept_path(folder, "profile")}, inputs);
}

}  // namespace

ExitCode pull_request_command(const PullRequestOptions& options, const std::string& command) {
  ContestChoice choice{options.baseline};
  if (!options.candidates.empty()) choice.candidates = split(options.candidates, ',');
  if (!options.stage.empty()) choice.stage = parse_step(options.stage, "--stage");
  if (!options.method.empty()) choice.method = parse_name<Method>(join(split(options.method, '-'), "_"), "--method");
  if (options.purpose.size() > most_purpose_characters)
    throw bad_input("--purpose has {} characters: the limit is {}", options.purpose.size(), most_purpose_characters);
  require_outputs_writable(options);
  std::vector<ModelRunPair> end_to_end =
      pair_model_runs(read_model_runs(options.before), read_model_runs(options.after));

  Delivery delivery;
  const Evidence evidence = options.files.empty() ? gather_evidence(options, choice, delivery) : read_evidence(options);
  const PullRequest request{evidence, find_contests(evidence, choice), std::move(end_to_end), options.purpose, command};
  const std::string body = pull_request_body(request);
  options.output.empty() ? delivery.print(body)
                         : delivery.file(options.output, [&]() -> const std::string& { return body; });
  delivery.finish();

  std::vector<std::string> complaints;
  bool failed = false;
  for (const Contest& contest : request.contests) {
    const Side& side = contest.candidate;
    failed |= side.standing == Standing::failed;
    if (side.standing == Standing::verified) continue;
    add_once(complaints, fmt::format("{} {} {}", side.name,
                                     side.standing == Standing::failed ? "failed" : "is not verified:", side.why));
  }
  for (const std::string& complaint : complaints) tell("warning: {}", printable(complaint));
  return failed ? ExitCode::check_failed : ExitCode::ok;
}

}  // namespace routerlab::cli
