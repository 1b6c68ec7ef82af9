// What changed between two runs: the bits that each tier returned, and the kernels that it launched.
#pragma once

#include <set>

#include "core/error.h"
#include "core/results.h"

namespace routerlab {

// missing: it ran before and not after. stopped: the same of a tier that was asked to run both times.
enum class ChangeKind { outputs, values, kernels, verdict, missing, stopped };
constexpr auto enum_names(ChangeKind /*tag*/) {
  return std::array{"outputs", "values", "kernels", "verdict", "missing", "stopped"};
}

// For a tier as a whole, its main case, or a recording.
constexpr int64_t no_batch_size = -1;

struct Change {
  ChangeKind kind = ChangeKind::outputs;
  std::set<int64_t> batch_sizes;  // empty for the tier as a whole, or for its main case
  std::string message;
};

struct TierComparison {
  std::string before;  // its name on each side; empty where it is absent
  std::string after;
  std::set<int64_t> outputs_compared;  // batch sizes; no_batch_size for a recording
  std::set<int64_t> kernels_compared;
  std::vector<Change> changes;
  std::vector<std::string> notes;

  bool compared() const { return !outputs_compared.empty() || !kernels_compared.empty(); }

  // Equal changes at several batch sizes become one.
  void add_change(ChangeKind kind, int64_t batch_size, const std::string& message);
  void add_note(const std::string& note);
};

struct RunComparison {
  FixtureSummary fixture;
  std::vector<TierComparison> tiers;
  int64_t tokens = 0;  // of the fixture's that were checked; 0 for a profile
};

struct ComparedSide {
  std::vector<std::string> files;
  std::string command;  // that wrote the results
  Environment environment;
};

struct Comparison {
  std::string command;
  ComparedSide before;
  ComparedSide after;
  std::vector<RunComparison> runs;
  std::vector<FixtureSummary> missing_runs;  // shapes that ran before and not after
  std::vector<std::string> warnings;
};

bool changed(const Comparison& comparison);

// Throws bad_input if the two sides have nothing in common, which must never pass for "nothing changed".
void require_common_ground(const Comparison& comparison);

// By name, and then the two that are left over, if each side has exactly one. Every name appears once.
std::vector<TierComparison> pair_tiers(const std::vector<std::string>& before, const std::vector<std::string>& after);

// For runs whose inputs differ.
Error different_fixtures(const FixtureSummary& before, const FixtureSummary& after);

}  // namespace routerlab
