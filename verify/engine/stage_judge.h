// What the verifier needs of a stage, apart from its trials. Only the first two have no default.
#pragma once

#include "verify/engine/difference.h"
#include "verify/probes/probe.h"

namespace routerlab {

struct VerifySettings;

// Each is a flag without its dashes, and its value.
using ReplayFlags = std::vector<std::pair<std::string, std::string>>;

class StageJudge {
 public:
  virtual ~StageJudge() = default;

  virtual const StageInfo& info() const = 0;
  // In the order in which they run. probes::with_common_probes gives it.
  virtual std::vector<probes::Probe> probes() const = 0;
  // For one tier taking one probe.
  virtual std::unique_ptr<probes::Examiner> examiner(const probes::Probe& /*probe*/, Subject& /*subject*/,
                                                     const Trial& /*ordinary*/) const {
    return std::make_unique<probes::Examiner>();
  }

  // Brings what a tier returned into the form that is judged and compared.
  virtual void tidy(RunReply& /*reply*/, const Problem& /*problem*/) const {}
  virtual std::string hash(const Returned& outputs) const;
  // The type in whose ULPs the measured tensor is compared.
  virtual DType precision(const Returned& outputs) const { return outputs.tensors[info().measured].dtype(); }
  virtual bool can_compare(const Returned& /*a*/, const Returned& /*b*/) const { return true; }
  // By default, every tensor that both have, value by value.
  virtual void compare(RowComparer& rows) const;

  // Of a tier's details: over cases that share their tokens, and over chunks that do not.
  virtual Details worst(const Details& kept, const Details& found) const { return kept.with_largest(found); }
  virtual Details sum(const Details& total, const Details& more) const { return total.with_largest(more); }
  virtual bool has_judged_values(const Details& details) const { return details != Details(); }

  // Checks of its own that need launches of their own. They follow the cases and the probes.
  virtual void audit(Subject& /*subject*/, Trial& /*trial*/) const {}
  virtual void conclude(const Subject& /*subject*/, TierResult& /*result*/) const {}
  // The stage's own flags, for the command that replays `evidence`. By default, those that were given.
  virtual ReplayFlags replay_flags(const VerifySettings& settings, const Fixture& evidence) const;
};

// As register_stage and stage_of.
void register_judge(const StageJudge& judge);
const StageJudge& judge_of(const std::string& step);

}  // namespace routerlab
