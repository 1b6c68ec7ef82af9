// The judge of an exchange. Rows may arrive in any order, so each is told by what it holds.
#pragma once

#include "stages/layout/shapes.h"

namespace routerlab::layer {

// What one rank received.
struct Receipt {
  std::vector<int64_t> tokens;  // of each row
  // Of each row, the first that is just like it. Which of those came from which token cannot be told.
  std::vector<int64_t> first_twin;
  Matrix ids;  // local ones
  std::string fault;
};

// `received` has local ids, and no row without one. A token must arrive once on each rank that holds one of its
// experts, with its slots in their places. The weight of a slot whose id is -1 may be anything.
Receipt judge_arrivals(const RoutedTokens& batch, const ExpertPlacement& placed, int rank,
                       const RoutedTokens& received);

// What the ranks gave a combine, in the order of their arrivals: [N, H], or with `by_slot` unweighted [N, k H].
struct Contributions {
  const std::vector<Receipt>& receipts;
  const std::vector<Matrix>& rows;
  bool by_slot = false;
};

// The sum for one token and rank, with each product and addition in fp32 and in slot order, rounded once.
Matrix partial_sums(const RoutedTokens& batch, const Receipt& receipt, const Matrix& slot_rows);

struct SumVerdicts {
  std::vector<std::string> faults;  // for each rank, of the tokens that it holds
  double share_of_tolerance = 0;
};

// `out` is [M, H]. `precision` is the type in which the tier says that it adds.
SumVerdicts judge_sums(const RoutedTokens& batch, const std::vector<TokenShare>& shares, const Contributions& given,
                       const Matrix& out, DType precision);

}  // namespace routerlab::layer
