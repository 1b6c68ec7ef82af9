// Making text from users and files safe to show, and fitting it to a width.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace routerlab {

// Keeps newlines. Other control characters, direction overrides and bytes that are not UTF-8 are spelt as \xNN.
std::string printable(std::string_view text);

// Printable, and safe between XML's tags and in its attributes.
std::string xml_escaped(std::string_view text);

// Printable and on one line, ending in "..." if it would be wider than `width`.
std::string clipped_line(std::string_view text, size_t width);

// In a terminal's columns.
size_t display_width(std::string_view line);

// The longest start of `line` that fits, in whole characters. It is never empty unless `line` is.
std::string_view fitting_start(std::string_view line, size_t width);

// Breaks at newlines, then at spaces, and within a word only if it is wider than a line. Gives at least one line.
std::vector<std::string> wrapped(std::string_view text, size_t width);

}  // namespace routerlab
