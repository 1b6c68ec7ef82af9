// A report before it is printed. All text in it is plain: each printer escapes what its own format would misread.
#pragma once

#include <string>
#include <variant>
#include <vector>

namespace routerlab {

enum class Tone { plain, good, bad, caution };

struct Heading {
  int level = 1;
  std::string text;
  bool folded = false;  // in markdown, up to the next heading that is not deeper
};

struct Paragraph {
  std::string text;
  Tone tone = Tone::plain;
};

// The last words of a report. They are never within a fold.
struct Closing {
  std::vector<Paragraph> lines;
};

struct List {
  std::vector<std::string> items;
};

struct Code {
  std::string text;
};

struct Image {
  std::string description;
  std::string path;  // from the report's own folder
};

struct Cell {
  std::string text;
  Tone tone = Tone::plain;
  std::string terminal_text;  // a shorter form, if there is one
};

// Words and numbers are kept whole where they can be. Prose wraps.
enum class Content { words, numbers, prose };

struct Column {
  std::string title;  // a newline breaks it in the terminal only
  Content content = Content::words;
};

struct Table {
  std::vector<Column> columns;
  std::vector<std::vector<Cell>> rows;  // a short row ends in empty cells
  bool detail = false;                  // by tier and column M. The terminal shows only the ends of a long one

  void add_numbers(const std::vector<std::string>& titles) {
    for (const std::string& title : titles) columns.push_back({title, Content::numbers});
  }
};

using Block = std::variant<Heading, Paragraph, List, Code, Image, Table, Closing>;

// Follows a document's blocks, in order, into and out of its folds.
class Fold {
 public:
  // True if a fold ends before this block.
  bool step(const Block& block);
  bool is_open() const { return level_ > 0; }

 private:
  int level_ = 0;
};

struct Document {
  std::vector<Block> blocks;

  void heading(int level, std::string text) { blocks.emplace_back(Heading{level, std::move(text)}); }
  void folded_heading(int level, std::string text) { blocks.emplace_back(Heading{level, std::move(text), true}); }
  void paragraph(std::string text, Tone tone = Tone::plain) { blocks.emplace_back(Paragraph{std::move(text), tone}); }
  void code(std::string text) { blocks.emplace_back(Code{std::move(text)}); }

  // Empty lists and tables are left out.
  void list(std::vector<std::string> items) {
    if (!items.empty()) blocks.emplace_back(List{std::move(items)});
  }
  void table(Table contents) {
    if (!contents.rows.empty()) blocks.emplace_back(std::move(contents));
  }
  void closing(std::vector<Paragraph> lines) { blocks.emplace_back(Closing{std::move(lines)}); }
  void append(const Document& more) { blocks.insert(blocks.end(), more.blocks.begin(), more.blocks.end()); }

  // Folds `contents` under a heading of level 2, if there are any. Its own headings go below that level.
  void details(const Document& contents);
  // As the terminal shows it without --details.
  Document without_folds() const;
};

// Rows become columns. The first column gives their titles.
Table transposed(const Table& table, const Column& first);

constexpr size_t terminal_columns = 100;

// A table that is too wide even when wrapped is split, and each part repeats the columns that name a row: the
// first, and any others up to M.
std::string to_terminal(const Document& document, bool colour);

// GitHub's dialect.
std::string to_markdown(const Document& document);

// Whether stdout is a terminal, and NO_COLOR is not set.
bool stdout_takes_colour();

}  // namespace routerlab
