// The reference at each vector width, the fold of chunks, and the share of each shard.
#include "fixtures/synthesize.h"
#include "stages/route/judge/judge.h"
#include "tests/cpp/catch.h"
#include "verify/engine/stage_judge.h"
#include "verify/shards/chunks.h"
#include "verify/shards/shards.h"

namespace routerlab::testing {
namespace {

VerifyRun chunk_with(Verdict verdict, std::vector<std::string> notes = {}) {
  TierResult tier{{.name = "mine", .verdict = verdict, .reason = verdict == Verdict::pass ? "" : "its cause"}};
  if (verdict == Verdict::pass || verdict == Verdict::fail) {
    tier.cases_run = 1;
    tier.details = RouteDetails{.logit_errors = {{.count = 1}}}.packed();
    tier.checks = {{checks::logits, verdict, verdict == Verdict::fail ? 2 : 0}};
  }
  tier.notes = std::move(notes);
  return {.tokens = 10, .tiers = {tier}};
}

TierResult folded(const std::vector<VerifyRun>& chunks) {
  VerifyRun total;
  for (const VerifyRun& chunk : chunks) fold_chunk(total, chunk, judge_of("route"));
  return total.tiers.at(0);
}

TEST_CASE("every build of the reference that this CPU runs gives the plain FP64 sums", "[scale]") {
  // No size is a whole number of tiles.
  const Preset odd{"odd", {.hidden = 333, .experts = 13, .rule = {.top_k = 2}}};
  const Fixture fixture = synthesize(odd, 101, 0);
  const ReferenceLogits baseline = reference_logits(fixture.router, fixture.tokens.hidden, reference_builds().front());
  for (const ReferenceBuild& build : reference_builds()) {
    INFO(build.name);
    const ReferenceLogits logits = reference_logits(fixture.router, fixture.tokens.hidden, build);
    double worst = 0;
    for (int64_t token = 0; token < 101; ++token) {
      const std::vector<float> x = fixture.tokens.hidden.floats(token);
      for (int expert = 0; expert < 13; ++expert) {
        const std::vector<float> w = fixture.router.weight.floats(expert);
        double sum = 0;
        for (size_t i = 0; i < x.size(); ++i) sum += static_cast<double>(x[i]) * w[i];
        worst = std::max(worst, std::fabs(logits.row(token)[expert] - sum));
      }
    }
    CHECK(worst < 1e-13);
    CHECK(logits.values == baseline.values);
    CHECK(logits.tolerances == baseline.tolerances);
  }
}

TEST_CASE("a tier that did not run on some chunk never passes", "[scale]") {
  const VerifyRun ran = chunk_with(Verdict::pass);
  const VerifyRun no_gpu = chunk_with(Verdict::skipped);
  CHECK(folded({ran, ran}).verdict == Verdict::pass);
  CHECK(folded({ran, no_gpu, ran}).verdict == Verdict::skipped);
  CHECK(folded({no_gpu, ran, ran}).reason == "on some tokens, its cause");
  CHECK(folded({no_gpu, no_gpu}).reason == "its cause");
  CHECK(folded({ran, no_gpu, chunk_with(Verdict::fail)}).verdict == Verdict::fail);
}

TEST_CASE("a hint at a declaration must explain every chunk that failed", "[scale]") {
  const VerifyRun hinted = chunk_with(Verdict::fail, {"It would pass with defers_scale=True."});
  const VerifyRun wrong = chunk_with(Verdict::fail);
  CHECK(folded({chunk_with(Verdict::pass), hinted, hinted}).notes.size() == 1);
  CHECK(folded({hinted, wrong, hinted}).notes.empty());
  CHECK(folded({wrong, hinted}).notes.empty());
  CHECK(folded({wrong, hinted}).reason == "logits (4 faults)");
}

TEST_CASE("any number of shards take every chunk once, in even shares", "[scale]") {
  const std::vector<VerifyRun> runs = {{.chunk_tokens = 8192}, {}, {.chunk_tokens = 10000}};
  const std::vector<int64_t> tokens = {16385, 7, 20000};
  const std::vector<ChunkRange> all = {{0, 0, 8192}, {0, 8192, 8192}, {0, 16384, 1},
                                       {1, 0, 7},    {2, 0, 10000},   {2, 10000, 10000}};
  for (int count = 1; count <= 9; ++count) {
    std::vector<ChunkRange> taken;
    for (int index = 1; index <= count; ++index) {
      const std::vector<ChunkRange> share = chunks_of({.index = index, .count = count, .tokens = tokens}, runs);
      CHECK(std::ssize(share) <= (6 + count - 1) / count);
      taken.insert(taken.end(), share.begin(), share.end());
    }
    CHECK((taken == all));
  }
}

}  // namespace
}  // namespace routerlab::testing
