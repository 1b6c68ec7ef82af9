#include "reports/print/document.h"

#include <algorithm>

namespace routerlab {

void Document::details(const Document& contents) {
  if (contents.blocks.empty()) return;
  folded_heading(2, "Details");
  for (const auto& block : contents.blocks) {
    auto& added = blocks.emplace_back(block);
    if (auto* inner = std::get_if<Heading>(&added)) *inner = {inner->level + 2, inner->text};
  }
}

bool Fold::step(const Block& block) {
  const auto* heading = std::get_if<Heading>(&block);
  const bool ends =
      is_open() && (heading != nullptr ? heading->level <= level_ : std::holds_alternative<Closing>(block));
  if (ends) level_ = 0;
  if (!is_open() && heading != nullptr && heading->folded) level_ = heading->level;
  return ends;
}

Document Document::without_folds() const {
  Document shown;
  Fold fold;
  for (const Block& block : blocks) {
    fold.step(block);
    if (!fold.is_open()) shown.blocks.push_back(block);
  }
  return shown;
}

Table transposed(const Table& table, const Column& first) {
  Table turned{{first}};
  for (const std::vector<Cell>& row : table.rows) turned.columns.push_back({row.front().text, Content::numbers});
  for (size_t column = 1; column < table.columns.size(); ++column) {
    std::vector<Cell>& row = turned.rows.emplace_back(std::vector<Cell>{{table.columns[column].title}});
    for (const std::vector<Cell>& cells : table.rows) row.push_back(column < cells.size() ? cells[column] : Cell{});
  }
  return turned;
}

}  // namespace routerlab
