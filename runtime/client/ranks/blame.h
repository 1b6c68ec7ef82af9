// When one rank fails in a call that all make together, the others fail too. This finds the one that came first.
#pragma once

#include <string>
#include <vector>

namespace routerlab {

// What became of one rank's call.
struct RankOutcome {
  enum class Kind {
    returned,
    waiting,  // it was cut short, because another had failed
    raised,
    died,
    hung
  };

  Kind kind = Kind::waiting;
  double seconds = 0;  // from the start of the call
  std::string message;
};

// A rank gives up waiting for the others after this share of --timeout, so that the one which hangs stands out.
constexpr double waiting_share = 0.5;

// "rank 2 died: ...". At least one of them must have failed.
std::string blame(const std::vector<RankOutcome>& outcomes, double timeout_seconds);

// "rank 2", "ranks 0-1, 3".
std::string ranks_text(const std::vector<int64_t>& rising);

}  // namespace routerlab
