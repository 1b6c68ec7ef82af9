// Holds what a norm tier returned against the reference.
#pragma once

#include "runtime/protocol/requests.h"
#include "stages/norm/reference.h"
#include "verify/engine/judgement.h"

namespace routerlab::norm {

// Row r of the outputs is token r modulo the number of tokens. `answers` is 1 for each token that has an answer.
Judgement judge_outputs(const Reference& reference, std::span<const uint8_t> answers, const Returned& outputs);

}  // namespace routerlab::norm
