// The checks of logits, routing and weights against FP64.
#pragma once

#include <set>

#include "stages/route/info.h"
#include "stages/route/judge/reference_logits.h"
#include "stages/route/judge/reference_routing.h"
#include "stages/route/results.h"
#include "verify/engine/judgement.h"

namespace routerlab {

struct RouteJudgement : Judgement {
  LogitErrors logits;
  double logit_squares = 0;
  RoutingAgreement routing;
  WeightErrors weights;
  std::set<int64_t> experts, missed_experts, slots;  // where the faults lie
  std::optional<double> weight_bias;                 // if it leans. All the rows that show that are faulty
  bool has_unwritten_logits = false;                 // or NaN
  bool has_non_finite_weights = false;

  // Of the rows that follow.
  void merge(const RouteJudgement& later);
};

// What outputs are judged against. Row r of them is token r modulo the number of tokens.
struct Truth {
  const Router& router;
  const Tokens& tokens;
  const ReferenceLogits& logits;

  // False where its ids are listed, by a hash table or as given.
  bool ranks(int64_t token) const {
    return !tokens.given_ids && (!router.hash_table || takes_image_bias(router, token_id(token)));
  }
  int32_t token_id(int64_t token) const { return tokens.token_ids ? tokens.token_ids.row<int32_t>(token)[0] : 0; }
  TokenRouting routing(int64_t token) const { return routing(token, logits.row(token)); }
  // As if the token had these logits.
  TokenRouting routing(int64_t token, std::span<const double> others) const {
    return reference_routing(router, others, token_id(token),
                             tokens.given_ids ? tokens.given_ids.row<int32_t>(token) : std::span<const int32_t>());
  }
};

// `declared` stands in for the outputs' own declaration, so that others can be tried.
RouteJudgement judge(const Truth& truth, const Outputs& outputs, const Declaration& declared);
inline RouteJudgement judge(const Truth& truth, const Outputs& outputs) {
  return judge(truth, outputs, outputs.declaration);
}

}  // namespace routerlab
