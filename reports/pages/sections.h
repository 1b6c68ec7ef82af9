// Pieces that several reports share.
#pragma once

#include <algorithm>

#include "reports/stage_report.h"

namespace routerlab {

// What a table shows where nothing was measured.
constexpr const char* absent = "-";

// Three significant digits.
std::string short_number(double value);

// "1-4, 8", or "1 to 512 (20 sizes)" where the list would be long.
std::string batch_sizes_text(const std::vector<int64_t>& rising);

bool has_failed(const TierOutcome& tier);
// Of a profile: a fault in the inputs themselves, which stands among the tiers.
inline bool is_objection(const ProfiledTier& tier) { return tier.device == Device::recording && has_failed(tier); }
bool gave_outputs(const CaseResult& result);

// "router-verify" for the stage that it runs unless told, else "router-verify, norm".
std::string command_title(const std::string& command, const std::string& stage);

// A column for each of a stage's figures in that place, and its cells of a row.
void add_figure_columns(Table& table, const std::string& stage, Place place);
void add_figure_cells(std::vector<Cell>& row, const std::string& stage, Place place, const std::vector<Details>& tiers);

Cell verdict_cell(Verdict verdict);

std::string hardware_text(const Environment& environment);
std::string versions_text(const Environment& environment);

// Why each tier that did not pass did not. A traceback is shown whole.
void add_reasons(Document& document, const std::vector<TierOutcome>& tiers);

// "Not run: cublas, mma (no GPU)", as fully as one line allows. There must be at least one.
std::string not_run_line(const std::vector<TierOutcome>& tiers);

// Of a traceback, its first line and the error at its end.
std::string first_and_last_line(const std::string& text);
// Only that error.
std::string last_line(const std::string& text);

// "finding (alignment): it is wrong...".
std::string finding_text(const Finding& finding);

// The last line of a verification, after the advice. `title` is such as "router-verify: 1 passed".
Paragraph verdict_line(const std::string& title, const std::vector<TierOutcome>& tiers, int64_t findings);

// Continued with backslashes, outside quotes, so that it can still be pasted into a shell.
std::string continued_command(const std::string& command);

// Versions, loaded libraries, and the command.
void add_provenance(Document& document, const Environment& environment, const std::string& command,
                    Heading heading = {2, "Versions and command"});

// Remarks about tiers, with each said once for all the tiers that it concerns: "mma, gate: no GPU".
class Remarks {
 public:
  void add(const std::string& tier, const std::string& remark);
  // Names say nothing where there is one tier.
  std::vector<std::string> lines(bool with_names = true) const;

 private:
  std::vector<std::pair<std::string, std::vector<std::string>>> tiers_by_remark_;
};

// Those of `lines` that `known` lacks.
inline std::vector<std::string> lacking_from(const std::vector<std::string>& known, std::vector<std::string> lines) {
  std::erase_if(lines, [&](const std::string& line) { return std::ranges::count(known, line) > 0; });
  return lines;
}

// Neighbours with equal keys, as runs of pointers into `items`.
template <class Item, class Key>
std::vector<std::vector<const Item*>> group_neighbours(const std::vector<Item>& items, Key key) {
  std::vector<std::vector<const Item*>> groups;
  for (const Item& item : items) {
    if (groups.empty() || key(*groups.back().back()) != key(item)) groups.emplace_back();
    groups.back().push_back(&item);
  }
  return groups;
}

template <class Item>
std::vector<Item> by_batch_size(std::vector<Item> items) {
  std::ranges::stable_sort(items, {}, &Item::batch_size);
  return items;
}

template <class Item>
std::string batch_sizes_text(const std::vector<const Item*>& group) {
  std::vector<int64_t> sizes;
  sizes.reserve(group.size());
  for (const Item* item : group) sizes.push_back(item->batch_size);
  return batch_sizes_text(sizes);
}

}  // namespace routerlab
