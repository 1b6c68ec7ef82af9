// What the checks of values found in one set of outputs.
#pragma once

#include <map>

#include "core/verify_results.h"

namespace routerlab {

struct Findings {
  static constexpr size_t failures_kept = 3;  // of each check
  static constexpr int64_t rows_kept = 24;

  LogitErrors logits;
  double logit_squares = 0;
  RoutingAgreement routing;
  WeightErrors weights;
  std::map<Check, int64_t> faults;
  std::vector<Failure> failures;
  std::vector<int64_t> faulty_rows;  // the first few
  // Among the faults.
  int64_t invalid_ids = 0;
  int64_t unwritten_logits = 0;  // or NaN
  int64_t non_finite_weights = 0;

  void add_faulty_row(int64_t row) {
    if (std::ssize(faulty_rows) < rows_kept && (faulty_rows.empty() || faulty_rows.back() != row))
      faulty_rows.push_back(row);
  }

  // `message` is called only for the first few.
  template <class Message>
  void add_fault(Check check, int64_t token, int expert, Message message) {
    if (faults[check]++ < static_cast<int64_t>(failures_kept)) failures.push_back({check, 0, token, expert, message()});
  }

  // Of the rows that follow.
  void merge(const Findings& later);
};

// Also in its message, which opens with the number.
void renumber_token(Failure& failure, int64_t token);

// Adds `failure` unless the list has enough of its check, or the same one from another batch size.
void keep_failure(std::vector<Failure>& failures, const Failure& failure);

}  // namespace routerlab
