#include "kernels/common/tuning_table.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <fstream>
#include <tuple>

#include "kernels/common/plan_estimate.h"

namespace routerlab::kernels {
namespace {

constexpr std::string_view heading = "architecture,hidden,experts,weight_bytes,stage,tokens,plan,microseconds";
constexpr size_t max_file_bytes = size_t{1} << 20;

constexpr std::string_view shipped_text =
#include "shipped_tuning_table.inc"
    ;

auto router_of(const TuningRow& row) {
  return std::tuple(row.architecture, row.which.hidden, row.which.experts, row.which.weight_bytes, row.which.routes);
}

bool comes_before(const TuningRow& a, const TuningRow& b) {
  return std::pair(router_of(a), a.which.tokens) < std::pair(router_of(b), b.which.tokens);
}

// Removes it, and its separator, from the front of the text.
std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view taken = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), taken.size() + 1));
  return taken;
}

template <class Number>
bool take_positive(std::string_view& line, Number& number) {
  const std::string_view field = take_until(line, ',');
  const auto [end, error] = std::from_chars(field.data(), field.data() + field.size(), number);
  return error == std::errc() && end == field.data() + field.size() && number > 0;
}

std::optional<TuningRow> parse_row(std::string_view line) {
  TuningRow row;
  if (!take_positive(line, row.architecture) || !take_positive(line, row.which.hidden) ||
      !take_positive(line, row.which.experts) || !take_positive(line, row.which.weight_bytes)) {
    return std::nullopt;
  }
  const std::string_view stage = take_until(line, ',');
  if ((stage != "route" && stage != "logits") || !take_positive(line, row.which.tokens)) return std::nullopt;
  row.which.routes = stage == "route";
  const std::optional<Plan> plan = find_plan(take_until(line, ','));
  if (!plan || !take_positive(line, row.microseconds) || !line.empty()) return std::nullopt;
  row.plan = *plan;
  return row;
}

}  // namespace

TuningTable::TuningTable(std::string_view text, std::string_view origin) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  for (int number = 1; number == 1 || !text.empty(); ++number) {
    std::string_view line = take_until(text, '\n');
    if (line.ends_with('\r')) line.remove_suffix(1);
    if (number == 1 ? line == heading : line.empty()) continue;
    const std::optional<TuningRow> row = number == 1 ? std::nullopt : parse_row(line);
    if (!row) {
      error_ = "line " + std::to_string(number) + " of " + std::string(origin) + " is not '" + std::string(heading) +
               (number == 1 ? "'" : "' with a known plan") + ". Write the table anew with router-profile --tune";
      rows_.clear();
      return;
    }
    rows_.push_back(*row);
  }
  std::stable_sort(rows_.begin(), rows_.end(), comes_before);
}

TuningTable TuningTable::from_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text(max_file_bytes + 1, '\0');
  file.read(text.data(), std::ssize(text));
  text.resize(file.gcount());
  if (file.eof() && !file.bad()) return {text, path};
  TuningTable failed;
  failed.error_ =
      "the tuning table " + path + " cannot be read, or is over 1 MiB. Name one that router-profile --tune wrote";
  return failed;
}

std::string TuningTable::text() const {
  std::string text = std::string(heading) + "\n";
  for (const TuningRow& row : rows_) {
    for (const int number : {row.architecture, row.which.hidden, row.which.experts, row.which.weight_bytes}) {
      text += std::to_string(number) + ",";
    }
    std::array<char, 32> time{};
    std::to_chars(time.begin(), time.end() - 1, std::max(row.microseconds, 0.01), std::chars_format::fixed, 2);
    text += (row.which.routes ? "route," : "logits,") + std::to_string(row.which.tokens) + "," + plan_name(row.plan) +
            "," + time.data() + "\n";
  }
  return text;
}

void TuningTable::replace(const std::vector<TuningRow>& rows) {
  for (const TuningRow& row : rows) {
    std::erase_if(rows_, [&](const TuningRow& old) { return router_of(old) == router_of(row); });
  }
  rows_.insert(rows_.end(), rows.begin(), rows.end());
  std::stable_sort(rows_.begin(), rows_.end(), comes_before);
}

Plan TuningTable::choose(const PlanCase& which, const PlanDevice& device, std::optional<PlanKernel> kernel) const {
  PlanCase rounded = which;
  rounded.tokens = rounded_batch_size(which.tokens);
  // A row far above the batch size says little about it.
  const TuningRow wanted{device.architecture, rounded, {}, 0};
  const auto row = std::lower_bound(rows_.begin(), rows_.end(), wanted, comes_before);
  if (row != rows_.end() && router_of(*row) == router_of(wanted) && row->which.tokens <= 2 * rounded.tokens &&
      kernel.value_or(row->plan.kernel) == row->plan.kernel && plan_fits(row->plan, rounded, device)) {
    return row->plan;
  }
  return likeliest_plan(rounded, device, kernel);
}

const TuningTable& active_tuning_table() {
  static const TuningTable table = [] {
    TuningTable shipped(shipped_text, "the shipped table");
    const char* path = std::getenv("ROUTERLAB_TUNING");  // NOLINT(concurrency-mt-unsafe)
    if (path == nullptr || *path == '\0') return shipped;
    TuningTable own = TuningTable::from_file(path);
    if (!own.error().empty()) return own;
    shipped.replace(own.rows());
    return shipped;
  }();
  return table;
}

}  // namespace routerlab::kernels
