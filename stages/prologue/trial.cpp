#include "stages/prologue/trial.h"

#include <nlohmann/json.hpp>

#include "kernels/norm/cpu_norm.h"
#include "stages/prologue/info.h"
#include "stages/prologue/reply.h"

namespace routerlab::prologue {
namespace {

// Whether row r of `rows` is row r of `earlier`, where that wraps round after `tokens`.
bool repeats(const Matrix& rows, const Matrix& earlier, int64_t tokens) {
  const bool covers = earlier.rows() >= rows.rows() || earlier.rows() == tokens;
  if (!covers || rows.dtype() != earlier.dtype()) return false;
  return std::ranges::all_of(run_of(0, rows.rows()), [&](int64_t row) {
    const std::span<const std::byte> own = rows.row_bytes(row);
    return memcmp(own.data(), earlier.row_bytes(row % earlier.rows()).data(), own.size()) == 0;
  });
}

// Tiers are given the rule's members as settings. Two of them have the names of the norm's.
Details settings_of(const Problem& norm, const Problem& router, const RouterSpec& spec, const Tabling& tabling) {
  const Details rule = Details::of(router.settings.json().at("rule"));
  const align::Routing placed({.experts = spec.experts}, {}, tabling.expert_map);
  return rule.with(norm.settings)
      .with({{"router_epsilon", spec.rule.epsilon},
             {"router_scale", spec.rule.scale},
             {"has_options", spec.is_extended() || spec.hashed() || spec.has_expert_scale},
             {"experts", int64_t{spec.experts}},
             {"local_experts", int64_t{placed.local_experts}},
             {"block_size", int64_t{tabling.block_size}}})
      .with(Details::of({{"router", router.settings.json()}}));
}

void add_judgement(Judgement& all, const Judgement& step) {
  const std::vector<int64_t> earlier_rows = all.faulty_rows;
  if (all.faults.empty()) {
    all.places = step.places;
    all.leans = step.leans;
  }
  all.add_faults(step);
  all.faulty_rows.clear();
  std::ranges::set_union(earlier_rows, step.faulty_rows, std::back_inserter(all.faulty_rows));
  all.made.insert(all.made.end(), step.made.begin(), step.made.end());
  all.findings.insert(all.findings.end(), step.findings.begin(), step.findings.end());
  all.largest = all.largest.with(step.largest);
  all.declared = all.declared.with(step.declared);
}

bool has_failed(const Judgement& judgement, const StageInfo& stage) {
  return std::ranges::any_of(judgement.faults, [&](const auto& one) { return stage.is_value_check(one.first); });
}

}  // namespace

PrologueTrial::PrologueTrial(Fixture fixture, Tabling tabling) : tabling_(std::move(tabling)) {
  Norm norm = std::exchange(fixture.norm, {});
  fixture.recordings.clear();
  fixture_ = std::make_shared<const Fixture>(std::move(fixture));
  norm::NormTrial::Host host{fixture_, run_of(0, norm.x.rows()), fixture_->origin};
  norm_ = std::make_shared<norm::NormTrial>(std::move(norm), std::move(host));
}

std::shared_ptr<RouteTrial> PrologueTrial::router_on(const Matrix& rows) const {
  if (latest_router_ && repeats(rows, RouteTrial::references_of(*latest_router_).fixture().tokens.hidden, tokens()))
    return latest_router_;
  Matrix hidden = rows.first_rows(tokens());
  if (!repeats(rows, hidden, tokens())) hidden = rows;
  const std::vector<int64_t> numbers = run_of(0, hidden.rows(), tokens());
  const Tokens& all = fixture_->tokens;
  return latest_router_ =
             std::make_shared<RouteTrial>(Fixture{.router = fixture_->router,
                                                  .tokens = {.hidden = std::move(hidden),
                                                             .token_ids = gather_rows(all.token_ids, numbers),
                                                             .is_padding = gather_rows(all.is_padding, numbers),
                                                             .given_ids = gather_rows(all.given_ids, numbers)}});
}

std::shared_ptr<RouteTrial> PrologueTrial::usual_router() const {
  Norm done = norm_->norm();
  kernels::cpu_norm({done.x.view(), done.residual ? done.residual.view() : View{}, done.gain.view(),
                     static_cast<float>(done.epsilon), static_cast<float>(done.gain_offset),
                     static_cast<float>(done.scale)});
  return router_on(done.x);
}

// The worker adds the tables, whose lengths follow from the batch size.
std::shared_ptr<const Problem> PrologueTrial::problem(const Case& /*which*/) {
  if (problem_) return problem_;
  const std::shared_ptr<RouteTrial> one_token = router_on(norm_->norm().x.first_rows(1));
  const RouterSpec spec = RouteTrial::references_of(*one_token).fixture().spec();
  const std::shared_ptr<const Problem> router = one_token->problem({});
  const auto held = std::make_shared<std::tuple<Problem, Problem, std::shared_ptr<const Fixture>, Matrix>>(
      *norm_->problem({}), *router, fixture_, tabling_.expert_map);
  Problem whole = std::get<0>(*held);
  whole.settings = settings_of(whole, *router, spec, tabling_);
  whole.owner = held;
  const Tokens& all = fixture_->tokens;
  const std::map<std::string, const Matrix*> of_tokens = {
      {"token_ids", &all.token_ids}, {"given_ids", &all.given_ids}, {"is_padding", &all.is_padding}};
  for (size_t i = 0; i < router->tensors.size(); ++i) {
    TensorSpec tensor = router->tensors[i];
    tensor.is_vector = std::ranges::count(std::array{"weight", "hash_table", "given_ids"}, tensor.name) == 0;
    if (is_constant(tensor.role)) whole.add(tensor, *router->values[i]);
    if (of_tokens.contains(tensor.name)) whole.add(tensor, *of_tokens.at(tensor.name));
  }
  whole.add({.name = "expert_map", .role = Role::parameter, .is_vector = true, .label = "expert map"},
            std::get<Matrix>(*held));
  whole.add_output({"logits", Role::output, dense(DType::fp32, 0, spec.experts)});
  whole.add_output({"ids", Role::output, dense(DType::int32, 0, spec.rule.top_k)});
  whole.add_output({"weights", Role::output, dense(DType::fp32, 0, spec.rule.top_k)});
  return problem_ = std::make_shared<const Problem>(std::move(whole));
}

Work PrologueTrial::work(const std::string& step, const RunReply& trial) {
  const Matrix& weight = fixture_->router.weight;
  return {Workload::work(step, trial).bytes, 2 * trial.which.batch_size * weight.rows() * weight.columns()};
}

bool PrologueTrial::has_answer(int64_t token) const {
  return norm_->has_answer(token) && !fixture_->tokens.padding(token % tokens());
}

std::shared_ptr<Trial> PrologueTrial::sample(std::span<const int64_t> some) const {
  Fixture part = fixture_->sample(some);
  part.norm = norm_->norm().sample(some);
  return std::make_shared<PrologueTrial>(std::move(part), tabling_);
}

Judgement PrologueTrial::judged(const RunReply& reply, bool is_ordinary) {
  Judgement all = norm_->judge(reply);
  if (reply.outputs.rows > 0) {
    const std::shared_ptr<RouteTrial> router = router_on(reply.outputs.tensors["x"]);
    add_judgement(all, is_ordinary ? router->judge_ordinary(reply) : router->judge(reply));
  }
  if (!all.has_invalid_ids) add_judgement(all, judgement_of_tables(reply, tabling_.strict));
  return all;
}

// Of the first step that is wrong.
Diagnosis PrologueTrial::diagnose(const RunReply& reply, const Judgement& judgement) {
  if (has_failed(judgement, norm_info())) return norm_->diagnose(reply, norm_->judge(reply));
  if (has_failed(judgement, route_info())) return router_on(reply.outputs.tensors["x"])->diagnose(reply, judgement);
  return diagnosis_of_tables(reply);
}

std::string PrologueTrial::missing_declaration(const RunReply& reply, bool is_recording) {
  const std::shared_ptr<RouteTrial> router = router_on(reply.outputs.tensors["x"]);
  return router->judge_ordinary(reply).faults.empty() ? "" : router->missing_declaration(reply, is_recording);
}

std::vector<std::string> PrologueTrial::needed_declarations(const RunReply& reply) {
  return router_on(reply.outputs.tensors["x"])->needed_declarations(reply);
}

std::vector<int64_t> PrologueTrial::telling_order() const {
  std::vector<int64_t> order = usual_router()->telling_order();
  std::erase_if(order, [&](int64_t token) { return token >= tokens() || !has_answer(token); });
  return order;
}

}  // namespace routerlab::prologue
