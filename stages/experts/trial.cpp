#include "stages/experts/trial.h"

#include <set>

#include "core/support/names.h"
#include "stages/experts/mistakes.h"
#include "stages/experts/synthetic.h"

namespace routerlab::experts {
namespace {

Problem problem_of(const std::shared_ptr<const Question>& question) {
  const auto owner = std::make_shared<const std::pair<std::shared_ptr<const Question>, Experts>>(
      question, question->bank->of(question->share));
  const Inputs& inputs = question->inputs;
  const Experts& experts = owner->second;
  const ExpertsSpec& spec = experts.spec;
  const int64_t top_k = inputs.top_k();
  // A call reads k of the layer's experts, and a rank that has any work reads one of its own.
  const double share =
      std::max(static_cast<double>(top_k) / question->bank->all().spec.experts, 1.0 / std::max(spec.experts, 1));
  Problem problem{.settings = {{"experts", int64_t{spec.experts}},
                               {"hidden", int64_t{spec.hidden}},
                               {"intermediate", int64_t{spec.intermediate}},
                               {"top_k", top_k},
                               {"expert_dtype", name_of(spec.dtype)},
                               {"activation", name_of(spec.activation)},
                               {"alpha", spec.alpha},
                               {"limit", spec.limit},
                               {"interleaved", spec.interleaved},
                               {"block_size", int64_t{inputs.block_size}}},
                  .owner = owner,
                  .weight_share = share};
  problem.add({.name = "x", .strided = true, .label = "rows of x"}, inputs.x);
  problem.add({.name = "ids"}, inputs.ids);
  problem.add({.name = "weights"}, inputs.weights);
  for (const auto& [name, matrix] : {std::pair{std::string("w13"), &experts.w13}, {"w2", &experts.w2}}) {
    const auto add_weight = [&, rows = matrix->rows](const std::string& own_name, const Matrix& values) {
      problem.add({.name = own_name, .role = Role::weight, .last_axis = values.columns() / rows, .is_packed = true},
                  values);
    };
    add_weight(name, matrix->values);
    add_weight(name + "_scales", matrix->scales);
    problem.add({.name = name + "_bias", .role = Role::parameter}, matrix->bias);
  }
  problem.add({.name = "sorted_token_ids", .per_token = false, .is_vector = true}, inputs.sorted_token_ids);
  problem.add({.name = "expert_ids", .per_token = false, .is_vector = true}, inputs.expert_ids);
  problem.add({.name = "num_tokens_post_pad", .per_token = false, .is_vector = true}, inputs.num_tokens_post_pad);
  const DType type = inputs.x.dtype();
  problem.add_output({.name = "out", .role = Role::output, .shape = dense(type, 0, spec.hidden)});
  problem.add_output({.name = "slot_rows",
                      .role = Role::output,
                      .shape = dense(type, 0, top_k * spec.hidden),
                      .last_axis = spec.hidden});
  return problem;
}

}  // namespace

ExpertsTrial::ExpertsTrial(Question question, Host host)
    : question_(std::make_shared<const Question>(std::move(question))),
      host_(std::move(host)),
      problem_(std::make_shared<const Problem>(problem_of(question_))) {}

std::shared_ptr<ExpertsTrial> ExpertsTrial::with(Inputs inputs) const {
  return std::make_shared<ExpertsTrial>(
      Question{question_->bank, question_->share, std::move(inputs), question_->budget},
      Host{host_.fixture, Origin::synthetic, host_.provenance});
}

std::shared_ptr<ExpertsTrial> ExpertsTrial::with_wide_scales() const {
  Question question = *question_;
  question.bank = std::make_shared<Bank>(experts::with_wide_scales(question.bank->all()));
  Host host{host_.fixture, Origin::synthetic, host_.provenance};
  host.provenance[wide_scales_attribute] = "true";
  return std::make_shared<ExpertsTrial>(std::move(question), std::move(host));
}

std::shared_ptr<Trial> ExpertsTrial::sample(std::span<const int64_t> some) const {
  return std::make_shared<ExpertsTrial>(
      Question{question_->bank, question_->share, question_->inputs.sample(some), question_->budget}, host_);
}

// Only the experts that the batch reaches are read.
Work ExpertsTrial::work(const std::string& /*step*/, const RunReply& trial) {
  const ExpertsSpec& spec = question_->bank->all().spec;
  const Inputs& inputs = question_->inputs;
  Work all;
  std::set<int32_t> reached;
  for (const int64_t token : run_of(0, trial.which.batch_size, tokens())) {
    all.bytes += inputs.x.view().row_bytes() + inputs.ids.view().row_bytes() + inputs.weights.view().row_bytes();
    for (const int32_t id : inputs.ids.row<int32_t>(token)) {
      if (id == no_expert) continue;
      all.flops += 2 * spec.products();
      reached.insert(id);
    }
  }
  all.bytes += std::ssize(reached) * spec.bytes_of_one();
  for (const auto& [name, matrix] : trial.outputs.tensors) all.bytes += std::ssize(matrix.bytes());
  return all;
}

Fixture ExpertsTrial::evidence() const {
  Fixture fixture = host_.fixture->sample(std::vector<int64_t>(tokens(), 0));
  fixture.origin = host_.origin;
  for (const auto& [name, value] : host_.provenance) fixture.provenance[name] = value;
  fixture.norm = {};
  fixture.tokens.hidden = question_->inputs.x;
  fixture.recordings = {{saved_routing, {.ids = question_->inputs.ids, .weights = question_->inputs.weights}}};
  return fixture;
}

Judgement ExpertsTrial::judge(const RunReply& reply) {
  return judge_outputs(*question_, reply.outputs, reply.which.batch_size);
}

Diagnosis ExpertsTrial::diagnose(const RunReply& reply, const Judgement& judgement) {
  return find_mistake(*question_, reply.outputs, reply.which.batch_size, judgement);
}

std::string ExpertsTrial::missing_declaration(const RunReply& reply, bool /*is_recording*/) {
  if (precision_of(reply.outputs) == DType::bf16) return {};
  RunReply coarser = reply;
  coarser.outputs.declarations.clear();
  return judge(coarser).faults.empty()
             ? fmt::format("{} precision=bf16, the default. It declares a finer type.", declaration_hint_opening)
             : "";
}

// Its outputs belong to its own routing, so that must be the trial's.
Recorded ExpertsTrial::recording(const std::string& name, const std::string& step) const {
  const Recording& held = *std::ranges::find(host_.fixture->recordings, name, &Recording::name);
  const Inputs& inputs = question_->inputs;
  if (!held.outputs.experts_out || held.outputs.ids != inputs.ids ||
      held.outputs.weights.converted(DType::fp32) != inputs.weights)
    return {};
  const Tensors tensors = {{"out", held.outputs.experts_out}, {"ids", inputs.ids}, {"weights", inputs.weights}};
  return {{.outputs = {tensors, tokens()}, .which = {.batch_size = tokens()}, .stage = step}};
}

Recording ExpertsTrial::as_recording(const std::string& name, const Returned& outputs) const {
  if (!outputs.tensors["out"])
    throw bad_input("{} returns slot_rows, and a fixture holds only out: leave it out", name);
  const auto routing = [&](const char* tensor, const Matrix& own) {
    return outputs.tensors[tensor] ? outputs.tensors[tensor] : own.first_rows(outputs.rows);
  };
  return {.name = name,
          .outputs = {.ids = routing("ids", question_->inputs.ids),
                      .weights = routing("weights", question_->inputs.weights),
                      .experts_out = outputs.tensors["out"]}};
}

}  // namespace routerlab::experts
