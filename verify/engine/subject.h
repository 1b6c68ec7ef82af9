// One tier under verification: how to launch it, and what has been found so far.
#pragma once

#include "runtime/client/tier_list.h"
#include "verify/engine/settings.h"
#include "verify/engine/tally.h"
#include "verify/engine/whereabouts.h"

namespace routerlab {

// As --batch-sizes takes them.
std::string size_list(const std::set<int64_t>& batch_sizes);

// "at M = 33", with the case's variant and `how` it was launched.
std::string place_text(const Case& which, const std::string& how = {});

class Subject {
 public:
  Subject(const VerifySettings& chosen, WorkerClient& host) : settings(chosen), worker(host) {}
  Subject(const Subject&) = delete;
  Subject& operator=(const Subject&) = delete;

  const VerifySettings& settings;
  WorkerClient& worker;
  const StageJudge& judge = *settings.judge;
  const StageInfo& stage = judge.info();
  TierInfo info;
  TierResult result;
  Tally tally{result, settings};
  std::map<std::string, Signature> signatures;  // of each step that a case has run
  std::set<Check> wrong_on_fixture;             // the checks of values that ordinary inputs failed
  std::set<int64_t> right_sizes;                // at which those inputs passed all the same
  std::pair<double, int64_t> worst_probe_harm;  // that a declaration allowed, by the stage's own measure
  bool lost = false;                            // it crashed, and is not launched again
  bool off_stage = false;                       // it has nothing of the step that was asked for

  // Throws bad_input for a tier that is named or declared wrongly.
  void open(const ListedTier& tier, Trial& trial);

  bool on_gpu() const { return result.device == Device::gpu; }
  bool runnable() const { return result.device != Device::recording && result.cases_run > 0 && !lost; }
  bool must_be_invariant() const { return result.declares_invariant || settings.require_invariant; }

  Case case_at(int64_t batch_size, const Variant& variant = {}) const;
  // One for each variant whose step the tier does.
  std::vector<Case> cases_at(const Trial& trial, int64_t batch_size) const;
  // Why the tier does not take the case, or nothing.
  std::string declines(Workload& workload, const Case& which) const;
  RunReply run(Workload& workload, const Case& which, const Launches& launches = {}) const;
  // The kernels of one call at each size. If they cannot be listed there are none, and a note says why.
  std::vector<std::vector<KernelLaunch>> kernels(Workload& workload, const std::vector<Case>& cases);

  // Adds a judgement of the fixture's own tokens to the tally. Returns whether a wanted check failed.
  bool count_ordinary(const Judgement& judgement, int64_t batch_size);

  // Of the cases that ran, without M = 0. Rising.
  std::vector<int64_t> sizes_run() const;
  // For each limit the largest of those sizes within it, or else the smallest. Rising, without repeats.
  std::vector<int64_t> sizes_near(std::initializer_list<int64_t> limits) const;
  // A few that between them reach each of its kernels.
  std::vector<int64_t> telling_sizes() const;
  // Whether each case that ran failed one of these checks.
  SizeOutcomes case_outcomes(const std::vector<Check>& checks) const;

  // Each hang costs the whole time-out, and a caller cannot be started again.
  bool can_go_on_after(const TierCrash& crash) const;
  // For a search among batch sizes. A crash counts as wrong, and a size that the tier declines as not tried.
  WrongAt trying(Trial& trial, const Case& which, std::function<bool(const Case&)> is_wrong);
  // In words: the sizes at which the tier is wrong on as many tokens as `failed` had.
  std::string find_wrong_sizes(Trial& trial, const RunReply& failed);

  bool has_fault(FaultKind kind) const;
  // Saves `evidence`, unless it is null or the run saves nothing.
  void add_fault(Fault fault, const std::function<Fixture()>& evidence = {}, const ReplayFlags& flags = {});
  // Keeps the first crash's reason.
  void mark_crashed(const std::string& reason);
  // Call it once, last.
  TierResult conclude();
};

}  // namespace routerlab
