// The runs that router-report pr makes when it is given no results to read.
#pragma once

#include "cli/report/pull_request/options.h"
#include "reports/pull_request/contests.h"

namespace routerlab::cli {

class Runs {
 public:
  // Throws bad_input for all that can be known to be wrong before anything runs.
  explicit Runs(const PullRequestOptions& options);

  const StageInfo& stage() const { return *stage_; }
  const std::vector<std::string>& candidates() const { return candidates_; }
  // Every tier that could get into the body by that name.
  std::vector<std::string> possible_tiers() const;
  std::vector<std::string> inputs() const;
  std::vector<std::string> outputs() const;

  // Verifies the candidates, finds the baseline and the peers, times them all, and checks those others' values.
  // Fills in the choice of tiers. The files that were asked for are written as soon as they can be.
  Evidence gather(ContestChoice& choice, Delivery& delivery) const;

 private:
  RunFlags candidate_flags() const;
  void check_the_others(VerifyResults& verified, const ProfileResults& profiled, RunFlags flags) const;
  template <class Kind>
  void keep(Kind& results, const std::string& kind, Delivery& delivery) const;

  const PullRequestOptions& options_;
  RunFlags flags_;  // with the tiers and the stage
  const StageInfo* stage_ = nullptr;
  std::vector<std::string> candidates_;
  std::string baseline_, peers_;
};

}  // namespace routerlab::cli
