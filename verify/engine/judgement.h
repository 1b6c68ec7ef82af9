// What the checks of values found in one set of outputs.
#pragma once

#include <map>
#include <set>

#include "core/results/verify_results.h"

namespace routerlab {

struct Judgement {
  static constexpr size_t failures_kept = 3;  // of each check

  LogitErrors logits;
  double logit_squares = 0;
  RoutingAgreement routing;
  WeightErrors weights;
  std::map<Check, int64_t> faults;
  std::vector<Failure> failures;
  // Where the faults lie.
  std::vector<int64_t> faulty_rows;  // rising
  std::set<int64_t> experts, missed_experts, slots;
  // Set if each weight is within its bounds, and together they lean one way. All the rows that show it are faulty.
  std::optional<double> weight_bias;
  // Among the faults.
  int64_t invalid_ids = 0;
  int64_t unwritten_logits = 0;  // or NaN
  int64_t non_finite_weights = 0;

  void add_faulty_row(int64_t row) {
    if (faulty_rows.empty() || faulty_rows.back() != row) faulty_rows.push_back(row);
  }

  // As few as show the fault.
  std::vector<int64_t> telling_rows() const {
    constexpr int64_t few = 24;
    return {faulty_rows.begin(),
            weight_bias ? faulty_rows.end() : faulty_rows.begin() + std::min(few, std::ssize(faulty_rows))};
  }

  // `message` is called only for the first few.
  template <class Message>
  void add_fault(Check check, int64_t token, int expert, Message message) {
    if (faults[check]++ < static_cast<int64_t>(failures_kept)) failures.push_back({check, 0, token, expert, message()});
  }

  // Of the rows that follow.
  void merge(const Judgement& later);
};

// Also in its message, which opens with the number.
void renumber_token(Failure& failure, int64_t token);

// Adds `failure` unless the list has enough of its check, or the same one from another batch size.
void keep_failure(std::vector<Failure>& failures, const Failure& failure);

}  // namespace routerlab
