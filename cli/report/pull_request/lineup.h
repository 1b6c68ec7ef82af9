// Whom a candidate is timed against: the baseline, and the installed peers that beat it in a short trial.
#pragma once

#include "cli/profile/profile_flags.h"

namespace routerlab::cli {

struct LineupRequest {
  std::vector<std::string> candidates;
  std::string baseline;  // empty to choose one
  std::string peers;     // a list of tiers; empty for none
  double peer_seconds = 0;
  Device device = Device::gpu;  // of the candidates
  Method method = Method::behind_producer;
};

struct PassedOver {
  RouterSpec spec;
  ProfiledTier tier;
};

struct Lineup {
  std::string baseline;
  std::vector<std::string> peers;
  std::vector<PassedOver> passed_over;

  // Marks the peers among a run's tiers, and adds those that were passed over for its router.
  void note_in(ProfileRun& run) const;
};

// The trial has a worker of its own and a limit on its time, so that no peer can spoil the timing that counts. Python
// is slow to start, so start this early. Null if nothing is left to choose.
std::unique_ptr<WorkerClient> start_trial_worker(const LineupRequest& request, const StageInfo& stage);

// Ends that worker. Throws machine_unable if no baseline was given and none runs here.
Lineup choose_lineup(const ProfileOptions& options, const LineupRequest& request, std::unique_ptr<WorkerClient> worker);

// What router-profile will time on this fixture.
std::unique_ptr<Setup> timed_setup(const RunOptions& options, const FixtureSource& source);

}  // namespace routerlab::cli
