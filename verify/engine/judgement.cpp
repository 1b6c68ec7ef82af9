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

void Judgement::add_faults(const Judgement& later) {
  for (const auto& [check, count] : later.faults) faults[check] += count;
  for (const Failure& failure : later.failures) keep_failure(failures, failure);
  for (const int64_t row : later.faulty_rows) add_faulty_row(row);
  has_invalid_ids |= later.has_invalid_ids;
}

}  // namespace routerlab
