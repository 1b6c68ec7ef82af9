#include "verify/mistakes.h"

#include <algorithm>
#include <cfloat>
#include <functional>

#include "core/names.h"
#include "verify/reference_routing.h"
#include "verify/references.h"

namespace routerlab {
namespace {

// A few tokens, as a mistaken kernel would see them.
struct World {
  Router router;
  Tokens tokens;
  ReferenceLogits logits;

  Truth truth() const { return {router, tokens, logits}; }
  // The tolerances stay, so that exact sums stay exact.
  void multiply_again() { logits.values = reference_logits(router, tokens.hidden).values; }
};

using Ids = std::span<const int32_t>;

// One of the three functions is set.
struct Mistake {
  FaultKind kind;
  std::string text;  // follows "A reference that"
  std::function<void(World&)> alter;
  // For what no router can express. Each is given a token's right routing.
  std::function<bool(const World&, const TokenRouting&, Ids)> would_choose;
  std::function<std::vector<double>(const World&, std::span<const double> logits, const TokenRouting&, Ids)> weigh;
};

template <class Change>
void change_values(Matrix& matrix, Change change) {
  std::vector<float> values = matrix.floats();
  for (size_t i = 0; i < values.size(); ++i) values[i] = change(values[i], static_cast<int64_t>(i) % matrix.columns());
  matrix = Matrix::from_floats(DType::fp32, matrix.rows(), matrix.columns(), values);
}

template <class Round>
void round_values(Matrix& matrix, Round round) {
  change_values(matrix, [&](float value, int64_t /*column*/) { return round(value); });
}

float to_bf16(float value) { return round_to(DType::bf16, value); }
float to_fp16(float value) { return round_to(DType::fp16, value); }
float cut_to_bf16(float value) { return float_from_bits(bits_of(value) & 0xFFFF0000U); }
float cut_to_tf32(float value) { return float_from_bits(bits_of(value) & ~0x1FFFU); }
float to_tf32(float value) { return float_from_bits((bits_of(value) + 0x1000U) & ~0x1FFFU); }
float to_even_tf32(float value) {
  return float_from_bits((bits_of(value) + 0xFFFU + (bits_of(value) >> 13 & 1U)) & ~0x1FFFU);
}
float to_two_bf16_terms(float value) { return to_bf16(value) + to_bf16(value - to_bf16(value)); }

// A sum near the middle of two narrow values may round to either.
void narrow_logits(World& world, float (*round)(float)) {
  for (size_t i = 0; i < world.logits.values.size(); ++i) {
    const double low = round(static_cast<float>(world.logits.values[i] - world.logits.tolerances[i]));
    const double high = round(static_cast<float>(world.logits.values[i] + world.logits.tolerances[i]));
    world.logits.values[i] = (low + high) / 2;
    world.logits.tolerances[i] = static_cast<float>((high - low) / 2);
  }
}

template <class Change>
void change_bias(World& world, Change change) {
  const std::vector<float> bias = world.router.bias.floats();
  for (size_t i = 0; i < world.logits.values.size(); ++i) {
    const float right = bias[i % bias.size()];
    world.logits.values[i] += static_cast<double>(change(right)) - right;
  }
}

class Catalogue {
 public:
  // `product_in_doubt` is false where the logits are known to be right.
  Catalogue(const RouterSpec& spec, bool is_gate, bool product_in_doubt) : spec_(spec) {
    add_selection_mistakes();
    add_weight_mistakes();
    add_extreme_mistakes();
    if (is_gate || product_in_doubt) add_narrow_logits();
    add_lost_experts();
    if (is_gate || !product_in_doubt || spec.hidden == 0) return;
    add_bias_mistakes();
    add_narrow_operands();
    add_lost_columns();
  }

  const std::vector<Mistake>& mistakes() const { return mistakes_; }

 private:
  void add(bool applies, FaultKind kind, std::string text, std::function<void(World&)> alter) {
    if (applies) mistakes_.push_back({kind, std::move(text), std::move(alter)});
  }

