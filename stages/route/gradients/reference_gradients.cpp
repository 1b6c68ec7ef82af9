#include "stages/route/gradients/reference_gradients.h"

#include <algorithm>
#include <numeric>

namespace routerlab {
namespace {

// Each step of the forward and the backward pass may round once.
constexpr double roundings_on_the_way = 16;

// One token's weights as a function of its logits, with its experts held fixed.
class FixedChoice {
 public:
  FixedChoice(const Truth& truth, const Outputs& outputs, int64_t token)
      : router_(truth.router),
        declared_(outputs.declaration),
        ids_(outputs.ids.row<int32_t>(token).first(router_.rule.top_k)),
        logits_(truth.logits.row(token).begin(), truth.logits.row(token).end()) {}

  // Central differences of the forward formula serve every rule, and are good to about 1e-10.
  double derivative(int64_t expert, std::span<const float> upstream) {
    constexpr double step = 1e-5;
    const double logit = logits_[expert];
    std::array<double, 2> sums{};
    for (const int side : {0, 1}) {
      logits_[expert] = logit + (side == 0 ? step : -step);
      const std::vector<double> own = weights(scores());
      sums[side] = std::inner_product(own.begin(), own.end(), upstream.begin(), 0.0);
    }
    logits_[expert] = logit;
    return (sums[0] - sums[1]) / (2 * step);
  }

  // For each logit, the sum of the sizes of the terms of its derivative, which may cancel.
  std::vector<double> magnitudes(std::span<const float> upstream) const {
    const RoutingRule& rule = router_.rule;
    const std::vector<double> all = scores(), own = weights(all);
    std::vector<double> sizes(all.size());
    double total = 0;
    for (size_t slot = 0; slot < own.size(); ++slot) {
      const double term = std::fabs(own[slot] * upstream[slot]) * rule.logit_scale;
      sizes[ids_[slot]] += term;
      total += term;
    }
    for (const int32_t id : ids_) sizes[id] += rule.renormalize ? total * all[id] / chosen_sum(all) : 0;
    for (size_t expert = 0; rule.scoring == Scoring::softmax && expert < all.size(); ++expert)
      sizes[expert] += total * (rule.mixer_threshold > 0 ? 1 : all[expert]);
    return sizes;
  }

  // The relative error that the tier's declared shortcuts allow.
  double declared_error() const {
    const std::vector<double> all = scores();
    double error = declared_.epsilon.value_or(0) / chosen_sum(all);
    for (const int32_t id : ids_) error += declared_.tanh_sigmoid ? 0x1p-10 / std::max(all[id], 0x1p-126) : 0;
    return 2 * error;
  }

 private:
  std::vector<double> scores() const { return reference_routing(router_, logits_, 0, ids_).scores; }

  std::vector<double> weights(const std::vector<double>& all) const {
    std::vector<double> own = reference_weights(router_, all, ids_);
    for (double& weight : own) weight /= declared_.defers_scale ? router_.rule.scale : 1;
    return own;
  }

  double chosen_sum(const std::vector<double>& all) const {
    return std::accumulate(ids_.begin(), ids_.end(), 0x1p-126, [&](double sum, int32_t id) { return sum + all[id]; });
  }

