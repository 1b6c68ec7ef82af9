#include "stages/route/report/report.h"

#include "core/support/names.h"
#include "reports/pages/sections.h"
#include "reports/pages/verify/difference_tables.h"
#include "stages/route/info.h"
#include "stages/route/report/file_form.h"
#include "stages/route/results.h"

namespace routerlab {
namespace {

using Kind = Figure::Kind;

Figure of_logits(const char* title, const std::string& key, Kind kind = Kind::error) {
  return {title, "logit_errors/" + key, kind, "logit_errors/count"};
}

Figure of_weights(const char* title, const std::string& key) {
  return {title, "weight_errors/" + key, Kind::error, "weight_errors/count"};
}

// Words about one tier's logits.
Figure logits_text(const char* title, std::string (*text)(const LogitErrors&, DType),
                   Content content = Content::numbers) {
  const auto cell = [text](const std::vector<Details>& tiers) {
    const RouteDetails tier = RouteDetails::of(tiers.front());
    const auto& errors = tier.logit_errors;
    return Cell{errors && errors->count > 0 ? text(*errors, tier.precision.logits) : absent};
  };
  return {.title = title, .own_cell = cell, .content = content};
}

// Words about the routing of all the tiers.
Figure routing_text(const char* title, std::string (*text)(const RoutingAgreement&),
                    Content content = Content::numbers) {
  const auto cell = [text](const std::vector<Details>& tiers) {
    std::optional<RoutingAgreement> total;
    for (const Details& tier : tiers) {
      if (const auto routing = RouteDetails::of(tier).routing) add_errors(total ? *total : total.emplace(), *routing);
    }
    return total ? Cell{text(*total), total->faults > 0 ? Tone::bad : Tone::plain} : Cell{absent};
  };
  return {.title = title, .own_cell = cell, .content = content};
}

std::string type_text(const LogitErrors& /*errors*/, DType type) { return name_of(type); }
std::string ulps_text(const LogitErrors& errors, DType /*type*/) { return ulp_text(errors.max_ulp); }

std::string error_and_type_text(const LogitErrors& errors, DType type) {
  return fmt::format("{} ({})", short_number(errors.max_absolute), name_of(type));
}

std::string agreement_text(const RoutingAgreement& routing) {
  return fmt::format("{} / {} / {} of {}", routing.same, routing.near_ties, routing.faults, routing.tokens);
}

std::string disagreement_text(const RoutingAgreement& routing) {
  return fmt::format("{} / {}", routing.near_ties, routing.faults);
}

std::string agreement_in_words(const RoutingAgreement& routing) {
  return fmt::format("{} of {}; {}, {}", with_commas(routing.same), with_commas(routing.tokens),
                     counted(routing.near_ties, "near-tie"), counted(routing.faults, "fault"));
}

class RouteReport final : public StageReport {
 public:
  std::vector<Figure> figures(Place place) const override {
    switch (place) {
      case Place::summary:
        return {of_logits("max logit\nerror", "max_absolute"),
                routing_text("top-k same /\nnear-ties / faults", agreement_text)};
      case Place::accuracy:
        return {logits_text("logit type", type_text, Content::words),
                of_logits("logit abs.", "max_absolute"),
                of_logits("in uT", "max_ut"),
                logits_text("in ULPs", ulps_text),
                of_logits("share of tolerance", "max_share_of_tolerance", Kind::share),
                of_weights("weight abs.", "max_absolute"),
                of_weights("weight rel.", "max_relative"),
                {"near-tie margin", "routing/max_near_tie_margin", Kind::error, "routing/near_ties"}};
      case Place::layers:
        return {of_logits("max logit\nerror", "max_absolute"),
                of_logits("share of\ntolerance", "max_share_of_tolerance", Kind::share),
                routing_text("near-ties\n/ faults", disagreement_text)};
      case Place::pull_request:
        return {logits_text("largest logit error", error_and_type_text),
                of_weights("largest weight error", "max_absolute"),
                routing_text("tokens routed as in FP64", agreement_in_words, Content::words)};
      case Place::csv:
        return {of_logits("max_logit_error", "max_absolute"),       of_logits("rms_logit_error", "rms"),
                {"max_weight_error", "weight_errors/max_absolute"}, {"routed_same", "routing/same", Kind::count},
                {"near_ties", "routing/near_ties", Kind::count},    {"routing_faults", "routing/faults", Kind::faults}};
      case Place::compare:
        return {of_logits("largest logit error", "max_absolute"),
                of_logits("RMS logit error", "rms"),
                of_weights("largest weight error", "max_absolute"),
                {"near-ties", "routing/near_ties", Kind::count},
                {"routing faults", "routing/faults", Kind::faults}};
    }
    return {};
  }

  Wording wording() const override {
    return {.shows_rule = true,
            .accuracy_legend =
                "u is 2^-24, and T is the sum of |x w| and |bias|. A share of tolerance over 1 fails. "
                "ULPs grow large where a logit is near zero.",
            .layers_legend =
                "A row gives the largest errors of any tier, and the near-ties and routing faults of them all.",
            .limit_of_a_pass = "A pass covers this one rule. --sweep tries other rules and shapes."};
  }

  Sections profile_sections(const ProfileRun& run) const override {
    const std::string type = run.details.text("logits_dtype");
    return {.timing_conditions = {
                fmt::format("Logits: {}, unless a tier sets its own type", type.empty() ? "fp32" : type)}};
  }

  // Of the logits; or of the weights, where a tier shows no logits.
  std::optional<Figure> case_error(const std::string& step, const std::vector<Details>& tiers) const override {
    const auto has_logits = [](const Details& tier) { return tier.number("logit_errors/count") > 0; };
    if (!route_info().is_second(step) && std::ranges::all_of(tiers, has_logits))
      return Figure{"logit", "max_logit_error"};
    return Figure{"weight", "max_weight_error"};
  }

  std::vector<Check> essential_checks() const override { return {checks::logits, checks::routing}; }

  bool verifies(const VerifyRun& verified, const TierResult& /*tier*/, const ProfileRun& timed,
                const Timing& /*timing*/) const override {
    const auto logits_dtype = [&](const Details& run) {
      const std::string type = run.text("logits_dtype");
      return type.empty() ? name_of(usual_logits_dtype(timed.fixture.spec)) : type;
    };
    return logits_dtype(verified.details) == logits_dtype(timed.details);
  }

  bool has_errors(const Details& tier) const override {
    return tier.number("logit_errors/count") || tier.number("weight_errors/count") || has_judged_experts(tier);
  }
  std::string cost_text(const Details& tier) const override { return RouteDetails::of(tier).cost_text(); }
  bool has_judged_experts(const Details& tier) const override { return tier.number("routing/tokens").has_value(); }

  void to_file(Json& file) const override { to_router_file(file); }
  void from_file(Json& file) const override { from_router_file(file); }
};

}  // namespace

const StageReport& route_report() {
  static const RouteReport report;
  return report;
}

}  // namespace routerlab
