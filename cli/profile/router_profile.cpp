#include <algorithm>
#include "cli/common/main.h"
#include "cli/profile/profile_flags.h"
#include "cli/profile/tune_command.h"
#include "core/support/names.h"
#include "core/support/progress.h"
#include "profile/profiler.h"
#include "reports/files/results_json.h"
#include "reports/pages/profile/profile_report.h"
#include "runtime/client/ranks/team.h"

namespace routerlab::cli {
namespace {

std::vector<Method> chosen_methods(const std::string& list) {
  std::vector<Method> methods;
  for (const std::string& name : split(list, ','))
    methods.push_back(parse_name<Method>(join(split(name, '-'), "_"), "--methods"));
  return methods;
}

// "cold,warm" as {true, false}.
std::vector<bool> chosen_states(const std::string& list, const char* flag, const char* yes, const char* no) {
  std::vector<bool> states;
  for (const std::string& piece : split(list, ',')) {
    const std::string name = lower_case(trimmed(piece));
    if (name != yes && name != no)
      throw bad_input("{0} cannot be '{1}': use {2}, {3} or {2},{3}", flag, piece, yes, no);
    if (std::ranges::count(states, name == yes) == 0) states.push_back(name == yes);
  }
  return states;
}

ExitCode profile(ProfileOptions options, const std::string& command) {
  if (options.list_tiers) {
    print_tier_list(options);
    return ExitCode::ok;
  }
  if (const auto code = options.stage().info().is_composite() ? join_ranks(options.timeout_seconds) : std::nullopt)
    return *code;
  const StageInfo& stage = options.stage().info();
  ProfileSettings settings{&stage};
  settings.step = options.chosen_step();
  settings.methods = chosen_methods(options.methods);
  settings.quick = options.quick;
  settings.rounds = options.rounds;
  const std::vector<bool> cold_states = chosen_states(options.weights, "--weights", "cold", "warm");
  const std::vector<bool> pdl_states = chosen_states(options.no_pdl ? "off" : options.pdl, "--pdl", "on", "off");
  if (!options.baseline.empty()) {
    const std::vector<ListedTier> baseline = list_tiers(options.baseline, stage);
    if (baseline.size() != 1) throw bad_input("--baseline is '{}': name one tier", options.baseline);
    settings.baseline = baseline.front().name;
    options.tiers = settings.baseline + "," + options.tiers;
  }
  options.require_outputs_writable();

  ProfileResults results{command, {}, {}};
  std::optional<WorkerClient> worker;
  std::vector<TierOutcome> outcomes;
  // What is wrong with the flags must cost neither an earlier run nor the time to hash a file.
  std::vector<std::pair<std::unique_ptr<Setup>, int64_t>> setups;  // with their numbers of tokens
  for (const FixtureSource& source : options.source.sources(options.quick ? 512 : 2048)) {
    options.listed_tiers(source);
    std::unique_ptr<Setup> setup =
        options.set_up(source, false, false, options.quick ? quickly_timed_sizes : usual_timed_sizes);
    const int64_t tokens =
        setup->tokens(std::min(source.outline.tokens, options.source.tokens().value_or(setup->batch_sizes.back())));
    setups.emplace_back(std::move(setup), tokens);
  }
  bool traced = false;  // chains need a process that has not been
  for (const auto& [setup, tokens] : setups) {
    const FixtureSummary summary = setup->source.summarize();
    settings.launch = options.launch_settings(*setup);
    settings.batch_sizes = setup->batch_sizes;
    const std::vector<ListedTier> tiers = options.listed_tiers(setup->source);
    if (!worker) worker.emplace(options.worker_options(tiers).in_one_process());
    if (std::exchange(traced, false)) worker->retire();
    worker->start();
    const std::shared_ptr<Trial> trial = setup->trial(setup->source.open(), 0, tokens);
    for (const bool cold : cold_states) {
      for (const bool pdl : pdl_states) {
        if (traced) worker->retire();
        traced = std::ranges::count(settings.methods, Method::span) > 0;
        settings.cold_weights = cold;
        settings.launch.pdl = pdl;
        ProfileRun& run = results.runs.emplace_back(profile_workload(*trial, tiers, settings, *worker));
        run.fixture = summary;
        run.details = setup->run_details();
        if (const std::optional<TierOutcome> objection = setup->objection()) run.tiers.push_back({*objection});
        results.environment = worker->environment();
        outcomes.insert(outcomes.end(), run.tiers.begin(), run.tiers.end());
        for (const std::string& warning : run.warnings) tell("warning: {}", warning);
      }
    }
  }
  options.publish(profile_report(results), to_json_text(results));
  return final_exit_code(outcomes);
}

}  // namespace
}  // namespace routerlab::cli

int main(int argc, char** argv) {
  using namespace routerlab::cli;
  CLI::App app("Times router kernels: CUPTI spans, and chains of calls in a CUDA graph.", "router-profile");
  ProfileOptions options;
  add_profile_flags(app, options);
  return run_command(app, argc, argv, [&](const std::string& command) {
    return options.tuning_table.empty() ? profile(options, command)
                                        : tune(options.tuning_table, options, options.rounds);
  });
}
