// A norm, the router after it and some tokens. Each step is judged on what the step before really returned.
#pragma once

#include "stages/norm/trial.h"
#include "stages/route/trial.h"

namespace routerlab::prologue {

// How the tables are asked for.
struct Tabling {
  int block_size = 16;
  Matrix expert_map;
  bool strict = false;
};

class PrologueTrial : public Trial {
 public:
  // The fixture must have a norm. Its hidden states are not used, but stay for a saved failure.
  PrologueTrial(Fixture fixture, Tabling tabling);

  static const PrologueTrial& of(const Trial& trial) { return dynamic_cast<const PrologueTrial&>(trial); }
  const Tabling& tabling() const { return tabling_; }
  const norm::NormTrial& norm_trial() const { return *norm_; }
  // On the rows that our own norm gives.
  std::shared_ptr<RouteTrial> usual_router() const;

  std::shared_ptr<const Problem> problem(const Case& /*which*/) override;
  Work work(const std::string& step, const RunReply& trial) override;

  int64_t tokens() const override { return norm_->tokens(); }
  bool has_answer(int64_t token) const override;
  std::shared_ptr<Trial> sample(std::span<const int64_t> some) const override;
  Fixture evidence() const override { return norm_->evidence(); }

  Judgement judge(const RunReply& reply) override { return judged(reply, false); }
  Judgement judge_ordinary(const RunReply& reply) override { return judged(reply, true); }
  Diagnosis diagnose(const RunReply& reply, const Judgement& judgement) override;
  std::string missing_declaration(const RunReply& reply, bool is_recording) override;
  std::vector<std::string> needed_declarations(const RunReply& reply) override;

  std::vector<int64_t> telling_order() const override;
  int64_t tokens_at_risk(double shift) const override { return usual_router()->tokens_at_risk(shift); }

 private:
  std::shared_ptr<RouteTrial> router_on(const Matrix& rows) const;
  Judgement judged(const RunReply& reply, bool is_ordinary);

  Tabling tabling_;
  std::shared_ptr<const Fixture> fixture_;  // without its norm
  std::shared_ptr<norm::NormTrial> norm_;
  std::shared_ptr<const Problem> problem_;
  mutable std::shared_ptr<RouteTrial> latest_router_;  // most tiers give the same rows at every batch size
};

}  // namespace routerlab::prologue
