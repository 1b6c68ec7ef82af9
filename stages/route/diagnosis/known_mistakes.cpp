#include "stages/route/diagnosis/known_mistakes.h"

#include <algorithm>

#include "core/model/options.h"
#include "core/support/names.h"
#include "stages/route/judge/reference_routing.h"
#include "stages/route/judge/weight_bias.h"

namespace routerlab {
namespace {

std::string reproduced_by(std::string_view habit) {
  return fmt::format("A reference that {} reproduces its outputs.", habit);
}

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

void round_selection_biases(World& world, float (*round)(float)) {
  round_values(world.router.selection_bias, round);
  if (world.router.image_bias) round_values(world.router.image_bias, round);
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

// To first replicas. An id that has no row in the table stays as it is.
void map_ids(World& world, int times) {
  const Matrix& table = world.router.replicas;
  std::vector<int32_t> ids;
  for (int32_t expert = 0; expert < table.rows(); ++expert) {
    int32_t& id = ids.emplace_back(expert);
    for (int i = 0; i < times && id < table.rows(); ++i) id = table.row<int32_t>(id)[0];
  }
  world.router.replicas = Matrix::from_integers(std::ssize(ids), 1, ids);
}

class Catalogue {
 public:
  Catalogue(const RouterSpec& spec, const Symptoms& symptoms) : spec_(spec) {
    add_forgotten_options();
    add_selection_mistakes();
    add_weight_mistakes();
    add_extreme_mistakes();
    if (symptoms.is_gate || symptoms.product_in_doubt) add_narrow_logits();
    add_lost_experts();
    add_fitted_constants(symptoms);
    if (symptoms.is_gate || !symptoms.product_in_doubt || spec.hidden == 0) return;
    add_other_tensors();
    add_bias_mistakes();
    add_narrow_operands();
    add_lost_columns();
  }

  const std::vector<Mistake>& mistakes() const { return mistakes_; }

 private:
  void add(bool applies, FaultKind kind, std::string_view habit, std::function<void(World&)> alter) {
    if (applies) mistakes_.push_back({kind, reproduced_by(habit), std::move(alter)});
  }

  void add_forgotten_options() {
    const RoutingRule& rule = spec_.rule;
    using enum FaultKind;
    add(rule.logit_scale != 1, weights, "ignores logit_scale", [](World& w) { w.router.rule.logit_scale = 1; });
    add(rule.soft_cap > 0, weights, "ignores soft_cap", [](World& w) { w.router.rule.soft_cap = 0; });
    add(rule.sum_floor > 0, weights, "ignores sum_floor", [](World& w) { w.router.rule.sum_floor = 0; });
    add(rule.mixer_threshold > 0, weights, "ignores mixer_threshold",
        [](World& w) { w.router.rule.mixer_threshold = 0; });
    add(rule.mixer_threshold > 0, weights, "takes half of mixer_threshold",
        [](World& w) { w.router.rule.mixer_threshold /= 2; });
    add(rule.group_quota > 0, selection, "ignores group_quota", [](World& w) { w.router.rule.group_quota = 0; });
    add(rule.shared_experts > 0 && rule.groups == 1, selection, "ranks the shared experts with the rest",
        [](World& w) { w.router.rule.shared_experts = 0; });
    add(spec_.has_image_bias, selection, "ignores the image bias", [](World& w) { w.router.image_bias = {}; });
    add(spec_.has_given_ids, selection, "ignores the given ids", [](World& w) { w.tokens.given_ids = {}; });
    add(spec_.replicas > 0, selection, "ignores the replicas", [](World& w) { map_ids(w, 0); });
    add(spec_.replicas > 0, selection, "maps ids to replicas twice", [](World& w) { map_ids(w, 2); });
  }

  void add_selection_mistakes() {
    const RoutingRule& rule = spec_.rule;
    constexpr FaultKind kind = FaultKind::selection;
    if (spec_.has_given_ids) return;
    if (spec_.hashed()) return add(true, kind, "ignores the hash table", [](World& w) { w.router.hash_table = {}; });
    if (spec_.has_selection_bias) {
      add(true, kind, "ignores the selection bias",
          [](World& w) { w.router.selection_bias = w.router.image_bias = {}; });
      add(true, kind, fmt::format("adds the selection bias to the {}", rule.bias_on_logits ? "scores" : "logits"),
          [](World& w) { w.router.rule.bias_on_logits = !w.router.rule.bias_on_logits; });
      add(true, FaultKind::precision, "narrows the selection bias to bf16",
          [](World& w) { round_selection_biases(w, to_bf16); });
      add(true, FaultKind::precision, "narrows the selection bias to fp16",
          [](World& w) { round_selection_biases(w, to_fp16); });
    }
    if (rule.drops_groups()) {
      add(true, kind, "keeps every group", [](World& w) { w.router.rule.top_groups = w.router.rule.groups; });
      for (const int terms : {1, 2}) {
        add(terms != group_terms(rule) && terms <= ranked_experts(rule, spec_.experts) / rule.groups, kind,
            terms == 2 ? "scores a group by its two best experts" : "scores a group by its best expert alone",
            [=](World& w) { w.router.rule.group_best = terms; });
      }
      mistakes_.push_back({.kind = kind,
                           .sentence = reproduced_by("fills dropped groups with 0 in place of minus infinity") +
                                       " Another finite fill may too.",
                           .would_choose = chooses_with_zero_mask});
    }
    for (const double start : {0.0, -1.0}) {
      mistakes_.push_back({.kind = kind,
                           .sentence = reproduced_by(fmt::format("starts its running maximum at {:g}", start)),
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
                         .sentence = reproduced_by("lets the selection bias into the weights"),
                         .weigh = [](const World& world, const TokenRouting& right, Ids ids) {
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
    if (router.rule.sum_floor > 0) sum = std::max(sum, router.rule.sum_floor);
    for (double& weight : weights) weight /= router.rule.renormalize ? sum : 1;
    return weights;
  }

  void add_extreme_mistakes() {
    const Scoring scoring = spec_.rule.scoring;
    const char* text = scoring == Scoring::softmax   ? "takes e^z without first taking off the largest logit"
                       : scoring == Scoring::sigmoid ? "divides 0 by 0 when every chosen sigmoid underflows"
                                                     : "computes softplus as log(1 + e^z) in fp32";
    const auto weigh = [scoring](const World& world, const TokenRouting& right, Ids ids) {
      std::vector<double> scores;
      float sum = 0;
      for (const double logit : right.shaped) {
        const auto z = static_cast<float>(logit);
        sum += std::exp(z);
        scores.push_back(scoring == Scoring::softmax   ? std::exp(z)
                         : scoring == Scoring::sigmoid ? 1 / (1 + std::exp(-z))
                                                       : std::sqrt(std::log(1 + std::exp(z))));
      }
      for (double& score : scores) score /= scoring == Scoring::softmax ? sum : 1;
      return weights_from(world.router, scores, ids);
    };
    mistakes_.push_back({.kind = FaultKind::extremes, .sentence = reproduced_by(text), .weigh = weigh});
    if (scoring != Scoring::sigmoid) return;
    const auto weigh_by_tanh = [](const World& world, const TokenRouting& right, Ids ids) {
      std::vector<double> scores;
      for (const double logit : right.shaped) scores.push_back((std::tanh(static_cast<float>(logit) / 2) + 1) / 2);
      return reference_weights(world.router, scores, ids);
    };
    mistakes_.push_back(
        {.kind = FaultKind::extremes,
         .sentence = reproduced_by("builds sigmoid from tanh") + " If that is meant, declare tanh_sigmoid=True.",
         .weigh = weigh_by_tanh});
  }

  void add_fitted_constants(const Symptoms& symptoms) {
    // Nobody writes a factor that is nearer to 1 than this. An epsilon looks like one.
    if (const std::optional<double> factor = symptoms.factor; factor && std::fabs(*factor - 1) > 2e-4) {
      mistakes_.push_back({FaultKind::weights, fmt::format("Every weight is {}.", excess_text(*factor - 1)),
                           [=](World& w) { w.router.rule.scale *= *factor; }});
    }
    // The fewest digits that do.
    for (const int digits : {1, 2, 3}) {
      if (symptoms.added_epsilon) add_epsilon(*symptoms.added_epsilon, digits, false);
      if (symptoms.least_sum) add_epsilon(*symptoms.least_sum, digits, true);
    }
  }

  void add_epsilon(double estimate, int digits, bool clamps) {
    const std::string text = fmt::format("{:.{}g}", estimate, digits);
    const double epsilon = parse_number(text).value_or(0);
    if (epsilon <= 0 || epsilon > max_declared_epsilon) return;
    const auto weigh = [=](const World& world, const TokenRouting& right, Ids ids) {
      Router router{world.router.rule, {}, {}, {}, world.router.expert_scale};
      double sum = 0;
      for (const int32_t id : ids) sum += right.scores[id];
      router.rule.epsilon = clamps ? std::max(epsilon - sum, 0.0) : epsilon;
      return reference_weights(router, right.scores, ids);
    };
    const std::string habit = clamps ? fmt::format("clamps the sum of scores to an epsilon of {}", text)
                                     : fmt::format("adds an epsilon of {} to the sum of scores", text);
    mistakes_.push_back({.kind = FaultKind::weights,
                         .sentence = fmt::format("{} The rule's is {:g}. If that is meant, declare epsilon={}.",
                                                 reproduced_by(habit), spec_.rule.epsilon, text),
                         .weigh = weigh});
  }

  void add_other_tensors() {
    const auto returns = [&](const char* what, decltype(Mistake::returns_as_logits) tensor) {
      mistakes_.push_back({.kind = FaultKind::outputs,
                           .sentence = fmt::format("Its logits are {}.", what),
                           .returns_as_logits = std::move(tensor)});
    };
    if (spec_.rule.logit_scale != 1 || spec_.rule.soft_cap > 0)
      returns("scaled or capped, and are to be returned as they are before that",
              [](const TokenRouting& right) { return right.shaped; });
    returns("the scores", [](const TokenRouting& right) { return right.scores; });
    if (spec_.has_selection_bias)
      returns("the scores plus the selection bias", [](const TokenRouting& right) { return right.ranking; });
    returns("the logarithms of the scores", [](const TokenRouting& right) {
      std::vector<double> values = right.scores;
      for (double& value : values) value = std::log(value);
      return values;
    });
  }

  void add_narrow_logits() {
    const auto looks_rounded = [&](const char* type, const char* how, std::function<void(World&)> alter) {
      mistakes_.push_back(
          {FaultKind::precision,
           fmt::format(
               "Its logits look rounded to {0}. A reference that rounds the logits to {0}{1} reproduces its outputs.",
               type, how),
           std::move(alter)});
    };
    looks_rounded("bf16", "", [](World& w) { narrow_logits(w, to_bf16); });
    looks_rounded("fp16", "", [](World& w) { narrow_logits(w, to_fp16); });
    looks_rounded("bf16", ", toward zero,", [](World& w) { narrow_logits(w, cut_to_bf16); });
    if (!spec_.has_bias) return;
    looks_rounded("bf16", ", before the bias and again after it,", [](World& w) {
      change_bias(w, [](float) { return 0.0F; });
      narrow_logits(w, to_bf16);
      change_bias(w, [](float bias) { return 2 * bias; });
      narrow_logits(w, to_bf16);
    });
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
    if (spec_.hashed() || spec_.has_given_ids) return;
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
                           .sentence = reproduced_by(fmt::format("never looks at the experts from {} up", kept)),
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

}  // namespace

std::vector<Mistake> known_mistakes(const RouterSpec& spec, const Symptoms& symptoms) {
  return Catalogue(spec, symptoms).mistakes();
}

}  // namespace routerlab
