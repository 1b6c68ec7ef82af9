// What router-verify found. Every number is finite: values that are not are counted as faults, and left out of errors.
#pragma once

#include <optional>

#include "core/results/results.h"

namespace routerlab {

// docs/probes.md describes each.
enum class FaultKind {
  unknown,
  invalid_ids,
  selection,
  weights,
  extremes,
  precision,
  shapes,
  layout,
  races,
  variance,
  graphs,
  dispatch,
  outputs,
  tables
};
constexpr auto enum_names(FaultKind /*tag*/) {
  return std::array{"unknown", "invalid ids", "selection", "weights", "extremes", "precision", "shapes",
                    "layout",  "races",       "variance",  "graphs",  "dispatch", "outputs",   "tables"};
}

struct Failure {
  Check check;
  int64_t batch_size = 0;  // 0 for a recording
  int64_t token = -1;      // -1 where none applies
  int expert = -1;
  std::string message;
};

struct CheckResult {
  Check check;
  Verdict verdict = Verdict::skipped;
  int64_t faults = 0;
  std::string detail;
};

// Between two outputs for the same tokens.
struct Difference {
  int64_t tokens = 0;
  int64_t values = 0;  // compared, of the stage's measured tensor
  int64_t values_differing = 0;
  int64_t max_ulp = 0;  // of the coarser type
  DType ulp_dtype = DType::fp32;
  double max_absolute = 0;
  // Where the outputs hold a choice of experts:
  int64_t rerouted = 0;    // tokens with another set of experts
  int64_t reordered = 0;   // with the same set in another order
  int64_t reweighted = 0;  // with the same set and other weights

  int64_t changes() const { return values_differing + rerouted + reordered + reweighted; }
  bool identical() const { return changes() == 0; }
};

// One tier at one batch size.
struct CaseResult {
  int64_t batch_size = 0;
  Verdict verdict = Verdict::skipped;
  std::string reason;
  int64_t rows = 0;
  std::string outputs_hash;
  Difference from_main_case;
  std::optional<std::vector<KernelLaunch>> kernels;
  Details details;  // its largest errors
};

// A first call, after the declared warm-up, that compiled or loaded something.
struct LateLoad {
  int64_t batch_size = 0;
  int modules_loaded = 0;
  int files_compiled = 0;  // new in the JIT caches
  double cost_ms = 0;      // over the next call
};

// Why a probe that applies to a tier was not run.
enum class Exemption { none, precondition, waived };
constexpr auto enum_names(Exemption /*tag*/) { return std::array{"none", "precondition", "waived"}; }

// Why a probe is skipped that would fail only for a fault that is known.
constexpr const char* already_wrong = "the tier is wrong without the probe too";

struct ProbeResult {
  std::string name;
  Verdict verdict = Verdict::skipped;
  Exemption exemption = Exemption::none;
  bool baseline_fails_too = false;
  std::string detail;    // the first failure, why it did not run, or what it saw
  bool finding = false;  // it failed or crashed, and that is a finding and not a fault

  bool failed() const { return verdict == Verdict::fail || verdict == Verdict::crashed; }
};

// What lies behind one or more failures.
struct Fault {
  FaultKind kind = FaultKind::unknown;
  std::string found_by;   // a probe, or a check of the fixture
  std::string diagnosis;  // a sentence, or nothing
  std::string saved;      // the path of a small fixture that shows it
  std::string replay;     // the command that runs that fixture
  std::string where;      // the batch sizes that fail and pass, and the rows, experts and slots
};

// Batch sizes that gave every row that they share the same bits.
struct BitClass {
  std::vector<int64_t> batch_sizes;  // rising
  Difference from_first_class;       // at its largest size
  std::vector<std::string> kernels;  // that any of its sizes launched; empty for a CPU tier
};

// The same tokens, batched in another way: "row position", "neighbours", "repeats" or "data-parallel split".
struct Rebatching {
  std::string name;
  Difference difference;
};

struct InvarianceAudit {
  std::vector<BitClass> classes;  // the first holds the largest batch size
  std::vector<Rebatching> rebatchings;
  // Values of the other classes by their distance from the first's. Bin 0 counts equal ones, and bin i those from
  // 2^(i-1) to 2^i - 1 ULPs away.
  std::vector<int64_t> ulp_histogram;
  int64_t tokens = 0;          // of the fixture's that have one right answer
  int64_t tokens_at_risk = 0;  // whose experts could change if values moved by the largest difference seen
};

// Of the note that names the declaration under which a tier that failed would pass.
constexpr std::string_view declaration_hint_opening = "It would pass with";
inline bool is_declaration_hint(std::string_view note) { return note.starts_with(declaration_hint_opening); }

struct TierResult : TierOutcome {
  bool declares_invariant = false;
  std::optional<bool> batch_invariant;  // as found; absent if fewer than two batch sizes ran
  int64_t main_batch_size = 0;          // the case that covers every token, and that the others are compared with
  std::vector<CheckResult> checks;
  std::vector<CaseResult> cases;
  std::vector<LateLoad> late_loads;
  std::vector<Failure> failures;  // the first few of each check
  std::vector<std::string> notes;
  std::vector<ProbeResult> probes;
  std::vector<Fault> faults;  // with the likeliest cause first
  std::optional<InvarianceAudit> invariance;
  std::vector<std::string> unread;  // of a recording: datasets that look like outputs, under other names
  std::vector<Finding> findings;
  std::vector<std::string> relies_on;  // the declarations without which it would fail on the fixture
  std::string probe_cost;              // of its declarations, in the probe where it is highest
  Details details;                     // its errors, the worst of all cases
};

struct PairResult {
  std::string first;
  std::string second;
  Difference difference;
};

struct VerifyRun {
  FixtureSummary fixture;
  int64_t tokens = 0;  // of the fixture's that were used
  std::vector<TierResult> tiers;
  std::vector<PairResult> pairs;
  int64_t chunk_tokens = 0;     // how many were verified at a time; 0 if all were
  std::string baseline;         // the tier whose failed probes are marked in the others
  int64_t tokens_unjudged = 0;  // padding, and rows that are not finite
  std::string stage;
  Details details;
};

// Some of one fixture's tokens. Its failures have the fixture's token numbers.
struct ChunkResult {
  int64_t fixture = 0;  // an index into the runs
  int64_t first_token = 0;
  VerifyRun run;
};

// One part of a run that --shard split. docs/scale.md describes it.
struct Shard {
  int index = 1;  // from 1
  int count = 1;
  std::map<std::string, std::string> settings;  // that every shard of a run has in common
  std::vector<int64_t> tokens;                  // that the whole run checks, of each fixture
  std::vector<Check> required_audits;
  std::vector<ChunkResult> chunks;
};

struct VerifyResults {
  std::string command;
  Environment environment;
  std::vector<VerifyRun> runs;  // one for each file or shape
  bool by_layer = false;        // the runs are of several files
  std::optional<Shard> shard;
  std::vector<int64_t> missing_shards;  // of a merge
  std::vector<std::string> warnings;

  bool partial() const { return shard || !missing_shards.empty(); }
};

}  // namespace routerlab
