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

template <class Value>
void raise(Value& value, Value other) {
  value = std::max(value, other);
}

void add(LogitErrors& total, const LogitErrors& more) {
  const auto squares = [](const LogitErrors& one) { return one.rms * one.rms * static_cast<double>(one.count); };
  const int64_t count = total.count + more.count;
  if (count > 0) total.rms = std::sqrt((squares(total) + squares(more)) / static_cast<double>(count));
  total.count = count;
  raise(total.max_absolute, more.max_absolute);
  raise(total.max_ut, more.max_ut);
  raise(total.max_ulp, more.max_ulp);
  raise(total.max_share_of_tolerance, more.max_share_of_tolerance);
}

void add(RoutingAgreement& total, const RoutingAgreement& more) {
  total.tokens += more.tokens;
  total.same += more.same;
  total.near_ties += more.near_ties;
  total.faults += more.faults;
  raise(total.max_near_tie_margin, more.max_near_tie_margin);
}

void add(WeightErrors& total, const WeightErrors& more) {
  total.count += more.count;
  raise(total.max_absolute, more.max_absolute);
  raise(total.max_relative, more.max_relative);
}

template <class Value>
void add(std::optional<Value>& total, const std::optional<Value>& more) {
  if (total && more) add(*total, *more);
  if (!total) total = more;
}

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
  std::ranges::stable_sort(checks, {}, &CheckResult::check);
}

void add_main_case(TierResult& total, const TierResult& later) {
  const auto main = std::ranges::find(total.cases, total.main_batch_size, &CaseResult::batch_size);
  const auto more = std::ranges::find(later.cases, later.main_batch_size, &CaseResult::batch_size);
  if (main == total.cases.end() || more == later.cases.end()) return;
  raise(main->max_logit_error, more->max_logit_error);
  raise(main->max_weight_error, more->max_weight_error);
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

void add_tier(TierResult& total, const TierResult& later) {
  if (later.verdict == Verdict::crashed || (total.cases_run > 0 && later.cases_run > 0)) {
    add_notes(total, later);
    add_checks(total.checks, later.checks);
    add(total.logit_errors, later.logit_errors);
    add(total.routing, later.routing);
    add(total.weight_errors, later.weight_errors);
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
  conclude_from_checks(total);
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

void fold_chunk(VerifyRun& total, const VerifyRun& chunk) {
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
      add_tier(*known, tier);
    }
  }
}

bool has_crashed(const VerifyRun& run, const std::string& tier) {
  const auto found = std::ranges::find(run.tiers, tier, &TierResult::name);
  return found != run.tiers.end() && found->verdict == Verdict::crashed;
}

}  // namespace routerlab
