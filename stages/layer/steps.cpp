#include "stages/layer/steps.h"

#include "core/support/names.h"
#include "verify/engine/stage_judge.h"

namespace routerlab::layer {

template <class Call>
RunReply Steps::launch(Step step, Call& call, const Site& site,
                       const std::function<Judgement(const RunReply&)>& judge) {
  const Case which{lineup_.seats.at(step).tier, name_of(step), std::ssize(site.tokens), layer_.launch};
  const std::string place = fmt::format("in {}, {} on {}", which.stage, which.tier, counted(which.batch_size, "row"));
  const std::shared_ptr<const Problem> problem = call.problem(which);
  RunReply reply;
  try {
    if (const std::string reason = site.worker.on(problem).declines(which); !reason.empty())
      throw DeclinedStep(fmt::format("{} declines: {}", place, reason));
    reply = site.worker.run(which, {});
  } catch (const TierCrash& crash) {
    throw TierCrash(fmt::format("{}: {}", place, crash.what()));
  }
  judge_of(which.stage).tidy(reply, *problem);
  Judgement judgement = judge(reply);
  if (judgement.faults.empty() && reply.overruns.empty()) {
    keep(step, reply, judgement);
    return reply;
  }
  const Diagnosis diagnosis = judgement.faults.empty() ? Diagnosis{FaultKind::layout} : call.diagnose(reply, judgement);
  for (Failure& failure : judgement.failures) {
    if (failure.token >= 0) renumber_token(failure, site.tokens.at(failure.token));
  }
  for (const std::string& overrun : reply.overruns)
    judgement.add_fault(checks::guards, -1, no_expert, [&] { return overrun; });
  throw WrongStep(step, {site.rank}, std::move(judgement), diagnosis);
}

void Steps::keep(Step step, const RunReply& reply, const Judgement& judgement) {
  Details& errors = seen.errors[step];
  for (const Judgement::Made& made : judgement.made) {
    if (made.skipped.empty()) errors = judge_of(name_of(step)).worst(errors, made.errors);
  }
  seen.rows_judged[step] += static_cast<int64_t>(judgement.largest.number("rows_judged").value_or(0));
  for (const Finding& finding : judgement.findings) {
    const std::string name = fmt::format("{}, {}", name_of(step), finding.name);
    if (std::ranges::count(seen.findings, name, &Finding::name) == 0) seen.findings.push_back({name, finding.text});
  }
  if (reply.used_own_memory) add_once(seen.unguarded, reply.which.tier);
}

Returned Steps::run(Step step, Trial& trial, const Site& site) {
  return launch(step, trial, site, [&](const RunReply& reply) { return trial.judge_ordinary(reply); }).outputs;
}

Returned Steps::run(Step step, LayoutCall& call, const Site& site) {
  return launch(step, call, site, [&](const RunReply& reply) { return call.judge(reply, layer_.strict); }).outputs;
}

void Steps::align(Arrival& arrived, const Site& site) {
  const std::shared_ptr<align::Call> call = layer_.aligning(arrived);
  const Tensors tables = align::tables_of(
      launch(Step::align, *call, site, [&](const RunReply& reply) { return call->judge(reply, layer_.strict); }));
  if (!tables[align::sorted_token_ids] || !tables[align::expert_ids] || !tables[align::num_tokens_post_pad]) return;
  arrived.inputs.sorted_token_ids = tables[align::sorted_token_ids];
  arrived.inputs.expert_ids = tables[align::expert_ids];
  arrived.inputs.num_tokens_post_pad = tables[align::num_tokens_post_pad];
}

}  // namespace routerlab::layer
