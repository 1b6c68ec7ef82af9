// The steps after routing, as the commands see them.
#include "core/support/text.h"
#include "stages/layout/info.h"
#include "stages/layout/long_combine.h"
#include "stages/layout/report/report.h"
#include "stages/layout/round_trip.h"
#include "stages/layout/setup.h"

namespace routerlab {
namespace {

using probes::Attempts;

// The largest first, since a small table can fit several mistakes by chance.
Attempts tables_at(const Subject& subject, const Trial& trial, const std::vector<int64_t>& sizes) {
  Attempts attempts;
  for (auto size = sizes.rbegin(); size != sizes.rend(); ++size) {
    for (const Case& which : subject.cases_at(trial, *size)) {
      if (which.stage == "layout" || which.variant.probed) attempts.push_back({which});
    }
  }
  return attempts;
}

Attempts at_every_size(const Subject& subject, Trial& trial) { return tables_at(subject, trial, subject.sizes_run()); }
Attempts at_one_size(const Subject& subject, Trial& trial) {
  return tables_at(subject, trial, subject.sizes_near({1024}));
}

probes::Probe probe_of(const char* name, Ids kind) {
  const auto trials = [kind](const Trial& ordinary) {
    LayoutPlan plan = LayoutTrial::of(ordinary).plan();
    plan.ids = kind;
    return Trials{LayoutTrial::of(ordinary).under(plan)};
  };
  return {.name = name, .kind = FaultKind::unknown, .trials = trials, .attempts = at_every_size, .keeps_checks = true};
}

// The fewest ranks that do not divide E, unless --ep has such a number.
Trials on_uneven_ranks(const Trial& ordinary) {
  const LayoutTrial& trial = LayoutTrial::of(ordinary);
  LayoutPlan plan = trial.plan();
  const auto divides = [&](int64_t ranks) { return trial.experts() % ranks == 0; };
  if (!std::ranges::all_of(plan.parallelism.ranks, divides)) return {};
  plan.parallelism.ranks = {2};
  while (divides(plan.parallelism.ranks.front())) ++plan.parallelism.ranks.front();
  return {trial.under(plan)};
}

class LayoutJudge : public StageJudge {
 public:
  const StageInfo& info() const override { return layout_info(); }

  std::vector<probes::Probe> probes() const override {
    std::vector<probes::Probe> all = probes::with_common_probes({probe_of("unrouted", Ids::some_unrouted),
                                                                 probe_of("repeats", Ids::repeated),
                                                                 probe_of("skew", Ids::skewed),
                                                                 probe_of("all-unrouted", Ids::all_unrouted),
                                                                 {.name = "uneven-ranks",
                                                                  .kind = FaultKind::unknown,
                                                                  .trials = on_uneven_ranks,
                                                                  .attempts = at_one_size,
                                                                  .may_refuse = true,
                                                                  .keeps_checks = true}});
    add_long_combine(*std::ranges::find(all, std::string_view("large-offsets"), &probes::Probe::name));
    return all;
  }

  void audit(Subject& subject, Trial& trial) const override { audit_round_trips(subject, LayoutTrial::of(trial)); }

  void conclude(const Subject& subject, TierResult& result) const override {
    LayoutTierDetails details = LayoutTierDetails::of(result.details.with(LayoutTrial::steps_of(subject.info)));
    if (result.verdict != Verdict::pass) details.round_trip_hash.clear();
    if (const auto fault = std::ranges::find(result.faults, FaultKind::tables, &Fault::kind);
        fault != result.faults.end()) {
      details.wrong_sizes = fault->where;
      const std::string& sentence = fault->diagnosis;
      if (!sentence.empty())
        details.cause = lower_case(sentence.substr(0, 1)) + sentence.substr(1, sentence.size() - 2);
    }
    result.details = details.packed();
  }
};

}  // namespace

Stage layout_stage() {
  static const LayoutJudge judge;
  return {judge, layout_report(), make_setup<LayoutSetup>};
}

}  // namespace routerlab
