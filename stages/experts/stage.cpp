// The experts' hooks into the verifier and the printers.
#include "stages/experts/info.h"
#include "stages/experts/probes.h"
#include "stages/experts/setup.h"
#include "verify/engine/settings.h"

namespace routerlab {
namespace {

class ExpertsJudge : public StageJudge {
 public:
  const StageInfo& info() const override { return experts_info(); }
  std::vector<probes::Probe> probes() const override { return probes::with_common_probes(experts::own_probes()); }

  DType precision(const Returned& outputs) const override {
    return outputs.tensors[outputs.tensors["out"] ? "out" : "slot_rows"].dtype();
  }

  bool can_compare(const Returned& a, const Returned& b) const override {
    return (a.tensors["out"] && b.tensors["out"]) || (a.tensors["slot_rows"] && b.tensors["slot_rows"]);
  }

  void compare(RowComparer& rows) const override {
    for (const char* name : {"out", "slot_rows"}) rows.compare_values(name, "column", name);
  }

  Details sum(const Details& total, const Details& more) const override {
    const double rows = total.number("rows_judged").value_or(0) + more.number("rows_judged").value_or(0);
    return rows == 0 ? total : total.with_largest(more).with({{"rows_judged", static_cast<int64_t>(rows)}});
  }

  ReplayFlags replay_flags(const VerifySettings& settings, const Fixture& evidence) const override {
    ReplayFlags flags = StageJudge::replay_flags(settings, evidence);
    for (const auto& [name, value] : evidence.provenance) {
      if (name == experts::seed_attribute && value != "0") flags.emplace_back("seed", value);
      if (name == experts::file_attribute && !settings.stage_flags.contains("--experts-from"))
        flags.emplace_back("experts-from", value);
    }
    return flags;
  }
};

class ExpertsReport : public StageReport {
 public:
  std::vector<Figure> figures(Place place) const override {
    std::vector<Figure> all = {{"rms\nerror", "rms_error"},
                               {"max\nerror", "max_error"},
                               {"share of\ntolerance", "max_share_of_tolerance", Figure::Kind::share}};
    if (place == Place::compare) return all;
    all.push_back({"rows\njudged", "rows_judged", Figure::Kind::count});
    if (place == Place::accuracy || place == Place::csv)
      all.push_back({"experts\njudged", "experts_judged", Figure::Kind::count});
    return all;
  }

  std::vector<std::string> facts(const FixtureSummary& /*fixture*/, const Details& run) const override {
    return {"Experts: " + run.text("experts")};
  }

  Wording wording() const override {
    return {.accuracy_legend =
                "Errors are over the rms of the right outputs. A share of tolerance over 1 fails. The rows judged are "
                "those of the largest case, and meet each of its experts and each edge of a tile."};
  }

  std::vector<Check> essential_checks() const override { return {checks::experts}; }
};

}  // namespace

Stage experts_stage() {
  static const ExpertsJudge judge;
  static const ExpertsReport report;
  return {judge, report, make_setup<experts::ExpertsSetup>};
}

}  // namespace routerlab
