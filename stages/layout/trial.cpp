#include "stages/layout/trial.h"

#include <algorithm>

#include "core/support/names.h"
#include "stages/layout/judge.h"
#include "stages/layout/mistakes.h"

namespace routerlab {
namespace {

constexpr size_t failures_kept_per_check = 2;

}  // namespace

LayoutTrial::LayoutTrial(LayoutClient& client, LayoutTier& result, const LayoutRun& run)
    : client_(client), result_(result), pdl_(run.pdl), strict_(run.strict) {
  for (size_t check = 0; check < enum_names(LayoutCheck{}).size(); ++check)
    result_.checks.push_back({static_cast<LayoutCheck>(check)});
}

bool LayoutTrial::record(LayoutCheck check, const std::string& fault) {
  LayoutCheckResult& score = result_.checks[static_cast<size_t>(check)];
  ++score.cases;
  if (fault.empty()) return true;
  ++score.faults;
  const bool told = std::ranges::count(result_.failures, fault, &LayoutFailure::message) > 0;
  const auto kept = std::ranges::equal_range(result_.failures, check, {}, &LayoutFailure::check);
  if (!told && kept.size() < failures_kept_per_check) result_.failures.insert(kept.end(), {check, where_, fault});
  return false;
}

void LayoutTrial::record_error(double share_of_tolerance) {
  result_.max_share_of_tolerance = std::max(result_.max_share_of_tolerance, share_of_tolerance);
}

void LayoutTrial::record_overruns(const LayoutReply& reply) { record(LayoutCheck::guards, join(reply.overruns, "; ")); }

bool LayoutTrial::check_tables(const LayoutShape& shape, const LayoutMatrices& wanted, bool replay) {
  const LayoutCase which{result_.name, LayoutStep::layout, shape, pdl_};
  const LayoutReply reply = client_.run(which, wanted);
  if (!reply.declined.empty()) {
    if (result_.cases_declined++ == 0) first_decline_ = reply.declined;
    return true;
  }
  ++result_.cases_run;
  for (const LayoutBuffer table : outputs_of(LayoutStep::layout)) {
    if (reply.outputs[table] && std::ranges::count(result_.tables, table) == 0) result_.tables.push_back(table);
  }
  saw_tokens_ |= shape.tokens > 0 && !result_.tables.empty();
  record_overruns(reply);
  record(LayoutCheck::tokens, token_fault(shape, wanted, reply.outputs));
  const bool right = record(LayoutCheck::tables, judge_tables(shape, wanted, reply.outputs));
  if (right && replay && can_replay_) check_replay(which, wanted);
  if (right) return true;
  const std::vector<std::string> fitting = fitting_mistakes(shape, wanted, reply.outputs);
  if (!mistakes_) mistakes_ = fitting;
  std::erase_if(*mistakes_, [&](const std::string& one) { return std::ranges::count(fitting, one) == 0; });
  return false;
}

std::optional<bool> LayoutTrial::has_wrong_tables(const LayoutShape& shape, const LayoutMatrices& wanted) {
  const LayoutReply reply = client_.run({result_.name, LayoutStep::layout, shape, pdl_}, wanted);
  if (!reply.declined.empty()) return std::nullopt;
  return !judge_tables(shape, wanted, reply.outputs).empty();
}

std::string LayoutTrial::judge_tables(const LayoutShape& shape, const LayoutMatrices& wanted,
                                      const LayoutMatrices& got) {
  std::string fault = table_fault(wanted, got);
  const std::optional<LayoutMatrices> reordered = fault.empty() ? std::nullopt : in_its_order(shape, wanted, got);
  if (!reordered) return fault;
  if (std::string in_any_order = table_fault(*reordered, got); !in_any_order.empty()) return in_any_order;
  const char* finding = "every pair is with its expert, but not in the stable, rising order";
  if (result_.findings.empty()) result_.findings.push_back({"order", finding});
  return strict_ ? fmt::format("{}: {}", fault, finding) : "";
}

void LayoutTrial::check_replay(const LayoutCase& which, const LayoutMatrices& wanted) {
  try {
    const LayoutReply reply = client_.run_again(which, wanted);
    record_overruns(reply);
    const std::string fault = judge_tables(which.shape, wanted, reply.outputs);
    const char* when = result_.device == Device::gpu ? "replayed from a graph" : "called again";
    record(LayoutCheck::replay, fault.empty() ? fault : fmt::format("right at first, but when {}, {}", when, fault));
  } catch (const NotMeasurable& cause) {
    can_replay_ = false;
    result_.notes.push_back(fmt::format("No replay: {}.", cause.what()));
  }
}

LayoutMatrices LayoutTrial::run(LayoutStep step, const LayoutShape& shape, const LayoutMatrices& inputs) {
  LayoutReply reply = client_.run({result_.name, step, shape, pdl_}, inputs);
  record_overruns(reply);
  return std::move(reply.outputs);
}

void LayoutTrial::conclude() {
  for (LayoutCheckResult& score : result_.checks) {
    // What ran around a tier that declined every case was all ours, and what passed before a crash was cut short.
    if ((result_.cases_run == 0 || result_.verdict == Verdict::crashed) && score.faults == 0) score.cases = 0;
    score.verdict = score.faults > 0 ? Verdict::fail : score.cases > 0 ? Verdict::pass : Verdict::skipped;
  }
  if (mistakes_ && !mistakes_->empty()) result_.cause = mistakes_->front();
  if (result_.verdict == Verdict::crashed) return;
  if (!result_.failures.empty()) {
    result_.verdict = Verdict::fail;
    result_.reason = result_.failures.front().message + (result_.cause.empty() ? "" : ": " + result_.cause);
  } else if (result_.cases_run == 0) {
    result_.verdict = Verdict::unsupported;
    result_.reason = first_decline_;
    return;
  } else if (!saw_tokens_) {
    result_.reason = "no value was checked: it gave no table for a batch with tokens";
  } else {
    result_.verdict = Verdict::pass;
  }
  if (result_.cases_declined > 0) {
    result_.notes.push_back(
        fmt::format("It declined {}, the first because {}.", counted(result_.cases_declined, "case"), first_decline_));
  }
}

}  // namespace routerlab
