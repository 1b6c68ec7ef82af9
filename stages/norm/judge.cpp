#include "stages/norm/judge.h"

#include <algorithm>
#include <set>

#include "core/support/names.h"
#include "stages/norm/info.h"

namespace routerlab::norm {
namespace {

struct RowErrors {
  int64_t wrong_results = 0, wrong_sums = 0;
  double absolute = 0, ulps = 0, share = 0;  // the largest, of the results
};

class Judge {
 public:
  Judge(const Reference& reference, const Returned& outputs)
      : reference_(reference),
        tokens_(reference.norm().x.rows()),
        results_(outputs.tensors["x"]),
        sums_(outputs.tensors["residual"]) {}

  RowErrors measure(int64_t index) const {
    const Row row = reference_.row(index % tokens_);
    const double least_ulp = ulp_at(reference_.norm().x.dtype(), 0);
    RowErrors errors;
    int64_t column = 0;
    for (const float value : values_of(results_, index)) {
      const Bounded right = reference_.result(row, column++);
      errors.wrong_results += right.holds(value) ? 0 : 1;
      if (!std::isfinite(value)) continue;
      const double error = std::fabs(value - right.exact);
      raise_to(errors.absolute, error);
      raise_to(errors.ulps, error / std::max(2 * reference_.half_ulp(std::fabs(right.exact)), least_ulp));
      raise_to(errors.share, error / right.tolerance);
    }
    column = 0;
    for (const float value : values_of(sums_, index))
      errors.wrong_sums += Reference::residual(row, column++).holds(value) ? 0 : 1;
    return errors;
  }

  // Tells of the first wrong value of each tensor, and collects the columns of all.
  void describe(int64_t index, Judgement& judgement, std::set<int64_t>& columns) const {
    const int64_t token = index % tokens_;
    const Row row = reference_.row(token);
    for (const bool is_result : {true, false}) {
      const std::vector<float> values = values_of(is_result ? results_ : sums_, index);
      bool is_told = false;
      for (int64_t column = 0; column < std::ssize(values); ++column) {
        const Bounded right = is_result ? reference_.result(row, column) : Reference::residual(row, column);
        if (right.holds(values[column])) continue;
        columns.insert(column);
        if (std::exchange(is_told, true)) continue;
        judgement.add_fault(is_result ? checks::norm : checks::residual, token, -1, [&] {
          return fmt::format("token {}, column {}: {} is {:.7g}, and FP64 gives {:.7g} {}", token, column,
                             is_result ? "x" : "the residual", values[column], right.exact,
                             is_result ? fmt::format("(tolerance {:.2g})", right.tolerance) : "for the sum");
        });
      }
    }
  }

 private:
  static std::vector<float> values_of(const Matrix& matrix, int64_t index) {
    return matrix ? matrix.floats(index) : std::vector<float>();
  }

  const Reference& reference_;
  int64_t tokens_;
  const Matrix& results_;
  const Matrix& sums_;
};

void require_tensor(Judgement& judgement, const Returned& outputs, const std::string& name, const Check& check) {
  if (outputs.rows == 0 || outputs.tensors[name]) return;
  judgement.add_fault(check, -1, -1, [&] { return "it returned no " + name; });
  if (judgement.faulty_rows.empty()) judgement.faulty_rows = run_of(0, outputs.rows);
}

}  // namespace

Judgement judge_outputs(const Reference& reference, std::span<const uint8_t> answers, const Returned& outputs) {
  const Judge judge(reference, outputs);
  const auto has_answer = [&](int64_t row) { return answers[row % std::ssize(answers)] != 0; };
  std::vector<RowErrors> rows(outputs.rows);
#pragma omp parallel for schedule(static) if (outputs.rows * reference.norm().x.columns() > (1 << 18))
  for (int64_t row = 0; row < outputs.rows; ++row) {
    if (has_answer(row)) rows[row] = judge.measure(row);
  }

  Judgement judgement;
  RowErrors all;
  std::set<int64_t> columns;
  bool has_judged = false;
  for (int64_t row = 0; row < outputs.rows; ++row) {
    const RowErrors& own = rows[row];
    has_judged |= has_answer(row);
    if (own.wrong_results + own.wrong_sums > 0) {
      constexpr size_t rows_described = 64;
      const bool is_new =
          (own.wrong_results > 0 && all.wrong_results == 0) || (own.wrong_sums > 0 && all.wrong_sums == 0);
      if (is_new || judgement.faulty_rows.size() < rows_described) judge.describe(row, judgement, columns);
      judgement.add_faulty_row(row);
    }
    all = {all.wrong_results + own.wrong_results, all.wrong_sums + own.wrong_sums, std::max(all.absolute, own.absolute),
           std::max(all.ulps, own.ulps), std::max(all.share, own.share)};
  }
  if (all.wrong_results > 0) judgement.faults[checks::norm] = all.wrong_results;
  if (all.wrong_sums > 0) judgement.faults[checks::residual] = all.wrong_sums;
  const bool adds = static_cast<bool>(reference.norm().residual);
  require_tensor(judgement, outputs, "x", checks::norm);
  if (adds) require_tensor(judgement, outputs, "residual", checks::residual);

  constexpr size_t longest_list = 30;
  const std::string list = format_number_list({columns.begin(), columns.end()});
  if (!columns.empty() && std::ssize(columns) < reference.norm().x.columns() && list.size() <= longest_list)
    judgement.places = {(columns.size() > 1 ? "columns " : "column ") + list};

  if (has_judged && outputs.tensors["x"])
    judgement.largest = {{"max_absolute", all.absolute}, {"max_ulp", all.ulps}, {"max_share_of_tolerance", all.share}};
  const std::string skipped = has_judged ? "" : "no token has one right answer";
  judgement.made = {{checks::norm, skipped, judgement.largest},
                    {checks::residual, adds ? skipped : "this norm adds no residual"}};
  return judgement;
}

}  // namespace routerlab::norm
