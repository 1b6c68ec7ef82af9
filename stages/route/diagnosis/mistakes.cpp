#include "stages/route/diagnosis/mistakes.h"

#include <algorithm>
#include <numeric>

#include "stages/route/diagnosis/known_mistakes.h"
#include "stages/route/judge/references.h"
#include "stages/route/judge/weight_bias.h"

namespace routerlab {
namespace {

// The largest relative difference. NaN is near only to NaN or infinity.
double distance(std::span<const double> predicted, std::span<const double> found) {
  constexpr double negligible = 1e-9;  // a kernel underflows where FP64 does not
  double largest = 0;
  for (size_t i = 0; i < predicted.size(); ++i) {
    if (std::isfinite(predicted[i]) != std::isfinite(found[i])) return INFINITY;
    if (std::isfinite(found[i]))
      largest = std::max(largest, std::fabs(predicted[i] - found[i]) /
                                      std::max({std::fabs(predicted[i]), std::fabs(found[i]), negligible}));
  }
  return largest;
}

// What a right kernel would return in place of `like`.
Outputs right_outputs(const World& world, const Outputs& like) {
  const int64_t rows = like.rows();
  std::vector<int32_t> ids;
  std::vector<float> weights;
  for (int64_t row = 0; row < rows; ++row) {
    const TokenRouting right = world.truth().routing(row);
    for (const int32_t id : right.ids)
      ids.push_back(world.router.replicas ? world.router.replicas.row<int32_t>(id)[0] : id);
    for (const double weight : reference_weights(world.router, right.scores, right.ids))
      weights.push_back(static_cast<float>(weight));
  }
  const int top_k = world.router.rule.top_k;
  return {like.logits ? world.logits.as_fp32() : Matrix(),
          like.ids ? Matrix::from_integers(rows, top_k, ids) : Matrix(),
          like.weights ? Matrix::from_floats(DType::fp32, rows, top_k, weights) : Matrix(),
          {}};
}

// Rows of the outputs that have one right answer: first some that failed, and then some that passed.
class Sample {
 public:
  Sample(const Truth& truth, const Outputs& outputs, const RouteJudgement& judgement, int64_t most_of_each)
      : judgement_(judgement) {
    const int64_t period = truth.logits.tokens();
    const auto has_answer = [&](int64_t row) {
      return truth.logits.finite(row % period) && !truth.tokens.padding(row % period);
    };
    if (!std::ranges::all_of(judgement.faulty_rows, has_answer)) return;
    // Evenly spread, since a fault can change with the row.
    const int64_t faulty = std::ssize(judgement.faulty_rows);
    failed_ = std::min(faulty, most_of_each);
    std::vector<int64_t> rows;
    for (int64_t i = 0; i < failed_; ++i) rows.push_back(judgement.faulty_rows[i * faulty / failed_]);
    for (int64_t row = 0; row < outputs.rows() && std::ssize(rows) < failed_ + most_of_each; ++row) {
      if (has_answer(row) && !std::ranges::binary_search(judgement.faulty_rows, row)) rows.push_back(row);
    }
    outputs_ = gather_rows(outputs, rows);
    for (int64_t& row : rows) row %= period;
    world_ = {truth.router, gather_rows(truth.tokens, rows), truth.logits.gather(rows)};
  }

  bool empty() const { return failed_ == 0; }

  bool is_explained_by(const Mistake& mistake) const {
    if (mistake.alter) {
      World altered = world_;
      mistake.alter(altered);
      // A mistake that turns everything into ties admits any outputs, and explains none.
      return judge(altered.truth(), outputs_).faults.empty() &&
             !judge(altered.truth(), right_outputs(world_, outputs_)).faults.empty();
    }
    const bool could = mistake.returns_as_logits ? failed(checks::logits)
                       : mistake.would_choose    ? failed(checks::routing) && !failed(checks::logits)
                                                 : can_be_weighed();
    const std::vector<int64_t> rows = run_of(0, outputs_.rows());
    return could && std::ranges::all_of(rows, [&](int64_t row) { return explains_row(mistake, row); });
  }

