#include "stages/route/trial.h"

#include "core/results/json.h"
#include "stages/route/diagnosis/declaration_cost.h"
#include "stages/route/diagnosis/diagnose.h"
#include "stages/route/diagnosis/missing_declaration.h"
#include "stages/route/judge/bounds.h"
#include "stages/route/judge/replicas.h"
#include "stages/route/judge/weight_bias.h"
#include "stages/route/outputs.h"
#include "stages/route/probes/inputs.h"
#include "verify/engine/whereabouts.h"

namespace routerlab {
namespace {

// Each tier takes from it what its step needs.
Problem problem_of(const std::shared_ptr<References>& references) {
  const Fixture& fixture = references->fixture();
  const Router& router = fixture.router;
  Problem problem{.settings = pack(fixture.spec()), .owner = references, .rewrites = probes::is_rewrite(*references)};
  const auto add = [&](TensorSpec spec, const Matrix& matrix) {
    if (matrix) problem.add(std::move(spec), matrix);
  };
  add({.name = "hidden", .strided = true, .label = "hidden states"}, fixture.tokens.hidden);
  add({.name = "logits", .strided = true}, references->gate_logits());
  add({.name = "token_ids", .label = "token ids"}, fixture.tokens.token_ids);
  add({.name = "given_ids", .label = "given ids"}, fixture.tokens.given_ids);
  add({.name = "is_padding", .label = "padding mask"}, fixture.tokens.is_padding);
  add({"weight", Role::weight}, router.weight);
  add({"bias", Role::parameter}, router.bias);
  add({.name = "selection_bias", .role = Role::parameter, .label = "selection bias"}, router.selection_bias);
  add({.name = "expert_scale", .role = Role::parameter, .label = "expert scales"}, router.expert_scale);
  add({.name = "hash_table", .role = Role::parameter, .label = "hash table"}, router.hash_table);
  add({.name = "image_bias", .role = Role::parameter, .label = "image bias"}, router.image_bias);
  add({"replicas", Role::parameter}, router.replicas);
  return problem;
}

RouteJudgement judge_route(const Truth& truth, const Outputs& outputs, bool tests_bias) {
  return tests_bias ? judge_with_bias(truth, outputs) : judge(truth, outputs);
}

std::vector<std::string> places_of(const RouteJudgement& found) {
  const std::string missed = found.faults.contains(checks::logits) ? "" : short_list(found.missed_experts, "expert");
  return {short_list(found.experts, "expert"), missed.empty() ? "" : "it misses " + missed,
          short_list(found.slots, "slot")};
}

}  // namespace

RouteTrial::RouteTrial(References references)
    : references_(std::make_shared<References>(std::move(references))),
      problem_(std::make_shared<const Problem>(problem_of(references_))) {}

Truth RouteTrial::truth_of(const Trial& trial, const RunReply& reply) {
  References& references = *dynamic_cast<const RouteTrial&>(trial).references_;
  const std::optional<DType> given = gate_input_dtype(reply);
  return given ? references.from_gate_logits(*given) : references.from_hidden_states();
}

// Each input and output counts once, and logits that stay within the step not at all.
Work RouteTrial::work(const std::string& step, const RunReply& trial) {
  const RouterSpec spec = references_->fixture().spec();
  const Matrix& returned = trial.outputs.tensors["logits"];
  const DType logits_dtype = returned ? returned.dtype() : find_tensor(trial.signature, "logits")->shape.dtype;
  const int64_t rows = trial.which.batch_size, hidden = spec.hidden, experts = spec.experts;
  const int64_t operands = rows * hidden * size_of(spec.input_dtype) + experts * hidden * size_of(spec.weight_dtype) +
                           (spec.has_bias ? experts * size_of(spec.bias_dtype) : 0);
  const int64_t logits = rows * experts * size_of(logits_dtype);
  const int64_t routes = rows * spec.rule.top_k * (size_of(DType::int32) + size_of(DType::fp32));
  return {(step == "gate" ? logits : operands) + (step == "logits" ? logits : routes),
          step == "gate" ? 0 : 2 * rows * hidden * experts};
}

std::shared_ptr<Trial> RouteTrial::sample(std::span<const int64_t> tokens) const {
  return std::make_shared<RouteTrial>(references_->sample(tokens));
}

Fixture RouteTrial::evidence_for(const Case& which) const {
  return which.stage == "gate" ? references_->fixture_for_gates() : evidence();
}

Judgement RouteTrial::judged(const RunReply& reply, bool tests_bias) const {
  const Outputs outputs = outputs_of(reply.outputs);
  RouteJudgement found = judge_route(truth_of(*this, reply), outputs, tests_bias);
  const auto add = [&](const char* check, const Matrix& returned, const char* what, int64_t count,
                       const RouteDetails& errors) {
    const std::string skipped = !returned    ? fmt::format("it gives no {}", what)
                                : count == 0 ? "no token has one right answer"
                                             : "";
    found.made.push_back({check, skipped, errors.packed()});
  };
  add(checks::logits, outputs.logits, "logits", found.logits.count, {.logit_errors = found.logits});
  add(checks::routing, outputs.ids, "ids", found.routing.tokens, {.routing = found.routing});
  add(checks::weights, outputs.weights, "weights", found.weights.count, {.weight_errors = found.weights});
  if (found.logits.count > 0) found.largest = {{"max_logit_error", found.logits.max_absolute}};
  if (found.weights.count > 0) found.largest = found.largest.with({{"max_weight_error", found.weights.max_absolute}});
  found.declared = RouteDetails{Precision::of(outputs, outputs.declaration), outputs.declaration}.packed().only(
      {"precision", "declaration"});
  found.places = places_of(found);
  return std::move(static_cast<Judgement&>(found));
}

Diagnosis RouteTrial::diagnose(const RunReply& reply, const Judgement& judgement) {
  const Truth truth = truth_of(*this, reply);
  const Outputs outputs = outputs_of(reply.outputs);
  return routerlab::diagnose(truth, outputs, judge_route(truth, outputs, judgement.leans), reply.which.stage == "gate");
}

std::string RouteTrial::missing_declaration(const RunReply& reply, bool is_recording) {
  return routerlab::missing_declaration(truth_of(*this, reply), outputs_of(reply.outputs), is_recording);
}

std::vector<std::string> RouteTrial::needed_declarations(const RunReply& reply) {
  return routerlab::needed_declarations(truth_of(*this, reply), outputs_of(reply.outputs));
}

// By rising margin: the likeliest to flip come first.
std::vector<int64_t> RouteTrial::telling_order() const {
  std::vector<int64_t> order = tokens_with_answers();
  const Truth truth = references_->from_hidden_states();
  std::vector<double> margins(tokens());
#pragma omp parallel for
  for (const int64_t token : order) margins[token] = routing_margin(truth.router, truth.routing(token));
  std::ranges::stable_sort(order, {}, [&](int64_t token) { return margins[token]; });
  return order;
}

int64_t RouteTrial::tokens_at_risk(double shift) const {
  const Truth truth = references_->from_hidden_states();
  if (shift == 0) return 0;
  const Declaration plain;
  int64_t at_risk = 0;
#pragma omp parallel for reduction(+ : at_risk)
  for (int64_t token = 0; token < truth.logits.tokens(); ++token) {
    if (!truth.ranks(token)) continue;
    std::vector<Enclosure> logits;
    for (const double logit : truth.logits.row(token)) logits.push_back({logit - shift, logit + shift});
    const TokenRouting exact = truth.routing(token);
    const TokenBounds bounds(truth.router, {}, plain, std::move(logits), truth.token_id(token));
    at_risk += bounds.forces(exact.ids, exact.kept_groups) ? 0 : 1;
  }
  return at_risk;
}

Recorded RouteTrial::recording(const std::string& name, const std::string& step) const {
  const Recording& held = *std::ranges::find(references_->fixture().recordings, name, &Recording::name);
  Outputs outputs = with_logical_ids(references_->fixture().router.replicas, held.outputs);
  const bool routes = outputs.ids || outputs.weights;
  if (step == "logits") outputs.ids = outputs.weights = {};
  if (step == "gate" && !routes) outputs = {};
  return {{.outputs = returned_of(std::move(outputs)), .stage = routes ? "route" : "logits"}, held.unread};
}

Recording RouteTrial::as_recording(const std::string& name, const Returned& outputs) const {
  return {name, with_written_ids(outputs_of(outputs))};
}

}  // namespace routerlab
