// A kernel runs long after its launch, often while the host is in a later step. So its own time stamp is never used:
// its correlation id leads to the launch, and the launch lies inside a span of the same thread that tells M.
#include "verify/trace/torch_trace.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "core/support/error.h"
#include "core/support/text.h"
#include "verify/trace/trace_events.h"

namespace routerlab {
namespace {

using Span = TraceEvents::Span;
using KernelSet = std::set<size_t>;

constexpr std::string_view how_to_record =
    "Record CPU and CUDA activity, with each call inside torch.profiler.record_function(f\"M={len(x)}\"), or with a "
    "release of vLLM or SGLang that annotates its steps";

// Spans as a tree: those of one thread nest.
class SpanTree {
 public:
  static constexpr size_t none = SIZE_MAX;

  explicit SpanTree(std::vector<Span> spans) : spans_(std::move(spans)) {
    std::sort(spans_.begin(), spans_.end(), [](const Span& a, const Span& b) {
      return std::tie(a.thread, a.start, b.end) < std::tie(b.thread, b.start, a.end);
    });
    for (size_t i = 0; i < spans_.size(); ++i) {
      parents_.push_back(climb(i == 0 ? none : i - 1, spans_[i].thread, (spans_[i].start + spans_[i].end) / 2));
    }
  }

  // The innermost span around the launch decides M. Spans that repeat the M of the one around them are part of it.
  size_t step_of(const TraceEvents::Launch& launch) const {
    const auto after = std::partition_point(spans_.begin(), spans_.end(), [&](const Span& span) {
      return std::tie(span.thread, span.start) < std::tie(launch.thread, launch.time);
    });
    size_t at = climb(after == spans_.begin() ? none : after - spans_.begin() - 1, launch.thread, launch.time);
    if (at == none || !spans_[at].batch_size) return none;
    while (parents_[at] != none && spans_[parents_[at]].batch_size == spans_[at].batch_size) at = parents_[at];
    return at;
  }

  int64_t batch_size(size_t step) const { return spans_[step].batch_size.value_or(0); }

 private:
  size_t climb(size_t at, int thread, double time) const {
    while (at != none && (spans_[at].thread != thread || spans_[at].end <= time)) at = parents_[at];
    return at;
  }

