// The norm's hooks into the verifier and the printers.
#include "stages/norm/info.h"
#include "stages/norm/probes.h"
#include "stages/norm/setup.h"

namespace routerlab {
namespace {

class NormJudge : public StageJudge {
 public:
  const StageInfo& info() const override { return norm_info(); }
  std::vector<probes::Probe> probes() const override { return probes::with_common_probes(norm::own_probes()); }

  std::unique_ptr<probes::Examiner> examiner(const probes::Probe& /*probe*/, Subject& /*subject*/,
                                             const Trial& ordinary) const override {
    return norm::examiner_for(ordinary);
  }

  // A saved failure holds its norm, with all that the flags chose.
  ReplayFlags replay_flags(const VerifySettings& /*settings*/, const Fixture& /*evidence*/) const override {
    return {};
  }
};

class NormReport : public StageReport {
 public:
  std::vector<Figure> figures(Place /*place*/) const override {
    return {{"max\nerror", "max_absolute"},
            {"max\nULP", "max_ulp"},
            {"share of\ntolerance", "max_share_of_tolerance", Figure::Kind::share}};
  }

  std::vector<std::string> facts(const FixtureSummary& /*fixture*/, const Details& run) const override {
    return {"Norm: " + run.text("norm")};
  }

  Wording wording() const override {
    return {.accuracy_legend =
                "Errors are those of x. A share of tolerance over 1 fails. Rounding alone brings it near 1."};
  }

  std::vector<Check> essential_checks() const override { return {checks::norm}; }
};

}  // namespace

Stage norm_stage() {
  static const NormJudge judge;
  static const NormReport report;
  return {judge, report, make_setup<norm::NormSetup>};
}

}  // namespace routerlab
