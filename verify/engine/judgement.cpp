#include "verify/engine/judgement.h"

#include <algorithm>
#include <utility>

namespace routerlab {

void keep_failure(std::vector<Failure>& failures, const Failure& failure) {
  size_t alike = 0;
  for (const Failure& kept : failures) {
    if (kept.check != failure.check) continue;
    if (kept.message == failure.message) return;
    ++alike;
  }
  if (alike < Judgement::failures_kept) failures.push_back(failure);
}

void renumber_token(Failure& failure, int64_t token) {
  const std::string opening = "token " + std::to_string(std::exchange(failure.token, token));
  if (failure.message.starts_with(opening))
    failure.message.replace(0, opening.size(), "token " + std::to_string(token));
}

void Judgement::merge(const Judgement& later) {
  const auto raise = [](auto& value, auto other) { value = std::max(value, other); };
  logits.count += later.logits.count;
  logit_squares += later.logit_squares;
  logits.rms = logits.count > 0 ? std::sqrt(logit_squares / static_cast<double>(logits.count)) : 0;
  raise(logits.max_absolute, later.logits.max_absolute);
  raise(logits.max_ut, later.logits.max_ut);
  raise(logits.max_ulp, later.logits.max_ulp);
  raise(logits.max_share_of_tolerance, later.logits.max_share_of_tolerance);
  routing.tokens += later.routing.tokens;
  routing.same += later.routing.same;
  routing.near_ties += later.routing.near_ties;
  routing.faults += later.routing.faults;
  raise(routing.max_near_tie_margin, later.routing.max_near_tie_margin);
  weights.count += later.weights.count;
  raise(weights.max_absolute, later.weights.max_absolute);
  raise(weights.max_relative, later.weights.max_relative);
  for (const auto& [check, count] : later.faults) faults[check] += count;
  for (const Failure& failure : later.failures) keep_failure(failures, failure);
  for (const int64_t row : later.faulty_rows) add_faulty_row(row);
  experts.insert(later.experts.begin(), later.experts.end());
  missed_experts.insert(later.missed_experts.begin(), later.missed_experts.end());
  slots.insert(later.slots.begin(), later.slots.end());
  invalid_ids += later.invalid_ids;
  unwritten_logits += later.unwritten_logits;
  non_finite_weights += later.non_finite_weights;
}

}  // namespace routerlab
