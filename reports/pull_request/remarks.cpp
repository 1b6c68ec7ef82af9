#include "reports/pull_request/remarks.h"

#include <algorithm>

#include "core/support/names.h"
#include "reports/pages/sections.h"
#include "reports/pages/verify/verdict_summary.h"
#include "reports/print/printable.h"
#include "reports/pull_request/conclusion.h"

namespace routerlab {
namespace {

constexpr size_t longest_remark = 300;

std::string difference_text(const Contest& contest, const Difference& difference) {
  const StageInfo& stage = stage_of(contest.run->stage);
  const std::string both = fmt::format("{} and {}", contest.candidate.label, contest.baseline.label);
  if (difference.identical()) return both + " give the same bits.";
  if (stage.chooses_experts) {
    return fmt::format("{} choose {} {}.", both,
                       difference.rerouted == 0
                           ? "the same experts for all"
                           : fmt::format("different experts for {} of", with_commas(difference.rerouted)),
                       counted(difference.tokens, "token"));
  }
  return fmt::format("{} differ in {} of {}, by up to {}.", both, with_commas(difference.values_differing),
                     counted(difference.values, stage.value_noun), short_number(difference.max_absolute));
}

std::vector<std::string> failure_remarks(const Side& side) {
  std::vector<std::string> lines;
  if (side.standing == Standing::unverified) lines.push_back(side.label + " is not verified: " + side.why);
  if (const TierResult* tier = side.failure.tier) {
    const Fault fault = tier->faults.empty() ? Fault{} : tier->faults.front();
    const auto probe = std::ranges::find(tier->probes, fault.found_by, &ProbeResult::name);
    if (probe != tier->probes.end()) {
      lines.push_back(fmt::format("{} fails the {} probe{}: {}", side.label, probe->name,
                                  probe->baseline_fails_too ? ", as the baseline does" : "", last_line(probe->detail)));
    } else if (!tier->failures.empty()) {
      const Failure& first = tier->failures.front();
      lines.push_back(fmt::format("{} fails the {} check at {}: {}", side.label, first.check,
                                  counted(first.batch_size, "token"), first.message));
    }
    if (!fault.diagnosis.empty()) lines.push_back("Likely cause: " + fault.diagnosis);
  }
  return lines;
}

std::vector<std::string> peer_remarks(const std::vector<Contest>& contests) {
  std::vector<std::string> troubled, baselines, lines;
  bool any_tried = false, any_quicker = false;
  for (const Contest& contest : contests) {
    if (contest.candidate.standing != Standing::verified) continue;
    add_once(baselines, contest.baseline.label);
    for (const Side& peer : contest.peers) {
      any_tried |= peer.standing != Standing::failed;
      if (peer.standing == Standing::failed) add_once(troubled, peer.label);
    }
    for (const ProfiledTier& tier : contest.run->tiers) {
      any_tried |= tier.reason == no_quicker;
      if (tier.reason.starts_with(not_compared)) add_once(troubled, tier.name);
    }
    for (const Bout& bout : bouts_of(contest, contest.method)) any_quicker |= bout.peer != nullptr;
  }
  if (!troubled.empty()) {
    lines.push_back(fmt::format("Left out of the comparison, having failed or taken too long to compile: {}.",
                                few_text(troubled, 4, "installed kernel")));
  }
  if (any_quicker || baselines.empty() || (!any_tried && !troubled.empty())) return lines;
  lines.push_back(any_tried
                      ? fmt::format("No other kernel that was tried beats {}.", few_text(baselines, 2, "baseline"))
                      : "No other library's kernel was timed.");
  return lines;
}

}  // namespace

std::vector<std::string> limits_of(const Side& side) {
  if (side.checked.tier == nullptr) return {};
  const TierResult& tier = *side.checked.tier;
  std::vector<std::string> lines;
  for (const auto& [exemption, words] : {std::pair(Exemption::waived, "had these edge cases waived"),
                                         {Exemption::precondition, "declares that it never meets these edge cases"}}) {
    std::vector<std::string> names;
    for (const ProbeResult& probe : tier.probes) {
      if (probe.exemption == exemption) names.push_back(probe.name);
    }
    if (!names.empty()) lines.push_back(fmt::format("{} {}: {}.", side.label, words, join(names, ", ")));
  }
  for (const Finding& finding : tier.findings)
    lines.push_back(fmt::format("{} has a limit ({}): {}", side.label, finding.name, finding.text));
  for (const std::string& cost : declaration_costs(tier)) lines.push_back(fmt::format("{} {}.", side.label, cost));
  return lines;
}

std::vector<std::string> remarks_on(const std::vector<Contest>& contests) {
  enum Rank { failure, warning, limit, peer, agreement, ranks };
  std::array<std::vector<std::string>, ranks> remarks;
  for (const Contest& contest : contests) {
    const auto add = [&](Rank rank, const std::vector<std::string>& lines) {
      for (const std::string& line : lines) add_once(remarks.at(rank), clipped_line(line, longest_remark));
    };
    add(failure, failure_remarks(contest.candidate));
    if (contest.baseline.standing == Standing::failed)
      add(failure, {fmt::format("{} FAILED {}", contest.baseline.label, contest.baseline.why)});
    for (const ProfiledTier& tier : contest.run->tiers) {
      if (is_objection(tier)) add(failure, {fmt::format("Warning: {} FAILED: {}", tier.name, tier.reason)});
    }
    for (const std::string& text : contest.run->warnings) add(warning, {"Warning: " + text});
    add(limit, limits_of(contest.candidate));
    if (contests.size() == 1 && contest.candidate.standing != Standing::failed) add(agreement, agreement_of(contest));
  }
  remarks.at(peer) = peer_remarks(contests);
  std::vector<std::string> all;
  for (const std::vector<std::string>& some : remarks) all.insert(all.end(), some.begin(), some.end());
  return all;
}

std::vector<std::string> agreement_of(const Contest& contest) {
  const VerifyRun* run = contest.candidate.checked.run;
  if (run == nullptr) return {};
  for (const PairResult& pair : run->pairs) {
    if (std::minmax(pair.first, pair.second) == std::minmax(contest.baseline.name, contest.candidate.name))
      return {difference_text(contest, pair.difference)};
  }
  return {};
}

}  // namespace routerlab