  const Router& router_;
  const Declaration& declared_;
  std::span<const int32_t> ids_;
  std::vector<double> logits_;
};

// Adds `factors` times one element of the logits' gradient to a row, for a sum of `terms` such rows in fp32.
void add_product(Gradient& total, int64_t row, std::span<const float> factors, const Gradient& logits, int64_t at,
                 int64_t terms) {
  const double exact = logits.exact[at];
  const double tolerance = logits.tolerance[at] + 2 * fp32_roundoff * static_cast<double>(terms) * std::fabs(exact);
  for (int64_t column = 0; column < total.columns; ++column) {
    total.exact[row * total.columns + column] += exact * factors[column];
    total.tolerance[row * total.columns + column] += tolerance * std::fabs(factors[column]);
  }
}

Gradient zero_gradient(int64_t count, int64_t columns) {
  return {columns, std::vector<double>(count * columns), std::vector<double>(count * columns)};
}

}  // namespace

Gradient logits_gradient(const Truth& truth, const Outputs& outputs, const Matrix& upstream, DType sums) {
  const int64_t experts = truth.logits.experts, count = upstream.rows();
  const Precision precision = Precision::of(outputs, outputs.declaration);
  const double roundoff = unit_roundoff(coarser(precision.scores, precision.weights));
  const DType handed_on = coarser(sums, precision.logits);
  Gradient gradient = zero_gradient(count, experts);
#pragma omp parallel for schedule(dynamic) if (count * experts * experts > (1 << 20))
  for (int64_t token = 0; token < count; ++token) {
    const std::span<double> exact = std::span(gradient.exact).subspan(token * experts, experts);
    const std::span<double> tolerance = std::span(gradient.tolerance).subspan(token * experts, experts);
    const std::span<const float> of_weights = upstream.row<float>(token).subspan(experts);
    std::copy_n(upstream.row<float>(token).begin(), experts, exact.begin());
    if (outputs.ids && std::ranges::any_of(of_weights, [](float value) { return value != 0; })) {
      FixedChoice choice(truth, outputs, token);
      double shift = 0;  // of any logit, as the tier has it
      for (int64_t expert = 0; expert < experts; ++expert) {
        raise_to(shift, truth.logits.tolerances[token * experts + expert] +
                            unit_roundoff(precision.logits) * std::fabs(truth.logits.row(token)[expert]) *
                                (outputs.declaration.rounds_before_bias ? 2 : 1));
      }
      // A term is a product of two scores, and a shift of the logits moves each by a factor of up to e^(2 shift).
      const double error = std::expm1(4 * shift * truth.router.rule.logit_scale) + roundings_on_the_way * roundoff +
                           static_cast<double>(experts) * fp32_roundoff + choice.declared_error();
      const std::vector<double> sizes = choice.magnitudes(of_weights);
      const double differencing = 1e-9 * std::ranges::max(sizes);
      for (int64_t expert = 0; expert < experts; ++expert) {
        exact[expert] += choice.derivative(expert, of_weights);
        tolerance[expert] = error * sizes[expert] + differencing;
      }
    }
    for (int64_t expert = 0; expert < experts; ++expert)
      tolerance[expert] +=
          unit_roundoff(handed_on) * (std::fabs(exact[expert]) + tolerance[expert]) + ulp_at(handed_on, 0);
  }
  return gradient;
}

Gradient hidden_gradient(const Truth& truth, const Gradient& logits, int64_t first, int64_t count) {
  const int64_t experts = logits.columns, hidden = truth.router.weight.columns();
  const std::vector<float> weight = truth.router.weight.floats();
  Gradient gradient = zero_gradient(count, hidden);
#pragma omp parallel for if (count * experts * hidden > (1 << 24))
  for (int64_t row = 0; row < count; ++row) {
    for (int64_t expert = 0; expert < experts; ++expert) {
      add_product(gradient, row, std::span(weight).subspan(expert * hidden, hidden), logits,
                  (first + row) * experts + expert, experts);
    }
  }
  return gradient;
}

Gradient parameters_gradient(const Truth& truth, const Gradient& logits, int64_t first, int64_t count) {
  const int64_t experts = logits.columns, hidden = truth.router.weight.columns();
  std::vector<std::vector<float>> inputs;
  for (int64_t row = 0; row < count; ++row) inputs.emplace_back(truth.tokens.hidden.floats(first + row)).push_back(1);
  Gradient gradient = zero_gradient(experts, hidden + 1);
#pragma omp parallel for if (count * experts * hidden > (1 << 24))
  for (int64_t expert = 0; expert < experts; ++expert) {
    for (int64_t row = 0; row < count; ++row)
      add_product(gradient, expert, inputs[row], logits, (first + row) * experts + expert, count);
  }
  return gradient;
}

}  // namespace routerlab
