#include "stages/route/probes/route_probes.h"

#include "core/support/text.h"
#include "stages/route/diagnosis/declaration_cost.h"
#include "stages/route/outputs.h"
#include "stages/route/probes/inputs.h"
#include "stages/route/probes/tie_rule.h"
#include "stages/route/trial.h"
#include "verify/engine/subject.h"

namespace routerlab::probes {
namespace {

auto trials_of(Inputs (*inputs)(const References&)) {
  return [inputs](const Trial& ordinary) {
    Trials trials;
    for (References& one : inputs(RouteTrial::references_of(ordinary)))
      trials.push_back(std::make_shared<RouteTrial>(std::move(one)));
    return trials;
  };
}

bool is_gate(const Subject& subject) { return subject.info.stage == "gate"; }

Attempts if_it_takes_padding(const Subject& subject, Trial& trial) {
  return RouteDetails::of(subject.result.details).declaration.takes_padding ? every_token(subject, trial) : Attempts();
}

Attempts around_a_rewrite(const Subject& subject, Trial& trial) {
  const References& references = RouteTrial::references_of(trial);
  const Router& router = references.fixture().router;
  if (is_gate(subject) && !router.selection_bias && !router.expert_scale && !router.image_bias && !router.replicas)
    return {};
  Attempts attempts;
  for (const int64_t size : subject.telling_sizes()) {
    attempts.push_back({subject.case_at(size),
                        {.count = (32 + size - 1) / size},
                        is_rewrite(references) ? "after its router is rewritten in place" : ""});
  }
  return attempts;
}

std::string choice_among_equal_scores(const Truth& truth, const Outputs& outputs) {
  for (int64_t row = 0; outputs.ids && row < outputs.rows(); ++row) {
    const auto logits = truth.logits.row(row % truth.logits.tokens());
    const std::vector<int32_t> right = truth.routing(row % truth.logits.tokens()).ids;
    const auto chosen = outputs.ids.row<int32_t>(row).first(right.size());
    const auto taken = std::ranges::find_if(chosen, [&](int32_t id) { return std::ranges::count(right, id) == 0; });
    const auto left = std::ranges::find_if(right, [&](int32_t id) { return std::ranges::count(chosen, id) == 0; });
    if (taken == chosen.end()) continue;
    return fmt::format("of the logits {0:g} and {1:g} it takes {0:g}, since both sigmoids are 1", logits[*taken],
                       logits[*left]);
  }
  return {};
}

class RouteExaminer : public Examiner {
 public:
  RouteExaminer(const Probe& probe, Subject& subject, const Trial& ordinary)
      : probe_(probe),
        name_(probe.name),
        subject_(subject),
        own_(RouteTrial::references_of(ordinary).fixture().router) {}

  // For rows that are not aligned, cuBLAS turns to kernels that round the product and then add the bias. That says
  // nothing against its handling of the layout.
  bool excuses(Trial& trial, const RunReply& reply) override {
    const Truth truth = RouteTrial::truth_of(trial, reply);
    if (probe_.kind != FaultKind::layout || !truth.router.bias) return false;
    Outputs outputs = outputs_of(reply.outputs);
    outputs.declaration.rounds_before_bias = true;
    if (!judge(truth, outputs).faults.empty()) return false;
    remark_ = "on such a layout it rounds the product before it adds the bias";
    return true;
  }

  // As a closure over a model's own layer does.
  std::string rules_out(Trial& trial, const RunReply& reply) override {
    const Fixture& given = RouteTrial::references_of(trial).fixture();
    if (is_gate(subject_) || !subject_.wrong_on_fixture.empty() || given.router.weight == own_.weight) return {};
    Router weight_only = given.router;
    weight_only.weight = own_.weight;
    for (const Router* router : std::array<const Router*, 2>{&own_, &weight_only}) {
      if (judge({*router, given.tokens, reference_logits(*router, given.tokens.hidden)}, outputs_of(reply.outputs))
              .faults.empty())
        return "it uses a weight of its own, and not the router's that it is given";
    }
    return {};
  }

