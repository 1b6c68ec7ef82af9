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

Document Document::without_folds() const {
  Document shown;
  int fold_level = 0;
  for (const auto& block : blocks) {
    const auto* opening = std::get_if<Heading>(&block);
    if (opening != nullptr && (fold_level == 0 || opening->level <= fold_level))
      fold_level = opening->folded ? opening->level : 0;
    if (std::holds_alternative<Closing>(block)) fold_level = 0;
    if (fold_level == 0) shown.blocks.push_back(block);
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
