// What changed between two runs: each tier's bits, kernels, times and errors.
#pragma once

#include <set>

#include "core/results/profile_results.h"
#include "core/support/error.h"

namespace routerlab {

// missing: it ran before and not after. stopped: the same of a tier that was asked to run both times.
enum class ChangeKind { outputs, values, kernels, verdict, missing, stopped, slower, less_accurate };
constexpr auto enum_names(ChangeKind /*tag*/) {
  return std::array{"outputs", "values", "kernels", "verdict", "missing", "stopped", "slower", "less_accurate"};
}

// For a tier as a whole, its main case, or a recording.
constexpr int64_t no_batch_size = -1;

struct Change {
  ChangeKind kind = ChangeKind::outputs;
  std::set<int64_t> batch_sizes;  // empty for the tier as a whole, or for its main case
  std::string message;
};

struct RegressionLimits {
  double slowdown_percent = 5;
  double host_slowdown_percent = 15;  // times by the host's clock move more from one process to the next
  double error_factor = 2;
  bool regressions_only = false;  // other bits and other kernels are then shown, and do not count
};

struct SpeedChange {
  std::string stage;
  Method method = Method::behind_producer;
  int64_t batch_size = 0;
  double before_us = 0;
  double after_us = 0;
  Speed verdict = Speed::no_difference;  // which also covers changes within the limit
};

struct ErrorChange {
  std::string measure;
  double before = 0;
  double after = 0;
  bool regressed = false;
};

struct TierComparison {
  std::string before;  // its name on each side; empty where it is absent
  std::string after;
  std::set<int64_t> outputs_compared;  // batch sizes; no_batch_size for a recording
  std::set<int64_t> kernels_compared;
  std::vector<Change> changes;
  std::vector<std::string> notes;
  std::vector<SpeedChange> speeds;
  std::vector<ErrorChange> errors;
  bool verdict_worsened = false;

  bool compared() const { return !outputs_compared.empty() || !kernels_compared.empty() || !speeds.empty(); }
  bool regressed() const;

  // Equal changes at several batch sizes become one.
  void add_change(ChangeKind kind, int64_t batch_size, const std::string& message);
  void add_note(const std::string& note);
};

struct RunComparison {
  FixtureSummary fixture;
  std::vector<TierComparison> tiers;
  int64_t tokens = 0;      // of the fixture's that were checked; 0 for a profile
  std::string conditions;  // of a GPU's timing
  std::string stage;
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
  RegressionLimits limits;

  std::string stage() const { return runs.empty() ? "" : runs.front().stage; }
};

bool changed(const Comparison& comparison);
// Something is slower, less accurate or no longer invariant, fails now, or no longer runs.
bool regressed(const Comparison& comparison);
// Whether this tier makes the command exit 1.
bool counts_against(const TierComparison& tier, const RegressionLimits& limits);

// With its batch sizes, if it has any: "M = 1-2: other bits".
std::string change_text(const Change& change);

// Throws bad_input if the two sides have nothing in common, which must never pass for "nothing changed".
void require_common_ground(const Comparison& comparison);

// By name, and then the two that are left over, if each side has exactly one. Every name appears once.
std::vector<TierComparison> pair_tiers(const std::vector<std::string>& before, const std::vector<std::string>& after);

// For runs whose inputs differ.
Error different_fixtures(const FixtureSummary& before, const FixtureSummary& after);

}  // namespace routerlab
