#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "core/support/text.h"
#include "reports/pages/sections.h"
#include "reports/print/document.h"
#include "reports/print/printable.h"

namespace routerlab {
namespace {

constexpr size_t gap = 2;
constexpr size_t widest_unbroken_cell = (terminal_columns - gap) / 2;  // so that any two columns fit
constexpr size_t narrowest_prose = 30;
constexpr size_t narrowest_name = 20;

struct ColumnLayout {
  size_t index = 0;
  size_t width = 0;
  size_t narrowest = 0;
};

std::string shown_text(const Cell& cell) {
  return printable(cell.terminal_text.empty() ? cell.text : cell.terminal_text);
}

size_t widest_piece(const std::string& text, char separator) {
  size_t width = 0;
  for (const std::string& piece : split(text, separator)) width = std::max(width, display_width(piece));
  return width;
}

ColumnLayout measure(const Table& table, size_t index) {
  size_t cells = 1;
  for (const auto& row : table.rows) {
    if (index < row.size()) cells = std::max(cells, widest_piece(shown_text(row[index]), '\n'));
  }
  const std::string title = printable(table.columns[index].title);
  const size_t unbroken = table.columns[index].content == Content::prose
                              ? std::min(cells, index == 0 ? narrowest_name : narrowest_prose)
                              : cells;
  return {index, std::max(cells, widest_piece(title, '\n')),
          std::min(std::max(unbroken, widest_piece(join(split(title, '\n'), " "), ' ')), widest_unbroken_cell)};
}

size_t total(const std::vector<ColumnLayout>& columns, size_t ColumnLayout::*width) {
  size_t sum = gap * (columns.size() - 1);
  for (const ColumnLayout& column : columns) sum += column.*width;
  return sum;
}

std::vector<std::vector<ColumnLayout>> split_to_fit(const Table& table) {
  std::vector<ColumnLayout> keys = {measure(table, 0)};
  const auto size_column = std::ranges::find(table.columns, "M", &Column::title) - table.columns.begin();
  while (size_column < std::min<int64_t>(4, std::ssize(table.columns)) && std::ssize(keys) <= size_column)
    keys.push_back(measure(table, keys.size()));
  std::vector<std::vector<ColumnLayout>> parts = {keys};
  for (size_t index = keys.size(); index < table.columns.size(); ++index) {
    const ColumnLayout column = measure(table, index);
    if (total(parts.back(), &ColumnLayout::narrowest) + gap + column.narrowest > terminal_columns &&
        parts.back().size() > keys.size())
      parts.push_back(keys);
    parts.back().push_back(column);
  }
  const auto slack = [](const ColumnLayout& column) { return column.width - std::min(column.width, column.narrowest); };
  for (auto& part : parts) {
    while (total(part, &ColumnLayout::width) > terminal_columns)
      --std::ranges::max_element(part, {}, [&](const ColumnLayout& one) {
          return std::pair(slack(one), one.width);
        })->width;
  }
  return parts;
}

// Of each run of rows with one first cell, those at its first and last batch size.
Table ends_of(const Table& table) {
  const auto size = static_cast<size_t>(std::ranges::find(table.columns, "M", &Column::title) - table.columns.begin());
  Table ends{table.columns};
  for (const auto& group : group_neighbours(table.rows, [](const auto& row) { return row.front().text; })) {
    for (const std::vector<Cell>* row : group) {
      const std::string& text = row->at(size).text;
      if (text == group.front()->at(size).text || text == group.back()->at(size).text) ends.rows.push_back(*row);
    }
  }
  return ends;
}

class TerminalPrinter {
 public:
  explicit TerminalPrinter(bool colour) : colour_(colour) {}

  std::string operator()(const Heading& heading) const {
    std::string text;
    size_t width = 0;
    for (const std::string& line : wrapped(printable(heading.text), terminal_columns)) {
      text += styled(line, "1") + "\n";
      width = std::max(width, display_width(line));
    }
    return text + std::string(width, heading.level == 1 ? '=' : heading.level == 2 ? '-' : '~') + "\n";
  }

