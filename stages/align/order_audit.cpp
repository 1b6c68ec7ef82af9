#include "stages/align/order_audit.h"

#include <fmt/format.h>

#include <set>

#include "core/support/text.h"
#include "stages/align/info.h"
#include "stages/align/judge.h"
#include "verify/engine/triage.h"

namespace routerlab::align {
namespace {

// Fewer for a batch whose tables would fill the memory.
int64_t runs_of(const Shape& shape) { return std::clamp<int64_t>((int64_t{1} << 24) / shape.pairs(), 2, 20); }

void report_changes(Subject& subject, const Trial& trial, const RunReply& reply, size_t orders) {
  const int64_t size = reply.which.batch_size;
  const std::string text = fmt::format(
      "the order within an expert changes between runs: {} orders in {} runs at M = {}. An expert kernel whose bits "
      "depend on that order, as Marlin's do, then changes too",
      orders, reply.launches, with_commas(size));
  subject.tally.add_finding({checks::order, text});
  if (!subject.settings.strict) return;
  subject.tally.fail({checks::order, size, -1, no_expert, text});
  subject.add_fault({.kind = FaultKind::variance, .found_by = checks::order, .where = wrong_sizes_text({{size, true}})},
                    [&] { return trial.sample(run_of(0, std::min(size, trial.tokens())))->evidence(); },
                    {{"batch-sizes", std::to_string(size)}});
}

// Such runs are the first to meet a rare race.
void report_wrong_run(Subject& subject, AlignTrial& trial, const RunReply& reply, const Judgement& judgement) {
  if (subject.tally.add(judgement, reply.which.batch_size)) triage_case(subject, trial, reply, judgement);
  subject.tally.skip(checks::order, "its tables are wrong");
}

}  // namespace

void audit_order(Subject& subject, AlignTrial& trial) {
  if (!subject.settings.wants(checks::order)) return;
  if (!subject.result.faults.empty()) return subject.tally.skip(checks::order, "the tier is wrong");
  std::string order;
  for (const int64_t size : subject.sizes_near({16, 129, 1024, 8192})) {
    const std::vector<Case> cases = subject.cases_at(trial, size);
    const auto which =
        std::ranges::find_if(cases, [&](const Case& one) { return subject.declines(trial, one).empty(); });
    if (which == cases.end()) continue;
    const Shape shape = trial.call(*which).shape();
    const RunReply reply = subject.run(trial, *which, {.count = runs_of(shape)});
    if (!reply.outputs.tensors[sorted_token_ids]) return subject.tally.skip(checks::order, "it lists no pairs");
    if (const Judgement judgement = trial.judge(reply); !judgement.faults.empty())
      return report_wrong_run(subject, trial, reply, judgement);
    subject.tally.ran(checks::order);
    std::set<std::vector<int32_t>> orders;
    for (int64_t run = 0; run < reply.launches; ++run) {
      Order found = order_of(shape, tables_of(reply, run));
      order = found.is_stable && order != "fixed" ? "stable" : "fixed";
      orders.insert(std::move(found.pairs));
    }
    if (orders.size() == 1) continue;
    order = "changes";
    report_changes(subject, trial, reply, orders.size());
    break;
  }
  if (!order.empty()) subject.result.details = subject.result.details.with({{"order", order}});
}

}  // namespace routerlab::align
