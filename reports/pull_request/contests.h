// A candidate against a baseline and the peers that beat that baseline, on one GPU and fixture.
#pragma once

#include "core/results/statistics.h"
#include "reports/pull_request/standing.h"

namespace routerlab {

// By tier. That of the empty name is the candidate's.
using Labels = std::map<std::string, std::string>;

// What is left empty follows from the profiles.
struct ContestChoice {
  std::string baseline;
  std::vector<std::string> candidates;
  std::optional<std::string> stage;
  std::optional<Method> method;
  Labels labels;
};

// A search for peers leaves its findings among a profile's tiers: this key in the details of each peer, and one of
// these reasons, or a sentence that starts with it, for each that it passed over.
constexpr const char* peer_key = "peer";
constexpr std::string_view no_quicker = "in a short trial it was not the quickest at any batch size";
constexpr std::string_view not_compared = "not compared";

// It points into the Evidence.
struct Contest {
  const Environment* environment;
  const ProfileRun* run;
  Side baseline, candidate;
  std::vector<std::string> stages;  // of the main tables: one, unless steps are separate; none if the two never met
  Method method = Method::behind_producer;
  std::vector<Side> peers;  // that were timed beside them
  std::vector<const TierResult*> traces;
};

// At one batch size. Any timing may be null. There is a speed-up only where the candidate is verified.
struct Bout {
  int64_t batch_size = 0;
  const Timing* baseline = nullptr;
  const Timing* candidate = nullptr;
  std::optional<Speedup> speedup;
  bool unverified = false;     // the candidate has a time, and nothing may be claimed for it
  const Side* peer = nullptr;  // the quickest that has not failed, if that beats the baseline
  const Timing* peer_timing = nullptr;
  std::optional<Speedup> speedup_over_peer;
};

// Each is TIER=LABEL, or only the candidate's label. Throws bad_input for a tier that is not among `tiers`.
Labels parse_labels(const std::vector<std::string>& given, const std::vector<std::string>& tiers);

// Throws bad_input if there is nothing to set side by side.
std::vector<Contest> find_contests(const Evidence& evidence, const ContestChoice& choice);

// Empty unless both tiers were timed this way.
std::vector<Bout> bouts_of(const Contest& contest, const std::string& stage, Method method);
// Of all its main tables.
std::vector<Bout> bouts_of(const Contest& contest, Method method);

// The GPU, or the CPU for times by the host's clock.
std::string hardware_name(const Contest& contest);

}  // namespace routerlab
