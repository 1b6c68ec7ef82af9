// Tiers behind the C interface: a user's shared library, or a function of the Python that hosts the worker.
#pragma once

#include "runtime/plugins/tier.h"
#include "runtime/worker/host.h"

namespace routerlab {

std::unique_ptr<Tier> open_library_tier(const std::string& path, const std::string& parameters);
std::unique_ptr<Tier> open_hosted_tier(rl_tier_opener opener, const std::string& target, const std::string& parameters);

}  // namespace routerlab