  std::string operator()(const Paragraph& paragraph) const {
    std::string text;
    for (const std::string& line : wrapped(printable(paragraph.text), terminal_columns)) {
      text += toned(line, paragraph.tone) + "\n";
    }
    return text;
  }

  std::string operator()(const Image& image) const { return (*this)(Paragraph{image.description + ": " + image.path}); }

  std::string operator()(const Closing& closing) const {
    std::string text;
    for (const Paragraph& line : closing.lines) text += (*this)(line);
    return text;
  }

  std::string operator()(const List& list) const {
    std::string text;
    for (const std::string& item : list.items)
      text += "- " + join(wrapped(printable(item), terminal_columns - 2), "\n  ") + "\n";
    return text;
  }

  // Never wrapped, so that it can be pasted.
  std::string operator()(const Code& code) const {
    return "  " + join(split(printable(code.text), '\n'), "\n  ") + "\n";
  }

  std::string operator()(const Table& table) const {
    constexpr size_t most_detail_rows = 48;
    if (table.detail && table.rows.size() > most_detail_rows) {
      return (*this)(ends_of(table)) +
             fmt::format("(Each tier's first and last M. --markdown has all {} rows.)\n", table.rows.size());
    }
    std::vector<std::string> parts;
    for (const auto& layout : split_to_fit(table)) {
      std::vector<Cell> titles(table.columns.size());
      std::vector<Cell> rules(table.columns.size());
      for (const ColumnLayout& column : layout) {
        titles[column.index].text = table.columns[column.index].title;
        rules[column.index].text = std::string(column.width, '-');
      }
      std::string text = row_text(table, layout, titles) + row_text(table, layout, rules);
      for (const auto& row : table.rows) text += row_text(table, layout, row);
      parts.push_back(std::move(text));
    }
    return join(parts, "\n");
  }

 private:
  std::string styled(const std::string& text, std::string_view style) const {
    return colour_ && !text.empty() && !style.empty() ? fmt::format("\x1b[{}m{}\x1b[0m", style, text) : text;
  }

  std::string toned(const std::string& text, Tone tone) const {
    constexpr std::array styles = {"", "32", "1;31", "33"};
    return styled(text, styles.at(static_cast<size_t>(tone)));
  }

  std::string row_text(const Table& table, const std::vector<ColumnLayout>& layout, std::vector<Cell> row) const {
    row.resize(table.columns.size());
    std::vector<std::vector<std::string>> cells;
    size_t height = 0;
    for (const ColumnLayout& column : layout) {
      cells.push_back(wrapped(shown_text(row[column.index]), column.width));
      height = std::max(height, cells.back().size());
    }
    std::string text;
    for (size_t level = 0; level < height; ++level) {
      std::string line;
      for (size_t i = 0; i < layout.size(); ++i) {
        const std::string piece = level < cells[i].size() ? cells[i][level] : "";
        const std::string padding(layout[i].width - std::min(layout[i].width, display_width(piece)), ' ');
        const std::string shown = toned(piece, row[layout[i].index].tone);
        line += table.columns[layout[i].index].content == Content::numbers ? padding + shown : shown + padding;
        line.append(gap, ' ');
      }
      text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
    }
    return text;
  }

  bool colour_;
};

}  // namespace

std::string to_terminal(const Document& document, bool colour) {
  std::string text;
  bool after_heading = true;
  for (const auto& block : document.blocks) {
    const bool is_heading = std::holds_alternative<Heading>(block);
    if (!text.empty() && (is_heading || !after_heading)) text += "\n";
    text += std::visit(TerminalPrinter(colour), block);
    after_heading = is_heading;
  }
  return text;
}

bool stdout_takes_colour() {
  const char* no_colour = std::getenv("NO_COLOR");
  const char* terminal = std::getenv("TERM");
  return isatty(STDOUT_FILENO) != 0 && (no_colour == nullptr || *no_colour == '\0') &&
         (terminal == nullptr || std::string_view(terminal) != "dumb");
}

}  // namespace routerlab
