// The router, as the commands see it.
#include "stages/stage.h"

#include "core/support/content_hash.h"
#include "core/support/names.h"
#include "stages/route/gradients/gradients.h"
#include "stages/route/judge/difference.h"
#include "stages/route/outputs.h"
#include "stages/route/probes/route_probes.h"
#include "stages/route/report/report.h"
#include "stages/route/trial.h"
#include "verify/engine/settings.h"

namespace routerlab {
namespace {

void keep_worst(LogitErrors& worst, const LogitErrors& errors) {
  // An rms over a few rows is noise.
  const double rms = errors.count >= worst.count ? std::max(worst.rms, errors.rms) : worst.rms;
  const int64_t count = worst.count;
  add_errors(worst, errors);
  worst.count = count;
  worst.rms = rms;
}

void keep_worst(RoutingAgreement& worst, const RoutingAgreement& agreement) {
  if (agreement.faults > worst.faults ||
      (agreement.faults == worst.faults && agreement.tokens == worst.tokens && agreement.near_ties > worst.near_ties)) {
    worst = agreement;
  }
}

void keep_worst(WeightErrors& worst, WeightErrors errors) {
  errors.count = 0;
  add_errors(worst, errors);
}

template <class Join>
Details joined(const Details& first, const Details& second, Join join) {
  RouteDetails ours = RouteDetails::of(first);
  const RouteDetails theirs = RouteDetails::of(second);
  const auto add = [&](auto& total, const auto& more) {
    if (total && more) join(*total, *more);
    if (!total) total = more;
  };
  add(ours.logit_errors, theirs.logit_errors);
  add(ours.routing, theirs.routing);
  add(ours.weight_errors, theirs.weight_errors);
  return ours.packed();
}

// A fixture of logits gives them to gates in their own type.
class RouteJudge : public StageJudge {
 public:
  const StageInfo& info() const override { return route_info(); }
  std::vector<probes::Probe> probes() const override { return probes::route_probes(); }
  std::unique_ptr<probes::Examiner> examiner(const probes::Probe& probe, Subject& subject,
                                             const Trial& ordinary) const override {
    return probes::route_examiner(probe, subject, ordinary);
  }

  void tidy(RunReply& reply, const Problem& problem) const override { tidy_route_reply(reply, problem); }
  std::string hash(const Returned& outputs) const override {
    return ContentHash()
        .add(outputs.tensors["logits"])
        .add(outputs.tensors["ids"])
        .add(outputs.tensors["weights"])
        .hex();
  }
  DType precision(const Returned& outputs) const override { return precision_of(outputs).logits; }
  bool can_compare(const Returned& a, const Returned& b) const override {
    return (a.tensors["logits"] && b.tensors["logits"]) || (a.tensors["ids"] && b.tensors["ids"]);
  }
  void compare(RowComparer& rows) const override { compare_routes(rows); }

  Details worst(const Details& kept, const Details& found) const override {
    return joined(kept, found, [](auto& worst, const auto& errors) { keep_worst(worst, errors); });
  }
  Details sum(const Details& total, const Details& more) const override {
    return joined(total, more, [](auto& all, const auto& errors) { add_errors(all, errors); });
  }
  bool has_judged_values(const Details& details) const override {
    const RouteDetails errors = RouteDetails::of(details);
    return errors.logit_errors || errors.routing || errors.weight_errors;
  }

  void audit(Subject& subject, Trial& trial) const override { audit_gradients(subject, trial); }

  ReplayFlags replay_flags(const VerifySettings& settings, const Fixture& evidence) const override {
    const DType dtype = settings.launch.dtypes.at("logits");
    return dtype == usual_logits_dtype(evidence.spec()) ? ReplayFlags() : ReplayFlags{{"logits-dtype", name_of(dtype)}};
  }
};

class RouteSetup : public Setup {
 public:
  RouteSetup(FixtureSource given, const StageRequest& asked) : Setup(std::move(given), asked) {
    const std::string type = request.flag("--logits-dtype");
    dtypes["logits"] =
        type.empty() ? usual_logits_dtype(source.outline.spec) : parse_float_dtype(type, "--logits-dtype");
  }

  std::shared_ptr<Trial> trial(const ReadTokens& read, int64_t first, int64_t count) override {
    return std::make_shared<RouteTrial>(read(first, count));
  }
  Details run_details() const override {
    const DType type = dtypes.at("logits");
    const bool goes_without_saying = request.verifying && type == usual_logits_dtype(source.outline.spec);
    return goes_without_saying ? Details() : Details{{"logits_dtype", name_of(type)}};
  }
};

}  // namespace

Stage route_stage() {
  static const RouteJudge judge;
  return {judge, route_report(), make_setup<RouteSetup>};
}

}  // namespace routerlab
