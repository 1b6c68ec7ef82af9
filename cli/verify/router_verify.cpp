#include "cli/common/main.h"
#include "cli/verify/verify_flags.h"
#include "cli/verify/verify_outcome.h"
#include "core/support/names.h"
#include "core/support/progress.h"
#include "reports/files/results_json.h"
#include "reports/pages/verify/verify_report.h"
#include "runtime/client/ranks/team.h"
#include "runtime/protocol/host_environment.h"
#include "verify/probes/catalogue.h"
#include "verify/shards/shards.h"
#include "verify/trace/torch_trace.h"

namespace routerlab::cli {
namespace {

std::set<Check> chosen_checks(const VerifyOptions& options) {
  const StageInfo& stage = options.stage().info();
  const std::vector<Check> known = stage.all_checks();
  std::set<Check> chosen;
  for (const std::string& piece : split(options.checks, ',')) {
    const std::string name = lower_case(trimmed(piece));
    const bool is_group = name == "all" || name == "default";
    if (!is_group && std::ranges::count(known, name) == 0)
      throw bad_input("--checks cannot be '{}': use one of {}", piece, join(known, ", "));
    for (const Check& check : known) {
      const bool must_be_named = check == checks::dispatch || check == checks::gradients;
      if (check == name || (is_group && !must_be_named && (check != checks::warmup || name == "all")))
        chosen.insert(check);
    }
  }
  if (options.require_invariant && !stage.per_token)
    throw bad_input("--require-invariant does nothing for the {}, whose results are of a whole batch: leave it out",
                    stage.noun);
  if (options.require_invariant) chosen.insert(checks::invariance);
  if (chosen.contains(checks::dispatch) && options.expected_kernels.empty()) {
    throw bad_input("the dispatch check needs to know what should run: add --expect-kernel NAME:SIZES");
  }
  return chosen;
}

// A CPU takes too long over every batch size for a run that did not ask for them.
std::set<Device> swept_devices(const VerifyOptions& options) {
  if (!options.batch_sizes.empty()) return {};
  if (options.asks_for(checks::invariance)) return {Device::cpu, Device::gpu};
  if (options.quick || options.sweep) return {};
  return {Device::gpu};
}

std::vector<Check> required_audits(const VerifySettings& settings) {
  std::vector<Check> audits;
  if (!settings.expected_kernels.empty()) audits.emplace_back(checks::dispatch);
  for (const char* check : {checks::warmup, checks::gradients}) {
    if (settings.wants(check)) audits.emplace_back(check);
  }
  if (settings.require_invariant) audits.emplace_back(checks::invariance);
  return audits;
}

ExitCode verify(const VerifyOptions& options, const std::string& command) {
  if (options.list_tiers) {
    print_tier_list(options);
    return ExitCode::ok;
  }
  if (const auto code = options.stage().info().is_composite() ? join_ranks(options.timeout_seconds) : std::nullopt)
    return *code;
  const StageJudge& judge = options.stage().judge;
  if (!options.outputs_path.empty() && judge.info().recorded_datasets.empty())
    throw bad_input("--save-outputs does nothing for the {}, whose outputs a fixture cannot hold: leave it out",
                    judge.info().noun);
  VerifySettings settings{.judge = &judge,
                          .stage_flags = options.stage_flags,
                          .checks = chosen_checks(options),
                          .step = options.chosen_step(),
                          .quick = options.quick,
                          .require_invariant = options.require_invariant,
                          .strict = options.strict,
                          .keep_outputs = !options.outputs_path.empty()};
  // Or a kernel that writes zeros would pass for being steady, or for keeping within its buffers.
  const std::set<Check> value_checks(judge.info().value_checks.begin(), judge.info().value_checks.end());
  // A stage that is made of others cannot go on from a wrong value, so it makes them all.
  if (judge.info().is_composite() ||
      std::ranges::none_of(value_checks, [&](const Check& check) { return settings.wants(check); })) {
    for (const Check& check : value_checks) {
      if (settings.checks.insert(check).second) settings.implied_checks.insert(check);
    }
  }
  if (judge.info().is_composite() &&
      (options.probes != "default" || !options.waived_probes.empty() || !options.expected_kernels.empty())) {
    throw bad_input("the {} has no probes and lists no kernels: give that flag to the --stage of one of its steps",
                    judge.info().noun);
  }
  settings.probes = probes::parse_probe_list(judge, options.probes, "--probes");
  if (!options.waived_probes.empty())
    settings.waived_probes = probes::parse_probe_list(judge, options.waived_probes, "--waive");
  if (options.probes != "default" && !settings.wants(checks::probes) && !settings.wants(checks::races))
    throw bad_input("--probes picks among probes that --checks leaves out: add probes or races to --checks");
  settings.swept_devices = swept_devices(options);
  if (lower_case(options.failure_folder) != "none") settings.failure_folder = options.failure_folder;
  for (const std::string& text : options.expected_kernels)
    settings.expected_kernels.push_back(parse_kernel_expectation(text));
  options.require_outputs_writable({options.trace_path}, options.outputs_path);

  VerifyResults results{command, host_environment(), {}};
  if (options.shard) {
    results.shard = parse_shard(*options.shard);
    results.shard->required_audits = required_audits(settings);
    if (options.json_path.empty()) tell("note: without --json, this shard cannot be merged");
  }
  Delivery delivery;
  if (options.trace_path.empty()) {
    verify_fixtures(options, settings, results, delivery);
  } else {
    results.runs.push_back(audit_trace(options.trace_path, settings.expected_kernels));
  }
  options.publish(verify_report(results), to_json_text(results), delivery);

  // A trace without expectations is only being listed.
  if (!options.trace_path.empty() && settings.expected_kernels.empty()) return ExitCode::ok;
  return verify_exit_code(results, required_audits(settings));
}

}  // namespace
}  // namespace routerlab::cli

int main(int argc, char** argv) {
  using namespace routerlab::cli;
  CLI::App app("Checks router kernels against an FP64 reference, and against each other.", "router-verify");
  VerifyOptions options;
  add_verify_flags(app, options);
  return run_command(app, argc, argv, [&](const std::string& command) { return verify(options, command); });
}
