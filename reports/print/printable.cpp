#include "reports/print/printable.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "core/support/text.h"

namespace routerlab {
namespace {

struct Character {
  char32_t code = 0;  // 0 for a byte that is not UTF-8
  size_t bytes = 1;
};

Character first_character(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {lead, 1};
  const size_t bytes = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
  if (lead < 0xC0 || lead > 0xF4 || text.size() < bytes) return {};
  char32_t code = lead & (0x7FU >> bytes);
  for (size_t i = 1; i < bytes; ++i) {
    const auto next = static_cast<unsigned char>(text[i]);
    if ((next & 0xC0U) != 0x80) return {};
    code = code << 6 | (next & 0x3FU);
  }
  constexpr std::array<char32_t, 3> lowest = {0x80, 0x800, 0x10000};
  const bool surrogate = code >= 0xD800 && code <= 0xDFFF;
  if (code < lowest[bytes - 2] || code > 0x10FFFF || surrogate) return {};
  return {code, bytes};
}

bool is_control(char32_t code) {
  return code < 0x20 || (code >= 0x7F && code <= 0x9F) || (code >= 0x2028 && code <= 0x202E) ||
         (code >= 0x2066 && code <= 0x2069);
}

// By the main East Asian and emoji blocks. wcwidth would make a report depend on the locale.
size_t columns_of(char32_t code) {
  if (code >= 0x300 && code <= 0x36F) return 0;
  const bool wide = (code >= 0x2E80 && code <= 0xD7A3) || (code >= 0xFF01 && code <= 0xFF60) || code >= 0x1F300;
  return wide ? 2 : 1;
}

}  // namespace

std::string printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const auto [code, bytes] = first_character(text);
    if (code == '\t') {
      shown += "    ";
    } else if (code == '\n' || !is_control(code)) {
      shown += text.substr(0, bytes);
    } else {
      for (const char byte : text.substr(0, bytes)) shown += fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
    }
    text.remove_prefix(bytes);
  }
  return shown;
}

std::string xml_escaped(std::string_view text) {
  // XML bars U+FFFE and U+FFFF, even as references.
  constexpr std::pair<std::string_view, std::string_view> replacements[] = {
      {"&", "&amp;"},  {"<", "&lt;"},         {">", "&gt;"},        {"\"", "&quot;"},
      {"\n", "&#10;"}, {"\xEF\xBF\xBE", "?"}, {"\xEF\xBF\xBF", "?"}};
  std::string safe = printable(text);
  for (const auto& [raw, escaped] : replacements) {
    for (size_t at = safe.find(raw); at != std::string::npos; at = safe.find(raw, at + escaped.size()))
      safe.replace(at, raw.size(), escaped);
  }
  return safe;
}

std::string clipped_line(std::string_view text, size_t width) {
  std::string line = printable(text);
  std::ranges::replace(line, '\n', ' ');
  return display_width(line) <= width ? line : std::string(fitting_start(line, width - 3)) + "...";
}

size_t display_width(std::string_view line) {
  size_t width = 0;
  while (!line.empty()) {
    const auto [code, bytes] = first_character(line);
    width += columns_of(code);
    line.remove_prefix(bytes);
  }
  return width;
}

std::string_view fitting_start(std::string_view line, size_t width) {
  size_t end = 0;
  for (size_t used = 0; end < line.size();) {
    const auto [code, bytes] = first_character(line.substr(end));
    used += columns_of(code);
    if (used > width && end > 0) break;
    end += bytes;
  }
  return line.substr(0, end);
}

std::vector<std::string> wrapped(std::string_view text, size_t width) {
  std::vector<std::string> lines;
  for (const std::string& whole : split(text, '\n')) {
    std::string_view rest = whole;
    do {
      size_t end = fitting_start(rest, width).size();
      const size_t space = rest.rfind(' ', end);
      if (end < rest.size() && space != std::string_view::npos && space > rest.find_first_not_of(' ')) end = space;
      lines.emplace_back(rest.substr(0, end));
      rest.remove_prefix(std::min(rest.find_first_not_of(' ', end), rest.size()));
    } while (!rest.empty());
  }
  return lines;
}

}  // namespace routerlab
