// Bit-for-bit comparison of two outputs for the same tokens. Any NaN equals any other.
#pragma once

#include <functional>

#include "core/results/verify_results.h"
#include "runtime/protocol/requests.h"

namespace routerlab {

class StageJudge;
class Trial;

// Adds what was found on further tokens.
void accumulate(Difference& total, const Difference& more);

struct RowComparison {
  Difference difference;
  std::optional<Failure> first;  // its token and expert, and both values in a phrase
};

// Our `row` against their row `token`.
struct RowComparer : RowComparison {
  const StageInfo& stage;
  const Returned& ours;
  const Returned& theirs;
  int64_t row = 0;
  int64_t token = 0;

  bool both_have(const std::string& name) const { return ours.tensors[name] && theirs.tensors[name]; }
  bool same_bytes(const std::string& name) const;
  // Of floats, if both have them: "token 3, `column` 5: `what` is 1.5 against 1.25".
  void compare_values(const std::string& name, std::string_view column, std::string_view what);
  // Keeps the first. `text` follows the token's number.
  void note(int expert, const std::string& text);
};

inline bool same_value(float a, float b) { return bits_of(a) == bits_of(b) || (std::isnan(a) && std::isnan(b)); }

// Every row r of `a` against row r modulo `tokens` of `b`, for the tokens that `counts`, or for all.
RowComparison compare_rows(const StageJudge& judge, const Returned& a, const Returned& b, int64_t tokens,
                           const std::function<bool(int64_t)>& counts = {});

// The same for the trial's tokens that have answers.
RowComparison compare_answers(const StageJudge& judge, const Trial& trial, const Returned& a, const Returned& b);

}  // namespace routerlab
