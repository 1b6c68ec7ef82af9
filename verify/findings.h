// What the checks of values found in one set of outputs.
#pragma once

#include <map>

#include "core/verify_results.h"

namespace routerlab {

struct Findings {
  static constexpr size_t failures_kept = 3;  // of each check

  LogitErrors logits;
  double logit_squares = 0;
  RoutingAgreement routing;
  WeightErrors weights;
  std::map<Check, int64_t> faults;
  std::vector<Failure> failures;

  // `message` is called only for the first few.
  template <class Message>
  void add_fault(Check check, int64_t token, int expert, Message message) {
    if (faults[check]++ < static_cast<int64_t>(failures_kept)) failures.push_back({check, 0, token, expert, message()});
  }

  // Of the rows that follow.
  void merge(const Findings& later);
};

// Adds `failure` unless the list has enough of its check, or the same one from another batch size.
void keep_failure(std::vector<Failure>& failures, const Failure& failure);

}  // namespace routerlab
