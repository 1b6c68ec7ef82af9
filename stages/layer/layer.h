// One layer's weights and tokens, and the problem that each step is given for some of them.
#pragma once

#include "stages/align/call.h"
#include "stages/experts/trial.h"
#include "stages/layout/call.h"
#include "stages/layout/results.h"

namespace routerlab::layer {

// What one rank's experts are given.
struct Arrival {
  experts::Share share;
  int experts = 0;  // that it holds
  experts::Inputs inputs;
};

// A batch's tokens are rows 0 to M - 1, and wrap round `usable`.
struct Layer {
  Fixture fixture;
  std::vector<int64_t> usable;  // its tokens that have answers
  std::shared_ptr<Trial> norm;  // of the same tokens. Null for a recording that starts at the hidden states
  std::shared_ptr<experts::Bank> bank;
  int64_t judged_rows = 0;
  Parallelism parallelism;
  int block_size = 0;
  LaunchSettings launch;
  bool strict = false;

  int top_k() const { return fixture.router.rule.top_k; }
  int experts() const { return bank->all().spec.experts; }
  int hidden() const { return bank->all().spec.hidden; }
  // The one with the most ranks comes first.
  std::vector<ExpertPlacement> placings() const;
  std::vector<TokenShare> shares(int64_t batch_size, const ExpertPlacement& placed) const;
  // The fixture's number for each of these rows.
  std::vector<int64_t> tokens_at(int64_t first, int64_t count) const;

  std::shared_ptr<Trial> router_on(std::span<const int64_t> tokens, const Matrix& rows) const;
  // Of the rank that holds `share` of the batch. For combine, `slot_rows` are those of the whole batch.
  std::shared_ptr<LayoutCall> sending(LayoutStep step, const RoutedTokens& batch, const ExpertPlacement& placed,
                                      int rank, const TokenShare& share, const Matrix& slot_rows = {}) const;
  // `rows` are of the batch.
  Arrival arrival(const RoutedTokens& batch, const ExpertPlacement& placed, int rank,
                  std::span<const int64_t> rows) const;
  std::shared_ptr<align::Call> aligning(const Arrival& arrived) const;
  std::shared_ptr<Trial> experts_on(Arrival arrived) const;
};

// "rank 3 of 8"
std::string rank_text(int rank, int ranks);
// "8 ranks", or "8 ranks round-robin".
std::string ranks_text(const ExpertPlacement& placed);

// The rows of the batch that have an expert on that rank. Rising.
std::vector<int64_t> rows_for(const RoutedTokens& batch, const ExpertPlacement& placed, int rank);

// For a combine of partial sums: each rank's first slot of a token stands for that rank, with a weight of 1.
RoutedTokens with_a_slot_for_each_rank(RoutedTokens batch, const ExpertPlacement& placed);

}  // namespace routerlab::layer
