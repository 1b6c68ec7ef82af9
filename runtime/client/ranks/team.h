// Under torchrun, the command of rank 0 does the whole run, with one worker from each rank (docs/ranks.md).
#pragma once

#include <functional>
#include <optional>

#include "core/support/error.h"
#include "runtime/client/worker_client.h"

namespace routerlab {

// Workers start at their first use. After a crash all are ended, and the next use starts new ones. Both ways of using
// them throw TierCrash with the rank to blame in its message.
class RankTeam {
 public:
  virtual ~RankTeam() = default;

  virtual int size() const = 0;
  virtual double timeout_seconds() const = 0;
  // A file through which the present workers can find each other. New workers get another.
  virtual std::string meeting_place() = 0;

  virtual void on_rank(int rank, const std::function<void(WorkerClient&)>& work) = 0;
  // On every rank at once, each in a thread of its own.
  virtual void together(const std::function<void(int rank, WorkerClient&)>& work) = 0;
};

// Without torchrun, it does nothing. Rank 0 waits for the others to turn up, and gets nothing back. Any other rank
// serves rank 0 to the end of the run, and gets the exit code.
std::optional<ExitCode> join_ranks(double timeout_seconds);

// Null unless this is rank 0, and has joined.
RankTeam* rank_team();

// Last of all, since torchrun ends every rank when one exits with a failure. Returns the code that all exit with.
ExitCode dismiss_ranks(ExitCode code);

}  // namespace routerlab
