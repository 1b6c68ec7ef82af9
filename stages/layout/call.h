// One step on one rank's batch: what the tier is given, and the judge of what it returns.
#pragma once

#include "runtime/client/workload.h"
#include "stages/layout/shapes.h"
#include "verify/engine/judgement.h"

namespace routerlab {

// The inputs are those of `held`.
Problem problem_of(LayoutStep step, const LayoutShape& shape, const std::shared_ptr<const LayoutMatrices>& held);

// A step is given the reference's tables. For combine, expert e has rotated its rows left by e + 1 columns, which is
// exact in every type and differs from expert to expert.
class LayoutCall : public Workload {
 public:
  // `batch` has the shape's tokens. `where` tells the call from others, in failures. `slot_rows` [M, k H] are what real
  // experts returned, in place of the rotated rows.
  LayoutCall(LayoutStep step, const LayoutShape& shape, const RoutedTokens& batch, std::string where,
             const Matrix& slot_rows = {});

  std::shared_ptr<const Problem> problem(const Case& /*which*/) override { return problem_; }
  Work work(const std::string& step, const RunReply& trial) override;

  // Under `strict`, an order other than the stable one is a fault.
  Judgement judge(const RunReply& reply, bool strict) const;
  Diagnosis diagnose(const RunReply& reply, const Judgement& judgement) const;

 private:
  struct Verdicts;
  void judge_launch(const LayoutMatrices& got, bool strict, Verdicts& verdicts) const;

  LayoutStep step_;
  LayoutShape shape_;
  std::string where_;
  std::shared_ptr<const LayoutMatrices> held_;
  std::shared_ptr<const Problem> problem_;
};

}  // namespace routerlab
