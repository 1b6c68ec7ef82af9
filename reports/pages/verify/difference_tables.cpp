#include "reports/pages/verify/difference_tables.h"

#include <algorithm>
#include <set>

#include "core/support/names.h"
#include "reports/pages/sections.h"

namespace routerlab {
namespace {

constexpr size_t most_pairs_in_a_list = 10;

Table difference_table(std::vector<Column> leading, const StageInfo& stage) {
  Table table{std::move(leading)};
  table.add_numbers({stage.value_noun + "s\ndiffering", "max ULP", "max abs."});
  if (stage.chooses_experts) table.add_numbers({"tokens\nrerouted", "other\nchanges"});
  return table;
}

double share(int64_t part, int64_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

// `routed` is false where ids were not compared, which a count of zero would hide.
std::vector<Cell> difference_row(std::vector<Cell> row, const Difference& difference, const StageInfo& stage,
                                 bool routed) {
  if (difference.identical()) {
    row.push_back({"same bits"});
    return row;
  }
  if (difference.values > 0) {
    row.insert(row.end(), {{short_number(100 * share(difference.values_differing, difference.values)) + "%"},
                           {fmt::format("{} {}", ulp_text(difference.max_ulp), name_of(difference.ulp_dtype))},
                           {short_number(difference.max_absolute)}});
  } else {
    row.insert(row.end(), 3, {absent});
  }
  if (!stage.chooses_experts) return row;
  const bool known = routed || difference.rerouted > 0;
  row.push_back({known ? fmt::format("{} of {}", difference.rerouted, difference.tokens) : absent,
                 difference.rerouted > 0 ? Tone::caution : Tone::plain});
  const std::string others = fmt::format("{} / {}", difference.reordered, difference.reweighted);
  row.push_back({known || difference.reordered + difference.reweighted > 0 ? others : absent});
  return row;
}

constexpr const char* other_changes_legend = "Other changes: tokens with the same experts, reordered / reweighted.";

Difference worst_of(const std::vector<const CaseResult*>& group) {
  Difference worst = group.front()->from_main_case;
  for (const CaseResult* result : group) {
    const Difference& other = result->from_main_case;
    if (share(other.values_differing, other.values) > share(worst.values_differing, worst.values)) {
      worst.values_differing = other.values_differing;
      worst.values = other.values;
    }
    if (std::pair(other.rerouted, other.tokens) > std::pair(worst.rerouted, worst.tokens)) {
      worst.rerouted = other.rerouted;
      worst.tokens = other.tokens;
    }
    worst.max_ulp = std::max(worst.max_ulp, other.max_ulp);
    worst.max_absolute = std::max(worst.max_absolute, other.max_absolute);
    worst.reordered = std::max(worst.reordered, other.reordered);
    worst.reweighted = std::max(worst.reweighted, other.reweighted);
  }
  return worst;
}

bool has_routing(const VerifyRun& run, const std::string& name) {
  const auto found = std::ranges::find(run.tiers, name, &TierResult::name);
  return found != run.tiers.end() && report_of(run.stage).has_judged_experts(found->details);
}

bool both_routed(const VerifyRun& run, const PairResult& pair) {
  return has_routing(run, pair.first) && has_routing(run, pair.second);
}

void add_pair_list(Document& document, const VerifyRun& run) {
  const StageInfo& stage = stage_of(run.stage);
  Table table = difference_table({{"pair", Content::prose}}, stage);
  for (const PairResult& pair : run.pairs) {
    table.rows.push_back(difference_row({{fmt::format("{} vs {}", pair.first, pair.second)}}, pair.difference, stage,
                                        both_routed(run, pair)));
  }
  document.table(std::move(table));
  if (stage.chooses_experts) document.paragraph(other_changes_legend);
}

std::string matrix_ulp_text(const Difference& difference) {
  if (difference.identical()) return "=";
  if (difference.values == 0) return absent;
  const DType type = difference.ulp_dtype;
  return ulp_text(difference.max_ulp) + (type == DType::bf16 ? "b" : type == DType::fp16 ? "h" : "");
}

void add_pair_matrix(Document& document, const VerifyRun& run) {
  std::map<std::string, size_t> numbers;
  Table table{{{"tier"}}};
  for (const TierResult& tier : run.tiers) {
    const auto involves = [&](const PairResult& pair) { return pair.first == tier.name || pair.second == tier.name; };
    if (!std::ranges::any_of(run.pairs, involves)) continue;
    const size_t number = table.columns.size();
    numbers[tier.name] = number;
    table.columns.push_back({std::to_string(number), Content::numbers});
    table.rows.push_back({{fmt::format("{} {}", number, tier.name)}});
  }
  for (size_t i = 0; i < table.rows.size(); ++i) {
    table.rows[i].resize(table.columns.size(), {absent});
    table.rows[i][i + 1] = {};
  }
  for (const PairResult& pair : run.pairs) {
    if (!numbers.contains(pair.first) || !numbers.contains(pair.second)) continue;
    const auto [low, high] = std::minmax(numbers[pair.first], numbers[pair.second]);
    table.rows[low - 1][high] = {matrix_ulp_text(pair.difference)};
    const int64_t rerouted = pair.difference.rerouted;
    if (rerouted > 0 || both_routed(run, pair)) table.rows[high - 1][low] = {std::to_string(rerouted)};
  }
  document.table(std::move(table));
  const StageInfo& stage = stage_of(run.stage);
  document.paragraph(fmt::format(
      "Above the diagonal: the largest {} difference in ULPs of the coarser type (b: bf16, h: fp16, else fp32), or "
      "= for the same bits.{} A dash: nothing to compare.",
      stage.value_noun, stage.chooses_experts ? " Below it: tokens sent to other experts." : ""));
}

}  // namespace

std::string ulp_text(int64_t ulps) {
  if (ulps < 100000) return std::to_string(ulps);
  const std::vector<std::string> parts = split(fmt::format("{:.1e}", static_cast<double>(ulps)), '+');
  return parts[0] + std::to_string(std::stoi(parts[1]));
}

void add_batch_differences(Document& document, const VerifyRun& run) {
  const StageInfo& stage = stage_of(run.stage);
  Table table = difference_table({{"tier"}, {"M"}}, stage);
  Remarks remarks;
  for (const TierResult& tier : run.tiers) {
    if (!tier.batch_invariant) continue;
    std::vector<CaseResult> cases = by_batch_size(tier.cases);
    std::erase_if(cases, [](const CaseResult& result) { return result.from_main_case.tokens == 0; });
    if (cases.empty() && !tier.invariance) continue;  // its stage compares in a way of its own
    if (*tier.batch_invariant) {
      std::set<int64_t> sizes;
      for (const CaseResult& result : cases) sizes.insert(result.batch_size);
      std::vector<std::string> ways;
      if (tier.invariance) {
        for (const BitClass& one : tier.invariance->classes)
          sizes.insert(one.batch_sizes.begin(), one.batch_sizes.end());
        for (const Rebatching& one : tier.invariance->rebatchings) ways.push_back(one.name);
      }
      remarks.add(tier.name,
                  fmt::format("the same bits at M = {}{}{}", batch_sizes_text(std::vector(sizes.begin(), sizes.end())),
                              ways.empty() ? "" : ", and no change with ", join(ways, ", ")));
      continue;
    }
    remarks.add(tier.name, fmt::format("not invariant; the table compares with M = {}", tier.main_batch_size));
    const auto outcome = [](const CaseResult& result) {
      const Difference& difference = result.from_main_case;
      return difference.identical() ? std::nullopt : std::optional(difference.ulp_dtype);
    };
    for (const auto& group : group_neighbours(cases, outcome)) {
      table.rows.push_back(difference_row({{tier.name}, {batch_sizes_text(group)}}, worst_of(group), stage,
                                          has_routing(run, tier.name)));
    }
  }
  if (remarks.lines().empty()) return;
  document.heading(2, "Across batch sizes");
  document.list(remarks.lines());
  if (table.rows.empty()) return;
  document.table(std::move(table));
  document.paragraph(fmt::format("A row gives the worst of its batch sizes.{}",
                                 stage.chooses_experts ? std::string(" ") + other_changes_legend : ""));
}

void add_declined_cases(Document& document, const VerifyRun& run) {
  Remarks remarks;
  for (const TierResult& tier : run.tiers) {
    // The verdict already says why a tier ran nothing.
    if (tier.cases_run == 0) continue;
    const std::vector<CaseResult> cases = by_batch_size(tier.cases);
    const auto outcome = [](const CaseResult& result) { return std::pair(result.verdict, result.reason); };
    for (const auto& group : group_neighbours(cases, outcome)) {
      const CaseResult& first = *group.front();
      if (gave_outputs(first)) continue;
      const std::string what = first.verdict == Verdict::unsupported ? "declined" : name_of(first.verdict);
      const bool told = first.reason.empty() || first.reason == tier.reason;
      remarks.add(tier.name,
                  fmt::format("{} at M = {}{}", what, batch_sizes_text(group), told ? "" : ": " + first.reason));
    }
  }
  if (remarks.lines().empty()) return;
  document.heading(2, "Cases that did not run");
  document.list(remarks.lines());
}

void add_tier_pairs(Document& document, const VerifyRun& run) {
  if (run.pairs.empty()) return;
  document.heading(2, "Between tiers");
  if (run.pairs.size() <= most_pairs_in_a_list) {
    add_pair_list(document, run);
  } else {
    add_pair_matrix(document, run);
  }
}

}  // namespace routerlab
