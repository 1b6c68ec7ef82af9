#include "stages/align/order_audit.h"

#include <fmt/format.h>

#include <set>

#include "core/support/text.h"
#include "reports/pages/sections.h"
#include "stages/align/call.h"
#include "stages/align/info.h"
#include "stages/align/judge.h"

namespace routerlab::align {
namespace {

// As the tier returned them. There are fewer for a batch whose tables would fill the memory.
RunReply run_again_and_again(const Subject& subject, Trial& trial, const Case& which) {
  const int64_t size = which.batch_size;
  return subject.worker.on(trial.problem(which))
      .run(which,
           {.count = std::clamp<int64_t>((int64_t{1} << 19) / size, 2, 20), .tokens = run_of(0, size, trial.tokens())});
}

void fail_in_audit(Subject& subject, const Trial& trial, FaultKind kind, const Failure& failure) {
  const int64_t size = failure.batch_size;
  subject.tally.fail(failure);
  subject.add_fault({.kind = kind, .found_by = checks::order, .where = wrong_sizes_text({{size, true}})},
                    [&] { return trial.sample(run_of(0, std::min(size, trial.tokens())))->evidence(); },
                    {{"batch-sizes", std::to_string(size)}});
}

void report_changes(Subject& subject, const Trial& trial, const RunReply& reply, size_t orders) {
  const int64_t size = reply.which.batch_size;
  const std::string text = fmt::format(
      "the order within an expert changes between runs: {} orders in {} runs at M = {}. An expert kernel whose bits "
      "depend on that order, as Marlin's do, then changes too",
      orders, reply.launches, with_commas(size));
  subject.tally.add_finding({checks::order, text});
  if (subject.settings.strict)
    fail_in_audit(subject, trial, FaultKind::variance, {checks::order, size, -1, no_expert, text});
}

Cell order_cell(const std::vector<Details>& tiers) {
  for (const std::string order : {"changes", "fixed", "stable"}) {
    if (std::ranges::any_of(tiers, [&](const Details& tier) { return tier.text("order") == order; }))
      return {order, order == "changes" ? Tone::caution : Tone::plain};
  }
  return {absent};
}

}  // namespace

void audit_order(Subject& subject, Trial& trial, const std::vector<int64_t>& sizes, const RoutingOf& routing_of) {
  if (!subject.settings.wants(checks::order)) return;
  if (!subject.result.faults.empty()) return subject.tally.skip(checks::order, "the tier is wrong");
  std::string order;
  for (const int64_t size : sizes) {
    const std::vector<Case> cases = subject.cases_at(trial, size);
    const auto which =
        std::ranges::find_if(cases, [&](const Case& one) { return subject.declines(trial, one).empty(); });
    if (which == cases.end()) continue;
    const RunReply reply = run_again_and_again(subject, trial, *which);
    if (!reply.outputs.tensors[sorted_token_ids]) return subject.tally.skip(checks::order, "it lists no pairs");
    // A gate that changes its ids has a fault of another kind.
    std::map<std::vector<int32_t>, std::set<std::vector<int32_t>>> orders_by_ids;
    size_t orders = 0;
    for (int64_t run = 0; run < reply.launches; ++run) {
      const Tensors launch = tables_of(reply, run);
      const Routing routing = routing_of(*which, launch);
      // So many runs may be the first to meet a rare race.
      if (const std::string fault = table_fault(routing, launch); !fault.empty()) {
        return fail_in_audit(
            subject, trial, FaultKind::races,
            {checks::order, size, -1, no_expert, fmt::format("in run {} on the same ids, {}", run + 1, fault)});
      }
      Order found = order_of(routing.shape, launch);
      order = found.is_stable && order != "fixed" ? "stable" : "fixed";
      std::set<std::vector<int32_t>>& seen = orders_by_ids[routing.ids];
      seen.insert(std::move(found.pairs));
      orders = std::max(orders, seen.size());
    }
    subject.tally.ran(checks::order);
    if (orders == 1) continue;
    order = "changes";
    report_changes(subject, trial, reply, orders);
    break;
  }
  if (!order.empty()) subject.result.details = subject.result.details.with({{"order", order}});
}

Figure order_figure() { return {.title = "order", .path = "order", .own_cell = order_cell, .content = Content::words}; }

}  // namespace routerlab::align
