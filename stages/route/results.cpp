#include "stages/route/results.h"

#include "core/results/json.h"

namespace routerlab {

ROUTERLAB_JSON(Precision, logits, scores, weights)
ROUTERLAB_JSON(LogitErrors, count, rms, max_absolute, max_ut, max_ulp, max_share_of_tolerance)
ROUTERLAB_JSON(RoutingAgreement, tokens, same, near_ties, faults, max_near_tie_margin)
ROUTERLAB_JSON(WeightErrors, count, max_absolute, max_relative)
ROUTERLAB_JSON(RouteDetails, precision, declaration, logit_errors, routing, weight_errors)

RouteDetails RouteDetails::of(const Details& details) { return unpack<RouteDetails>(details); }
Details RouteDetails::packed() const { return pack(*this); }

std::string RouteDetails::cost_text() const {
  std::vector<std::string> parts;
  if (routing && routing->tokens > 0) {
    parts.push_back(
        fmt::format("{} of {} change experts", with_commas(routing->near_ties), counted(routing->tokens, "token")));
  } else if (logit_errors && logit_errors->count > 0) {
    parts.push_back(fmt::format("logits are off by up to {:.2g}", logit_errors->max_absolute));
  }
  if (weight_errors && weight_errors->count > 0)
    parts.push_back(fmt::format("weights are off by up to {:.2g}", weight_errors->max_absolute));
  return join(parts, ", and ");
}

void add_errors(LogitErrors& total, const LogitErrors& more) {
  const auto squares = [](const LogitErrors& one) { return one.rms * one.rms * static_cast<double>(one.count); };
  const int64_t count = total.count + more.count;
  if (count > 0) total.rms = std::sqrt((squares(total) + squares(more)) / static_cast<double>(count));
  total.count = count;
  raise_to(total.max_absolute, more.max_absolute);
  raise_to(total.max_ut, more.max_ut);
  raise_to(total.max_ulp, more.max_ulp);
  raise_to(total.max_share_of_tolerance, more.max_share_of_tolerance);
}

void add_errors(RoutingAgreement& total, const RoutingAgreement& more) {
  total.tokens += more.tokens;
  total.same += more.same;
  total.near_ties += more.near_ties;
  total.faults += more.faults;
  raise_to(total.max_near_tie_margin, more.max_near_tie_margin);
}

void add_errors(WeightErrors& total, const WeightErrors& more) {
  total.count += more.count;
  raise_to(total.max_absolute, more.max_absolute);
  raise_to(total.max_relative, more.max_relative);
}

}  // namespace routerlab
