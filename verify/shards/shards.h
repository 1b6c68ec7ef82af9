// Splitting a run into shards, and putting their results together again (docs/scale.md).
#pragma once

#include <string_view>

#include "core/results/verify_results.h"

namespace routerlab {

constexpr int max_shards = 100'000;

// "I/N", with I from 1 to N. Throws bad_input.
Shard parse_shard(std::string_view text);

struct ChunkRange {
  int64_t fixture = 0;
  int64_t first_token = 0;
  int64_t tokens = 0;

  bool operator==(const ChunkRange&) const = default;
};

// In order. A shard's chunks are neighbours, so that it opens few files. `runs` give each fixture's chunk_tokens.
std::vector<ChunkRange> chunks_of(const Shard& shard, const std::vector<VerifyRun>& runs);

struct ShardFile {
  std::string path;
  VerifyResults results;
};

// In any order. Throws bad_input unless they are different shards of one run. Where some are missing, the result lists
// them, and no tier passes on a fixture that was not wholly checked.
VerifyResults merge_shards(std::vector<ShardFile> files);

// Calls a tier skipped if it passed on only some of the tokens.
void withhold_passes(VerifyRun& run, int64_t wanted_tokens, std::string_view cause);

}  // namespace routerlab
