#include "reports/pages/verify/invariance_report.h"

#include <algorithm>
#include <cctype>

#include "core/support/names.h"
#include "reports/pages/kernel_table.h"
#include "reports/pages/sections.h"
#include "reports/pages/verify/difference_tables.h"

namespace routerlab {
namespace {

constexpr size_t most_classes_shown = 12;

bool varies(const TierResult& tier) { return tier.invariance && tier.batch_invariant == false; }

Table counts_table(const Column& first, const StageInfo& stage) {
  Table table{{first}};
  table.add_numbers({stage.value_noun + "s"});
  if (stage.chooses_experts) table.add_numbers({"order", "expert\nsets", "weights"});
  return table;
}

void add_counts(std::vector<Cell>& row, const Difference& difference, const TierResult& tier) {
  row.push_back(
      {difference.values > 0 ? fmt::format("{} of {}", difference.values_differing, difference.values) : absent});
  const StageInfo& stage = stage_of(tier.stage);
  if (!stage.chooses_experts) return;
  const StageReport& report = report_of(tier.stage);
  const bool routes =
      report.has_judged_experts(tier.details) || !stage.is_first(tier.stage) || !report.has_errors(tier.details);
  const auto count = [&](int64_t tokens) { return routes ? std::to_string(tokens) : absent; };
  row.push_back({count(difference.reordered)});
  row.push_back({routes ? fmt::format("{} of {}", difference.rerouted, difference.tokens) : absent,
                 difference.rerouted > 0 ? Tone::caution : Tone::plain});
  row.push_back({count(difference.reweighted)});
}

Cell kernels_cell(const BitClass& one) {
  const auto listed = [&](size_t width) {
    std::vector<std::string> names;
    for (const std::string& name : one.kernels) add_once(names, short_kernel_name(name, width));
    constexpr size_t most = 4;
    if (names.size() > most) {
      names[most - 1] = fmt::format("and {} more", names.size() - most + 1);
      names.resize(most);
    }
    return names.empty() ? absent : join(names, ", ");
  };
  return {listed(80), Tone::plain, listed(28)};
}

// Unlike a run of cases, a class is known only by its sizes, so they are listed until that takes a line.
std::string class_sizes_text(const BitClass& one) {
  std::string whole = format_number_list(one.batch_sizes);
  constexpr size_t longest = 60;
  if (whole.size() <= longest) return whole;
  return fmt::format("{}, ... {} ({} sizes)", whole.substr(0, whole.rfind(',', longest / 2)), one.batch_sizes.back(),
                     one.batch_sizes.size());
}

void add_classes(Document& document, const TierResult& tier) {
  const std::vector<BitClass>& classes = tier.invariance->classes;
  Table table = counts_table({"M", Content::prose}, stage_of(tier.stage));
  table.columns.push_back({"kernels", Content::prose});
  for (size_t i = 0; i < std::min(classes.size(), most_classes_shown); ++i) {
    std::vector<Cell>& row = table.rows.emplace_back(std::vector<Cell>{{class_sizes_text(classes[i])}});
    if (i == 0) {
      row.resize(table.columns.size() - 1, {"="});
    } else {
      add_counts(row, classes[i].from_first_class, tier);
    }
    row.push_back(kernels_cell(classes[i]));
  }
  document.table(std::move(table));
  if (classes.size() > most_classes_shown)
    document.paragraph(fmt::format("The JSON has the other {} classes.", classes.size() - most_classes_shown));
}

// Neighbouring bins are joined beyond the first few, where one bit more says little.
std::string histogram_text(const std::vector<int64_t>& bins) {
  std::vector<std::string> parts;
  for (size_t first = 0; first < bins.size();) {
    const size_t end = std::min(bins.size(), first < 5 ? first + 1 : first + 4);
    int64_t count = 0;
    for (size_t bin = first; bin < end; ++bin) count += bins[bin];
    const int64_t low = first == 0 ? 0 : int64_t{1} << (first - 1);
    const int64_t high = (int64_t{1} << (end - 1)) - 1;
    if (count > 0)
      parts.push_back(
          fmt::format("{}{}: {}", ulp_text(low), low < high ? "-" + ulp_text(high) : "", with_commas(count)));
    first = end;
  }
  return join(parts, "; ");
}

void add_tier(Document& document, const TierResult& tier, Origin origin) {
  const InvarianceAudit& audit = *tier.invariance;
  const StageInfo& stage = stage_of(tier.stage);
  document.paragraph(
      fmt::format("{}: {} of batch sizes with the same bits.", tier.name,
                  audit.classes.size() == 1 ? "1 class" : fmt::format("{} classes", audit.classes.size())));
  add_classes(document, tier);

  Table table = counts_table({"the same tokens"}, stage);
  std::vector<std::string> steady;
  for (const Rebatching& one : audit.rebatchings) {
    if (one.difference.identical()) {
      steady.push_back(one.name);
    } else {
      add_counts(table.rows.emplace_back(std::vector<Cell>{{one.name}}), one.difference, tier);
    }
  }
  document.table(std::move(table));

  std::vector<std::string> facts;
  if (!steady.empty()) facts.push_back("No change with: " + join(steady, ", "));
  if (!audit.ulp_histogram.empty()) {
    facts.push_back(
        fmt::format("{}s by ULPs from the first class: {}", stage.value_noun, histogram_text(audit.ulp_histogram)));
    facts.back()[0] = static_cast<char>(std::toupper(facts.back()[0]));
  }
  if (audit.tokens > 0 && stage.chooses_experts && !stage.is_second(tier.stage)) {
    facts.push_back(fmt::format("{} of {} {}tokens ({}%) have a margin small enough for the largest difference to flip",
                                with_commas(audit.tokens_at_risk), with_commas(audit.tokens),
                                origin == Origin::unknown ? "" : name_of(origin) + " ",
                                short_number(100.0 * static_cast<double>(audit.tokens_at_risk) / audit.tokens)));
  }
  document.list(std::move(facts));
}

}  // namespace

void add_invariance_audit(Document& document, const VerifyRun& run) {
  if (std::ranges::none_of(run.tiers, varies)) return;
  document.heading(2, "Classes of batch sizes");
  const StageInfo& stage = stage_of(run.stage);
  document.paragraph(fmt::format(
      "Each size is one launch of the {}. A class's largest size is compared with the first class. The columns count "
      "{}s that differ{}.",
      stage.chooses_experts ? "tokens with the smallest margins" : "same tokens", stage.value_noun,
      stage.chooses_experts ? ", and tokens with another order, set or weights" : ""));
  for (const TierResult& tier : run.tiers) {
    if (varies(tier)) add_tier(document, tier, run.fixture.origin);
  }
}

}  // namespace routerlab
