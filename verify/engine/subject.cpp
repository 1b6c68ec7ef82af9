#include "verify/engine/subject.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/support/names.h"
#include "core/support/progress.h"
#include "verify/engine/saved_failure.h"
#include "verify/probes/catalogue.h"

namespace routerlab {

std::string size_list(const std::set<int64_t>& batch_sizes) { return fmt::format("{}", fmt::join(batch_sizes, ",")); }

void Subject::open(const ListedTier& tier) {
  if (tier.is_recording()) return;
  show_progress("loading " + tier.name);
  const std::optional<TierInfo> opened = open_tier(worker, tier, settings.stage, result);
  off_stage = !opened && result.verdict == Verdict::unsupported;
  lost = !opened;
  if (lost) return;
  info = *opened;
  result.declares_invariant = info.batch_invariant;
  for (const auto& [probe, reason] : info.preconditions) probes::require_probe(probe, "a precondition of " + tier.name);
}

Case Subject::case_at(int64_t batch_size) const {
  return {result.name, is_gate() ? Stage::gate : settings.stage.value_or(Stage::route), batch_size, settings.launch};
}

RunReply Subject::run(const Case& which, const Launches& launches) const {
  RunReply reply = worker.run(which, launches);
  if (settings.stage == Stage::logits) reply.outputs.ids = reply.outputs.weights = {};
  if (is_gate() && reply.logits_dtype != DType::fp32) {
    // Saved outputs are judged against the hidden states, and must own to the rounding of the gate's input.
    std::optional<DType>& precision = reply.outputs.declaration.logits_precision;
    precision = coarser(reply.logits_dtype, precision.value_or(DType::fp32));
  }
  return reply;
}

Truth Subject::truth(References& references, const RunReply& reply) const {
  return is_gate() ? references.from_gate_logits(reply.logits_dtype) : references.from_hidden_states();
}

std::vector<int64_t> Subject::sizes_run() const {
  std::vector<int64_t> sizes;
  for (const CaseResult& one : result.cases) {
    if (one.rows > 0) sizes.push_back(one.batch_size);
  }
  return sizes;
}

std::vector<int64_t> Subject::sizes_near(std::initializer_list<int64_t> limits) const {
  const std::vector<int64_t> all = sizes_run();
  std::set<int64_t> chosen;
  for (const int64_t limit : limits) {
    const auto beyond = std::ranges::upper_bound(all, limit);
    if (!all.empty()) chosen.insert(beyond == all.begin() ? all.front() : *(beyond - 1));
  }
  return {chosen.begin(), chosen.end()};
}

std::vector<int64_t> Subject::telling_sizes() const {
  if (!on_gpu()) return settings.quick ? sizes_near({17}) : sizes_near({1, 32});
  if (settings.quick) return sizes_near({16, 129});
  std::vector<int64_t> sizes = sizes_near({1, 8, 129});
  std::set<std::string> reached;
  for (const bool chosen : {true, false}) {
    for (const CaseResult& one : result.cases) {
      if (!one.kernels || one.rows == 0 || (std::ranges::count(sizes, one.batch_size) > 0) != chosen) continue;
      bool is_new = false;
      for (const KernelLaunch& kernel : *one.kernels) is_new |= reached.insert(kernel.name).second;
      constexpr size_t most_sizes = 8;
      if (is_new && !chosen && sizes.size() < most_sizes && one.batch_size <= 8192) sizes.push_back(one.batch_size);
    }
  }
  std::ranges::sort(sizes);
  return sizes;
}

SizeOutcomes Subject::case_outcomes(std::initializer_list<Check> checks) const {
  SizeOutcomes outcomes;
  for (const int64_t size : sizes_run())
    outcomes[size] = std::ranges::any_of(checks, [&](Check check) { return tally.failed_at(check, size); });
  return outcomes;
}

bool Subject::can_go_on_after(const TierCrash& crash) const {
  if (dynamic_cast<const TierHang*>(&crash) != nullptr) return false;
  return dynamic_cast<const TierError*>(&crash) != nullptr || !worker.is_caller();
}

WrongAt Subject::trying(std::function<bool(int64_t)> is_wrong) {
  return [this, is_wrong = std::move(is_wrong), ended = false](int64_t size) mutable -> std::optional<bool> {
    try {
      if (ended || !takes(size)) return std::nullopt;
      show_progress(fmt::format("finding where {} is wrong: M = {}", result.name, size));
      return is_wrong(size);
    } catch (const TierCrash& crash) {
      ended = !can_go_on_after(crash);
      return true;
    }
  };
}

bool Subject::has_fault(FaultKind kind) const { return std::ranges::count(result.faults, kind, &Fault::kind) > 0; }

void Subject::add_fault(Fault fault, const Fixture* evidence, const ReplayFlags& flags) {
  if (evidence != nullptr && !settings.failure_folder.empty()) save_failure(*this, *evidence, flags, fault);
  result.faults.push_back(std::move(fault));
}

void Subject::mark_crashed(const std::string& reason) {
  if (result.verdict == Verdict::crashed) return;
  result.verdict = Verdict::crashed;
  result.reason = reason;
}

TierResult Subject::conclude() {
  if (result.cases_run == 0 && result.verdict != Verdict::crashed) return result;
  if (result.device != Device::recording) {
    tally.skip(Check::probes, "no probe ran");
    tally.skip(Check::races, on_gpu() ? "no probe ran" : "they are provoked on a GPU only");
  }
  if (result.verdict != Verdict::crashed) audit_dispatch(result, settings.expected_kernels);
  tally.finish();
  // A race can look like any other fault, and no other fault passes for a race.
  std::ranges::stable_partition(result.faults, [](const Fault& fault) { return fault.kind == FaultKind::races; });
  for (const CheckResult& check : result.checks) {
    if (check.verdict == Verdict::fail && (check.check == Check::dispatch || check.check == Check::warmup))
      add_fault({FaultKind::dispatch, name_of(check.check)});
  }
  return result;
}

}  // namespace routerlab
