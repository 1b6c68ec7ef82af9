// What one fixture's verification is asked to do.
#pragma once

#include <set>

#include "verify/audits/dispatch_audit.h"
#include "verify/engine/stage_judge.h"

namespace routerlab {

struct VerifySettings {
  const StageJudge* judge = nullptr;
  std::map<std::string, std::string> stage_flags;  // that were given
  std::vector<int64_t> batch_sizes;
  std::set<Check> checks;
  std::set<Check> implied_checks;  // those of them that nobody asked for. They show only if they fail
  std::optional<std::string> step;
  LaunchSettings launch;
  bool quick = false;
  bool require_invariant = false;
  bool strict = false;        // findings fail
  bool keep_outputs = false;  // of every batch size, for --save-outputs
  std::vector<KernelExpectation> expected_kernels;
  bool later_chunk = false;  // of a fixture: only each tier's main case runs

  std::set<std::string> probes;
  std::set<std::string> waived_probes;
  std::set<Device> swept_devices;  // whose tiers the invariance audit takes through every batch size
  std::string baseline;
  bool hides_baseline = false;  // it runs only so that the others can be compared with it
  std::string failure_folder;   // empty to save nothing

  bool wants(const Check& check) const { return checks.contains(check); }
};

}  // namespace routerlab
