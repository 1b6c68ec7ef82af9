#include "stages/layer/gaps.h"

#include "core/support/content_hash.h"
#include "core/support/names.h"
#include "stages/layer/results.h"
#include "verify/engine/difference.h"

namespace routerlab::layer {
namespace {

std::optional<Gap> gap_in(const Matrix& some, const Matrix& all, std::string_view values) {
  int64_t differing = 0;
  for (int64_t row = 0; row < some.rows(); ++row) {
    if (std::ranges::equal(some.row_bytes(row), all.row_bytes(row))) continue;
    const std::vector<float> ours = some.floats(row), theirs = all.floats(row);
    for (size_t i = 0; i < ours.size(); ++i) differing += same_value(ours[i], theirs[i]) ? 0 : 1;
  }
  if (differing == 0) return std::nullopt;
  const double share = static_cast<double>(differing) / static_cast<double>(some.rows() * some.columns());
  return Gap{share, fmt::format("{} of {} differ", share_text(share), values)};
}

std::optional<Gap> routing_gap(const Pass& some, const Pass& all) {
  int64_t rerouted = 0, reordered = 0;
  for (int64_t row = 0; row < some.ids.rows(); ++row) {
    const std::span<const int32_t> ours = some.ids.row<int32_t>(row), theirs = all.ids.row<int32_t>(row);
    if (!std::ranges::equal(ours, theirs)) ++(std::ranges::is_permutation(ours, theirs) ? reordered : rerouted);
  }
  std::optional<Gap> gap = gap_in(some.weights, all.weights, "the routing weights");
  if (rerouted + reordered == 0) return gap;
  const std::string moved =
      fmt::format("{} of {} get {}", with_commas(rerouted > 0 ? rerouted : reordered),
                  counted(some.ids.rows(), "token"), rerouted > 0 ? "other experts" : "their experts in another order");
  return gap ? Gap{gap->share, moved + " and " + gap->text} : Gap{0, moved};
}

}  // namespace

std::optional<Gap> output_gap(const Pass& some, const Pass& all) {
  return gap_in(some.out, all.out, "the output's values");
}

Gaps gaps_between(const Pass& some, const Pass& all) {
  Gaps gaps;
  const auto add = [&](Step step, const std::optional<Gap>& gap) {
    if (gap) gaps.try_emplace(step, *gap);
  };
  add(Step::norm, gap_in(some.normed, all.normed, "its values"));
  add(Step::norm, gap_in(some.residual, all.residual, "the residual's values"));
  add(Step::route, routing_gap(some, all));
  if (std::equal(some.expert_rows.begin(), some.expert_rows.end(), all.expert_rows.begin())) {
    add(Step::combine, output_gap(some, all));
  } else {
    add(Step::experts, output_gap(some, all).value_or(Gap{0, "its rows differ, though their rounded sums do not,"}));
  }
  return gaps;
}

std::map<Step, std::string> step_hashes(const Pass& pass) {
  return {{Step::norm, ContentHash().add(pass.normed).add(pass.residual).hex()},
          {Step::route, ContentHash().add(pass.ids).add(pass.weights).hex()},
          {Step::experts, ContentHash().add(join(pass.expert_rows, ",")).hex()},
          {Step::combine, ContentHash().add(pass.out).hex()}};
}

}  // namespace routerlab::layer
