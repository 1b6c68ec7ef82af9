// A router and some tokens, as the verifier and the profiler run them.
#pragma once

#include "stages/route/judge/references.h"
#include "verify/engine/trial.h"

namespace routerlab {

class RouteTrial : public Trial {
 public:
  explicit RouteTrial(References references);
  explicit RouteTrial(Fixture fixture) : RouteTrial(References(std::make_shared<const Fixture>(std::move(fixture)))) {}

  static const References& references_of(const Trial& trial) {
    return *dynamic_cast<const RouteTrial&>(trial).references_;
  }
  // A gate's is of the logits that it was given.
  static Truth truth_of(const Trial& trial, const RunReply& reply);

  std::shared_ptr<const Problem> problem(const Case& /*which*/) override { return problem_; }
  Work work(const std::string& step, const RunReply& trial) override;

  int64_t tokens() const override { return references_->tokens(); }
  bool has_answer(int64_t token) const override { return references_->has_answer(token); }
  std::shared_ptr<Trial> sample(std::span<const int64_t> tokens) const override;
  Fixture evidence() const override { return references_->fixture(); }
  Fixture evidence_for(const Case& which) const override;

  Judgement judge(const RunReply& reply) override { return judged(reply, false); }
  Judgement judge_ordinary(const RunReply& reply) override { return judged(reply, true); }
  Diagnosis diagnose(const RunReply& reply, const Judgement& judgement) override;
  std::string missing_declaration(const RunReply& reply, bool is_recording) override;
  std::vector<std::string> needed_declarations(const RunReply& reply) override;

  std::vector<int64_t> telling_order() const override;
  int64_t tokens_at_risk(double shift) const override;

  Recorded recording(const std::string& name, const std::string& step) const override;
  Recording as_recording(const std::string& name, const Returned& outputs) const override;

 private:
  Judgement judged(const RunReply& reply, bool tests_bias) const;

  std::shared_ptr<References> references_;
  std::shared_ptr<const Problem> problem_;
};

}  // namespace routerlab
