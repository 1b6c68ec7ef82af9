// A norm and some tokens, as the engine runs and judges them.
#pragma once

#include "stages/norm/reference.h"
#include "verify/engine/trial.h"

namespace routerlab::norm {

class NormTrial : public Trial {
 public:
  // The fixture must have a norm.
  static std::shared_ptr<NormTrial> of(Fixture fixture);

  // What a saved failure holds beside the norm, since no fixture is without a router.
  struct Host {
    std::shared_ptr<const Fixture> fixture;
    std::vector<int64_t> tokens;  // of it, for each of ours
    Origin origin;
  };
  NormTrial(Norm norm, Host host);

  const Norm& norm() const { return *norm_; }
  // On made-up data.
  std::shared_ptr<NormTrial> with(Norm other) const;

  std::shared_ptr<const Problem> problem(const Case& /*which*/) override { return problem_; }
  int64_t tokens() const override { return norm_->x.rows(); }
  bool has_answer(int64_t token) const override { return answers_[token % tokens()] != 0; }
  std::shared_ptr<Trial> sample(std::span<const int64_t> some) const override;
  Fixture evidence() const override;
  Judgement judge(const RunReply& reply) override;
  Diagnosis diagnose(const RunReply& reply, const Judgement& judgement) override;

 private:
  std::shared_ptr<const Norm> norm_;
  Host host_;
  Reference reference_;
  std::vector<uint8_t> answers_;
  std::shared_ptr<const Problem> problem_;
};

}  // namespace routerlab::norm