  void add_selection_mistakes() {
    const RoutingRule& rule = spec_.rule;
    constexpr FaultKind kind = FaultKind::selection;
    if (spec_.hashed()) return add(true, kind, "ignores the hash table", [](World& w) { w.router.hash_table = {}; });
    if (spec_.has_selection_bias) {
      add(true, kind, "ignores the selection bias", [](World& w) { w.router.selection_bias = {}; });
      add(true, FaultKind::precision, "narrows the selection bias to bf16",
          [](World& w) { round_values(w.router.selection_bias, to_bf16); });
      add(true, FaultKind::precision, "narrows the selection bias to fp16",
          [](World& w) { round_values(w.router.selection_bias, to_fp16); });
    }
    if (rule.drops_groups()) {
      add(true, kind, "keeps every group", [](World& w) { w.router.rule.top_groups = w.router.rule.groups; });
      const bool by_max = rule.group_score == GroupScore::max;
      add(spec_.experts / rule.groups > 1, kind,
          by_max ? "scores a group by its two best experts" : "scores a group by its best expert alone",
          [=](World& w) { w.router.rule.group_score = by_max ? GroupScore::top2sum : GroupScore::max; });
      mistakes_.push_back({.kind = kind,
                           .text = "fills dropped groups with 0 in place of minus infinity",
                           .would_choose = chooses_with_zero_mask});
    }
    for (const double start : {0.0, -1.0}) {
      mistakes_.push_back({.kind = kind,
                           .text = fmt::format("starts its running maximum at {:g}", start),
                           .would_choose = [start](const World& /*world*/, const TokenRouting& right, Ids ids) {
                             return chooses_only_above(start, right, ids);
                           }});
    }
  }

  static bool chooses_with_zero_mask(const World& world, const TokenRouting& right, Ids ids) {
    std::vector<double> ranking = right.ranking;
    const size_t size = ranking.size() / world.router.rule.groups;
    for (size_t expert = 0; expert < ranking.size(); ++expert) {
      if (std::ranges::count(right.kept_groups, static_cast<int32_t>(expert / size)) == 0) ranking[expert] = 0;
    }
    std::vector<double> chosen;
    for (const int32_t id : ids) chosen.push_back(id >= 0 && id < std::ssize(ranking) ? ranking[id] : NAN);
    std::ranges::sort(ranking, std::greater{});
    return std::is_permutation(chosen.begin(), chosen.end(), ranking.begin(),
                               [](double a, double b) { return std::fabs(a - b) < 1e-5; });
  }

  // The experts above the start are found. Every other slot keeps the index that the search began with.
  static bool chooses_only_above(double start, const TokenRouting& right, Ids ids) {
    std::vector<int32_t> rest(ids.begin(), ids.end());
    for (const int32_t id : right.ids) {
      if (right.ranking[id] <= start) continue;
      const auto found = std::ranges::find(rest, id);
      if (found == rest.end()) return false;
      rest.erase(found);
    }
    return std::ranges::all_of(rest, [&](int32_t id) { return id == rest.front() && id <= 0; });
  }

  void add_weight_mistakes() {
    const RoutingRule& rule = spec_.rule;
    constexpr FaultKind kind = FaultKind::weights;
    add(rule.scale != 1, kind, "applies the scale twice", [](World& w) { w.router.rule.scale *= w.router.rule.scale; });
    add(rule.scale != 1, kind, "leaves the scale out", [](World& w) { w.router.rule.scale = 1; });
    add(true, kind, rule.renormalize ? "does not renormalise" : "renormalises",
        [](World& w) { w.router.rule.renormalize = !w.router.rule.renormalize; });
    add(spec_.has_expert_scale, kind, "ignores the expert scales", [](World& w) { w.router.expert_scale = {}; });
    add(rule.epsilon != 0, kind, "ignores epsilon", [](World& w) { w.router.rule.epsilon = 0; });
    for (const Scoring other : {Scoring::softmax, Scoring::sigmoid, Scoring::sqrtsoftplus})
      add(other != rule.scoring, kind, "scores by " + name_of(other), [=](World& w) { w.router.rule.scoring = other; });
    if (!spec_.has_selection_bias) return;
    mistakes_.push_back({.kind = kind,
                         .text = "lets the selection bias into the weights",
                         .weigh = [](const World& world, auto /*logits*/, const TokenRouting& right, Ids ids) {
                           return weights_from(world.router, right.ranking, ids);
                         }});
  }

  // With no guard against a sum of zero, which a tiny epsilon is too.
  static std::vector<double> weights_from(const Router& router, std::span<const double> scores, Ids ids) {
    Router undivided{router.rule, {}, {}, {}, router.expert_scale};
    undivided.rule.renormalize = false;
    std::vector<double> weights = reference_weights(undivided, scores, ids);
    double sum = router.rule.epsilon < 1e-12 ? 0 : router.rule.epsilon;
    for (const int32_t id : ids) sum += scores[id];
    for (double& weight : weights) weight /= router.rule.renormalize ? sum : 1;
    return weights;
  }

