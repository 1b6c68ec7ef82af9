// The checks of logits, routing and weights against FP64.
#pragma once

#include "stages/route/judge/reference_logits.h"
#include "stages/route/judge/reference_routing.h"
#include "verify/engine/judgement.h"

namespace routerlab {

// What outputs are judged against. Row r of them is token r modulo the number of tokens.
struct Truth {
  const Router& router;
  const Tokens& tokens;
  const ReferenceLogits& logits;

  int32_t token_id(int64_t token) const { return router.hash_table ? tokens.token_ids.row<int32_t>(token)[0] : 0; }
  TokenRouting routing(int64_t token) const { return reference_routing(router, logits.row(token), token_id(token)); }
};

// `declared` stands in for the outputs' own declaration, so that others can be tried.
Judgement judge(const Truth& truth, const Outputs& outputs, const Declaration& declared);
inline Judgement judge(const Truth& truth, const Outputs& outputs) {
  return judge(truth, outputs, outputs.declaration);
}

}  // namespace routerlab
