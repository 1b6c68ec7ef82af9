// Adds up one tier's judgements over its cases, and turns them into a verdict for each check and for the tier.
#pragma once

#include <set>

#include "verify/engine/settings.h"

namespace routerlab {

class Tally {
 public:
  Tally(TierResult& result, const VerifySettings& settings) : result_(result), settings_(settings) {}

  // Returns whether a wanted check failed.
  bool add(const Judgement& judgement, int64_t batch_size);
  // Keeps the first of its name.
  void add_finding(const Finding& finding);

  void ran(const Check& check, std::string detail = {});
  // Counts only for a check that never ran.
  void skip(const Check& check, std::string reason);
  void fail(const Failure& failure, int64_t faults = 1);
  // For a check whose faults are probes, each of which fails once.
  void fail_once_more(const Failure& failure) { fail(failure, checks_[failure.check].faults + 1); }

  bool failed_at(const Check& check, int64_t batch_size) const { return failed_cases_.contains({check, batch_size}); }

  // Keeps checks that the result already has, and a verdict of crashed.
  void finish();

 private:
  TierResult& result_;
  const VerifySettings& settings_;
  std::map<Check, CheckResult> checks_;
  std::set<std::pair<Check, int64_t>> failed_cases_;
};

// Sets the tier's verdict and its reason.
void conclude_from_checks(TierResult& result, const StageJudge& judge);

}  // namespace routerlab
