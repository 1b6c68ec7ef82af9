// The flags of router-profile. router-report pr takes them too.
#pragma once

#include "cli/common/run_options.h"

namespace routerlab::cli {

inline const std::vector<int64_t> quickly_timed_sizes = {1, 16, 128};

struct ProfileOptions : RunOptions {
  std::string methods = "behind_producer,back_to_back,span";
  std::string weights = "cold";
  std::string pdl = "on";
  int rounds = 0;
  std::string tuning_table;
};

void add_profile_flags(CLI::App& app, ProfileOptions& options);

}  // namespace routerlab::cli
