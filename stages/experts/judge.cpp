#include "stages/experts/judge.h"

#include <algorithm>
#include <set>

#include "core/support/names.h"
#include "stages/experts/info.h"

namespace routerlab::experts {
namespace {

constexpr int64_t pairs_at_once = 2048;  // whose references are held together

bool all_finite(std::span<const float> values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

// `slot` is -1 for `out`.
void measure(std::span<const float> values, const Expected& right, int64_t slot, RowErrors& errors) {
  for (int64_t column = 0; column < std::ssize(values); ++column) {
    const double exact = right.exact[column], tolerance = right.tolerance[column];
    const double error = std::fabs(values[column] - exact);
    if (!(error <= tolerance)) {
      if (errors.wrong_columns.empty()) {
        errors.first_wrong =
            fmt::format(", column {}: {} is {:.5g}, and FP64 gives {:.5g} (tolerance {:.2g})", column,
                        slot < 0 ? "out" : fmt::format("the row of slot {}", slot), values[column], exact, tolerance);
      }
      errors.wrong_columns.push_back(column);
    }
    if (!std::isfinite(error)) continue;
    ++errors.values;
    errors.error_squares += error * error;
    errors.exact_squares += exact * exact;
    raise_to(errors.largest, error);
    raise_to(errors.share, error / tolerance);
  }
}

// What a row that is not judged can still be held to.
bool is_finite_row(const Returned& outputs, int64_t row, std::span<const int32_t> ids) {
  if (outputs.tensors["out"] && !all_finite(outputs.tensors["out"].floats(row))) return false;
  if (!outputs.tensors["slot_rows"]) return true;
  const std::vector<float> values = outputs.tensors["slot_rows"].floats(row);
  const size_t hidden = values.size() / ids.size();
  for (size_t slot = 0; slot < ids.size(); ++slot) {
    if (ids[slot] != no_expert && !all_finite(std::span(values).subspan(slot * hidden, hidden))) return false;
  }
  return true;
}

// The sample, and the first few other tokens whose rows are not finite.
std::vector<int64_t> chosen_tokens(const Question& question, const Returned& outputs, int64_t batch_size) {
  const std::vector<int64_t> sample = tokens_to_judge(question, outputs.rows, batch_size);
  std::set<int64_t> chosen(sample.begin(), sample.end());
  for (int64_t row = 0; row < outputs.rows && chosen.size() < sample.size() + 32; ++row) {
    const int64_t token = row % question.inputs.tokens();
    if (!chosen.contains(token) && !is_finite_row(outputs, row, question.inputs.ids.row<int32_t>(token)) &&
        question.has_answer(token))
      chosen.insert(token);
  }
  return {chosen.begin(), chosen.end()};
}

// Absent for a row that is not among those tokens'.
std::vector<std::optional<RowErrors>> measure_rows(const Question& question, const Returned& outputs,
                                                   std::span<const int64_t> tokens) {
  std::vector<std::optional<RowErrors>> rows(outputs.rows);
  const int64_t at_once = pairs_at_once / question.inputs.top_k();
  for (int64_t first = 0; first < std::ssize(tokens); first += at_once) {
    const int64_t count = std::min(at_once, std::ssize(tokens) - first);
    const RightRows right(question, tokens.subspan(first, count), precision_of(outputs));
#pragma omp parallel for schedule(static) if (count * question.inputs.x.columns() > (1 << 18))
    for (int64_t place = 0; place < count; ++place) {
      for (int64_t row = tokens[first + place]; row < outputs.rows; row += question.inputs.tokens())
        rows[row] = measure_row(right.terms(place), outputs, row);
    }
  }
  return rows;
}

// "columns 2816-2879", if they are few enough to tell something.
void add_place(Judgement& judgement, const std::string& noun, const std::set<int64_t>& numbers, int64_t of) {
  constexpr size_t longest_list = 30;
  const std::string list = format_number_list({numbers.begin(), numbers.end()});
  if (!numbers.empty() && std::ssize(numbers) < of && list.size() <= longest_list)
    judgement.places.push_back(fmt::format("{}{} {}", noun, numbers.size() > 1 ? "s" : "", list));
}

}  // namespace

bool Question::has_answer(int64_t token) const {
  return all_finite(inputs.x.floats(token)) && all_finite(inputs.weights.row<float>(token));
}

DType precision_of(const Returned& outputs) {
  const std::string declared = outputs.declarations.empty() ? "" : outputs.declarations.front().text("precision");
  return declared.empty() ? DType::bf16 : parse_float_dtype(declared, "precision");
}

RightRows::RightRows(const Question& question, std::span<const int64_t> tokens, DType precision)
    : top_k_(question.inputs.top_k()) {
  const Inputs& inputs = question.inputs;
  std::vector<std::vector<float>> x;
  std::vector<Pair> pairs;
  for (const int64_t token : tokens) {
    x.push_back(inputs.x.floats(token));
    for (const int32_t id : inputs.ids.row<int32_t>(token)) {
      if (id != no_expert) pairs.push_back({question.bank->global_id(question.share, id), x.back()});
    }
  }
  rows_ = question.bank->rows(pairs, precision);
  for (size_t taken = 0; const int64_t token : tokens) {
    for (int64_t slot = 0; slot < top_k_; ++slot) {
      const bool is_here = inputs.ids.row<int32_t>(token)[slot] != no_expert;
      terms_.push_back({is_here ? rows_[taken++].get() : nullptr, inputs.weights.row<float>(token)[slot]});
    }
  }
}

RowErrors measure_row(std::span<const Term> terms, const Returned& outputs, int64_t row) {
  const DType precision = precision_of(outputs);
  RowErrors errors;
  if (const Matrix& out = outputs.tensors["out"])
    measure(out.floats(row), weighted_sum(terms, out.columns(), precision, out.dtype()), -1, errors);
  const Matrix& slots = outputs.tensors["slot_rows"];
  if (!slots) return errors;
  const std::vector<float> values = slots.floats(row);
  const int64_t hidden = slots.columns() / std::ssize(terms);
  for (int64_t slot = 0; slot < std::ssize(terms); ++slot) {
    if (terms[slot].row == nullptr) continue;
    const std::array alone = {Term{terms[slot].row, 1}};
    measure(std::span(values).subspan(slot * hidden, hidden), weighted_sum(alone, hidden, precision, slots.dtype()),
            slot, errors);
  }
  return errors;
}

Judgement judge_outputs(const Question& question, const Returned& outputs, int64_t batch_size) {
  const Inputs& inputs = question.inputs;
  const auto rows = measure_rows(question, outputs, chosen_tokens(question, outputs, batch_size));
  Judgement judgement;
  RowErrors all;
  int64_t judged = 0, wrong = 0;
  std::set<int64_t> experts, columns, common;  // the last are in every wrong row
  for (int64_t row = 0; row < outputs.rows; ++row) {
    if (!rows[row]) continue;
    const RowErrors& own = *rows[row];
    const int64_t token = row % inputs.tokens();
    const std::span<const int32_t> ids = inputs.ids.row<int32_t>(token);
    ++judged;
    experts.insert(ids.begin(), ids.end());
    all = {all.values + own.values, all.error_squares + own.error_squares, all.exact_squares + own.exact_squares,
           std::max(all.largest, own.largest), std::max(all.share, own.share)};
    if (own.wrong_columns.empty()) continue;
    if (wrong == 0) common.insert(ids.begin(), ids.end());
    std::erase_if(common, [&](int64_t id) { return id == no_expert || std::ranges::count(ids, id) == 0; });
    if (std::ssize(columns) < inputs.x.columns()) columns.insert(own.wrong_columns.begin(), own.wrong_columns.end());
    wrong += std::ssize(own.wrong_columns);
    judgement.add_faulty_row(row);
    judgement.add_fault(checks::experts, token, -1, [&] { return fmt::format("token {}{}", token, own.first_wrong); });
  }
  if (wrong > 0) judgement.faults[checks::experts] = wrong;
  if (judgement.faulty_rows.size() > 1) add_place(judgement, "expert", common, inputs.top_k() + 1);
  add_place(judgement, "column", columns, inputs.x.columns());

  experts.erase(no_expert);
  if (judged > 0) judgement.largest = {{"rows_judged", judged}, {"experts_judged", std::ssize(experts)}};
  if (all.values > 0) judgement.largest = judgement.largest.with({{"max_share_of_tolerance", all.share}});
  if (all.exact_squares > 0) {
    const double size = std::sqrt(all.exact_squares / static_cast<double>(all.values));
    judgement.largest = judgement.largest.with(
        {{"rms_error", std::sqrt(all.error_squares / all.exact_squares)}, {"max_error", all.largest / size}});
  }
  judgement.made = {{checks::experts, judged > 0 ? "" : "no token has one right answer", judgement.largest}};
  return judgement;
}

}  // namespace routerlab::experts
