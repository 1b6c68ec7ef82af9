// One tier under verification: how to launch it, and what has been found so far.
#pragma once

#include "runtime/client/tier_list.h"
#include "stages/route/judge/references.h"
#include "verify/engine/settings.h"
#include "verify/engine/tally.h"
#include "verify/engine/whereabouts.h"

namespace routerlab {

// Each is a flag without its dashes, and its value.
using ReplayFlags = std::vector<std::pair<std::string, std::string>>;

// As --batch-sizes takes them.
std::string size_list(const std::set<int64_t>& batch_sizes);

class Subject {
 public:
  Subject(const VerifySettings& chosen, WorkerClient& host) : settings(chosen), worker(host) {}
  Subject(const Subject&) = delete;
  Subject& operator=(const Subject&) = delete;

  const VerifySettings& settings;
  WorkerClient& worker;
  TierInfo info;
  TierResult result;
  Tally tally{result, settings.checks, settings.implied_checks};
  std::set<Check> wrong_on_fixture;             // the checks of values that ordinary inputs failed
  std::set<int64_t> right_sizes;                // at which those inputs passed all the same
  std::pair<double, int64_t> worst_probe_harm;  // that a declaration allowed: to a weight, and in tokens rerouted
  bool lost = false;                            // it crashed, and is not launched again
  bool off_stage = false;                       // it has nothing of the stage that was asked for

  // Throws bad_input for a tier that is named or declared wrongly.
  void open(const ListedTier& tier);

  bool is_gate() const { return info.stage == Stage::gate; }
  bool on_gpu() const { return result.device == Device::gpu; }
  bool runnable() const { return result.device != Device::recording && result.cases_run > 0 && !lost; }
  bool must_be_invariant() const { return result.declares_invariant || settings.require_invariant; }

  Case case_at(int64_t batch_size) const;
  bool takes(int64_t batch_size) const { return worker.declines(case_at(batch_size)).empty(); }
  RunReply run(const Case& which, const Launches& launches) const;
  RunReply run(int64_t batch_size, const Launches& launches) const { return run(case_at(batch_size), launches); }
  Truth truth(References& references, const RunReply& reply) const;

  // Of the cases that ran, without M = 0. Rising.
  std::vector<int64_t> sizes_run() const;
  // For each limit the largest of those sizes within it, or else the smallest. Rising, without repeats.
  std::vector<int64_t> sizes_near(std::initializer_list<int64_t> limits) const;
  // A few that between them reach each of its kernels.
  std::vector<int64_t> telling_sizes() const;

  // Whether each case that ran failed one of these checks.
  SizeOutcomes case_outcomes(std::initializer_list<Check> checks) const;
  // Each hang costs the whole time-out, and a caller cannot be started again.
  bool can_go_on_after(const TierCrash& crash) const;
  // For a search among batch sizes. A crash counts as wrong, and a size that the tier declines as not tried.
  WrongAt trying(std::function<bool(int64_t)> is_wrong);

  bool has_fault(FaultKind kind) const;
  // Saves `evidence`, unless it is null or the run saves nothing.
  void add_fault(Fault fault, const Fixture* evidence = nullptr, const ReplayFlags& flags = {});
  // Keeps the first crash's reason.
  void mark_crashed(const std::string& reason);

  // Call it once, last.
  TierResult conclude();
};

}  // namespace routerlab
