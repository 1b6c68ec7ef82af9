// The alignment's hooks into the verifier and the printers.
#include <fmt/format.h>

#include "core/support/text.h"
#include "stages/align/info.h"
#include "stages/align/order_audit.h"
#include "stages/align/probes.h"
#include "stages/align/setup.h"

namespace routerlab {
namespace {

class AlignJudge : public StageJudge {
 public:
  const StageInfo& info() const override { return align_info(); }
  std::vector<probes::Probe> probes() const override { return probes::with_common_probes(align::own_probes()); }
  std::unique_ptr<probes::Examiner> examiner(const probes::Probe& probe, Subject& /*subject*/,
                                             const Trial& /*ordinary*/) const override {
    return align::examiner_for(probe);
  }
  void audit(Subject& subject, Trial& trial) const override {
    align::audit_order(subject, trial, subject.sizes_near({16, 129, 1024, 8192}),
                       [&](const Case& which, const Tensors& launch) {
                         return dynamic_cast<align::AlignTrial&>(trial).call(which).routing_of(launch);
                       });
  }
};

class AlignReport : public StageReport {
 public:
  std::vector<Figure> figures(Place /*place*/) const override {
    return {align::order_figure(), {"max weight\nerror", "max_weight_error"}};
  }

  std::vector<std::string> facts(const FixtureSummary& /*fixture*/, const Details& run) const override {
    if (run.text("routing").empty()) return {};  // a shard had none of this fixture
    const auto listed = [&](const char* name) { return join(split(run.text(name), ','), ", "); };
    const std::string maps = fmt::format("expert maps for {} ranks, {}", listed("ranks"), listed("placements"));
    return {"Routing: " + (run.text("routing") == "reference" ? "the FP64 reference's" : run.text("routing")),
            fmt::format("Blocks of {}; {}; a gate reads {} logits", listed("block_sizes"),
                        run.text("ranks") == "1" ? "no expert map" : maps, run.text("logits_dtype"))};
  }

  bool verifies(const VerifyRun& verified, const TierResult& /*tier*/, const ProfileRun& timed,
                const Timing& timing) const override {
    const auto lists = [&](const char* name, const std::string& value) {
      return std::ranges::count(split(verified.details.text(name), ','), value) > 0;
    };
    const auto number = [&](const char* name) { return fmt::format("{}", timing.details.number(name).value_or(0)); };
    const auto is_same = [&](const char* name) { return verified.details.text(name) == timed.details.text(name); };
    return lists("block_sizes", number("block_size")) && lists("ranks", number("ranks")) &&
           (timing.details.number("ranks") == 1 || lists("placements", timing.details.text("placement"))) &&
           is_same("routing") && is_same("logits_dtype");
  }

  Wording wording() const override {
    return {.shows_rule = true,
            .reference = "the reference",
            .accuracy_legend =
                "Tables are exact or wrong. Within an expert, a stable order rises and a fixed one is the same in each "
                "run. Weights are those of a tier that covers the gate."};
  }

  std::vector<Check> essential_checks() const override { return {checks::tables}; }
};

}  // namespace

Stage align_stage() {
  static const AlignJudge judge;
  static const AlignReport report;
  return {judge, report, make_setup<align::AlignSetup>};
}

}  // namespace routerlab
