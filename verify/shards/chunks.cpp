#include "verify/shards/chunks.h"

#include <algorithm>
#include <cmath>

#include "core/support/content_hash.h"
#include "core/support/names.h"
#include "verify/engine/difference.h"
#include "verify/engine/tally.h"

namespace routerlab {
namespace {

constexpr std::string_view gap_note = "It did not run on every token: ";

void add_checks(std::vector<CheckResult>& checks, const std::vector<CheckResult>& more) {
  for (const CheckResult& later : more) {
    const auto known = std::ranges::find(checks, later.check, &CheckResult::check);
    if (known == checks.end()) {
      checks.push_back(later);
    } else if (known->verdict == Verdict::skipped && later.verdict != Verdict::skipped) {
      *known = later;
    } else if (later.verdict == Verdict::fail) {
      known->verdict = Verdict::fail;
      known->faults += later.faults;
    }
  }
}

void add_main_case(TierResult& total, const TierResult& later) {
  const auto main = std::ranges::find(total.cases, total.main_batch_size, &CaseResult::batch_size);
  const auto more = std::ranges::find(later.cases, later.main_batch_size, &CaseResult::batch_size);
  if (main == total.cases.end() || more == later.cases.end()) return;
  main->details = main->details.with_largest(more->details);
  main->rows += more->rows;
  main->outputs_hash = ContentHash().add(main->outputs_hash).add(more->outputs_hash).hex();
  accumulate(main->from_main_case, more->from_main_case);
  if (more->verdict == Verdict::fail || more->verdict == Verdict::crashed) {
    main->verdict = more->verdict;
    main->reason = more->reason;
  }
}

// "It would pass with..." holds only if every chunk that failed says so.
void add_notes(TierResult& total, const TierResult& later) {
  if (later.verdict == Verdict::fail) {
    std::erase_if(total.notes, [&](const std::string& note) {
      return is_declaration_hint(note) && std::ranges::count(later.notes, note) == 0;
    });
  }
  for (const std::string& note : later.notes) {
    if (!is_declaration_hint(note) || total.verdict != Verdict::fail) add_once(total.notes, note);
  }
}

void add_tier(TierResult& total, const TierResult& later, const StageJudge& judge) {
  if (later.verdict == Verdict::crashed || (total.cases_run > 0 && later.cases_run > 0)) {
    add_notes(total, later);
    add_checks(total.checks, later.checks);
    judge.info().sort_by_check(total.checks);
    total.details = judge.sum(total.details, later.details);
    add_main_case(total, later);
    for (const std::string& declaration : later.relies_on) add_once(total.relies_on, declaration);
    for (const Failure& failure : later.failures) keep_failure(total.failures, failure);
    for (const Fault& fault : later.faults) {
      if (std::ranges::count(total.faults, fault.kind, &Fault::kind) == 0) total.faults.push_back(fault);
    }
  } else if (total.cases_run > 0 || later.cases_run > 0) {
    // As when one shard ran on a machine without a GPU.
    const std::string cause = total.cases_run == 0 ? total.reason : later.reason;
    if (total.cases_run == 0) total = later;
    add_once(total.notes, std::string(gap_note) + cause);
  } else {
    return;
  }
  if (later.verdict == Verdict::crashed) {
    total.verdict = Verdict::crashed;
    total.reason = later.reason;
    return;
  }
  conclude_from_checks(total, judge);
  const auto gap =
      std::ranges::find_if(total.notes, [](const std::string& note) { return note.starts_with(gap_note); });
  if (gap != total.notes.end() && total.verdict == Verdict::pass) {
    total.verdict = Verdict::skipped;
    total.reason = "on some tokens, " + gap->substr(gap_note.size());
  }
}

}  // namespace

ChunkResult place_chunk(VerifyRun run, int64_t fixture, int64_t first_token) {
  for (TierResult& tier : run.tiers) {
    if (tier.verdict == Verdict::crashed && first_token > 0)
      tier.reason = fmt::format("in tokens {} to {}, {}", first_token, first_token + run.tokens - 1, tier.reason);
    for (Failure& failure : tier.failures) {
      if (failure.token >= 0) renumber_token(failure, failure.token + first_token);
    }
  }
  return {fixture, first_token, std::move(run)};
}

void fold_chunk(VerifyRun& total, const VerifyRun& chunk, const StageJudge& judge) {
  if (total.tokens == 0) total.details = chunk.details;
  total.tokens += chunk.tokens;
  total.tokens_unjudged += chunk.tokens_unjudged;
  if (total.baseline.empty()) total.baseline = chunk.baseline;
  for (const PairResult& pair : chunk.pairs) {
    if (has_crashed(total, pair.first) || has_crashed(total, pair.second)) continue;
    const auto known = std::ranges::find_if(
        total.pairs, [&](const PairResult& other) { return other.first == pair.first && other.second == pair.second; });
    if (known == total.pairs.end()) {
      total.pairs.push_back(pair);
    } else {
      accumulate(known->difference, pair.difference);
    }
  }
  for (const TierResult& tier : chunk.tiers) {
    const auto known = std::ranges::find(total.tiers, tier.name, &TierResult::name);
    if (known == total.tiers.end()) {
      total.tiers.push_back(tier);
    } else if (known->verdict != Verdict::crashed) {
      add_tier(*known, tier, judge);
    }
  }
}

bool has_crashed(const VerifyRun& run, const std::string& tier) {
  const auto found = std::ranges::find(run.tiers, tier, &TierResult::name);
  return found != run.tiers.end() && found->verdict == Verdict::crashed;
}

}  // namespace routerlab
