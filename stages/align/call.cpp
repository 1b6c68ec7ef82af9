#include "stages/align/call.h"

#include <fmt/format.h>

#include "stages/align/gate.h"
#include "stages/align/info.h"
#include "stages/align/judge.h"
#include "stages/align/mistakes.h"

namespace routerlab::align {
namespace {

constexpr const char* wrapped_filler =
    "its unused blocks are marked as the last expert's, as when their -1 is looked up in expert_map. That is safe only "
    "for a reader that stops at num_tokens_post_pad";

Details settings_of(const Shape& shape) {
  return {
      {"experts", int64_t{shape.experts}}, {"top_k", int64_t{shape.top_k}}, {"block_size", int64_t{shape.block_size}}};
}

}  // namespace

Tensors tables_of(const RunReply& reply, int64_t launch) {
  Tensors got;
  for (const auto& [name, all] : reply.outputs.tensors) {
    const auto ends = reply.ends.find(name);
    const int64_t share = all.rows() / reply.launches;
    const auto end_of = [&](int64_t one) { return ends != reply.ends.end() ? ends->second[one] : (one + 1) * share; };
    const int64_t first = launch > 0 ? end_of(launch - 1) : 0;
    got[name] = gather_rows(all, run_of(first, end_of(launch) - first));
    if (std::ranges::count(table_names, name) > 0) got[name] = got[name].as_int32();
  }
  return got;
}

Call::Call(const Shape& shape, Matrix ids, Matrix expert_map, std::string where)
    : shape_(shape), where_(std::move(where)) {
  const Matrix& given = (*held_)["ids"] = std::move(ids);
  Problem problem{.settings = settings_of(shape).with(
                      {{"has_unrouted", std::ranges::count(elements<int32_t>(given), no_expert) > 0},
                       {"has_repeats", first_repeat(given).has_value()}})};
  problem.add({.name = "ids", .per_token = false}, given);
  add_tables(problem, std::move(expert_map));
}

Call::Call(const Shape& shape, std::shared_ptr<Trial> router, DType logits_dtype, Matrix expert_map, std::string where)
    : shape_(shape), where_(std::move(where)), router_(std::move(router)) {
  Problem problem{.settings = settings_of(shape)};
  add_gate(*router_, shape.tokens, logits_dtype, problem, *held_);
  add_tables(problem, std::move(expert_map));
}

void Call::add_tables(Problem& problem, Matrix expert_map) {
  const Matrix& given = (*held_)["expert_map"] = std::move(expert_map);
  problem.settings = problem.settings.with({{"local_experts", int64_t{Routing(shape_, {}, given).local_experts}}});
  problem.add({.name = "expert_map", .role = Role::parameter, .is_vector = true, .label = "expert map"}, given);
  for (TensorSpec& table : offered_tables(shape_)) problem.add_output(std::move(table));
  problem.owner = held_;
  problem_ = std::make_shared<const Problem>(std::move(problem));
}

Routing Call::routing_of(const Tensors& launch) const {
  const Tensors& held = *held_;
  return {shape_, router_ ? launch["ids"].as_int32() : held["ids"], held["expert_map"]};
}

Judgement Call::judge_gate(const RunReply& reply, const Tensors& launch) const {
  Judgement found;
  if (!launch["ids"] || !launch["weights"]) {
    found.add_fault(checks::routing, -1, no_expert, [] { return "it did not return both ids and weights"; });
    found.has_invalid_ids = true;
    return found;
  }
  if (shape_.tokens == 0) return found;
  found = router_->judge(as_gate_reply(reply, launch));
  std::erase_if(found.made, [](const Judgement::Made& made) { return made.check == checks::logits; });
  for (Judgement::Made& made : found.made) made.errors = found.largest;
  found.declared = {};
  return found;
}

void Call::conclude(const Check& check, const std::string& fault, Judgement& found) const {
  found.made.push_back({check, "", shape_.tokens > 0 ? Details{{"most_pairs", shape_.pairs()}} : Details()});
  if (!fault.empty()) found.add_fault(check, -1, no_expert, [&] { return fmt::format("{} ({})", fault, where_); });
}

Judgement Call::judge_launch(const RunReply& reply, const Tensors& launch) const {
  Judgement found = router_ ? judge_gate(reply, launch) : Judgement();
  if (!found.has_invalid_ids) conclude(checks::tables, table_fault(routing_of(launch), launch), found);
  return found;
}

void Call::judge_unused(const Tensors& launch, bool is_own_memory, bool strict, Judgement& found) const {
  const Filler filler = filler_of(shape_, launch, is_own_memory);
  if (filler.expert == no_expert) return conclude(checks::unused, "", found);
  // vLLM's own wrapper does this on the rank that holds the last expert.
  const std::span<const int32_t> local_ids = entries(*held_, "expert_map");
  const bool is_wrapped = !local_ids.empty() && filler.expert == local_ids.back();
  if (is_wrapped) found.findings.push_back({checks::unused, wrapped_filler});
  const std::string fault =
      fmt::format("expert_ids[{}] is {}, and an unused block should be -1 or left alone", filler.block, filler.expert);
  conclude(checks::unused, is_wrapped && !strict ? "" : fault, found);
}

Judgement Call::judge(const RunReply& reply, bool strict) const {
  const Tensors first = tables_of(reply);
  Judgement found = judge_launch(reply, first);
  if (found.faults.empty() && first[expert_ids]) judge_unused(first, reply.used_own_memory, strict, found);
  for (int64_t launch = 1; launch < reply.launches && found.faults.empty(); ++launch) {
    found.made.push_back({checks::replay});
    const Tensors again = tables_of(reply, launch);
    const Judgement later = again == first ? Judgement() : judge_launch(reply, again);
    if (later.failures.empty()) continue;
    found.add_fault(checks::replay, -1, no_expert,
                    [&] { return "right at first, but when called again, " + later.failures.front().message; });
  }
  return found;
}

Diagnosis Call::diagnose(const RunReply& reply, const Judgement& judgement) const {
  if (judgement.faults.contains(checks::replay))
    return {FaultKind::graphs, "Scratch is not reset, something is kept from the first call, or threads race."};
  const Tensors launch = tables_of(reply);
  if (judgement.faults.contains(checks::routing) || judgement.faults.contains(checks::weights)) {
    if (!launch["ids"] || !launch["weights"]) return {FaultKind::outputs};
    return router_->diagnose(as_gate_reply(reply, launch), judgement);
  }
  if (judgement.faults.contains(checks::tables)) return {FaultKind::tables, find_mistake(routing_of(launch), launch)};
  return {FaultKind::tables, fmt::format("Unused blocks are marked as expert {}'s, and not with -1.",
                                         filler_of(shape_, launch, reply.used_own_memory).expert)};
}

}  // namespace routerlab::align
