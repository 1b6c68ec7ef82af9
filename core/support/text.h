// Small string helpers.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace routerlab {

std::string lower_case(std::string_view text);
std::string_view trimmed(std::string_view text);
std::vector<std::string> split(std::string_view text, char separator);
std::string join(const std::vector<std::string>& pieces, std::string_view separator);
void add_once(std::vector<std::string>& list, const std::string& item);

// The whole text must be the number.
std::optional<int64_t> parse_integer(std::string_view text);
std::optional<double> parse_number(std::string_view text);

// "1,8,16-32" as rising numbers without repeats, each within [lowest, highest]. `what` names the list in errors.
std::vector<int64_t> parse_number_list(std::string_view text, int64_t lowest, int64_t highest, std::string_view what);

// The inverse of parse_number_list: neighbouring numbers become ranges.
std::string format_number_list(const std::vector<int64_t>& rising);

// "1 token", "4,096 tokens".
std::string counted(int64_t count, std::string_view noun);
std::string with_commas(int64_t count);

// As a shell would need it typed.
std::string shell_quoted(std::string_view word);
// Splits a line of such words, and leaves each quoted.
std::vector<std::string> shell_words(std::string_view command);

}  // namespace routerlab
