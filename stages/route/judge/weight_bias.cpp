#include "stages/route/judge/weight_bias.h"

#include <algorithm>
#include <numeric>

#include "core/support/names.h"
#include "stages/route/judge/bounds.h"
#include "stages/route/judge/replicas.h"

namespace routerlab {
namespace {

constexpr size_t fewest_tokens = 16;
constexpr size_t most_tokens = 256;
constexpr double standard_errors = 6;
constexpr double least_sum = 1e-3;  // below it, underflow is no longer small

template <class Value>
double sum_of_sizes(std::span<const Value> values) {
  return std::accumulate(values.begin(), values.end(), 0.0, [](double sum, Value one) { return sum + std::fabs(one); });
}

// Over the tokens, of the relative error in the sum of a token's weights.
class BiasTest {
 public:
  BiasTest(const Truth& truth, const Outputs& outputs, const Declaration& declared)
      : truth_(truth),
        outputs_(with_logical_ids(truth.router.replicas, outputs.first(truth.logits.tokens()))),
        declared_(declared),
        precision_(Precision::of(outputs, declared)),
        narrowest_(coarser(precision_.weights, precision_.scores)) {
    for (int64_t row = 0; row < std::min(outputs.rows(), truth.logits.tokens()) && rows_.size() < most_tokens; ++row) {
      if (truth.logits.finite(row) && !truth.tokens.padding(row)) add(row);
    }
  }

  const std::vector<int64_t>& rows() const { return rows_; }
  double mean() const { return errors_ / count(); }

  bool fails() const {
    if (rows_.size() < fewest_tokens) return false;
    const double variance = std::max(0.0, squares_ / count() - mean() * mean());
    const double roundoff = unit_roundoff(narrowest_);
    // Tokens with the same weights are rounded in the same way, and so is a constant scale.
    const auto commonest = std::ranges::max_element(tokens_by_weight_, {}, [](const auto& one) { return one.second; });
    const double scale = declared_.defers_scale ? 1 : truth_.router.rule.scale;
    const double systematic = 4 * roundoff * commonest->second / count() +
                              std::fabs(round_to(narrowest_, static_cast<float>(scale)) / scale - 1) +
                              (widths_ + std::fabs(from_rounded_logits_)) / count();
    return std::fabs(mean()) >
           std::max(roundoff / 4, 0x1p-11) + systematic + standard_errors * std::sqrt(variance / (count() - 1));
  }

 private:
  double count() const { return static_cast<double>(rows_.size()); }

  std::vector<double> weights_from(const std::vector<double>& logits, int64_t row) const {
    const TokenRouting routing = truth_.routing(row, logits);
    std::vector<double> weights = reference_weights(truth_.router, routing.scores, ids(row));
    for (double& weight : weights) weight /= declared_.defers_scale ? truth_.router.rule.scale : 1;
    return weights;
  }

  std::span<const int32_t> ids(int64_t row) const {
    return outputs_.ids.row<int32_t>(row).first(truth_.router.rule.top_k);
  }

  void add(int64_t row) {
    std::vector<double> logits(truth_.logits.row(row).begin(), truth_.logits.row(row).end());
    if (outputs_.logits) std::ranges::copy(outputs_.logits.floats(row), logits.begin());
    const std::vector<double> exact = weights_from(logits, row);
    const double sum = sum_of_sizes<double>(exact);
    if (!(sum > least_sum)) return;
    const std::vector<float> found = outputs_.weights.floats(row);
    const double error = sum_of_sizes(std::span(found).first(exact.size())) / sum - 1;
    rows_.push_back(row);
    errors_ += error;
    squares_ += error * error;
    ++tokens_by_weight_[round_to(narrowest_, static_cast<float>(std::ranges::max(exact)))];

    // What its other declarations allow need not cancel.
    std::vector<Enclosure> points;
    for (const double logit : logits) points.push_back({logit, logit});
    const TokenBounds bounds(truth_.router, {}, declared_, std::move(points), truth_.token_id(row));
    for (const Enclosure& allowed : bounds.weights(ids(row))) widths_ += (allowed.high - allowed.low) / sum;
    for (double& logit : logits) logit = round_to(precision_.logits, static_cast<float>(logit));
    from_rounded_logits_ += sum_of_sizes<double>(weights_from(logits, row)) / sum - 1;
  }

  const Truth& truth_;
  const Outputs outputs_;
  const Declaration& declared_;
  const Precision precision_;
  const DType narrowest_;
  std::vector<int64_t> rows_;
  double errors_ = 0, squares_ = 0, widths_ = 0, from_rounded_logits_ = 0;
  std::map<float, int> tokens_by_weight_;  // their largest, rounded
};

}  // namespace

std::string excess_text(double relative_error) {
  return fmt::format("{:.{}g}% too {}", 100 * std::fabs(relative_error), std::fabs(relative_error) < 0.1 ? 2 : 4,
                     relative_error > 0 ? "large" : "small");
}

std::optional<double> weight_bias(const Truth& truth, const Outputs& outputs) {
  const BiasTest test(truth, outputs, outputs.declaration);
  return test.fails() ? std::optional(test.mean()) : std::nullopt;
}

RouteJudgement judge_with_bias(const Truth& truth, const Outputs& outputs, const Declaration& declared) {
  RouteJudgement judgement = judge(truth, outputs, declared);
  const Precision precision = Precision::of(outputs, declared);
  const bool is_narrow = coarser(precision.logits, coarser(precision.scores, precision.weights)) != DType::fp32;
  if (!is_narrow || !judgement.faults.empty() || !outputs.ids || !outputs.weights) return judgement;
  const BiasTest test(truth, outputs, declared);
  if (!test.fails()) return judgement;
  judgement.leans = true;
  judgement.weight_bias = test.mean();
  judgement.faulty_rows = test.rows();
  judgement.add_fault(checks::weights, -1, no_expert, [&] {
    return fmt::format("over {} its weights are {} on average. Each is within its bounds, but rounding has no bias",
                       counted(std::ssize(test.rows()), "token"), excess_text(test.mean()));
  });
  return judgement;
}

}  // namespace routerlab
