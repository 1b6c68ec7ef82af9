// Experts and some routed tokens, as the engine runs and judges them.
#pragma once

#include "stages/experts/judge.h"
#include "verify/engine/trial.h"

namespace routerlab::experts {

// In a fixture: the recording that gives a saved failure its ids and weights.
constexpr const char* saved_routing = "routing-for-experts";
// And the root attribute of one that the wide-scales probe found.
constexpr const char* wide_scales_attribute = "wide_expert_scales";

class ExpertsTrial : public Trial {
 public:
  // What a saved failure holds, since no fixture is without a router. It does not hold the experts.
  struct Host {
    std::shared_ptr<const Fixture> fixture;  // with the recordings of these tokens, if it has any
    Origin origin;
    std::map<std::string, std::string> provenance;  // beside the fixture's
  };

  // It is cheap: nothing is computed before `judge`. Without a host it has no evidence.
  explicit ExpertsTrial(Question question, Host host = {});

  const Question& question() const { return *question_; }
  // On made-up tokens.
  std::shared_ptr<ExpertsTrial> with(Inputs inputs) const;
  // With the rows of w2 scaled apart, which evidence() notes.
  std::shared_ptr<ExpertsTrial> with_wide_scales() const;

  std::shared_ptr<const Problem> problem(const Case& /*which*/) override { return problem_; }
  Work work(const std::string& step, const RunReply& trial) override;
  int64_t tokens() const override { return question_->inputs.tokens(); }
  bool has_answer(int64_t token) const override { return question_->has_answer(token % tokens()); }
  std::shared_ptr<Trial> sample(std::span<const int64_t> some) const override;
  Fixture evidence() const override;
  Judgement judge(const RunReply& reply) override;
  Diagnosis diagnose(const RunReply& reply, const Judgement& judgement) override;
  std::string missing_declaration(const RunReply& reply, bool is_recording) override;
  Recorded recording(const std::string& name, const std::string& step) const override;
  Recording as_recording(const std::string& name, const Returned& outputs) const override;

 private:
  std::shared_ptr<const Question> question_;
  Host host_;
  std::shared_ptr<const Problem> problem_;
};

}  // namespace routerlab::experts
