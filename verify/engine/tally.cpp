#include "verify/engine/tally.h"

#include <algorithm>

#include "core/support/names.h"

namespace routerlab {

bool Tally::add(const Judgement& judgement, int64_t batch_size) {
  for (const Judgement::Made& made : judgement.made) {
    if (!made.skipped.empty()) {
      skip(made.check, made.skipped);
      continue;
    }
    ran(made.check);
    if (settings_.wants(made.check)) result_.details = settings_.judge->worst(result_.details, made.errors);
  }
  for (const Finding& finding : judgement.findings) add_finding(finding);
  bool failed = false;
  for (Failure failure : judgement.failures) {
    failure.batch_size = batch_size;
    fail(failure, judgement.faults.at(failure.check));
    failed |= settings_.wants(failure.check);
  }
  return failed;
}

void Tally::add_finding(const Finding& finding) {
  if (std::ranges::count(result_.findings, finding.name, &Finding::name) == 0) result_.findings.push_back(finding);
}

void Tally::ran(const Check& check, std::string detail) {
  CheckResult& result = checks_[check];
  if (result.verdict == Verdict::skipped) result = {check, Verdict::pass};
  if (!detail.empty()) result.detail = std::move(detail);
}

void Tally::skip(const Check& check, std::string reason) {
  checks_.try_emplace(check, CheckResult{check, Verdict::skipped, 0, std::move(reason)});
}

void Tally::fail(const Failure& failure, int64_t faults) {
  if (!settings_.wants(failure.check)) return;
  ran(failure.check);
  failed_cases_.emplace(failure.check, failure.batch_size);
  CheckResult& result = checks_[failure.check];
  result.verdict = Verdict::fail;
  raise_to(result.faults, faults);  // of the worst case, since cases share their tokens
  keep_failure(result_.failures, failure);
}

void Tally::finish() {
  for (const auto& [check, result] : checks_) {
    if (settings_.wants(check) && (result.verdict == Verdict::fail || !settings_.implied_checks.contains(check)))
      result_.checks.push_back(result);
  }
  settings_.judge->info().sort_by_check(result_.checks);
  if (result_.verdict != Verdict::crashed) conclude_from_checks(result_, *settings_.judge);
}

void conclude_from_checks(TierResult& result, const StageJudge& judge) {
  std::vector<std::string> failed;
  std::vector<std::string> skipped;
  // Probes have tokens of their own.
  const bool has_judged_values = judge.has_judged_values(result.details) ||
                                 std::ranges::count(result.probes, Verdict::pass, &ProbeResult::verdict) > 0;
  for (const CheckResult& check : result.checks) {
    if (check.verdict == Verdict::fail)
      failed.push_back(fmt::format("{} ({})", check.check, counted(check.faults, "fault")));
    if (check.verdict == Verdict::skipped) skipped.push_back(fmt::format("{}: {}", check.check, check.detail));
  }
  if (!failed.empty()) {
    result.verdict = Verdict::fail;
    result.reason = join(failed, ", ");
  } else if (skipped.size() == result.checks.size()) {
    result.verdict = Verdict::skipped;
    result.reason = "no check could be made. " + join(skipped, "; ");
  } else if (!has_judged_values) {
    result.verdict = Verdict::skipped;
    result.reason = "no value was checked: it ran on no token that has one right answer";
  } else if (!result.unread.empty()) {
    result.verdict = Verdict::skipped;
    result.reason = fmt::format("{} was not checked. Only {} are read: rename it", join(result.unread, ", "),
                                judge.info().recorded_datasets);
  } else {
    result.verdict = Verdict::pass;
    result.reason.clear();
  }
}

}  // namespace routerlab
