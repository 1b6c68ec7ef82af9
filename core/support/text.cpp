#include "core/support/text.h"

#include <algorithm>
#include <charconv>
#include <set>

#include "core/support/error.h"

namespace routerlab {
namespace {

template <class Number>
std::optional<Number> parse_whole(std::string_view text) {
  text = trimmed(text);
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

}  // namespace

std::string lower_case(std::string_view text) {
  std::string lower(text);
  std::transform(lower.begin(), lower.end(), lower.begin(), [](unsigned char c) { return std::tolower(c); });
  return lower;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  const size_t first = text.find_first_not_of(blanks);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(blanks) + 1 - first);
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  for (size_t first = 0; first <= text.size();) {
    const size_t end = std::min(text.find(separator, first), text.size());
    pieces.emplace_back(text.substr(first, end - first));
    first = end + 1;
  }
  return pieces;
}

std::string join(const std::vector<std::string>& pieces, std::string_view separator) {
  std::string text;
  for (size_t i = 0; i < pieces.size(); ++i) text.append(i > 0 ? separator : "").append(pieces[i]);
  return text;
}

void add_once(std::vector<std::string>& list, const std::string& item) {
  if (std::find(list.begin(), list.end(), item) == list.end()) list.push_back(item);
}

std::optional<int64_t> parse_integer(std::string_view text) { return parse_whole<int64_t>(text); }
std::optional<double> parse_number(std::string_view text) { return parse_whole<double>(text); }

std::vector<int64_t> parse_number_list(std::string_view text, int64_t lowest, int64_t highest, std::string_view what) {
  constexpr size_t longest_list = 10000;
  std::set<int64_t> numbers;
  for (const std::string& piece : split(text, ',')) {
    const size_t dash = piece.find('-');
    const auto first = parse_integer(piece.substr(0, dash));
    const auto last = dash == std::string::npos ? first : parse_integer(piece.substr(dash + 1));
    if (!first || !last || *first > *last || *first < lowest || *last > highest) {
      throw bad_input("{} cannot be '{}': give whole numbers from {} to {}, in a list such as 1,8,16-32", what, piece,
                      lowest, highest);
    }
    for (int64_t number = *first; number <= *last; ++number) {
      numbers.insert(number);
      if (numbers.size() > longest_list) throw bad_input("{} has over {} values: give fewer", what, longest_list);
    }
  }
  return {numbers.begin(), numbers.end()};
}

std::string format_number_list(const std::vector<int64_t>& rising) {
  std::vector<std::string> pieces;
  for (size_t first = 0; first < rising.size();) {
    size_t last = first;
    while (last + 1 < rising.size() && rising[last + 1] == rising[last] + 1) ++last;
    pieces.push_back(last == first ? std::to_string(rising[first]) : fmt::format("{}-{}", rising[first], rising[last]));
    first = last + 1;
  }
  return join(pieces, ", ");
}

std::string with_commas(int64_t count) {
  std::string digits = std::to_string(count);
  const int sign = count < 0 ? 1 : 0;
  for (int at = static_cast<int>(digits.size()) - 3; at > sign; at -= 3) digits.insert(at, ",");
  return digits;
}

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", with_commas(count), noun, count == 1 ? "" : "s");
}

std::string shell_quoted(std::string_view word) {
  const auto plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("_-+=.,/:@%").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (!word.empty() && std::all_of(word.begin(), word.end(), plain)) return std::string(word);
  return "'" + join(split(word, '\''), "'\\''") + "'";
}

std::vector<std::string> shell_words(std::string_view command) {
  std::vector<std::string> words = {""};
  bool quoted = false;
  for (size_t at = 0; at < command.size(); ++at) {
    if (command[at] == '\'' && (quoted || at == 0 || command[at - 1] != '\\')) quoted = !quoted;
    if (command[at] == ' ' && !quoted) {
      words.emplace_back();
    } else {
      words.back() += command[at];
    }
  }
  return words;
}

}  // namespace routerlab
