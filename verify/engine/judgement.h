// What a stage's checks of values found in one set of outputs.
#pragma once

#include <map>

#include "core/results/verify_results.h"

namespace routerlab {

struct Diagnosis {
  FaultKind kind = FaultKind::unknown;
  std::string sentence;  // empty if nothing is known beyond the kind
};

struct Judgement {
  static constexpr size_t failures_kept = 3;  // of each check

  struct Made {
    Check check;
    std::string skipped;  // why it could not be made after all
    Details errors;       // the tier's details get the worst of all cases
  };
  std::vector<Made> made;
  Details largest;   // the case's details
  Details declared;  // the tier's details get those of its main case

  std::map<Check, int64_t> faults;
  std::vector<Failure> failures;
  std::vector<Finding> findings;
  std::vector<int64_t> faulty_rows;  // rising
  std::vector<std::string> places;   // within those rows: "experts 0-31"
  bool leans = false;                // each value is within its bounds, and together they lean one way
  bool has_invalid_ids = false;      // which the next kernel would index with

  void add_faulty_row(int64_t row) {
    if (faulty_rows.empty() || faulty_rows.back() != row) faulty_rows.push_back(row);
  }
  // As few as show the fault.
  std::vector<int64_t> telling_rows() const {
    constexpr int64_t few = 24;
    return {faulty_rows.begin(),
            leans ? faulty_rows.end() : faulty_rows.begin() + std::min(few, std::ssize(faulty_rows))};
  }

  // `message` is called only for the first few. With a token, it opens with "token N".
  template <class Message>
  void add_fault(const Check& check, int64_t token, int expert, Message message) {
    if (faults[check]++ < static_cast<int64_t>(failures_kept)) failures.push_back({check, 0, token, expert, message()});
  }
  // Of the rows that follow.
  void add_faults(const Judgement& later);
};

// Also in its message, which opens with the number.
void renumber_token(Failure& failure, int64_t token);

// Adds `failure` unless the list has enough of its check, or the same one from another batch size.
void keep_failure(std::vector<Failure>& failures, const Failure& failure);

}  // namespace routerlab