  std::vector<Span> spans_;
  std::vector<size_t> parents_;
};

struct Attribution {
  std::map<int64_t, std::set<KernelSet>> steps;  // by M: the different sets of kernels that its steps ran
  KernelSet unplaced;
  int64_t unplaced_executions = 0;
  bool from_graphs = false;
};

Attribution attribute(const TraceEvents& events, const std::vector<Span>& spans) {
  const SpanTree tree(spans);
  Attribution result;
  std::map<size_t, KernelSet> by_step;
  for (const auto& execution : events.executions) {
    const auto launch = events.launches.find(execution.correlation);
    const size_t step = launch == events.launches.end() ? SpanTree::none : tree.step_of(launch->second);
    if (step == SpanTree::none) {
      result.unplaced.insert(execution.kernel);
      ++result.unplaced_executions;
    } else {
      by_step[step].insert(execution.kernel);
      result.from_graphs |= launch->second.graph;
    }
  }
  for (auto& [step, kernels] : by_step) result.steps[tree.batch_size(step)].insert(std::move(kernels));
  return result;
}

CaseResult case_of(const TraceEvents& events, int64_t batch_size, const KernelSet& kernels) {
  std::vector<KernelLaunch> launches;
  for (const size_t kernel : kernels) launches.push_back(events.kernels[kernel]);
  return {.batch_size = batch_size, .rows = batch_size, .kernels = std::move(launches)};
}

std::vector<CaseResult> case_per_step(const TraceEvents& events, const Attribution& found) {
  std::vector<CaseResult> cases;
  for (const auto& [batch_size, steps] : found.steps) {
    for (const KernelSet& kernels : steps) cases.push_back(case_of(events, batch_size, kernels));
  }
  return cases;
}

std::vector<CaseResult> case_per_batch_size(const TraceEvents& events, const Attribution& found) {
  std::vector<CaseResult> cases;
  for (const auto& [batch_size, steps] : found.steps) {
    KernelSet all;
    for (const KernelSet& kernels : steps) all.insert(kernels.begin(), kernels.end());
    cases.push_back(case_of(events, batch_size, all));
  }
  return cases;
}

// Each batch size is judged by the audit of its own parts alone.
void judge_cases(TierResult& tier, const std::vector<CaseResult>& audited,
                 const std::vector<KernelExpectation>& expectations) {
  for (CaseResult& one : tier.cases) {
    TierResult alone;
    alone.name = tier.name;
    std::copy_if(audited.begin(), audited.end(), std::back_inserter(alone.cases),
                 [&](const CaseResult& part) { return part.batch_size == one.batch_size; });
    std::vector<KernelExpectation> covering;
    std::copy_if(expectations.begin(), expectations.end(), std::back_inserter(covering),
                 [&](const KernelExpectation& expectation) { return expectation.covers(one.batch_size); });
    audit_dispatch(alone, covering);
    one.verdict = alone.checks.empty() ? Verdict::skipped : alone.checks[0].verdict;
    if (one.verdict == Verdict::pass) continue;
    one.reason = alone.checks.empty() ? "no --expect-kernel covers this batch size" : alone.checks[0].detail;
  }
}

}  // namespace

VerifyRun audit_trace(const std::filesystem::path& path, const std::vector<KernelExpectation>& expectations) {
  TierResult tier;
  tier.name = path.filename().string();
  tier.device = Device::recording;
  tier.named = true;
  require_expected_tiers(expectations, {tier.name});

  const TraceEvents events = read_trace_events(path);
  if (events.executions.empty()) {
    throw bad_input("{} holds no GPU kernels: record it on a GPU, with ProfilerActivity.CUDA", path.string());
  }
  Attribution found = attribute(events, events.steps);
  const bool by_shapes = found.steps.empty();
  if (by_shapes) found = attribute(events, events.operators);
  if (found.steps.empty()) {
    throw bad_input("{} does not tell the batch size of any kernel. {}", path.string(), how_to_record);
  }
  for (const KernelExpectation& expectation : expectations) {
    const auto matches = [&](size_t kernel) { return expectation.matches(events.kernels[kernel]); };
    if (std::none_of(found.unplaced.begin(), found.unplaced.end(), matches)) continue;
    if (by_shapes) {
      throw bad_input("'{}' ran, but the input shapes in {} do not tell at which batch size. {}", expectation.name,
                      path.string(), how_to_record);
    }
    tier.notes.push_back(fmt::format("'{}' also ran outside the steps whose batch size is known", expectation.name));
  }

  // Every step must run the kernel. An operator is only a part of a step, so operators are judged together.
  const std::vector<CaseResult> audited = by_shapes ? case_per_batch_size(events, found) : case_per_step(events, found);
  tier.cases = audited;
  audit_dispatch(tier, expectations);
  tier.cases = case_per_batch_size(events, found);
  judge_cases(tier, audited, expectations);
  tier.cases_run = static_cast<int>(tier.cases.size());
  tier.verdict = tier.checks.empty() ? Verdict::skipped : tier.checks[0].verdict;
  if (tier.verdict != Verdict::pass) {
    tier.reason = tier.checks.empty() ? "nothing was checked: add --expect-kernel NAME:SIZES" : tier.checks[0].detail;
  }

  tier.notes.emplace_back(by_shapes ? "M is the number of rows in the recorded input of each kernel's operator"
                                    : "M is the number of tokens in the annotation around each kernel's launch");
  if (found.from_graphs) tier.notes.emplace_back("a server may pad M up to the size of the CUDA graph that it replays");
  if (found.unplaced_executions > 0) {
    tier.notes.push_back(fmt::format("left out, as their batch size is not in the trace: {} of {}",
                                     with_commas(found.unplaced_executions),
                                     counted(static_cast<int64_t>(events.executions.size()), "kernel run")));
  }

  VerifyRun run;
  run.fixture.name = tier.name;
  run.fixture.origin = Origin::recorded;
  run.tiers.push_back(std::move(tier));
  return run;
}

}  // namespace routerlab
