#include "stages/prologue/reply.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "stages/align/gate.h"
#include "stages/align/info.h"
#include "stages/route/outputs.h"

namespace routerlab::prologue {
namespace {

const Matrix& map_of(const Problem& problem) {
  return *problem.values[find_tensor(problem.tensors, "expert_map") - problem.tensors.data()];
}

// Right tables leave the same details at every batch size, so that equal rows still make equal replies.
Details examine_tables(const RunReply& reply, const Problem& problem) {
  const int64_t size = reply.which.batch_size;
  RunReply own{.launches = reply.launches, .ends = reply.ends};
  for (const char* name : align::table_names) {
    if (reply.outputs.tensors[name]) own.outputs.tensors[name] = reply.outputs.tensors[name];
  }
  if (own.outputs.tensors.empty()) return {{"skipped", std::string("it returns no tables")}};
  if (reply.outputs.rows != reply.launches * size) return {{"skipped", std::string("only some ids came back")}};
  const Matrix all_ids = reply.outputs.tensors["ids"].as_int32();
  Details found = {{"has_blocks", own.outputs.tensors.contains(align::expert_ids)}};
  const align::Shape shape = align::shape_in(problem.settings, size);
  for (int64_t launch = 0; launch < reply.launches; ++launch) {
    const RunReply one{.outputs = {align::tables_of(own, launch)}, .used_own_memory = reply.used_own_memory};
    const align::Call call(shape, gather_rows(all_ids, run_of(launch * size, size)), map_of(problem),
                           fmt::format("blocks of {}; tokens count from the start of their batch", shape.block_size));
    const Judgement judgement = call.judge(one);
    for (const Finding& finding : judgement.findings) found = found.with({{"finding", finding.text}});
    if (judgement.faults.empty()) continue;
    return found.with({{"check", judgement.failures.front().check},
                       {"message", judgement.failures.front().message},
                       {"cause", call.diagnose(one, judgement).sentence},
                       {"row", launch * size}});
  }
  return found;
}

}  // namespace

align::Routing routing_of(const Problem& problem, const Tensors& launch) {
  return {align::shape_in(problem.settings, launch["ids"].rows()), launch["ids"].as_int32(), map_of(problem)};
}

void tidy_reply(RunReply& reply, const Problem& problem) {
  const Details of_tables = examine_tables(reply, problem);
  Returned& outputs = reply.outputs;
  // A chain's gate has a declaration of its own.
  if (const Details first = outputs.declarations.at(0); first.json().contains("gate"))
    outputs.declarations.push_back(Details::of(first.json().at("gate")));
  outputs.declarations.front() = align::with_each_precision(outputs.declarations.front());
  Tensors of_norm;
  for (const char* name : {"x", "residual"}) of_norm[name] = std::move(outputs.tensors[name]);
  tidy_route_reply(reply, problem);
  outputs.tensors.merge(of_norm);
  outputs.declarations.push_back(of_tables);
}

Judgement judgement_of_tables(const RunReply& reply, bool strict) {
  const Details& found = reply.outputs.declarations.back();
  Judgement judgement{.made = {{checks::tables, found.text("skipped")}}};
  if (found.number("has_blocks") == 1 && found.text("check") != checks::tables)
    judgement.made.push_back({checks::unused});
  const std::string finding = found.text("finding");
  if (!finding.empty()) judgement.findings.push_back({checks::unused, finding});
  const bool is_wrong = !found.text("check").empty();
  if (!is_wrong && (finding.empty() || !strict)) return judgement;
  const int64_t row = std::min(static_cast<int64_t>(found.number("row").value_or(0)), reply.outputs.rows - 1);
  judgement.add_fault(is_wrong ? found.text("check") : checks::unused, -1, no_expert,
                      [&] { return is_wrong ? found.text("message") : finding; });
  if (row >= 0)
    judgement.faulty_rows = run_of(row, std::clamp<int64_t>(reply.which.batch_size, 1, reply.outputs.rows - row));
  return judgement;
}

Diagnosis diagnosis_of_tables(const RunReply& reply) {
  return {FaultKind::tables, reply.outputs.declarations.back().text("cause")};
}

}  // namespace routerlab::prologue
