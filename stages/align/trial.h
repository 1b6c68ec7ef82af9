// Routed tokens, at each block size and on each rank that a run asks for.
#pragma once

#include "stages/align/call.h"
#include "stages/layout/routed_tokens.h"

namespace routerlab::align {

// How a run calls its tiers.
struct Plan {
  int experts = 0;
  std::vector<int64_t> block_sizes;
  std::vector<ExpertPlacement> placings;
  DType logits_dtype = DType::fp32;
  bool verifying = true;
  bool strict = false;
  Ids ids = Ids::routed;
};

class AlignTrial : public Trial {
 public:
  // `router` has the same tokens. If it is null, they are recalled when a tier first needs logits.
  AlignTrial(Matrix ids, Plan plan, Recall recall, std::shared_ptr<Trial> router = nullptr)
      : ids_(std::move(ids)), plan_(std::move(plan)), recall_(std::move(recall)), router_(std::move(router)) {}

  static const AlignTrial& of(const Trial& trial) { return dynamic_cast<const AlignTrial&>(trial); }
  const Plan& plan() const { return plan_; }
  const Matrix& ids() const { return ids_; }
  const std::shared_ptr<Trial>& router() const;
  // For a probe. Its evidence is this trial's.
  std::shared_ptr<AlignTrial> with(Matrix other_ids, Plan other_plan, std::shared_ptr<Trial> other_router = {}) const;
  Call& call(const Case& which);

  std::vector<Variant> variants(int64_t batch_size) const override;
  std::shared_ptr<const Problem> problem(const Case& which) override { return call(which).problem(which); }

  int64_t tokens() const override { return ids_.rows(); }
  std::shared_ptr<Trial> sample(std::span<const int64_t> some) const override;
  Fixture evidence() const override { return recall_(run_of(0, tokens())); }
  Judgement judge(const RunReply& reply) override { return call(reply.which).judge(reply, plan_.strict); }
  Diagnosis diagnose(const RunReply& reply, const Judgement& judgement) override {
    return call(reply.which).diagnose(reply, judgement);
  }
  std::string missing_declaration(const RunReply& reply, bool is_recording) override;
  std::vector<std::string> needed_declarations(const RunReply& reply) override;

 private:
  Matrix ids_;
  Plan plan_;
  Recall recall_;
  mutable std::shared_ptr<Trial> router_;
  std::pair<int64_t, Variant> latest_;
  std::unique_ptr<Call> call_;  // of that size and variant
};

}  // namespace routerlab::align
