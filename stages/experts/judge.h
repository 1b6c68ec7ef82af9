// Holds a sample of a tier's rows against the reference.
#pragma once

#include "runtime/protocol/requests.h"
#include "stages/experts/bank.h"
#include "stages/experts/inputs.h"
#include "verify/engine/judgement.h"

namespace routerlab::experts {

// All that decides the right outputs.
struct Question {
  std::shared_ptr<Bank> bank;
  Share share;
  Inputs inputs;
  int64_t budget = 0;  // of tokens to judge, beside those at the edges of experts and tiles

  // False if its row or a weight is not finite.
  bool has_answer(int64_t token) const;
};

// To which the tier may round on its way: bf16, unless it declares a finer type.
DType precision_of(const Returned& outputs);

// The right rows of some tokens' slots.
class RightRows {
 public:
  RightRows(const Question& question, std::span<const int64_t> tokens, DType precision);
  // Of the token at this place among them: one for each slot.
  std::span<const Term> terms(int64_t place) const { return std::span(terms_).subspan(place * top_k_, top_k_); }

 private:
  int64_t top_k_;
  std::vector<std::shared_ptr<const SlotRow>> rows_;
  std::vector<Term> terms_;
};

struct RowErrors {
  int64_t values = 0;
  double error_squares = 0, exact_squares = 0, largest = 0, share = 0;  // of the values that are finite
  std::vector<int64_t> wrong_columns;
  std::string first_wrong;  // ", column 5: out is 1.5, and FP64 gives 1.25 (tolerance 0.01)"
};

RowErrors measure_row(std::span<const Term> terms, const Returned& outputs, int64_t row);

// The tokens that are judged when `rows` are launched in batches of `batch_size`, rising. Row r is token r modulo
// their number.
std::vector<int64_t> tokens_to_judge(const Question& question, int64_t rows, int64_t batch_size);

// Of `out` [rows, H], `slot_rows` [rows, k H], or both. Its details are rms_error and max_error, both over the rms of
// the right outputs, max_share_of_tolerance, rows_judged and experts_judged.
Judgement judge_outputs(const Question& question, const Returned& outputs, int64_t batch_size);

}  // namespace routerlab::experts
