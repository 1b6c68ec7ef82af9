// --tiers: from the user's list to the tiers of one run.
#pragma once

#include "core/support/error.h"
#include "runtime/client/worker_client.h"
#include "runtime/client/workload.h"

namespace routerlab {

constexpr std::string_view recording_prefix = "recorded:";

struct ListedTier {
  std::string name;
  bool named = false;  // and not just part of `all` or `peers`

  bool is_recording() const { return name.starts_with(recording_prefix); }
};

// Expands `all` and `peers`, drops repeats, and throws bad_input for a name that means nothing.
std::vector<ListedTier> list_tiers(std::string_view list, const StageInfo& stage,
                                   const std::vector<std::string>& recordings = {});

// The plug-ins and Python files that a list names. What is no tier's name is passed over.
std::vector<std::string> files_of_tiers(std::string_view list);

bool needs_python(const std::vector<ListedTier>& tiers);

// Opens a tier, and fills in the start of its outcome. Returns nothing, with the verdict and its reason, if it cannot
// run here or does not cover `step`.
std::optional<TierInfo> open_tier(WorkerClient& worker, Workload& workload, const ListedTier& tier,
                                  const StageInfo& stage, const std::optional<std::string>& step, TierOutcome& outcome);

// 1 for a failure or a crash; else 3 if a named tier, or every tier, did not run.
ExitCode exit_code_of(const std::vector<TierOutcome>& outcomes);

}  // namespace routerlab
