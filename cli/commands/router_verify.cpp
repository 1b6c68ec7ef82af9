#include "cli/main.h"
#include "cli/run_options.h"
#include "core/names.h"
#include "reports/results_json.h"
#include "reports/verify_report.h"
#include "runtime/host_environment.h"
#include "verify/torch_trace.h"
#include "verify/verifier.h"

namespace routerlab::cli {
namespace {

struct VerifyOptions : RunOptions {
  std::string checks = "default";
  bool require_invariant = false;
  std::string outputs_path;
  std::vector<std::string> expected_kernels;
  std::string trace_path;
};

std::set<Check> chosen_checks(const VerifyOptions& options) {
  std::set<Check> checks;
  for (const std::string& piece : split(options.checks, ',')) {
    const std::string name = lower_case(trimmed(piece));
    if (name == "all" || name == "default") {
      checks.insert(
          {Check::logits, Check::routing, Check::weights, Check::guards, Check::determinism, Check::invariance});
      if (name == "all") checks.insert(Check::warmup);
    } else {
      checks.insert(parse_name<Check>(name, "--checks"));
    }
  }
  if (options.require_invariant) checks.insert(Check::invariance);
  if (checks.contains(Check::dispatch) && options.expected_kernels.empty()) {
    throw bad_input("the dispatch check needs to know what should run: add --expect-kernel NAME:SIZES");
  }
  return checks;
}

// Both sides of the sizes at which engines change kernels, and the whole fixture at once.
std::vector<int64_t> usual_batch_sizes(const VerifySettings& settings, int64_t tokens) {
  std::vector<int64_t> sizes = batch_sizes_to_audit(settings.expected_kernels);
  sizes.insert(sizes.end(), {1, 16, 17, 128, 129, std::min<int64_t>(tokens, 8192)});
  if (!settings.quick) sizes.insert(sizes.end(), {2, 3, 8, 32, 64, 256, 512});
  return sizes;
}

void save_outputs(Fixture fixture, std::vector<Recording> outputs, const std::string& command,
                  const std::string& path) {
  const int64_t tokens = fixture.tokens.count();
  for (Recording& recording : outputs) {
    if (recording.name.starts_with(recording_prefix)) recording.name.erase(0, recording_prefix.size());
    recording.outputs = recording.outputs.first(tokens);
    for (auto& [size, other] : recording.differing) other = other.first(tokens);
  }
  // A tier that ran now replaces an earlier recording of its name.
  std::stable_partition(outputs.begin(), outputs.end(), [](const Recording& one) { return !one.batch_sizes.empty(); });
  fixture.recordings.clear();
  std::set<std::string> names;
  for (Recording& recording : outputs) {
    if (names.insert(recording.name).second) fixture.recordings.push_back(std::move(recording));
  }
  fixture.provenance["outputs_command"] = command;
  write_fixture(fixture, path);
}

void verify_fixtures(const VerifyOptions& options, VerifySettings& settings, VerifyResults& results) {
  const auto fixtures = options.source.fixtures(options.quick ? 512 : 4096);
  if (fixtures.size() > 1 && settings.keep_outputs)
    throw bad_input("--save-outputs takes one shape: give one value each");
  std::optional<WorkerClient> worker;
  for (const auto& make_fixture : fixtures) {
    Fixture fixture = make_fixture();
    const FixtureSummary summary = summarize(fixture);
    fixture.keep_first_tokens(options.source.tokens().value_or(options.quick ? 512 : summary.tokens));
    settings.launch = options.launch_settings(summary.spec);
    settings.batch_sizes =
        options.chosen_batch_sizes(summary.spec, 0, usual_batch_sizes(settings, fixture.tokens.count()));
    const std::vector<ListedTier> tiers = options.listed_tiers(fixture);
    std::vector<std::string> names;
    for (const ListedTier& tier : tiers) names.push_back(tier.name);
    require_expected_tiers(settings.expected_kernels, names);

    if (!worker) worker.emplace(options.worker_options(tiers));
    Verification verification = verify_fixture(fixture, tiers, settings, *worker);
    verification.run.fixture = summary;
    results.runs.push_back(std::move(verification.run));
    results.environment = worker->environment();
    if (settings.keep_outputs)
      save_outputs(std::move(fixture), std::move(verification.outputs), results.command, options.outputs_path);
  }
}

// An audit that was asked for and could not be made must not look like one that passed.
void require_audit(const VerifyResults& results, Check audit) {
  bool made = false;
  std::string cause = "no tier ran";
  for (const VerifyRun& run : results.runs) {
    for (const TierResult& tier : run.tiers) {
      for (const CheckResult& check : tier.checks) {
        if (check.check != audit) continue;
        made |= check.verdict != Verdict::skipped;
        if (check.verdict != Verdict::skipped) continue;
        cause = fmt::format("for {}, {}", tier.name, check.detail);
        if (tier.named && tier.device != Device::recording)
          throw machine_unable("the {} check was not made: {}", name_of(audit), cause);
      }
    }
  }
  if (!made) throw machine_unable("the {} check was not made: {}", name_of(audit), cause);
}

ExitCode verify(const VerifyOptions& options, const std::string& command) {
  if (options.list_tiers) {
    print_tier_list(options);
    return ExitCode::ok;
  }
  VerifySettings settings{.checks = chosen_checks(options),
                          .stage = options.chosen_stage(),
                          .quick = options.quick,
                          .require_invariant = options.require_invariant,
                          .keep_outputs = !options.outputs_path.empty()};
  for (const std::string& text : options.expected_kernels)
    settings.expected_kernels.push_back(parse_kernel_expectation(text));
  options.require_outputs_writable({options.trace_path}, options.outputs_path);

  VerifyResults results{command, host_environment(), {}};
  if (options.trace_path.empty()) {
    verify_fixtures(options, settings, results);
  } else {
    results.runs.push_back(audit_trace(options.trace_path, settings.expected_kernels));
  }
  options.publish(verify_report(results), to_json_text(results));

  // A trace without expectations is only being listed.
  if (!options.trace_path.empty() && settings.expected_kernels.empty()) return ExitCode::ok;
  std::vector<TierOutcome> outcomes;
  for (const VerifyRun& run : results.runs) outcomes.insert(outcomes.end(), run.tiers.begin(), run.tiers.end());
  const ExitCode code = final_exit_code(outcomes);
  if (code != ExitCode::ok) return code;
  if (!settings.expected_kernels.empty()) require_audit(results, Check::dispatch);
  if (settings.wants(Check::warmup)) require_audit(results, Check::warmup);
  if (settings.require_invariant) require_audit(results, Check::invariance);
  return code;
}

}  // namespace
}  // namespace routerlab::cli

int main(int argc, char** argv) {
  using namespace routerlab::cli;
  CLI::App app("Checks router kernels against an FP64 reference, and against each other.", "router-verify");
  VerifyOptions options;
  options.add_flags(app);
  app.add_option("--checks", options.checks,
                 "Of logits, routing, weights, guards, determinism, invariance (the default) and warmup; or all")
      ->type_name("LIST");
  app.add_flag("--require-invariant", options.require_invariant, "Fail any tier whose bits change with the batch size");
  app.add_option("--save-outputs", options.outputs_path, "Write the fixture with what the tiers returned")
      ->type_name("FILE");
  app.add_option("--expect-kernel", options.expected_kernels,
                 "Fail unless this kernel runs at these sizes, as in tinygemm:1-128")
      ->type_name("[TIER=]NAME:SIZES");
  app.add_option("--trace", options.trace_path, "Audit a torch profiler trace in place of running tiers")
      ->type_name("FILE")
      ->excludes("--fixture", "--model", "--tiers", "--checks", "--save-outputs", "--require-invariant",
                 "--batch-sizes");
  return run_command(app, argc, argv, [&](const std::string& command) { return verify(options, command); });
}