  void add_extreme_mistakes() {
    const Scoring scoring = spec_.rule.scoring;
    const char* text = scoring == Scoring::softmax   ? "takes e^z without first taking off the largest logit"
                       : scoring == Scoring::sigmoid ? "divides 0 by 0 when every chosen sigmoid underflows"
                                                     : "computes softplus as log(1 + e^z) in fp32";
    const auto weigh = [scoring](const World& world, std::span<const double> logits, const TokenRouting& /*right*/,
                                 Ids ids) {
      std::vector<double> scores;
      float sum = 0;
      for (const double logit : logits) {
        const auto z = static_cast<float>(logit);
        sum += std::exp(z);
        scores.push_back(scoring == Scoring::softmax   ? std::exp(z)
                         : scoring == Scoring::sigmoid ? 1 / (1 + std::exp(-z))
                                                       : std::sqrt(std::log(1 + std::exp(z))));
      }
      for (double& score : scores) score /= scoring == Scoring::softmax ? sum : 1;
      return weights_from(world.router, scores, ids);
    };
    mistakes_.push_back({.kind = FaultKind::extremes, .text = text, .weigh = weigh});
  }

  void add_narrow_logits() {
    add(true, FaultKind::precision, "rounds the logits to bf16", [](World& w) { narrow_logits(w, to_bf16); });
    add(true, FaultKind::precision, "rounds the logits to fp16", [](World& w) { narrow_logits(w, to_fp16); });
    add(true, FaultKind::precision, "cuts the logits to bf16, toward zero",
        [](World& w) { narrow_logits(w, cut_to_bf16); });
  }

  // What is left of `size` when a last, partial tile is dropped, or a last whole one.
  static std::vector<int> shortened(int size) {
    std::vector<int> lengths;
    for (int tile = 1; tile < size && tile <= 2048; tile *= 2) {
      const int kept = (size - 1) / tile * tile;
      if (lengths.empty() || lengths.back() != kept) lengths.push_back(kept);
    }
    return lengths;
  }

  void add_lost_experts() {
    if (spec_.hashed()) return;
    for (const int kept : shortened(spec_.experts)) {
      const auto would_choose = [kept](const World& world, const TokenRouting& right, Ids ids) {
        std::vector<int32_t> best;
        const int size = static_cast<int>(right.ranking.size()) / world.router.rule.groups;
        for (int32_t id = 0; id < kept; ++id) {
          if (right.kept_groups.empty() || std::ranges::count(right.kept_groups, id / size) > 0) best.push_back(id);
        }
        std::ranges::stable_sort(best, std::greater{}, [&](int32_t id) { return right.ranking[id]; });
        return best.size() >= ids.size() && std::is_permutation(ids.begin(), ids.end(), best.begin());
      };
      mistakes_.push_back({.kind = FaultKind::shapes,
                           .text = fmt::format("never looks at the experts from {} up", kept),
                           .would_choose = would_choose});
    }
  }

  void add_bias_mistakes() {
    if (!spec_.has_bias) return;
    add(true, FaultKind::selection, "drops the bias", [](World& w) { change_bias(w, [](float) { return 0.0F; }); });
    add(true, FaultKind::selection, "adds the bias twice",
        [](World& w) { change_bias(w, [](float bias) { return 2 * bias; }); });
    add(spec_.bias_dtype != DType::bf16, FaultKind::precision, "narrows the bias to bf16",
        [](World& w) { change_bias(w, to_bf16); });
  }

  void add_narrow_operands() {
    const auto narrow = [&](bool applies, const char* text, float (*round)(float)) {
      add(applies, FaultKind::precision, text, [round](World& w) {
        round_values(w.router.weight, round);
        round_values(w.tokens.hidden, round);
        w.multiply_again();
      });
    };
    const bool wide = spec_.weight_dtype == DType::fp32 || spec_.input_dtype == DType::fp32;
    for (const auto round : {cut_to_tf32, to_tf32, to_even_tf32}) narrow(wide, "multiplies in TF32", round);
    narrow(spec_.weight_dtype != DType::bf16 || spec_.input_dtype != DType::bf16, "narrows its operands to bf16",
           to_bf16);
    narrow(wide, "splits fp32 into two bf16 terms in place of three", to_two_bf16_terms);
  }

  void add_lost_columns() {
    for (const int kept : shortened(spec_.hidden)) {
      add(true, FaultKind::shapes, fmt::format("drops the last {} of H", counted(spec_.hidden - kept, "column")),
          [kept](World& w) {
            change_values(w.tokens.hidden, [=](float value, int64_t column) { return column < kept ? value : 0.0F; });
            w.multiply_again();
          });
    }
  }

