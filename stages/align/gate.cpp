#include "stages/align/gate.h"

#include <nlohmann/json.hpp>

#include "stages/layout/shapes.h"
#include "stages/route/outputs.h"
#include "stages/route/trial.h"

namespace routerlab::align {

void add_gate(Trial& router, int64_t tokens, DType logits_dtype, Problem& problem, Tensors& held) {
  const std::shared_ptr<const Problem> whole = router.problem({});
  const RouterSpec spec = RouteTrial::references_of(router).fixture().spec();
  const bool has_options = spec.is_extended() || spec.hashed() || spec.has_expert_scale;
  problem.settings =
      Details::of(whole->settings.json().at("rule")).with({{"has_options", has_options}}).with(problem.settings);
  for (size_t i = 0; i < whole->tensors.size(); ++i) {
    TensorSpec tensor = whole->tensors[i];
    if (std::ranges::count(std::array{"hidden", "weight", "bias", "is_padding"}, tensor.name) > 0) continue;
    Matrix& values = held[tensor.name];
    values = is_constant(tensor.role) ? *whole->values[i] : wrapped_rows(*whole->values[i], 0, tokens);
    if (tensor.name == "logits") values = values.converted(logits_dtype);
    tensor.per_token = false;
    tensor.is_vector = tensor.name != "logits" && tensor.name != "hash_table" && tensor.name != "given_ids";
    problem.add(std::move(tensor), values);
  }
  problem.add_output({"ids", Role::output, dense(DType::int32, tokens, spec.rule.top_k), false});
  problem.add_output({"weights", Role::output, dense(DType::fp32, tokens, spec.rule.top_k), false});
}

Details with_each_precision(const Details& declared) {
  const std::string both = declared.text("precision");
  return both.empty() ? declared : Details{{"scores_precision", both}, {"weights_precision", both}}.with(declared);
}

RunReply as_gate_reply(const RunReply& reply, const Tensors& launch) {
  RunReply gate{.outputs = {.tensors = {{"ids", launch["ids"]}, {"weights", launch["weights"]}},
                            .declarations = reply.outputs.declarations},
                .which = reply.which,
                .signature = reply.signature};
  gate.outputs.declarations.at(0) = with_each_precision(reply.outputs.declarations.at(0));
  gate.which.stage = gate.stage = "gate";
  tidy_route_reply(gate, {});
  return gate;
}

}  // namespace routerlab::align
