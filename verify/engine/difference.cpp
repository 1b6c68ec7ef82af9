#include "verify/engine/difference.h"

#include "core/support/error.h"
#include "verify/engine/stage_judge.h"

namespace routerlab {

bool RowComparer::same_bytes(const std::string& name) const {
  const Matrix &a = ours.tensors[name], &b = theirs.tensors[name];
  return a.dtype() == b.dtype() && a.columns() == b.columns() &&
         memcmp(a.row_bytes(row).data(), b.row_bytes(token).data(), a.row_bytes(row).size()) == 0;
}

void RowComparer::note(int expert, const std::string& text) {
  if (!first) first = Failure{.token = token, .expert = expert, .message = fmt::format("token {}{}", token, text)};
}

void RowComparer::compare_values(const std::string& name, std::string_view column, std::string_view what) {
  if (!both_have(name)) return;
  difference.values += ours.tensors[name].columns();
  if (same_bytes(name)) return;
  const std::vector<float> a = ours.tensors[name].floats(row);
  const std::vector<float> b = theirs.tensors[name].floats(token);
  for (int i = 0; i < std::ssize(a); ++i) {
    if (same_value(a[i], b[i])) continue;
    ++difference.values_differing;
    if (!first)
      note(stage.chooses_experts ? i : no_expert,
           fmt::format(", {} {}: {} is {} against {}", column, i, what, a[i], b[i]));
    if (!std::isfinite(a[i]) || !std::isfinite(b[i])) continue;
    raise_to(difference.max_ulp, ulp_distance(difference.ulp_dtype, a[i], b[i]));
    raise_to(difference.max_absolute, std::fabs(static_cast<double>(a[i]) - b[i]));
  }
}

void accumulate(Difference& total, const Difference& more) {
  total.tokens += more.tokens;
  total.values += more.values;
  total.values_differing += more.values_differing;
  raise_to(total.max_ulp, more.max_ulp);
  raise_to(total.max_absolute, more.max_absolute);
  total.rerouted += more.rerouted;
  total.reordered += more.reordered;
  total.reweighted += more.reweighted;
}

RowComparison compare_rows(const StageJudge& judge, const Returned& a, const Returned& b, int64_t tokens,
                           const std::function<bool(int64_t)>& counts) {
  RowComparer rows{{{.ulp_dtype = coarser(judge.precision(a), judge.precision(b))}}, judge.info(), a, b};
  for (; rows.row < a.rows; ++rows.row) {
    rows.token = rows.row % tokens;
    if (counts && !counts(rows.token)) continue;
    ++rows.difference.tokens;
    judge.compare(rows);
  }
  return {rows.difference, rows.first};
}

RowComparison compare_answers(const StageJudge& judge, const Trial& trial, const Returned& a, const Returned& b) {
  return compare_rows(judge, a, b, trial.tokens(),
                      [&](int64_t token) { return token < b.rows && trial.has_answer(token); });
}

}  // namespace routerlab
