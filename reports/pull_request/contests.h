// A candidate against a baseline, on one GPU and fixture, with what verification found of both.
#pragma once

#include <set>

#include "core/results/statistics.h"
#include "core/results/verify_results.h"

namespace routerlab {

struct Evidence {
  std::vector<VerifyResults> verified;
  std::vector<ProfileResults> profiled;
};

// What is left empty follows from the profiles.
struct ContestChoice {
  std::string baseline;
  std::vector<std::string> candidates;
  std::optional<std::string> stage;
  std::optional<Method> method;
};

enum class Standing { verified, unverified, failed };

struct Side {
  std::string name;
  Standing standing = Standing::unverified;
  std::string why;                     // it is not verified
  const VerifyRun* run = nullptr;      // on this GPU and shape
  const TierResult* result = nullptr;  // in that run
  std::set<int64_t> verified_sizes;    // in any run of this build on this GPU and shape

  bool is_verified_at(int64_t batch_size) const {
    return standing == Standing::verified && verified_sizes.contains(batch_size);
  }
};

// It points into the Evidence.
struct Contest {
  const Environment* environment;
  const ProfileRun* run;
  Side baseline, candidate;
  std::vector<std::string> stages;  // of the main tables: one, unless steps are separate; none if the two never met
  Method method = Method::behind_producer;
};

// At one batch size. Either timing may be null.
struct Bout {
  int64_t batch_size = 0;
  const Timing* baseline = nullptr;
  const Timing* candidate = nullptr;
  std::optional<Speedup> speedup;  // never for a candidate that failed
  bool unverified = false;         // the candidate has a time, and nothing may be claimed for it
};

// A tier that failed anywhere has failed in every contest. Throws bad_input if there is nothing to set side by side.
std::vector<Contest> find_contests(const Evidence& evidence, const ContestChoice& choice);

// Empty unless both tiers were timed this way.
std::vector<Bout> bouts_of(const Contest& contest, const std::string& stage, Method method);
// Of all its main tables.
std::vector<Bout> bouts_of(const Contest& contest, Method method);

}  // namespace routerlab
