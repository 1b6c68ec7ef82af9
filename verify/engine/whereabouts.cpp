#include "verify/engine/whereabouts.h"

#include <algorithm>

#include "core/support/names.h"

namespace routerlab {
namespace {

// Adds to `tried` the two sizes on either side of an edge between these two.
void find_edge(int64_t right, int64_t wrong, const WrongAt& wrong_at, SizeOutcomes& tried) {
  while (wrong_at && std::abs(wrong - right) > 1) {
    const int64_t middle = (right + wrong) / 2;
    const std::optional<bool> is_wrong = wrong_at(middle);
    if (!is_wrong) break;
    (*is_wrong ? wrong : right) = middle;
  }
  tried[right] = false;
  tried[wrong] = true;
}

std::vector<int64_t> sizes_that(bool are_wrong, const SizeOutcomes& tried) {
  std::vector<int64_t> sizes;
  for (const auto& [size, is_wrong] : tried) {
    if (is_wrong == are_wrong) sizes.push_back(size);
  }
  return sizes;
}

}  // namespace

std::string short_list(const std::set<int64_t>& numbers, const char* noun) {
  constexpr size_t longest = 30;
  const std::string list = format_number_list({numbers.begin(), numbers.end()});
  if (numbers.empty() || list.size() > longest) return {};
  return fmt::format("{}{} {}", noun, numbers.size() > 1 ? "s" : "", list);
}

std::string wrong_sizes_text(SizeOutcomes tried, const WrongAt& wrong_at) {
  std::vector<int64_t> wrong = sizes_that(true, tried);
  if (wrong.empty()) return {};
  if (tried.size() == 1) return fmt::format("wrong at M = {}", wrong.front());
  if (wrong.size() == tried.size())
    return fmt::format("wrong at every batch size that was tried, from {} to {}", wrong.front(), wrong.back());

  const auto first = tried.find(wrong.front());
  const auto beyond = tried.upper_bound(wrong.back());
  const bool is_one_run = std::distance(first, beyond) == std::ssize(wrong);
  const bool has_end = is_one_run && beyond != tried.end();
  if (has_end) find_edge(beyond->first, wrong.back(), wrong_at, tried);
  if (first != tried.begin()) find_edge(std::prev(first)->first, wrong.front(), wrong_at, tried);

  wrong = sizes_that(true, tried);
  const std::string extent = wrong.size() == 1 || !wrong_at ? "at M = " + format_number_list(wrong)
                             : has_end    ? fmt::format("from M = {} to {}", wrong.front(), wrong.back())
                             : is_one_run ? fmt::format("from M = {} up", wrong.front())
                                          : fmt::format("from M = {}, at {}", wrong.front(), format_number_list(wrong));
  return fmt::format("wrong {}; right at M = {}", extent, format_number_list(sizes_that(false, tried)));
}

std::string places_text(const Judgement& judgement, int64_t rows, int64_t batch_size) {
  if (judgement.leans) return "It shows only over many tokens";
  const int64_t faulty = std::ssize(judgement.faulty_rows);
  std::set<int64_t> in_batch;
  for (const int64_t row : judgement.faulty_rows) in_batch.insert(batch_size > 0 ? row % batch_size : row);
  const std::string row_list = faulty < rows && batch_size != 1 ? short_list(in_batch, "row") : "";
  std::vector<std::string> parts = {
      fmt::format("{} of {}{}", with_commas(faulty), counted(rows, "row"),
                  row_list.empty() ? "" : fmt::format(", in {}{}", row_list, batch_size > 0 ? " of a batch" : ""))};
  parts.insert(parts.end(), judgement.places.begin(), judgement.places.end());
  std::erase(parts, "");
  return (batch_size > 0 ? fmt::format("At M = {}: ", batch_size) : "") + join(parts, "; ");
}

}  // namespace routerlab
