#include "stages/layout/report/load_report.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/support/names.h"
#include "reports/pages/sections.h"

namespace routerlab {
namespace {

constexpr int most_ranks_listed = 64;
constexpr int bar_columns = 24;

int64_t total(const std::vector<int64_t>& values) { return std::accumulate(values.begin(), values.end(), int64_t{0}); }

std::string megabytes(int64_t bytes) { return fmt::format("{:.2f}", static_cast<double>(bytes) / 1e6); }
std::string imbalance_text(double imbalance) { return imbalance > 0 ? fmt::format("{:.2f}", imbalance) : absent; }

// `value` on a scale of `steps`, where only zero is drawn as nothing.
int64_t steps_of(int64_t value, int64_t largest, int steps) {
  return value == 0 ? 0 : std::max<int64_t>(1, (2 * value * steps + largest) / (2 * largest));
}

// A column of text for each expert.
std::string skyline(const std::vector<int64_t>& pairs) {
  constexpr std::array heights = {".", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  constexpr size_t per_line = 64;
  const int64_t largest = std::ranges::max(pairs);
  std::string text;
  for (size_t expert = 0; expert < pairs.size(); ++expert) {
    if (expert % per_line == 0) text += fmt::format("{}{:4} ", expert == 0 ? "" : "\n", expert);
    text += heights[steps_of(pairs[expert], largest, heights.size() - 1)];
  }
  return text;
}

void add_experts(Document& document, const Load& load) {
  const std::vector<int64_t>& pairs = load.expert_pairs;
  const auto busiest = std::ranges::max_element(pairs);
  const auto idlest = std::ranges::min_element(pairs);
  document.paragraph(fmt::format(
      "{} make {} of a token and an expert. Expert {} has the most, {}, which is {} times the mean; expert {} has the "
      "fewest, {}. Experts with none: {}. By id:",
      counted(load.tokens, "token"), counted(total(pairs), "pair"), busiest - pairs.begin(), with_commas(*busiest),
      imbalance_text(load.expert_imbalance), idlest - pairs.begin(), with_commas(*idlest),
      std::ranges::count(pairs, 0)));
  document.code(skyline(pairs));
}

Table numbers_table(const char* first, const std::vector<std::string>& titles) {
  Table table{{{first}}};
  table.add_numbers(titles);
  return table;
}

// "8", or "8 round-robin" where a run has both placements.
std::string ranks_text(const RankLoad& ranks, const RunLoad& load) {
  const bool both = ranks.ranks > 1 && load.parallelism.placements.size() > 1;
  return both ? fmt::format("{} {}", ranks.ranks, name_of(ranks.placement)) : std::to_string(ranks.ranks);
}

void add_summary(Document& document, const RunLoad& load) {
  Table table = numbers_table("ranks", {"imbalance", "ranks\nper token", "dispatch\nMB in all", "most from\none rank",
                                        "combine\nMB in all", "most from\none rank"});
  std::vector<std::string> sizes;
  for (const BatchImbalance& batches : load.by_ranks.front().by_batch_size)
    sizes.push_back(std::to_string(batches.batch_size));
  Table by_size = numbers_table("ranks", sizes);
  for (const RankLoad& ranks : load.by_ranks) {
    const Cell label{ranks_text(ranks, load)};
    table.rows.push_back({label,
                          {imbalance_text(ranks.imbalance)},
                          {fmt::format("{:.2f}", static_cast<double>(total(ranks.tokens)) / load.tokens)},
                          {megabytes(total(ranks.dispatch_bytes))},
                          {megabytes(std::ranges::max(ranks.dispatch_bytes))},
                          {megabytes(total(ranks.combine_bytes))},
                          {megabytes(std::ranges::max(ranks.combine_bytes))}});
    if (ranks.ranks == 1 || sizes.empty()) continue;
    std::vector<Cell>& row = by_size.rows.emplace_back(std::vector{label});
    for (const BatchImbalance& batches : ranks.by_batch_size) row.push_back({imbalance_text(batches.mean)});
  }
  if (load.fixture.spec.hidden == 0) {  // so no row has a size
    table.columns.resize(3);
    for (std::vector<Cell>& row : table.rows) row.resize(3);
  }
  document.paragraph(
      "Imbalance is the busiest rank's pairs over the mean. Bytes are those of padded rows that leave their rank: in "
      "dispatch, one for each token and rank; in combine, one for each pair.");
  document.table(std::move(table));
  if (by_size.rows.empty()) return;
  document.paragraph("A step waits for its busiest rank. The mean imbalance within steps of this many tokens in all:");
  document.table(std::move(by_size));
}

void add_ranks(Document& document, const RankLoad& load, bool has_bytes) {
  document.heading(2, fmt::format("Each of {} ranks, {}", load.ranks, name_of(load.placement)));
  Table table = numbers_table("rank", {"experts", "tokens", "dispatch\nMB sent", "combine\nMB sent", "pairs"});
  table.columns.push_back({"share of the busiest"});
  const int64_t busiest = std::ranges::max(load.pairs);
  for (int rank = 0; rank < load.ranks; ++rank) {
    std::string bar;
    for (int64_t i = steps_of(load.pairs[rank], busiest, bar_columns); i > 0; --i) bar += "█";
    table.rows.push_back({{std::to_string(rank)},
                          {std::to_string(load.experts[rank])},
                          {with_commas(load.tokens[rank])},
                          {has_bytes ? megabytes(load.dispatch_bytes[rank]) : absent},
                          {has_bytes ? megabytes(load.combine_bytes[rank]) : absent},
                          {with_commas(load.pairs[rank])},
                          {bar}});
  }
  document.table(std::move(table));
}

}  // namespace

std::string imbalance_line(const RunLoad& load) {
  std::vector<std::string> parts;
  for (const RankLoad& ranks : load.by_ranks)
    parts.push_back(fmt::format("{} on {}", imbalance_text(ranks.imbalance), ranks_text(ranks, load)));
  return fmt::format("The busiest rank's load over the mean{}, by the number of ranks: {}.",
                     load.fixture.origin == Origin::synthetic ? " of this synthetic routing" : "", join(parts, "; "));
}

void add_load(Document& document, const RunLoad& load) {
  document.heading(2, "Load");
  if (load.fixture.origin == Origin::synthetic)
    document.paragraph("This routing is synthetic: its balance says nothing of the model's.", Tone::caution);
  add_experts(document, load);
  add_summary(document, load);
  for (const RankLoad& ranks : load.by_ranks) {
    if (ranks.ranks > 1 && ranks.ranks <= most_ranks_listed) add_ranks(document, ranks, load.fixture.spec.hidden > 0);
  }
}

}  // namespace routerlab
