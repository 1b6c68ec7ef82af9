// Verifying a fixture a chunk at a time, and adding the chunks up. docs/scale.md says what each chunk is checked for.
#pragma once

#include "core/results/verify_results.h"

namespace routerlab {

class StageJudge;

// The fewest that are verified at a time. It does not depend on the machine, so neither do the results.
constexpr int64_t usual_chunk_tokens = 8192;

// Gives the failures of `run`, which saw only the tokens from `first_token` on, the fixture's token numbers.
ChunkResult place_chunk(VerifyRun run, int64_t fixture, int64_t first_token);

// Call it in the order of the tokens. A tier's results end at its first crash, whether or not later chunks ran it.
void fold_chunk(VerifyRun& total, const VerifyRun& chunk, const StageJudge& judge);

bool has_crashed(const VerifyRun& run, const std::string& tier);

}  // namespace routerlab
