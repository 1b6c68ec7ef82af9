// router-verify's flags, and its walk over the chunks of every fixture.
#pragma once

#include "cli/common/run_options.h"
#include "verify/engine/verifier.h"

namespace routerlab::cli {

struct VerifyOptions : RunOptions {
  std::string checks = "default";
  bool require_invariant = false;
  bool strict = false;
  std::string outputs_path;
  std::vector<std::string> expected_kernels;
  std::string trace_path;
  std::optional<std::string> shard;
  std::string probes = "default";
  std::string waived_probes;
  std::string failure_folder = "routerlab-failures";
  bool sweep = false;

  // By name or by `all`, and not just as one of the default checks.
  bool asks_for(const Check& check) const;
};

// Fills in the runs and the environment. If `results` has a shard, only that one's chunks are verified, and it keeps
// each of them.
void verify_fixtures(const VerifyOptions& options, const VerifySettings& settings, VerifyResults& results,
                     Delivery& delivery);

}  // namespace routerlab::cli
