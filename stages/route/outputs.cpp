#include "stages/route/outputs.h"

#include "core/results/json.h"
#include "stages/route/judge/replicas.h"

namespace routerlab {
namespace {

Declaration of_pair(const Declaration& logits, Declaration gate) {
  gate.rounds_before_bias = logits.rounds_before_bias;
  if (logits.logits_precision)
    gate.logits_precision = coarser(*logits.logits_precision, gate.logits_precision.value_or(DType::fp32));
  // A gate is judged alike alone and in a pair, whatever the type of the logits.
  gate.scores_precision = gate.scores_precision.value_or(DType::fp32);
  gate.weights_precision = gate.weights_precision.value_or(DType::fp32);
  return gate;
}

}  // namespace

Returned returned_of(Outputs outputs) {
  Returned returned{.rows = outputs.rows(), .declarations = {pack(outputs.declaration)}};
  returned.tensors["logits"] = std::move(outputs.logits);
  returned.tensors["ids"] = std::move(outputs.ids);
  returned.tensors["weights"] = std::move(outputs.weights);
  returned.tensors["wide_ids"] = std::move(outputs.wide_ids);
  return returned;
}

Outputs outputs_of(const Returned& returned) {
  const Tensors& tensors = returned.tensors;
  return {tensors["logits"], tensors["ids"], tensors["weights"], unpack<Declaration>(returned.declarations.at(0)),
          tensors["wide_ids"]};
}

Precision precision_of(const Returned& returned) {
  const Outputs types = outputs_of(returned.first(0));
  return Precision::of(types, types.declaration);
}

void tidy_route_reply(RunReply& reply, const Problem& problem) {
  Tensors& tensors = reply.outputs.tensors;
  const std::vector<Details>& declared = reply.outputs.declarations;
  Outputs outputs{.logits = std::move(tensors["logits"]), .declaration = unpack<Declaration>(declared.front())};
  if (declared.size() > 1) outputs.declaration = of_pair(outputs.declaration, unpack<Declaration>(declared.back()));
  if (reply.which.stage != "logits" && tensors["ids"]) {
    outputs.set_ids(std::move(tensors["ids"]));
    outputs.weights = std::move(tensors["weights"]);
  }
  if (const DType given = gate_input_dtype(reply).value_or(DType::fp32); given != DType::fp32) {
    // Saved outputs are judged against the hidden states, and must own to the rounding of the gate's input.
    std::optional<DType>& precision = outputs.declaration.logits_precision;
    precision = coarser(given, precision.value_or(DType::fp32));
  }
  if (const TensorSpec* replicas = find_tensor(problem.tensors, "replicas"))
    outputs = with_logical_ids(*problem.values[replicas - problem.tensors.data()], std::move(outputs));
  reply.outputs = returned_of(std::move(outputs));
}

std::optional<DType> gate_input_dtype(const RunReply& reply) {
  return reply.which.stage == "gate" ? std::optional(first_input(reply.signature)->shape.dtype) : std::nullopt;
}

}  // namespace routerlab
