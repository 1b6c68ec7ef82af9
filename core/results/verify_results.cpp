#include "core/results/verify_results.h"

#include "core/support/names.h"

namespace routerlab {

std::string cost_text(const std::optional<LogitErrors>& logits, const std::optional<RoutingAgreement>& routing,
                      const std::optional<WeightErrors>& weights) {
  std::vector<std::string> parts;
  if (routing && routing->tokens > 0) {
    parts.push_back(
        fmt::format("{} of {} change experts", with_commas(routing->near_ties), counted(routing->tokens, "token")));
  } else if (logits && logits->count > 0) {
    parts.push_back(fmt::format("logits are off by up to {:.2g}", logits->max_absolute));
  }
  if (weights && weights->count > 0)
    parts.push_back(fmt::format("weights are off by up to {:.2g}", weights->max_absolute));
  return join(parts, ", and ");
}

}  // namespace routerlab
