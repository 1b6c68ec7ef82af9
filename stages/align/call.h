// One rank's batch at one block size: what the tier is given, and the judge of what it returns.
#pragma once

#include "stages/align/tables.h"
#include "verify/engine/trial.h"

namespace routerlab::align {

// Of one launch. The tables come as int32, in the lengths that the tier chose.
Tensors tables_of(const RunReply& reply, int64_t launch = 0);

class Call : public Workload {
 public:
  // `ids` is [M, k]. The map may be absent. `where` tells the call from others, in failures.
  Call(const Shape& shape, Matrix ids, Matrix expert_map, std::string where);
  // For a tier that covers the gate too. Its logits wrap round the router's tokens.
  Call(const Shape& shape, std::shared_ptr<Trial> router, DType logits_dtype, Matrix expert_map, std::string where);

  std::shared_ptr<const Problem> problem(const Case& /*which*/) override { return problem_; }
  // A gate's tables are held to its own ids.
  Routing routing_of(const Tensors& launch) const;

  // Under `strict`, a finding is a fault.
  Judgement judge(const RunReply& reply, bool strict = false) const;
  Diagnosis diagnose(const RunReply& reply, const Judgement& judgement) const;

 private:
  void add_tables(Problem& problem, Matrix expert_map);
  Judgement judge_launch(const RunReply& reply, const Tensors& launch) const;
  void judge_unused(const Tensors& launch, bool is_own_memory, bool strict, Judgement& found) const;
  void conclude(const Check& check, const std::string& fault, Judgement& found) const;
  Judgement judge_gate(const RunReply& reply, const Tensors& launch) const;

  Shape shape_;
  std::string where_;
  std::shared_ptr<Trial> router_;  // null for a tier that is given ids
  std::shared_ptr<Tensors> held_ = std::make_shared<Tensors>();
  std::shared_ptr<const Problem> problem_;
};

}  // namespace routerlab::align
