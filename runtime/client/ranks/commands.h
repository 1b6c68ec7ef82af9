// Rank 0's hold on the other ranks' commands: it gives them orders, and notices when one ends or falls silent.
#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "core/support/error.h"
#include "runtime/client/ranks/link.h"

namespace routerlab {

class OtherCommands {
 public:
  explicit OtherCommands(int ranks) : others_(ranks) {}

  // Throws machine_unable with the ranks that did not turn up.
  void gather(const RankPlace& place, double timeout_seconds);

  // The answers, by rank. That of rank 0 is empty, and so is that of a rank which is lost.
  std::vector<Note> ask(Order order, const std::string& text = {});
  // "rank 2 is lost: its command ended", of the first that was; or nothing.
  std::string loss() const;
  // Whoever waits on these sockets is woken by a loss. They must stay open until the next call.
  void cut_at_a_loss(std::vector<int> sockets);
  // Returns when all have ended.
  ExitCode dismiss(ExitCode code);

 private:
  struct Other {
    std::optional<RankLink> link;
    std::optional<Note> answer;
    bool is_present = false;
    std::thread watcher;
  };

  void watch(int rank);

  std::vector<Other> others_;  // by rank
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::string loss_;
  std::vector<int> sockets_to_cut_;
  bool dismissed_ = false;
};

}  // namespace routerlab
