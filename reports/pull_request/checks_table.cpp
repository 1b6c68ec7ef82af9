#include "reports/pull_request/checks_table.h"

#include <algorithm>
#include <set>

#include "core/support/names.h"
#include "reports/pages/kernel_table.h"
#include "reports/pages/sections.h"
#include "reports/pages/verify/fault_report.h"
#include "reports/print/printable.h"
#include "reports/pull_request/conclusion.h"

namespace routerlab {
namespace {

// All that the contests know of one tier.
struct Dossier {
  const Side* side;  // with the worst standing
  std::vector<const TierResult*> results, other_shapes, traces;
  std::vector<std::string> kernels;
};

void add_result(std::vector<const TierResult*>& results, const TierResult* one) {
  if (one != nullptr && std::ranges::count(results, one) == 0) results.push_back(one);
}

Dossier& add_side(std::vector<Dossier>& all, const Contest& contest, const Side& side) {
  const auto known = std::ranges::find(all, side.name, [](const Dossier& one) { return one.side->name; });
  Dossier& dossier = known == all.end() ? all.emplace_back(Dossier{&side}) : *known;
  if (side.standing > dossier.side->standing) dossier.side = &side;
  add_result(dossier.results, side.checked.tier);
  for (const Checked& other : side.other_shapes) add_result(dossier.other_shapes, other.tier);
  const std::vector<Bout> spans = bouts_of(contest, Method::span);
  for (const std::string& stage : spans.empty() ? std::vector<std::string>() : contest.stages) {
    const Timing* timing = contest.run->find(side.name, stage, Method::span, spans.front().batch_size);
    for (const KernelLaunch& kernel : timing != nullptr ? timing->kernels : std::vector<KernelLaunch>()) {
      const std::string name = short_kernel_name(kernel.name, 36);
      add_once(dossier.kernels, name.substr(0, name.find('<')));
    }
  }
  return dossier;
}

Cell verdict_row(const Dossier& tier) {
  if (tier.side->standing == Standing::verified) return {"pass", Tone::good};
  return tier.side->standing == Standing::failed ? Cell{"FAILED", Tone::bad} : Cell{"NOT VERIFIED", Tone::caution};
}

Cell counts_cell(int64_t passed, int64_t failed, int64_t all, const char* others) {
  if (all == 0) return {absent};
  if (passed == all) return {fmt::format("all {} pass", all), Tone::good};
  return {fmt::format("{} pass{}{}", passed, failed > 0 ? fmt::format(", {} FAIL", failed) : "",
                      all > passed + failed ? fmt::format(", {} {}", all - passed - failed, others) : ""),
          failed > 0 ? Tone::bad : Tone::plain};
}

Cell probes_row(const Dossier& tier) {
  int64_t passed = 0, failed = 0, all = 0;
  bool has_findings = false;
  for (const TierResult* result : tier.results) {
    for (const ProbeResult& probe : result->probes) {
      ++all;
      passed += probe.verdict == Verdict::pass ? 1 : 0;
      failed += probe.failed() && !probe.finding ? 1 : 0;
      has_findings |= probe.finding;
    }
  }
  return counts_cell(passed, failed, all, has_findings ? "not run or noted below" : "not run");
}

Cell shapes_row(const Dossier& tier) {
  const auto& all = tier.other_shapes;
  return counts_cell(std::ranges::count(all, Verdict::pass, &TierResult::verdict),
                     std::ranges::count_if(all, [](const TierResult* one) { return has_failed(*one); }),
                     std::ssize(all), "not run");
}

Cell invariance_row(const Dossier& tier) {
  std::set<int64_t> sizes;
  for (const TierResult* result : tier.results) {
    if (!result->batch_invariant) continue;
    if (!*result->batch_invariant) return {"no", result->declares_invariant ? Tone::bad : Tone::plain};
    for (const CaseResult& one : result->cases) {
      if (gave_outputs(one) && one.batch_size > 0) sizes.insert(one.batch_size);
    }
    if (!result->invariance) continue;
    for (const BitClass& one : result->invariance->classes)
      sizes.insert(one.batch_sizes.begin(), one.batch_sizes.end());
  }
  if (sizes.empty()) return {absent};
  return {fmt::format("yes: same bits at {} from {} to {}", counted(std::ssize(sizes), "size"), *sizes.begin(),
                      *sizes.rbegin())};
}

// "'k' ran at M = 1-3, 8, 16-17, 32, 64, 128". The folded part has the sizes.
std::string without_long_list(const std::string& detail) {
  std::vector<std::string> parts = split(detail, ';');
  for (std::string& part : parts) {
    const size_t sizes = part.rfind("M = ");
    if (sizes != std::string::npos && part.size() - sizes > 24) part = part.substr(0, sizes) + "each size checked";
  }
  return clipped_line(join(parts, ";"), 160);
}

// A failure in any result, else a check that could not be made, else `pass` or the check's own words.
Cell audit_cell(const std::vector<const TierResult*>& results, const Check& audit, const char* pass = nullptr) {
  Cell cell{absent};
  for (const TierResult* result : results) {
    const auto check = std::ranges::find(result->checks, audit, &CheckResult::check);
    if (check == result->checks.end()) continue;
    const std::string detail = clipped_line(check->detail, 80);
    if (check->verdict == Verdict::fail) return {"NO" + (detail.empty() ? "" : ": " + detail), Tone::bad};
    if (check->verdict != Verdict::pass) cell = {"not checked: " + detail, Tone::caution};
    if (cell.text == absent) cell = {pass != nullptr ? pass : "yes: " + without_long_list(check->detail)};
  }
  return cell;
}

Cell kernels_row(const Dossier& tier) { return {tier.kernels.empty() ? absent : few_text(tier.kernels, 4, "kernel")}; }

void add_row(Table& table, const std::string& question, const std::vector<Dossier>& tiers,
             const std::function<Cell(const Dossier&)>& answer) {
  std::vector<Cell> row = {{question}};
  for (const Dossier& tier : tiers) row.push_back(answer(tier));
  if (std::ranges::count(row, absent, &Cell::text) < std::ssize(tiers)) table.rows.push_back(std::move(row));
}

}  // namespace

Table checks_table(const std::vector<const Contest*>& contests, bool with_peers, size_t most_tiers) {
  std::vector<Dossier> tiers;
  for (const Contest* contest : contests) {
    add_side(tiers, *contest, contest->baseline);
    add_side(tiers, *contest, contest->candidate).traces = contest->traces;
    for (const Side& peer : contest->peers) {
      if (with_peers) add_side(tiers, *contest, peer);
    }
  }
  if (tiers.size() > most_tiers) {
    std::ranges::stable_sort(tiers, std::greater(), [](const Dossier& one) { return one.side->standing; });
    tiers.resize(most_tiers);
  }
  Table table{{{"check"}}};
  for (const Dossier& tier : tiers) table.columns.push_back({tier.side->label});
  add_row(table, "verification", tiers, verdict_row);
  const bool of_several = std::ranges::any_of(tiers, [](const Dossier& one) { return one.results.size() > 1; });
  for (const Figure& figure :
       report_of(contests.front()->run->stage).figures(of_several ? Place::layers : Place::pull_request)) {
    add_row(table, figure.name(), tiers, [&](const Dossier& tier) {
      std::vector<Details> errors;
      for (const TierResult* result : tier.results)
        std::ranges::copy(telling_errors(*result), std::back_inserter(errors));
      return figure.cell(errors);
    });
  }
  add_row(table, "edge cases and races", tiers, probes_row);
  add_row(table, "other shapes", tiers, shapes_row);
  add_row(table, "batch-invariant", tiers, invariance_row);
  add_row(table, "compiles only in its warm-up", tiers,
          [](const Dossier& tier) { return audit_cell(tier.results, checks::warmup, "yes"); });
  add_row(table, "launches the expected kernel", tiers,
          [](const Dossier& tier) { return audit_cell(tier.results, checks::dispatch); });
  add_row(table, "launches it in a profiler trace", tiers,
          [](const Dossier& tier) { return audit_cell(tier.traces, checks::dispatch); });
  add_row(table, "kernels of the smallest batch", tiers, kernels_row);
  return table;
}

}  // namespace routerlab
