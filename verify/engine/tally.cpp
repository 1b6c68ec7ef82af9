#include "verify/engine/tally.h"

#include <algorithm>

#include "core/support/names.h"

namespace routerlab {
namespace {

template <class Value>
void raise(Value& value, Value other) {
  value = std::max(value, other);
}

void keep_worst(std::optional<LogitErrors>& worst, const LogitErrors& errors) {
  if (!worst) worst = errors;
  // An rms over a few rows is noise.
  if (errors.count >= worst->count) raise(worst->rms, errors.rms);
  raise(worst->max_absolute, errors.max_absolute);
  raise(worst->max_ut, errors.max_ut);
  raise(worst->max_ulp, errors.max_ulp);
  raise(worst->max_share_of_tolerance, errors.max_share_of_tolerance);
}

void keep_worst(std::optional<RoutingAgreement>& worst, const RoutingAgreement& agreement) {
  if (!worst || agreement.faults > worst->faults ||
      (agreement.faults == worst->faults && agreement.tokens == worst->tokens &&
       agreement.near_ties > worst->near_ties)) {
    worst = agreement;
  }
}

void keep_worst(std::optional<WeightErrors>& worst, const WeightErrors& errors) {
  if (!worst) worst = errors;
  raise(worst->max_absolute, errors.max_absolute);
  raise(worst->max_relative, errors.max_relative);
}

// Probes have tokens of their own.
bool has_judged_values(const TierResult& result) {
  return result.logit_errors || result.routing || result.weight_errors ||
         std::ranges::count(result.probes, Verdict::pass, &ProbeResult::verdict) > 0;
}

}  // namespace

bool Tally::add(const Judgement& judgement, const Outputs& outputs, int64_t batch_size) {
  const auto record = [&](Check check, const Matrix& returned, const char* what, int64_t judged, auto& worst,
                          const auto& found) {
    if (!returned) return skip(check, fmt::format("it gives no {}", what));
    if (judged == 0) return skip(check, "no token has one right answer");
    ran(check);
    if (wanted_.contains(check)) keep_worst(worst, found);
  };
  record(Check::logits, outputs.logits, "logits", judgement.logits.count, result_.logit_errors, judgement.logits);
  record(Check::routing, outputs.ids, "ids", judgement.routing.tokens, result_.routing, judgement.routing);
  record(Check::weights, outputs.weights, "weights", judgement.weights.count, result_.weight_errors, judgement.weights);

  bool failed = false;
  for (Failure failure : judgement.failures) {
    failure.batch_size = batch_size;
    fail(failure, judgement.faults.at(failure.check));
    failed |= wanted_.contains(failure.check);
  }
  return failed;
}

void Tally::ran(Check check, std::string detail) {
  CheckResult& result = checks_[check];
  if (result.verdict == Verdict::skipped) result = {check, Verdict::pass};
  if (!detail.empty()) result.detail = std::move(detail);
}

void Tally::skip(Check check, std::string reason) {
  checks_.try_emplace(check, CheckResult{check, Verdict::skipped, 0, std::move(reason)});
}

void Tally::fail(const Failure& failure, int64_t faults) {
  if (!wanted_.contains(failure.check)) return;
  ran(failure.check);
  failed_cases_.emplace(failure.check, failure.batch_size);
  CheckResult& result = checks_[failure.check];
  result.verdict = Verdict::fail;
  raise(result.faults, faults);  // of the worst case, since cases share their tokens
  keep_failure(result_.failures, failure);
}

void Tally::finish() {
  for (const auto& [check, result] : checks_) {
    if (wanted_.contains(check) && (result.verdict == Verdict::fail || !implied_.contains(check)))
      result_.checks.push_back(result);
  }
  std::sort(result_.checks.begin(), result_.checks.end(),
            [](const auto& a, const auto& b) { return a.check < b.check; });
  if (result_.verdict != Verdict::crashed) conclude_from_checks(result_);
}

void conclude_from_checks(TierResult& result) {
  std::vector<std::string> failed;
  std::vector<std::string> skipped;
  for (const CheckResult& check : result.checks) {
    if (check.verdict == Verdict::fail)
      failed.push_back(fmt::format("{} ({})", name_of(check.check), counted(check.faults, "fault")));
    if (check.verdict == Verdict::skipped) skipped.push_back(fmt::format("{}: {}", name_of(check.check), check.detail));
  }
  if (!failed.empty()) {
    result.verdict = Verdict::fail;
    result.reason = join(failed, ", ");
  } else if (skipped.size() == result.checks.size()) {
    result.verdict = Verdict::skipped;
    result.reason = "no check could be made. " + join(skipped, "; ");
  } else if (!has_judged_values(result)) {
    result.verdict = Verdict::skipped;
    result.reason = "no value was checked: it ran on no token that has one right answer";
  } else if (!result.unread.empty()) {
    result.verdict = Verdict::skipped;
    result.reason = fmt::format("{} was not checked. Only logits, expert_ids and expert_weights are read: rename it",
                                join(result.unread, ", "));
  } else {
    result.verdict = Verdict::pass;
    result.reason.clear();
  }
}

}  // namespace routerlab
