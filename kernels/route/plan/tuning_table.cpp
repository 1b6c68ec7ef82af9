#include "kernels/route/plan/tuning_table.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <fstream>
#include <map>
#include <stdexcept>
#include <tuple>

#include "kernels/route/plan/plan_estimate.h"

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

using Cells = std::vector<std::string>;

// As a spreadsheet saves them. No value of ours holds a space, a quote or a capital, so those are dropped.
Cells cells_of(std::string_view line, char separator) {
  Cells cells(1);
  bool quoted = false;
  for (const char character : line) {
    if (character == '"') {
      quoted = !quoted;
    } else if (character == separator && !quoted) {
      cells.emplace_back();
    } else if (character != ' ') {
      cells.back() += static_cast<char>(std::tolower(static_cast<unsigned char>(character)));
    }
  }
  return cells;
}

// Where each of our columns is in a file.
struct Columns {
  char separator = ',';
  std::map<std::string, size_t> places;
};

std::optional<Columns> as_heading(std::string_view line) {
  for (const char separator : {',', ';', '\t'}) {
    Columns columns{separator};
    const Cells cells = cells_of(line, separator);
    for (size_t place = 0; place < cells.size(); ++place) columns.places.emplace(cells[place], place);
    if (std::ranges::all_of(cells_of(heading, ','), [&](const auto& name) { return columns.places.contains(name); }))
      return columns;
  }
  return std::nullopt;
}

// Throws std::invalid_argument, naming the cell.
TuningRow parse_row(const Cells& cells, const Columns& columns) {
  const auto cell = [&](const char* name) {
    const size_t place = columns.places.at(name);
    return place < cells.size() ? cells[place] : "";
  };
  const auto require = [&](bool holds, const char* name, const char* wanted) {
    if (!holds) throw std::invalid_argument(std::string("its ") + name + " is '" + cell(name) + "', and not " + wanted);
  };
  const auto read = [&]<class Number>(const char* name, Number& number) {
    std::string text = cell(name);
    if (std::is_floating_point_v<Number>) std::ranges::replace(text, ',', '.');
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    require(error == std::errc() && end == text.data() + text.size() && number > 0, name, "a plain number above 0");
  };
  TuningRow row;
  read("architecture", row.architecture);
  read("hidden", row.which.hidden);
  read("experts", row.which.experts);
  read("weight_bytes", row.which.weight_bytes);
  read("tokens", row.which.tokens);
  read("microseconds", row.microseconds);
  row.which.routes = cell("stage") == "route";
  require(row.which.routes || cell("stage") == "logits", "stage", "route or logits");
  const std::optional<Plan> plan = find_plan(cell("plan"));
  require(plan.has_value(), "plan", "a known plan");
  row.plan = plan.value_or(Plan{});
  return row;
}

}  // namespace

TuningTable::TuningTable(std::string_view text, std::string_view origin) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  std::optional<Columns> columns;
  for (int number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    text.remove_prefix(std::min(text.size(), line.size() + (text.substr(line.size(), 2) == "\r\n" ? 2 : 1)));
    if (!columns) {
      columns = as_heading(line);
    } else if (line.find_first_not_of(",;\t\" ") != std::string_view::npos) {
      try {
        rows_.push_back(parse_row(cells_of(line, columns->separator), *columns));
      } catch (const std::invalid_argument& fault) {
        error_ = "line " + std::to_string(number) + " of " + std::string(origin) + " cannot be read: " + fault.what();
        break;
      }
    }
  }
  if (!columns) error_ = std::string(origin) + " has no line '" + std::string(heading) + "' in UTF-8";
  if (!error_.empty()) {
    error_ += ". Mend that, or write the table anew with router-profile --tune";
    rows_.clear();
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
  const bool is_covered =
      row != rows_.end() && router_of(*row) == router_of(wanted) && row->which.tokens <= 2 * rounded.tokens &&
      kernel.value_or(row->plan.kernel) == row->plan.kernel && plan_fits(row->plan, rounded, device);
  if (is_covered && row->which.tokens == rounded.tokens) return row->plan;
  const Plan rival = likeliest_plan(rounded, device, kernel);
  if (!is_covered) return rival;
  // A plan that fills the GPU at its row's size may leave half of it idle below that. The estimate's lead counts only
  // as far as it exceeds its lead at that size, which the measurement overruled.
  const auto lead_at = [&](const PlanCase& size) {
    return estimated_microseconds(row->plan, size, device) / estimated_microseconds(rival, size, device);
  };
  return lead_at(rounded) > 1.04 * std::max(1.0, lead_at(row->which)) ? rival : row->plan;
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
