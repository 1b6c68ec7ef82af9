#include "reports/pages/verify/fault_report.h"

#include <algorithm>
#include "core/support/names.h"
#include "reports/pages/sections.h"

namespace routerlab {
namespace {

std::string outcome_text(const ProbeResult& probe) {
  if (probe.exemption == Exemption::precondition) return "ruled out by a precondition of the tier";
  if (probe.exemption == Exemption::waived) return "waived";
  if (probe.verdict == Verdict::unsupported) return "declined";
  if (probe.finding) return "a finding";
  return name_of(probe.verdict) + (probe.baseline_fails_too ? ", as in the baseline" : "");
}

template <class Wanted>
std::string probe_names(const TierResult& tier, Wanted wanted) {
  std::vector<std::string> names;
  for (const ProbeResult& probe : tier.probes) {
    if (wanted(probe)) names.push_back(probe.name + (probe.baseline_fails_too ? " (baseline too)" : ""));
  }
  return names.empty() ? absent : join(names, ", ");
}

bool failed(const ProbeResult& probe) { return probe.failed() && !probe.finding; }

std::vector<Cell> probe_row(const TierResult& tier) {
  const auto exempt = [&](Exemption exemption) {
    return Cell{probe_names(tier, [=](const ProbeResult& probe) { return probe.exemption == exemption; }),
                Tone::caution};
  };
  const auto passed = std::ranges::count(tier.probes, Verdict::pass, &ProbeResult::verdict);
  return {{tier.name},
          {fmt::format("{} of {}", passed, tier.probes.size())},
          {probe_names(tier, failed), std::ranges::any_of(tier.probes, failed) ? Tone::bad : Tone::plain},
          exempt(Exemption::precondition),
          exempt(Exemption::waived)};
}

std::string fault_kinds_text(const TierResult& tier) {
  std::vector<std::string> kinds;
  for (const Fault& fault : tier.faults) add_once(kinds, name_of(fault.kind));
  if (kinds.size() < 2) return join(kinds, "");
  return fmt::format("{}, and also {}", kinds.front(), join({kinds.begin() + 1, kinds.end()}, ", "));
}

}  // namespace

bool errors_mislead(const TierResult& tier) {
  const auto is_wrong_value = [&](const CheckResult& one) {
    return one.verdict == Verdict::fail && stage_of(tier.stage).is_value_check(one.check);
  };
  return has_failed(tier) && std::ranges::none_of(tier.checks, is_wrong_value);
}

std::vector<Details> telling_errors(const TierResult& tier) {
  return errors_mislead(tier) ? std::vector<Details>{} : std::vector{tier.details};
}

std::string replay_text(const Fault& fault) {
  return fault.replay.starts_with("routerlab.") ? fault.replay : continued_command(fault.replay);
}

void add_faults(Document& document, const VerifyRun& run) {
  if (std::ranges::all_of(run.tiers, [](const TierResult& tier) { return tier.faults.empty(); })) return;
  document.heading(2, "Kinds of fault");
  for (const TierResult& tier : run.tiers) {
    if (tier.faults.empty()) continue;
    document.paragraph(fmt::format("{}: {}", tier.name, fault_kinds_text(tier)), Tone::bad);
    std::vector<std::string> lines;
    std::vector<std::string> commands;
    for (const auto& alike :
         group_neighbours(tier.faults, [](const Fault& f) { return std::pair(f.kind, f.diagnosis); })) {
      std::vector<std::string> finders;
      for (const Fault* fault : alike) {
        finders.push_back(fault->found_by);
        if (!fault->replay.empty()) add_once(commands, replay_text(*fault));
      }
      const Fault& first = *alike.front();
      lines.push_back(fmt::format("{}, found by {}.{}{}", name_of(first.kind), join(finders, ", "),
                                  first.diagnosis.empty() ? "" : " ", first.diagnosis));
    }
    document.list(std::move(lines));
    if (!commands.empty()) document.code(join(commands, "\n"));
  }
}

void add_probes(Document& document, const VerifyRun& run) {
  Table table{{{"tier"},
               {"passed", Content::numbers},
               {"failed", Content::prose},
               {"preconditions", Content::prose},
               {"waived", Content::prose}}};
  Remarks remarks;
  for (const TierResult& tier : run.tiers) {
    if (tier.probes.empty()) continue;
    table.rows.push_back(probe_row(tier));
    const auto remark_on = [&](const ProbeResult& probe) {
      return probe.detail.empty() || probe.detail == already_wrong
                 ? std::string()
                 : outcome_text(probe) + ": " + first_and_last_line(probe.detail);
    };
    for (const auto& group : group_neighbours(tier.probes, remark_on)) {
      std::vector<std::string> names;
      for (const ProbeResult* probe : group) names.push_back(probe->name);
      if (const std::string told = remark_on(*group.front()); !told.empty())
        remarks.add(tier.name, fmt::format("{}, {}", join(names, ", "), told));
    }
    if (const auto echoes = std::ranges::count(tier.probes, already_wrong, &ProbeResult::detail); echoes > 0)
      remarks.add(tier.name, fmt::format("{} told nothing: {}", counted(echoes, "probe"), already_wrong));
  }
  if (table.rows.empty()) return;
  document.heading(2, run.baseline.empty() ? "Probes" : fmt::format("Probes (baseline: {})", run.baseline));
  document.table(std::move(table));
  document.list(remarks.lines());
}

}  // namespace routerlab
