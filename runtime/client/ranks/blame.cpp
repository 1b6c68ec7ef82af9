#include "runtime/client/ranks/blame.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/support/text.h"

namespace routerlab {

std::string ranks_text(const std::vector<int64_t>& rising) {
  return fmt::format("{} {}", rising.size() == 1 ? "rank" : "ranks", format_number_list(rising));
}

std::string blame(const std::vector<RankOutcome>& outcomes, double timeout_seconds) {
  using enum RankOutcome::Kind;
  const auto those = [&](RankOutcome::Kind kind, double before = INFINITY) {
    std::vector<int64_t> ranks;
    for (int64_t rank = 0; rank < std::ssize(outcomes); ++rank) {
      if (outcomes[rank].kind == kind && outcomes[rank].seconds < before) ranks.push_back(rank);
    }
    return ranks;
  };
  // The first to fail, with any that failed in the same words.
  const auto first_of = [&](std::vector<int64_t> ranks, const char* verb) {
    const RankOutcome& first = outcomes[std::ranges::min(ranks, {}, [&](int64_t r) { return outcomes[r].seconds; })];
    std::erase_if(ranks, [&](int64_t rank) { return outcomes[rank].message != first.message; });
    return fmt::format("{} {}: {}", ranks_text(ranks), verb, first.message);
  };

  // A death makes the others raise at once. Later on, they raise or abort because they have waited long enough.
  const double patience = timeout_seconds * waiting_share;
  if (const auto ranks = those(died, patience); !ranks.empty()) return first_of(ranks, "died");
  if (const auto ranks = those(raised, patience); !ranks.empty()) return first_of(ranks, "failed");
  if (const auto ranks = those(hung); !ranks.empty()) return first_of(ranks, "hung");
  const std::string late = those(died).empty() ? first_of(those(raised), "failed") : first_of(those(died), "died");
  const std::vector<int64_t> absent = those(returned);
  return absent.empty() ? late : fmt::format("{} returned while others still waited, and {}", ranks_text(absent), late);
}

}  // namespace routerlab
