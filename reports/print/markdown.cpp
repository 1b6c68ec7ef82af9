#include <fmt/core.h>

#include <algorithm>
#include <cctype>

#include "core/support/text.h"
#include "reports/print/document.h"
#include "reports/print/printable.h"

namespace routerlab {
namespace {

bool in_word(std::string_view text, size_t at) {
  return at < text.size() && std::isalnum(static_cast<unsigned char>(text[at])) != 0;
}

std::string html_escaped(std::string_view text, size_t at) {
  // GitHub finds @name and #12 after it has undone every escape, but not across a comment.
  const bool mentions = text[at] == '@' && in_word(text, at + 1) && !in_word(text, at - 1);
  if (mentions || (text[at] == '#' && in_word(text, at + 1))) return text[at] + std::string("<!-- -->");
  switch (text[at]) {
    case '&':
      return "&amp;";
    case '<':
      return "&lt;";
    case '>':
      return "&gt;";
    case '\n':
      return "<br>";
    default:
      return {text[at]};
  }
}

std::string escaped(std::string_view raw) {
  const std::string text = printable(trimmed(raw));
  std::string safe;
  for (size_t at = 0; at < text.size(); ++at) {
    // An underscore within a word is never emphasis, and names are easier to read without the backslash.
    const bool emphasis = text[at] == '_' && !(in_word(text, at - 1) && in_word(text, at + 1));
    if (emphasis || std::string_view("\\`*[]|~$#").find(text[at]) != std::string_view::npos) safe += '\\';
    safe += html_escaped(text, at);
  }
  return safe;
}

// At the start of a line, "-", "+" and "1." would open a list.
std::string escaped_line(std::string_view raw) {
  std::string text = escaped(raw);
  const size_t mark = text.find_first_not_of("0123456789");
  if (mark == std::string::npos) return text;
  const bool bullet = mark == 0 && (text[0] == '-' || text[0] == '+');
  const bool number =
      mark > 0 && (text[mark] == '.' || text[mark] == ')') && (mark + 1 == text.size() || text[mark + 1] == ' ');
  return bullet || number ? text.insert(mark, 1, '\\') : text;
}

std::string toned(const std::string& safe, Tone tone) {
  if (safe.empty() || tone == Tone::plain || tone == Tone::good) return safe;
  return fmt::format("{0}{1}{0}", tone == Tone::bad ? "**" : "*", safe);
}

std::string table_line(const std::vector<std::string>& cells) { return fmt::format("| {} |\n", join(cells, " | ")); }

struct MarkdownPrinter {
  std::string operator()(const Heading& heading) const {
    if (!heading.folded) return fmt::format("{} {}\n", std::string(heading.level + 1, '#'), escaped(heading.text));
    std::string summary;
    const std::string text = printable(heading.text);
    for (size_t at = 0; at < text.size(); ++at) summary += html_escaped(text, at);
    return fmt::format("<details><summary>{}</summary>\n", summary);
  }

  std::string operator()(const Paragraph& paragraph) const {
    return toned(escaped_line(paragraph.text), paragraph.tone) + "\n";
  }

  std::string operator()(const Closing& closing) const {
    std::vector<std::string> lines;
    for (const Paragraph& line : closing.lines) lines.push_back((*this)(line));
    return join(lines, "\n");
  }

  std::string operator()(const List& list) const {
    std::string text;
    for (const std::string& item : list.items) text += fmt::format("- {}\n", escaped_line(item));
    return text;
  }

  std::string operator()(const Code& code) const {
    size_t longest_run = 2;
    size_t run = 0;
    for (const char character : code.text) {
      run = character == '`' ? run + 1 : 0;
      longest_run = std::max(longest_run, run);
    }
    return fmt::format("{0}\n{1}\n{0}\n", std::string(longest_run + 1, '`'), printable(code.text));
  }

  std::string operator()(const Image& image) const {
    std::string link;
    for (const unsigned char byte : image.path) {
      const bool is_safe =
          byte < 128 &&
          (std::isalnum(byte) != 0 || std::string_view("/.-_").find(static_cast<char>(byte)) != std::string_view::npos);
      link += is_safe ? std::string(1, static_cast<char>(byte)) : fmt::format("%{:02X}", byte);
    }
    return fmt::format("![{}]({})\n", escaped(image.description), link);
  }

  std::string operator()(const Table& table) const {
    std::vector<std::string> titles;
    std::vector<std::string> rules;
    for (const Column& column : table.columns) {
      titles.push_back(escaped(join(split(column.title, '\n'), " ")));
      rules.emplace_back(column.content == Content::numbers ? "--:" : "---");
    }
    std::string text = table_line(titles) + table_line(rules);
    for (const auto& row : table.rows) {
      std::vector<std::string> cells(table.columns.size());
      for (size_t i = 0; i < std::min(row.size(), cells.size()); ++i)
        cells[i] = toned(escaped(row[i].text), row[i].tone);
      text += table_line(cells);
    }
    return text;
  }
};

}  // namespace

std::string to_markdown(const Document& document) {
  std::vector<std::string> blocks;
  Fold fold;
  for (const Block& block : document.blocks) {
    if (fold.step(block)) blocks.emplace_back("</details>\n");
    blocks.push_back(std::visit(MarkdownPrinter{}, block));
  }
  if (fold.is_open()) blocks.emplace_back("</details>\n");
  return join(blocks, "\n");
}

}  // namespace routerlab
