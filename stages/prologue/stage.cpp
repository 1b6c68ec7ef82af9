// The prologue's hooks into the verifier and the printers. Most hand on to the three stages' own.
#include <fmt/format.h>

#include "stages/align/order_audit.h"
#include "stages/align/probes.h"
#include "stages/prologue/info.h"
#include "stages/prologue/probes.h"
#include "stages/prologue/reply.h"
#include "stages/prologue/setup.h"
#include "stages/route/judge/difference.h"

namespace routerlab {
namespace {

class PrologueJudge : public StageJudge {
 public:
  const StageInfo& info() const override { return prologue_info(); }
  std::vector<probes::Probe> probes() const override { return prologue::all_probes(); }
  std::unique_ptr<probes::Examiner> examiner(const probes::Probe& probe, Subject& /*subject*/,
                                             const Trial& /*ordinary*/) const override {
    return align::examiner_for(probe);
  }

  void tidy(RunReply& reply, const Problem& problem) const override { prologue::tidy_reply(reply, problem); }
  void compare(RowComparer& rows) const override {
    for (const char* name : {"x", "residual"}) rows.compare_values(name, "column", name);
    compare_routes(rows);
  }

  Details worst(const Details& kept, const Details& found) const override {
    return kept.with_largest(found).with(judge_of("route").worst(kept, found));
  }
  Details sum(const Details& total, const Details& more) const override {
    return total.with_largest(more).with(judge_of("route").sum(total, more));
  }
  bool has_judged_values(const Details& details) const override { return judge_of("route").has_judged_values(details); }

  // Every run brings back its rows of x too, so the batches are short.
  void audit(Subject& subject, Trial& trial) const override {
    align::audit_order(
        subject, trial, subject.sizes_near({16, 129, 256}),
        [&](const Case& which, const Tensors& launch) { return prologue::routing_of(*trial.problem(which), launch); });
  }

  // A saved failure holds its norm, with all that the norm's flags chose.
  ReplayFlags replay_flags(const VerifySettings& settings, const Fixture& evidence) const override {
    ReplayFlags flags = StageJudge::replay_flags(settings, evidence);
    std::erase_if(flags, [](const auto& flag) { return norm_info().has_flag("--" + flag.first); });
    return flags;
  }
};

class PrologueReport : public StageReport {
 public:
  std::vector<Figure> figures(Place place) const override {
    std::vector<Figure> all = {{"x: share of\ntolerance", "max_share_of_tolerance", Figure::Kind::share}};
    // Logits are seldom returned.
    std::ranges::copy_if(router().figures(place), std::back_inserter(all), [&](const Figure& figure) {
      return place != Place::summary || !figure.path.starts_with("logit_errors");
    });
    if (place != Place::summary) all.push_back(align::order_figure());
    return all;
  }

  std::vector<std::string> facts(const FixtureSummary& /*fixture*/, const Details& run) const override {
    if (run.text("norm").empty()) return {};  // a shard had none of this fixture
    return {"Norm: " + run.text("norm"),
            fmt::format("Logits: {}, unless a tier sets its own type", run.text("logits_dtype")),
            fmt::format("Tables: blocks of {}; expert map: {}", run.number("block_size").value_or(0),
                        run.text("expert_map"))};
  }

  Wording wording() const override {
    Wording words = router().wording();
    words.accuracy_legend += " The router's errors are from the rows that the tier's own norm returned.";
    return words;
  }

  std::optional<Figure> case_error(const std::string& /*step*/, const std::vector<Details>& /*tiers*/) const override {
    return Figure{"weight", "max_weight_error"};
  }
  std::vector<Check> essential_checks() const override { return {checks::routing}; }
  std::string cost_text(const Details& tier) const override { return router().cost_text(tier); }
  bool has_judged_experts(const Details& tier) const override { return router().has_judged_experts(tier); }

 private:
  static const StageReport& router() { return report_of("route"); }
};

}  // namespace

Stage prologue_stage() {
  static const PrologueJudge judge;
  static const PrologueReport report;
  return {judge, report, make_setup<prologue::PrologueSetup>};
}

}  // namespace routerlab
