// What verification found of a tier that was timed, and which of its times that speaks for.
#pragma once

#include "core/results/profile_results.h"
#include "core/results/verify_results.h"

namespace routerlab {

struct Evidence {
  std::vector<VerifyResults> verified;
  std::vector<ProfileResults> profiled;
};

enum class Standing { verified, unverified, failed };

struct Checked {
  const VerifyRun* run = nullptr;
  const TierResult* tier = nullptr;

  bool operator==(const Checked&) const = default;
};

// It points into the Evidence.
struct Side {
  std::string name;
  std::string label;  // that the body shows
  Standing standing = Standing::unverified;
  std::string why;                    // it is not verified
  Checked checked;                    // the most telling run on this GPU and shape, if there is one
  Checked failure;                    // the first run that it failed, anywhere
  std::vector<Checked> passes;        // of this build on this GPU and shape
  std::vector<Checked> other_shapes;  // that no profile has

  // A pass speaks for a time only at that batch size and step, and with the stage set up alike.
  bool verifies(const ProfileRun& timed, const Timing& timing) const;
};

// A tier that failed anywhere has failed.
Side side_of(const std::string& name, const Evidence& evidence, const Environment& environment,
             const ProfileRun& timed);

// The results of router-verify --trace.
std::vector<const TierResult*> traces_in(const Evidence& evidence);

}  // namespace routerlab