  // A probe of the choice can come upon wrong logits, and a probe of the product upon a wrong choice.
  bool is_its_kind(Trial& trial, const RunReply& reply) override {
    const Outputs outputs = outputs_of(reply.outputs);
    const RouteJudgement found = judge(RouteTrial::truth_of(trial, reply), outputs);
    const bool wrong_logits = found.faults.contains(checks::logits);
    if (probe_.kind == FaultKind::selection || probe_.kind == FaultKind::extremes || name_ == "every-expert")
      return !wrong_logits;
    if (probe_.kind == FaultKind::invalid_ids) return !wrong_logits || found.has_unwritten_logits;
    return (name_ != "one-hot" && name_ != "whole-numbers") || wrong_logits || !outputs.logits;
  }

  std::string look_closer(Trial& trial, const RunReply& reply, const Judgement& judgement) override {
    // Ordinary tokens have had their cost told.
    if (!probe_.trials || probe_.is_finding) return {};
    const Truth truth = RouteTrial::truth_of(trial, reply);
    const Outputs outputs = outputs_of(reply.outputs);
    if (judgement.faults.empty()) weigh_declarations(truth, outputs, judgement);
    if (name_ == "ties") tie_rule_.observe(truth, outputs);
    return name_ == "equal-scores" ? choice_among_equal_scores(truth, outputs) : "";
  }

  std::vector<std::string> remarks() const override { return {tie_rule_.text(), remark_}; }

 private:
  void weigh_declarations(const Truth& truth, const Outputs& outputs, const Judgement& judgement) {
    const Details& routing = std::ranges::find(judgement.made, checks::routing, &Judgement::Made::check)->errors;
    const std::pair harm{judgement.largest.number("max_weight_error").value_or(0),
                         static_cast<int64_t>(routing.number("routing/near_ties").value_or(0))};
    if (harm <= subject_.worst_probe_harm) return;
    const std::vector<std::string> needed = needed_declarations(truth, outputs);
    if (needed.empty()) return;
    subject_.worst_probe_harm = harm;
    const RouteJudgement once = judge(truth, outputs.first(truth.logits.tokens()));
    const RouteDetails errors{.logit_errors = once.logits, .routing = once.routing, .weight_errors = once.weights};
    subject_.result.probe_cost =
        fmt::format("passes the {} probe as declared ({}): {}", name_, join(needed, ", "), errors.cost_text());
  }

  const Probe& probe_;
  std::string_view name_;
  Subject& subject_;
  const Router& own_;  // the fixture's
  TieRule tie_rule_;
  std::string remark_;
};

}  // namespace

std::vector<Probe> route_probes() {
  using enum FaultKind;
  std::vector<Probe> all = with_common_probes(
      {{"every-expert", shapes, trials_of(every_expert)},
       {"negative", selection, trials_of(negative_values)},
       {"groups", selection, trials_of(group_edges)},
       {"strong-biases", unknown, trials_of(strong_biases)},
       {"close-biases", precision, trials_of(close_biases)},
       {"close-logits", precision, trials_of(close_logits)},
       {"one-hot", precision, trials_of(one_hot)},
       {"whole-numbers", precision, trials_of(whole_numbers)},
       {"ties", unknown, trials_of(ties)},
       {"thresholds", weights, trials_of(thresholds)},
       {"extremes", extremes, trials_of(extreme_logits)},
       {"padding", invalid_ids, trials_of(padding_rows), if_it_takes_padding},
       {.name = "non-finite", .kind = invalid_ids, .trials = trials_of(non_finite_rows), .spoils_rows = true}},
      {{"equal-scores", extremes, trials_of(saturated_scores)},
       {.name = "rewritten-router",
        .kind = graphs,
        .trials = trials_of(rewritten_router),
        .attempts = around_a_rewrite,
        .is_finding = true}});
  // A graph is replayed on padded batches.
  std::ranges::find(all, std::string_view("graph-replay"), &Probe::name)->trials = trials_of(padding_rows);
  return all;
}

std::unique_ptr<Examiner> route_examiner(const Probe& probe, Subject& subject, const Trial& ordinary) {
  return std::make_unique<RouteExaminer>(probe, subject, ordinary);
}

}  // namespace routerlab::probes
