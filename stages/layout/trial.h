// Routed tokens, spread over ranks in each of the ways that a run asks for.
#pragma once

#include "stages/layout/call.h"
#include "stages/layout/results.h"
#include "stages/layout/routed_tokens.h"
#include "verify/engine/trial.h"

namespace routerlab {

// How a run calls its tiers.
struct LayoutPlan {
  Parallelism parallelism;
  RowFormat rows;
  std::vector<LayoutStep> steps;
  int64_t largest_exchange = 0;  // the batch size up to which rows are moved too
  bool verifying = true;
  bool strict = false;
  Ids ids = Ids::routed;

  bool moves_rows(int64_t batch_size) const { return rows.hidden > 0 && batch_size <= largest_exchange; }
};

class LayoutTrial : public Trial {
 public:
  LayoutTrial(RoutedTokens routed, LayoutPlan plan, Recall recall)
      : routed_(std::move(routed)), plan_(std::move(plan)), recall_(std::move(recall)) {}

  static const LayoutTrial& of(const Trial& trial) { return dynamic_cast<const LayoutTrial&>(trial); }
  const LayoutPlan& plan() const { return plan_; }
  int experts() const { return routed_.experts; }
  std::shared_ptr<LayoutTrial> under(LayoutPlan plan) const {
    return std::make_shared<LayoutTrial>(routed_, std::move(plan), recall_);
  }
  // It wraps round the tokens.
  RoutedTokens batch(int64_t size, bool with_rows) const;
  // "8 ranks contiguous, some ids -1"
  std::string describe(const ExpertPlacement& placed) const;

  std::vector<Variant> variants(int64_t batch_size) const override;
  std::shared_ptr<const Problem> problem(const Case& which) override { return call(which).problem(which); }
  Work work(const std::string& step, const RunReply& trial) override { return call(trial.which).work(step, trial); }
  Details tier_details(const TierInfo& tier) const override { return steps_of(tier); }

  int64_t tokens() const override { return routed_.ids.rows(); }
  std::shared_ptr<Trial> sample(std::span<const int64_t> tokens) const override;
  Fixture evidence() const override { return recall_(run_of(0, tokens())); }
  Judgement judge(const RunReply& reply) override { return call(reply.which).judge(reply, plan_.strict); }
  Diagnosis diagnose(const RunReply& reply, const Judgement& judgement) override {
    return call(reply.which).diagnose(reply, judgement);
  }

  static Details steps_of(const TierInfo& tier);

 private:
  LayoutCall& call(const Case& which);

  RoutedTokens routed_;
  LayoutPlan plan_;
  Recall recall_;
  std::pair<int64_t, Variant> latest_;
  std::unique_ptr<LayoutCall> call_;  // of that size and variant
};

}  // namespace routerlab