  // From the share of its right weights that each row has.
  void estimate_constants(Symptoms& symptoms) const {
    if (!can_be_weighed()) return;
    std::vector<double> shares;
    double least_share = 1;
    for (int64_t row = 0; row < failed_; ++row) {
      const TokenRouting right = routing_of(row);
      const auto total = [](const std::vector<double>& values) {
        return std::accumulate(values.begin(), values.end(), 0.0);
      };
      const double share = total(found_weights(row)) / total(reference_weights(world_.router, right.scores, ids(row)));
      if (!std::isfinite(share) || share < 1e-30) continue;
      shares.push_back(share);
      if (share >= least_share || !world_.router.rule.renormalize) continue;
      least_share = share;
      double sum = 0;
      for (const int32_t id : ids(row)) sum += right.scores[id];
      symptoms.least_sum = (sum + world_.router.rule.epsilon) / share;
      symptoms.added_epsilon = *symptoms.least_sum - sum;
    }
    if (const std::optional<double> bias = weight_bias(world_.truth(), outputs_)) symptoms.factor = 1 + *bias;
    // A small factor could otherwise bring a few stray weights within wide bounds.
    if (shares.empty() || 2 * std::ssize(judgement_.faulty_rows) < judgement_.routing.tokens) return;
    symptoms.factor = std::accumulate(shares.begin(), shares.end(), 0.0) / static_cast<double>(shares.size());
  }

 private:
  bool failed(const char* check) const { return judgement_.faults.contains(check); }
  bool can_be_weighed() const {
    return outputs_.ids && failed(checks::weights) && !failed(checks::logits) && !judgement_.has_invalid_ids;
  }
  Ids ids(int64_t row) const { return outputs_.ids.row<int32_t>(row).first(world_.router.rule.top_k); }

  // The tier's own, if they are right.
  std::vector<double> logits_of(int64_t row) const {
    std::vector<double> logits(world_.logits.row(row).begin(), world_.logits.row(row).end());
    if (outputs_.logits && !failed(checks::logits)) std::ranges::copy(outputs_.logits.floats(row), logits.begin());
    return logits;
  }
  TokenRouting routing_of(int64_t row) const { return world_.truth().routing(row, logits_of(row)); }

  std::vector<double> found_weights(int64_t row) const {
    const std::vector<float> returned = outputs_.weights.floats(row);
    std::vector<double> weights(returned.begin(), returned.begin() + world_.router.rule.top_k);
    for (double& weight : weights) weight *= outputs_.declaration.defers_scale ? world_.router.rule.scale : 1;
    return weights;
  }

  bool explains_row(const Mistake& mistake, int64_t row) const {
    const std::vector<double> logits = logits_of(row);
    const TokenRouting right = routing_of(row);
    if (mistake.would_choose) {
      const bool reproduces = mistake.would_choose(world_, right, ids(row));
      if (row < failed_) return reproduces && !mistake.would_choose(world_, right, right.ids);
      return reproduces || !std::ranges::is_permutation(ids(row), right.ids);  // a near-tie tells nothing
    }
    const Precision precision = Precision::of(outputs_, outputs_.declaration);
    const auto explains = [&](const std::vector<double>& predicted, const std::vector<double>& wanted,
                              const std::vector<double>& found, DType type) {
      const double miss = distance(predicted, found);
      return miss <= 2e-3 + 8 * unit_roundoff(type) && (row >= failed_ || 4 * miss < distance(wanted, found));
    };
    if (mistake.weigh) {
      return explains(mistake.weigh(world_, right, ids(row)), reference_weights(world_.router, right.scores, ids(row)),
                      found_weights(row), precision.weights);
    }
    const std::vector<float> returned = outputs_.logits.floats(row);
    return explains(mistake.returns_as_logits(right), logits, {returned.begin(), returned.end()}, precision.logits);
  }

  const RouteJudgement& judgement_;
  int64_t failed_ = 0;
  World world_;
  Outputs outputs_;
};

}  // namespace

std::optional<Diagnosis> find_mistake(const Truth& truth, const Outputs& outputs, const RouteJudgement& judgement,
                                      bool is_gate) {
  // Every mistake is tried on a few rows, and one that fits them is then tried on many.
  const Sample few(truth, outputs, judgement, 16);
  if (few.empty()) return std::nullopt;
  const Sample many(truth, outputs, judgement, 512);
  Symptoms symptoms{is_gate, !outputs.logits || judgement.faults.contains(checks::logits)};
  many.estimate_constants(symptoms);
  for (const Mistake& mistake : known_mistakes(spec_of(truth.router, truth.tokens), symptoms)) {
    if (few.is_explained_by(mistake) && many.is_explained_by(mistake)) return Diagnosis{mistake.kind, mistake.sentence};
  }
  return std::nullopt;
}

}  // namespace routerlab