  RouterSpec spec_;
  std::vector<Mistake> mistakes_;
};

bool nearly_equal(double predicted, double found, DType precision) {
  if (!std::isfinite(predicted) || !std::isfinite(found)) return !std::isfinite(predicted) && !std::isfinite(found);
  return std::fabs(predicted - found) <= (2e-3 + 8 * unit_roundoff(precision)) * std::fabs(predicted) + 1e-30;
}

bool reproduces_row(const Mistake& mistake, const World& world, const Outputs& outputs, int64_t row) {
  std::vector<double> logits(world.logits.row(row).begin(), world.logits.row(row).end());
  if (outputs.logits) std::ranges::copy(outputs.logits.floats(row), logits.begin());
  const TokenRouting right = reference_routing(world.router, logits, world.truth().token_id(row));
  const Ids ids = outputs.ids.row<int32_t>(row).first(world.router.rule.top_k);
  if (mistake.would_choose) return mistake.would_choose(world, right, ids);

  if (std::ranges::any_of(ids, [&](int32_t id) { return id < 0 || id >= std::ssize(logits); })) return false;
  const std::vector<double> predicted = mistake.weigh(world, logits, right, ids);
  const std::vector<float> found = outputs.weights.floats(row);
  const double deferred = outputs.declaration.defers_scale ? world.router.rule.scale : 1;
  const DType precision = Precision::of(outputs, outputs.declaration).weights;
  return std::equal(predicted.begin(), predicted.end(), found.begin(),
                    [&](double a, float b) { return nearly_equal(a, b * deferred, precision); });
}

// What a right kernel would return in place of `like`.
Outputs right_outputs(const World& world, const Outputs& like) {
  const int64_t rows = like.rows();
  std::vector<int32_t> ids;
  std::vector<float> weights;
  for (int64_t row = 0; row < rows; ++row) {
    const TokenRouting right = world.truth().routing(row);
    ids.insert(ids.end(), right.ids.begin(), right.ids.end());
    for (const double weight : reference_weights(world.router, right.scores, right.ids))
      weights.push_back(static_cast<float>(weight));
  }
  const int top_k = world.router.rule.top_k;
  return {like.logits ? world.logits.as_fp32() : Matrix(),
          like.ids ? Matrix::from_integers(rows, top_k, ids) : Matrix(),
          like.weights ? Matrix::from_floats(DType::fp32, rows, top_k, weights) : Matrix(),
          {}};
}

// How many of the rows that passed it does not explain; or nothing, unless it explains the first `failed` rows.
std::optional<int64_t> unexplained_rows(const Mistake& mistake, const World& world, const Outputs& outputs,
                                        const Findings& findings, int64_t failed) {
  if (mistake.alter) {
    World altered = world;
    mistake.alter(altered);
    // A mistake that turns everything into ties admits any outputs, and explains none.
    const bool explains = judge(altered.truth(), outputs).faults.empty() &&
                          !judge(altered.truth(), right_outputs(world, outputs)).faults.empty();
    return explains ? std::optional<int64_t>(0) : std::nullopt;
  }
  const bool could = mistake.would_choose ? findings.faults.contains(Check::routing)
                                          : outputs.weights && findings.faults.contains(Check::weights);
  if (!could || !outputs.ids || findings.faults.contains(Check::logits)) return std::nullopt;
  // These do not allow for near-ties, which a row that passed may have.
  int64_t unlike = 0;
  for (int64_t row = 0; row < outputs.rows(); ++row) {
    if (!reproduces_row(mistake, world, outputs, row) && (row < failed || ++unlike > outputs.rows() / 4))
      return std::nullopt;
  }
  return unlike;
}

}  // namespace

std::optional<Diagnosis> find_mistake(const Truth& truth, const Outputs& outputs, const Findings& findings,
                                      bool is_gate) {
  const int64_t period = truth.logits.tokens();
  const auto has_answer = [&](int64_t row) {
    return truth.logits.finite(row % period) && !truth.tokens.padding(row % period);
  };
  std::vector<int64_t> rows = findings.faulty_rows;
  if (rows.empty() || !std::ranges::all_of(rows, has_answer)) return std::nullopt;
  const int64_t failed = std::ssize(rows);
  // Only rows ahead of the last one listed are known to have passed, but a mistake must explain any row.
  for (int64_t row = 0; row < std::min(outputs.rows(), period) && std::ssize(rows) < 2 * Findings::rows_kept; ++row) {
    if (has_answer(row) && std::ranges::count(findings.faulty_rows, row) == 0) rows.push_back(row);
  }
  const Outputs sample = gather_rows(outputs, rows);
  for (int64_t& row : rows) row %= period;
  const World world{truth.router, gather_rows(truth.tokens, rows), truth.logits.gather(rows)};

  const bool product_in_doubt = !outputs.logits || findings.faults.contains(Check::logits);
  const Catalogue catalogue(spec_of(truth.router, truth.tokens), is_gate, product_in_doubt);
  std::optional<Diagnosis> best;
  int64_t fewest = INT64_MAX;
  for (const Mistake& mistake : catalogue.mistakes()) {
    const std::optional<int64_t> unexplained = unexplained_rows(mistake, world, sample, findings, failed);
    if (unexplained.value_or(fewest) >= fewest) continue;
    fewest = *unexplained;
    best = {mistake.kind, fmt::format("A reference that {} reproduces its outputs.", mistake.text)};
    if (fewest == 0) break;
  }
  return best;
}

}  // namespace routerlab
