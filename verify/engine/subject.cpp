#include "verify/engine/subject.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/support/names.h"
#include "core/support/progress.h"
#include "verify/engine/saved_failure.h"
#include "verify/probes/catalogue.h"

namespace routerlab {

std::string size_list(const std::set<int64_t>& batch_sizes) { return fmt::format("{}", fmt::join(batch_sizes, ",")); }

std::string place_text(const Case& which, const std::string& how) {
  std::vector<std::string> parts = {fmt::format("at M = {}", which.batch_size), which.variant.label, how};
  std::erase(parts, "");
  return join(parts, ", ");
}

void Subject::open(const ListedTier& tier, Trial& trial) {
  if (tier.is_recording()) return;
  show_progress("loading " + tier.name);
  const std::optional<TierInfo> opened = open_tier(worker, trial, tier, stage, settings.step, result);
  off_stage = !opened && result.verdict == Verdict::unsupported;
  lost = !opened;
  if (lost) return;
  info = *opened;
  result.declares_invariant = info.batch_invariant;
  for (const std::string& warning : info.warnings) add_once(result.notes, "Warning: " + warning);
  for (const auto& [probe, reason] : info.preconditions)
    probes::require_probe(judge, probe, "a precondition of " + tier.name);
}

Case Subject::case_at(int64_t batch_size, const Variant& variant) const {
  const std::string asked =
      stage.is_second(info.stage.value_or("")) ? stage.pair->second : settings.step.value_or(stage.name);
  return {result.name, variant.step.empty() ? asked : variant.step, batch_size, settings.launch, variant};
}

std::vector<Case> Subject::cases_at(const Trial& trial, int64_t batch_size) const {
  std::vector<Case> cases;
  for (const Variant& variant : trial.variants(batch_size)) {
    if (variant.step.empty() || info.does(variant.step)) cases.push_back(case_at(batch_size, variant));
  }
  return cases;
}

std::string Subject::declines(Workload& workload, const Case& which) const {
  return worker.on(workload.problem(which)).declines(which);
}

RunReply Subject::run(Workload& workload, const Case& which, const Launches& launches) const {
  const std::shared_ptr<const Problem> problem = workload.problem(which);
  RunReply reply = worker.on(problem).run(which, launches);
  judge.tidy(reply, *problem);
  return reply;
}

std::vector<std::vector<KernelLaunch>> Subject::kernels(Workload& workload, const std::vector<Case>& cases) {
  std::vector<std::vector<KernelLaunch>> launched;
  try {
    std::vector<int64_t> sizes;  // that share a problem, and so one trace
    for (const Case& which : cases) {
      sizes.push_back(which.batch_size);
      if (stage.per_token && &which != &cases.back()) continue;
      std::ranges::move(worker.on(workload.problem(which)).kernels(which, std::exchange(sizes, {})),
                        std::back_inserter(launched));
    }
  } catch (const NotMeasurable& cause) {
    add_once(result.notes, fmt::format("Its kernels were not listed: {}.", cause.what()));
    return {};
  }
  return launched;
}

bool Subject::count_ordinary(const Judgement& judgement, int64_t batch_size) {
  for (const auto& [check, count] : judgement.faults) {
    if (settings.wants(check)) wrong_on_fixture.insert(check);
  }
  return tally.add(judgement, batch_size);
}

std::vector<int64_t> Subject::sizes_run() const {
  std::vector<int64_t> sizes;
  for (const CaseResult& one : result.cases) {
    if (one.rows > 0) sizes.push_back(one.batch_size);
  }
  return sizes;
}

std::vector<int64_t> Subject::sizes_near(std::initializer_list<int64_t> limits) const {
  const std::vector<int64_t> all = sizes_run();
  std::set<int64_t> chosen;
  for (const int64_t limit : limits) {
    const auto beyond = std::ranges::upper_bound(all, limit);
    if (!all.empty()) chosen.insert(beyond == all.begin() ? all.front() : *(beyond - 1));
  }
  return {chosen.begin(), chosen.end()};
}

std::vector<int64_t> Subject::telling_sizes() const {
  if (!on_gpu()) return settings.quick ? sizes_near({17}) : sizes_near({1, 32});
  if (settings.quick) return sizes_near({16, 129});
  std::vector<int64_t> sizes = sizes_near({1, 8, 129});
  std::set<std::string> reached;
  for (const bool chosen : {true, false}) {
    for (const CaseResult& one : result.cases) {
      if (!one.kernels || one.rows == 0 || (std::ranges::count(sizes, one.batch_size) > 0) != chosen) continue;
      bool is_new = false;
      for (const KernelLaunch& kernel : *one.kernels) is_new |= reached.insert(kernel.name).second;
      constexpr size_t most_sizes = 8;
      if (is_new && !chosen && sizes.size() < most_sizes && one.batch_size <= 8192) sizes.push_back(one.batch_size);
    }
  }
  std::ranges::sort(sizes);
  return sizes;
}

SizeOutcomes Subject::case_outcomes(const std::vector<Check>& checks) const {
  SizeOutcomes outcomes;
  for (const int64_t size : sizes_run())
    outcomes[size] = std::ranges::any_of(checks, [&](const Check& check) { return tally.failed_at(check, size); });
  return outcomes;
}

bool Subject::can_go_on_after(const TierCrash& crash) const {
  if (dynamic_cast<const TierHang*>(&crash) != nullptr) return false;
  return dynamic_cast<const TierError*>(&crash) != nullptr || !worker.is_caller();
}

WrongAt Subject::trying(Trial& trial, const Case& which, std::function<bool(const Case&)> is_wrong) {
  return [this, &trial, which, is_wrong = std::move(is_wrong),
          ended = false](int64_t size) mutable -> std::optional<bool> {
    try {
      const bool exists = std::ranges::count(trial.variants(size), which.variant) > 0;
      if (ended || !exists || !declines(trial, which.at(size)).empty()) return std::nullopt;
      show_progress(fmt::format("finding where {} is wrong: M = {}", result.name, size));
      return is_wrong(which.at(size));
    } catch (const TierCrash& crash) {
      ended = !can_go_on_after(crash);
      return true;
    }
  };
}

std::string Subject::find_wrong_sizes(Trial& trial, const RunReply& failed) {
  const WrongAt wrong_at = trying(trial, failed.which, [&](const Case& which) {
    const int64_t count =
        stage.per_token ? (failed.outputs.rows + which.batch_size - 1) / which.batch_size : failed.launches;
    return !trial.judge(run(trial, which, {.count = count})).faults.empty();
  });
  SizeOutcomes tried = {{failed.which.batch_size, true}};
  for (const int64_t size : sizes_run()) {
    if (const std::optional<bool> is_wrong = tried.contains(size) ? std::nullopt : wrong_at(size))
      tried[size] = *is_wrong;
  }
  return wrong_sizes_text(tried, wrong_at);
}

bool Subject::has_fault(FaultKind kind) const { return std::ranges::count(result.faults, kind, &Fault::kind) > 0; }

void Subject::add_fault(Fault fault, const std::function<Fixture()>& evidence, const ReplayFlags& flags) {
  if (evidence && !settings.failure_folder.empty()) save_failure(*this, evidence(), flags, fault);
  result.faults.push_back(std::move(fault));
}

void Subject::mark_crashed(const std::string& reason) {
  if (result.verdict == Verdict::crashed) return;
  result.verdict = Verdict::crashed;
  result.reason = reason;
}

TierResult Subject::conclude() {
  if (result.cases_run == 0 && result.verdict != Verdict::crashed) return result;
  if (result.device != Device::recording && !stage.is_composite()) {
    tally.skip(checks::probes, "no probe ran");
    tally.skip(checks::races, on_gpu() ? "no probe ran" : "they are provoked on a GPU only");
  }
  if (result.verdict != Verdict::crashed) audit_dispatch(result, settings.expected_kernels);
  tally.finish();
  // A race can look like any other fault, and no other fault passes for a race.
  std::ranges::stable_partition(result.faults, [](const Fault& fault) { return fault.kind == FaultKind::races; });
  for (const CheckResult& check : result.checks) {
    if (check.verdict == Verdict::fail && (check.check == checks::dispatch || check.check == checks::warmup))
      add_fault({FaultKind::dispatch, check.check});
  }
  judge.conclude(*this, result);
  return result;
}

}  // namespace routerlab
